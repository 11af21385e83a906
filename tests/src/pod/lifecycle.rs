//! Starting, ending and breaking a pod's processes.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::Pod;
use crate::process::{read, send_signal};
use crate::{Access, Output, Process, Signal, agent_binary, locked, wait_for};

const REPORTED_LINES: usize = 25;

/// A container of the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// `launch`, and then the server that it becomes.
    Launch,
    /// The sidecar.
    Serve,
    /// Both in one process tree.
    Run,
}

impl Part {
    const ALL: [Self; 3] = [Self::Launch, Self::Serve, Self::Run];

    fn word(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Serve => "serve",
            Self::Run => "run",
        }
    }
}

impl Pod {
    /// Starts the sidecar and `launch`, or `run` for a Sentinel, and does not wait.
    /// Nothing restarts a part that exits.
    pub fn start(&self) -> &Self {
        if self.is_sentinel() {
            return self.start_part(Part::Run);
        }
        self.start_part(Part::Serve).start_part(Part::Launch)
    }

    pub fn start_part(&self, part: Part) -> &Self {
        self.start_as(part, &self.agent(&[part.word()]))
    }

    /// Runs any command as that container: the agent with more arguments, or a bare server.
    pub fn start_as(&self, part: Part, command: &Command) -> &Self {
        assert!(!self.is_running(part), "{part:?} of {self:?} already runs");
        self.kill(part);
        let log = self.log_file(part);
        let process = Process::spawn(command, [log.clone(), log], &self.0.site.janitor);
        locked(&self.0.running).insert(part, process);
        self
    }

