//! `run`: supervises `launch` and `serve` as children, and does the duties of PID 1.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use crate::model::Cause;
use crate::server::memory;
use crate::store::run_dir::{Mark, RunDir};

const TICK: Duration = Duration::from_millis(250);
const SERVE_BACKOFF: Duration = Duration::from_millis(500);
/// SIGTERM is repeated, because a server that refuses to shut down does not try again.
const TERMINATE_EVERY: Duration = Duration::from_secs(1);
/// How much longer than `drain_timeout` the server has to stop.
const STOP_GRACE: Duration = Duration::from_secs(30);
const KILL_DEADLINE: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pub run_dir: RunDir,
    /// The settings, as flags for each child.
    pub flags: Vec<String>,
    pub server_args: Vec<OsString>,
    pub drain_timeout: Duration,
}

struct Children {
    server: Option<Pid>,
    serve: Option<Pid>,
    drain: Option<Pid>,
}

impl Supervisor {
    /// Gives the exit code: 0 only after a stop that was asked for.
    pub async fn run(&self) -> Result<u8> {
        let mut exits = signal(SignalKind::child())?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        self.run_dir.create()?;
        self.run_dir.set(Mark::Supervised)?;
        let mut children = Children { server: Some(self.launch()?), serve: None, drain: None };
        let oom_kills = memory::oom_kills("/".as_ref());
        let mut stopping: Option<Instant> = None;
        let (mut serve_due, mut terminate_due) = (Instant::now(), Instant::now());
        let code = 'supervising: loop {
            // All children are reaped here, orphans included, so that no exit status is lost.
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if children.server.take_if(|server| *server == pid).is_some() {
                    if status.terminating_signal() == Some(Signal::KILL.as_raw())
                        && memory::oom_kills("/".as_ref()) > oom_kills
                    {
                        tracing::error!(
                            cause = Cause::OomKilled.as_str(),
                            "the server ran out of memory, and the kernel killed it; raise the \
                             memory limit, or lower `maxmemory`"
                        );
                    }
                    if stopping.is_some() || !self.run_dir.has(Mark::Restart) {
                        break 'supervising self.exit_code(status, stopping.is_some());
                    }
                    tracing::info!("starting the server again, as planned");
                    self.run_dir.clear(Mark::Restart)?;
                    children.server = Some(self.launch()?);
                } else if children.serve.take_if(|serve| *serve == pid).is_some() {
                    tracing::error!(
                        "`serve` {}; starting it again and leaving the server alone",
                        ended(status)
                    );
                    serve_due = Instant::now() + SERVE_BACKOFF;
                }
                children.drain.take_if(|drain| *drain == pid);
            }
            if children.serve.is_none() && Instant::now() >= serve_due {
                children.serve = self
                    .spawn(&["serve"], &[])
                    .inspect_err(|error| tracing::error!("{error:#}"))
                    .ok();
                serve_due = Instant::now() + SERVE_BACKOFF;
            }
            if let Some(since) = stopping {
                if since.elapsed() > self.drain_timeout + STOP_GRACE {
                    children.end();
                    bail!(
                        "the server refuses to stop, and was not killed; its log says why. In a container \
                         it ends now, and loses what it has not saved"
                    );
                }
                if children.drain.is_none() && Instant::now() >= terminate_due {
                    send(children.server, Signal::TERM);
                    terminate_due = Instant::now() + TERMINATE_EVERY;
                }
            }
            let asked_to_stop = tokio::select! {
                _ = exits.recv() => false,
                () = tokio::time::sleep(TICK), if stopping.is_some() || children.serve.is_none() => false,
                _ = terminate.recv() => true,
                _ = interrupt.recv() => true,
            };
            if asked_to_stop && stopping.is_none() {
                stopping = Some(Instant::now());
                children.drain = self
                    .spawn(&["drain", "--stop"], &[])
                    .inspect_err(|error| tracing::error!("{error:#}"))
                    .ok();
            }
        };
        children.end();
        let _ = self.run_dir.clear(Mark::Supervised);
        Ok(code)
    }

    fn exit_code(&self, status: WaitStatus, stopping: bool) -> u8 {
        let planned = stopping || self.run_dir.has(Mark::Draining);
        match status.exit_status() {
            Some(0) if planned => 0,
            None if stopping && status.terminating_signal() == Some(Signal::TERM.as_raw()) => 0,
            code => {
                tracing::error!("the server {}", ended(status));
                // `launch` exits with 2 for bad settings, and that code is passed on.
                if code == Some(2) { 2 } else { 1 }
            }
        }
    }

    fn launch(&self) -> Result<Pid> {
        self.spawn(&["launch"], &self.server_args)
    }

    fn spawn(&self, command: &[&str], server_args: &[OsString]) -> Result<Pid> {
        // This stays valid when `install` has replaced the file.
        let mut child = Command::new("/proc/self/exe");
        child.arg0("redis-agent").args(command).args(&self.flags);
        if !server_args.is_empty() {
            child.arg("--").args(server_args);
        }
        // Its own process group keeps Ctrl-C from stopping the server without a handover.
        let child = child
            .process_group(0)
            .spawn()
            .with_context(|| format!("start `{}`", command.join(" ")))?;
        Ok(Pid::from_child(&child))
    }
}

impl Children {
    /// Kills `serve` and `drain`. That is safe, because they hold no unsaved state.
    fn end(&self) {
        for pid in [self.serve, self.drain].into_iter().flatten() {
            send(Some(pid), Signal::KILL);
            // A process that waits for a hung volume does not die.
            let deadline = Instant::now() + KILL_DEADLINE;
            while matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

fn send(child: Option<Pid>, signal: Signal) {
    if let Some(Err(error)) = child.map(|pid| kill_process(pid, signal)) {
        tracing::warn!("cannot signal a child process: {error}");
    }
}

fn ended(status: WaitStatus) -> String {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => format!("exited with code {code}"),
        (None, signal) => format!("was ended by signal {}", signal.unwrap_or_default()),
    }
}
