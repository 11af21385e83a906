//! What a finished command left.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// As a shell reports it: 128 plus the signal, if one ended the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code} from {self}");
        self
    }

    #[track_caller]
    pub fn assert_ok(self) -> Self {
        self.assert_code(0)
    }

    /// Looks in both streams.
    #[track_caller]
    pub fn assert_says(self, text: &str) -> Self {
        assert!(self.says(text), "expected {text:?} from {self}");
        self
    }

    pub fn says(&self, text: &str) -> bool {
        // The agent wraps long lines.
        let unwrapped = self.stdout.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        [&self.stdout, &self.stderr, &unwrapped].iter().any(|printed| printed.contains(text))
    }

    /// For polling: an error unless the exit code is 0.
    pub fn ok(self) -> anyhow::Result<Self> {
        anyhow::ensure!(self.code == 0, "{self}");
        Ok(self)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`, which exited {}:\n{}{}", self.command, self.code, self.stdout, self.stderr)
    }
}