    /// `program` as it runs in this pod, with the pod's variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.0.site.isolation {
            Some(isolation) => {
                let prefix = locked(isolation).prefix(self.ip(), self.name());
                let mut command = Command::new(&prefix[0]);
                command.args(&prefix[1..]).arg(program);
                command
            }
            None => Command::new(program),
        };
        command.current_dir(self.dir()).envs(&self.spec().variables);
        command
    }

    /// The agent with these arguments and this pod's settings file.
    pub fn agent(&self, args: &[&str]) -> Command {
        let (own, passed_on) = args.split_at(args.iter().take_while(|arg| **arg != "--").count());
        let binary = self.spec().agent.clone();
        let mut command = self.command(binary.unwrap_or_else(agent_binary));
        command.args(own).arg("--config").arg(self.config().path("agent.toml")).args(passed_on);
        command
    }

    /// Runs a command of the agent in the pod, as `kubectl exec` would.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.spawn_cli(args).finish()
    }

    pub fn spawn_cli(&self, args: &[&str]) -> Process {
        self.0.site.spawn(&self.agent(args))
    }

    pub fn is_running(&self, part: Part) -> bool {
        locked(&self.0.running).get(&part).is_some_and(|process| process.exit_status().is_none())
    }

    pub fn pid(&self, part: Part) -> Option<u32> {
        locked(&self.0.running).get(&part).map(Process::pid)
    }

    /// The server's own process, under `launch` or `run`.
    pub fn server_pid(&self) -> Option<u32> {
        let is_server =
            |pid: &u32| read(format!("/proc/{pid}/comm").as_ref()).ends_with("-server\n");
        // Not a grandchild of `run`: that is a fork, or `launch` checking a config.
        let is_child_of_run = |pid: &u32| {
            let parent = format!("\nPPid:\t{}\n", self.pid(Part::Run).unwrap_or(0));
            read(format!("/proc/{pid}/status").as_ref()).contains(&parent)
        };
        let under_run =
            || self.members(Part::Run).into_iter().filter(is_child_of_run).find(is_server);
        self.pid(Part::Launch)
            .filter(|_| self.is_running(Part::Launch))
            .filter(is_server)
            .or_else(under_run)
    }

    /// Starts the server by itself, as an image without `launch` does, on the pod's address.
    pub fn start_bare_server(&self, args: &[&str]) -> &Self {
        let mut server = self.command(self.server().binary());
        server.args(["--bind", &self.ip().to_string(), "--protected-mode", "no", "--save", ""]);
        server.arg("--dir").arg(self.data_dir()).args(args);
        self.start_as(Part::Launch, &server)
    }

    /// As `start_bare_server`, with the pod's certificate on its port and its password.
    pub fn start_bare_tls_server(&self, args: &[&str]) -> &Self {
        let (port, password) = (self.port().to_string(), self.secrets().read("password"));
        let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"]
            .map(|name| self.tls().path(name).display().to_string());
        let own = [
            ["--port", "0"],
            ["--tls-port", &port],
            ["--tls-cert-file", &cert],
            ["--tls-key-file", &key],
            ["--tls-ca-cert-file", &ca],
            ["--tls-auth-clients", "no"],
            ["--tls-replication", "yes"],
            ["--tls-cluster", "yes"],
            ["--requirepass", &password],
            ["--masterauth", &password],
        ];
        self.start_bare_server(&[own.as_flattened(), args].concat())
    }

    /// Every live process of that container.
    pub fn members(&self, part: Part) -> Vec<u32> {
        locked(&self.0.running).get(&part).map(Process::members).unwrap_or_default()
    }

    /// `Signal::STOP` freezes the part's first process, and `Signal::CONT` thaws it.
    pub fn signal(&self, part: Part, signal: Signal) -> &Self {
        send_signal(self.pid(part).unwrap_or_else(|| panic!("{part:?} was not started")), signal);
        self
    }

    pub fn signal_server(&self, signal: Signal) -> &Self {
        send_signal(self.server_pid().unwrap_or_else(|| panic!("{self:?} runs no server")), signal);
        self
    }

    /// Signals every process of the pod, as when its node hangs.
    pub fn signal_all(&self, signal: Signal) -> &Self {
        Part::ALL
            .iter()
            .flat_map(|part| self.members(*part))
            .for_each(|pid| send_signal(pid, signal));
        self
    }

    /// SIGKILL for the whole container. `run_dir` stays, as across a container restart.
    pub fn kill(&self, part: Part) -> &Self {
        let process = locked(&self.0.running).remove(&part);
        drop(process);
        self
    }

    /// Waits for the part to exit by itself. Both streams of the output are its whole log.
    #[track_caller]
    pub fn wait_for_exit(&self, part: Part) -> Output {
        let output = wait_for(&format!("{part:?} of {self:?} to exit"), || {
            let running = locked(&self.0.running);
            let process = running.get(&part).context("it was not started")?;
            Ok(process.output(process.exit_status().context("it still runs")?))
        });
        self.kill(part);
        output
    }

    /// The pod dies at once, and `run_dir` with it. The volume stays.
    pub fn crash(&self) -> &Self {
        // Frozen first, so that no part sees another die.
        self.signal_all(Signal::STOP).kill_all();
        empty(&self.run_dir());
        self
    }

    /// Deletes the pod as the kubelet does: `drain --stop`, then SIGTERM for each container in
    /// turn. Returns what the hook did.
    #[track_caller]
    pub fn delete(&self) -> Output {
        let hook = self.cli(&["drain", "--stop"]);
        for part in [Part::Launch, Part::Run, Part::Serve] {
            if self.pid(part).is_some() {
                self.signal(part, Signal::TERM).wait_for_exit(part);
            }
        }
        self.crash();
        hook
    }

    /// Empties the volume.
    pub fn wipe(&self) -> &Self {
        assert!(self.server_pid().is_none(), "{self:?} still runs a server");
        empty(&self.data_dir());
        self
    }

    /// Crashes the pod, and gives it an address that nothing has had for its next start.
    pub fn move_to_new_ip(&self) -> &Self {
        self.move_to(self.0.site.new_ip())
    }

    /// In an isolated lab the pod's name follows. Elsewhere call `Group::publish`.
    pub fn move_to(&self, ip: Ipv4Addr) -> &Self {
        self.crash().place_at(ip);
        self
    }

    /// All that the part has printed, over all its starts.
    pub fn log(&self, part: Part) -> String {
        read(&self.log_file(part))
    }

    pub fn logs(&self) -> String {
        Part::ALL.map(|part| self.log(part)).concat()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> &Self {
        wait_for(&format!("{self:?} to log {text:?}"), || {
            ensure!(self.logs().contains(text), "no such line");
            Ok(())
        });
        self
    }

    pub(crate) fn kill_all(&self) {
        // The server goes first, so that it does not outlive its sidecar and see it die.
        for part in [Part::Launch, Part::Run, Part::Serve] {
            self.kill(part);
        }
    }

    pub(crate) fn report(&self) -> String {
        let quick = Access::default().with_timeout(Duration::from_secs(2));
        let mut text = match self.request("GET", "/readyz").over(quick).send() {
            Ok(response) => format!("===== {self:?}: /readyz says {response}\n"),
            Err(error) => format!("===== {self:?}: {error:#}\n"),
        };
        for part in Part::ALL.into_iter().filter(|part| self.log_file(*part).exists()) {
            let log = self.log(part);
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("overcommit")).collect();
            let tail = lines[lines.len().saturating_sub(REPORTED_LINES)..].join("\n");
            let state = if self.is_running(part) { "running" } else { "not running" };
            text += &format!("--- {} ({state})\n{tail}\n", part.word());
        }
        text
    }

    fn log_file(&self, part: Part) -> PathBuf {
        self.dir().join(format!("{}.log", part.word()))
    }
}

/// Keeps the directory itself, which may be a mount point.
fn empty(dir: &Path) {
    for entry in fs::read_dir(dir).unwrap().flatten() {
        fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).unwrap();
    }
}
