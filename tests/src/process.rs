//! A child in a session of its own, which stands in for a container.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

use crate::janitor::Janitor;
use crate::output::Output;
use crate::wait::{deadline, try_wait_for};
use crate::{locked, wait_for};

/// Dropping it kills the child and all that the child started.
///
/// An exited child is not reaped before that, so its pid cannot go to a stranger meanwhile.
pub struct Process {
    child: Child,
    description: String,
    stdout: PathBuf,
    stderr: PathBuf,
    janitor: Arc<Mutex<Janitor>>,
}

impl Process {
    /// Takes the program, arguments, directory and variables of `command`, and appends its output
    /// to the two files. It inherits no `REDIS_AGENT_` variable.
    pub(crate) fn spawn(
        command: &Command,
        [stdout, stderr]: [PathBuf; 2],
        janitor: &Arc<Mutex<Janitor>>,
    ) -> Self {
        let append = |path: &Path| File::options().create(true).append(true).open(path).unwrap();
        let mut leader = Command::new("setsid");
        leader.arg(command.get_program()).args(command.get_args());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"REDIS_AGENT_") {
                leader.env_remove(name);
            }
        }
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => leader.env(name, value),
                None => leader.env_remove(name),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            leader.current_dir(dir);
        }
        leader.stdin(Stdio::piped()).stdout(append(&stdout)).stderr(append(&stderr));
        let child = leader.spawn().expect("start setsid");
        locked(janitor).watch(child.id());
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let description = format!("{} {}", command.get_program().display(), words.join(" "));
        Self { child, description, stdout, stderr, janitor: janitor.clone() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The live processes of the session: the child and its descendants.
    pub fn members(&self) -> Vec<u32> {
        let session = self.pid().to_string();
        let is_member = |pid: &u32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            let fields: Vec<_> = stat.rsplit(") ").next().unwrap_or("").split(' ').collect();
            let is_dead = fields[0] == "Z" && fields.get(17) == Some(&"1");
            fields.get(3) == Some(&session.as_str()) && !is_dead
        };
        let entries = fs::read_dir("/proc").expect("list /proc").flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(is_member).collect()
    }

    /// Signals the child alone, as a container runtime does.
    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// Writes the child's whole standard input.
    pub fn feed(&mut self, input: &[u8]) {
        if let Some(mut stdin) = self.child.stdin.take() {
            // A child may exit without reading, and its exit code then says why.
            let _ = stdin.write_all(input);
        }
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()??;
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal())?;
        Some(ExitStatus::from_raw(raw))
    }

    /// Waits for the exit. The limit is twice a poll's, so that the agent's own come first.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.feed(b"");
        let what = format!("`{}` to exit", self.description);
        let exited = || self.exit_status().context("it still runs");
        match try_wait_for(&what, deadline() * 2, exited) {
            Ok(status) => self.output(status),
            Err(error) => panic!("{error:#}\n{}", self.printed()),
        }
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_for(&format!("`{}` to print {text:?}", self.description), || {
            let printed = self.printed();
            ensure!(printed.contains(text), "{printed}");
            Ok(())
        });
    }

    /// Both streams so far.
    pub fn printed(&self) -> String {
        let errors = if self.stderr == self.stdout { String::new() } else { read(&self.stderr) };
        read(&self.stdout) + &errors
    }

    pub(crate) fn output(&self, status: ExitStatus) -> Output {
        Output {
            command: self.description.clone(),
            code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = try_wait_for("the session to end", Duration::from_secs(20), || {
            let members = self.members();
            members.iter().for_each(|pid| send_signal(*pid, Signal::KILL));
            ensure!(members.is_empty());
            Ok(())
        });
        locked(&self.janitor).forget(self.pid());
        let _ = self.child.wait();
    }
}

/// For a pid that `members` gave.
pub fn send_signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        // It may have exited by itself.
        let _ = kill_process(pid, signal);
    }
}

pub(crate) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
