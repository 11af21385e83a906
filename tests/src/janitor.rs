//! Cleans up after a test that is killed, and so runs no destructor.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Each line of input lists the live sessions. The input ends when the test does, however it ends.
const SCRIPT: &str = r#"
trap '' INT TERM HUP
while read -r line; do sessions=$line; done
for round in 1 2; do
  [ -n "$sessions" ] || break
  for stat in /proc/[0-9]*/stat; do
    read -r fields < "$stat" || continue
    set -- ${fields##*) }
    case " $sessions " in *" $4 "*) kill -KILL "${fields%% *}" ;; esac
  done
  sleep 0.1
done
rmdir /sys/fs/cgroup/"${LAB_DIR##*/}"-* /sys/fs/cgroup/cpu/"${LAB_DIR##*/}"-*
[ -n "$TEST_KEEP" ] || rm -rf -- "$LAB_DIR"
"#;

pub(crate) struct Janitor {
    shell: Child,
    sessions: Vec<u32>,
}

impl Janitor {
    pub fn new(dir: &Path) -> Self {
        let shell = Command::new("sh")
            .args(["-c", SCRIPT])
            .env("LAB_DIR", dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("start sh");
        Self { shell, sessions: Vec::new() }
    }

    pub fn watch(&mut self, session: u32) {
        self.sessions.push(session);
        self.tell();
    }

    pub fn forget(&mut self, session: u32) {
        self.sessions.retain(|watched| *watched != session);
        self.tell();
    }

    /// Kills what is left and removes the directory.
    pub fn finish(&mut self) {
        drop(self.shell.stdin.take());
        let _ = self.shell.wait();
    }

    fn tell(&mut self) {
        let ids: Vec<_> = self.sessions.iter().map(u32::to_string).collect();
        if let Some(input) = &mut self.shell.stdin {
            let _ = input.write_all(format!("{}\n", ids.join(" ")).as_bytes());
        }
    }
}
