//! The command lines of the benchmark and the fault-injection run.

use std::process::exit;
use std::str::FromStr;

pub struct Options {
    usage: &'static str,
    words: Vec<String>,
}

impl Options {
    /// Answers `--help` with `usage`.
    pub fn from_command_line(usage: &'static str) -> Self {
        let mut options = Self { usage, words: std::env::args().skip(1).collect() };
        if options.flag("--help") || options.flag("-h") {
            println!("{usage}");
            exit(0);
        }
        options
    }

    pub fn flag(&mut self, name: &str) -> bool {
        let count = self.words.len();
        self.words.retain(|word| word != name);
        self.words.len() < count
    }

    pub fn value<T: FromStr>(&mut self, name: &str) -> Option<T> {
        let at = self.words.iter().position(|word| word == name)?;
        let Some(Ok(value)) = self.words.get(at + 1).map(|word| word.parse()) else {
            self.refuse(&format!("{name} needs a valid value"));
        };
        self.words.drain(at..=at + 1);
        Some(value)
    }

    /// The remaining words as a choice among `known`; none chooses all.
    pub fn choice<T: Copy>(&self, known: &[(&'static str, T)]) -> Vec<(&'static str, T)> {
        self.choose(self.words.iter().map(String::as_str), known)
    }

    pub fn choose<'a, T: Copy>(
        &self,
        words: impl Iterator<Item = &'a str>,
        known: &[(&'static str, T)],
    ) -> Vec<(&'static str, T)> {
        let find = |word| match known.iter().find(|(name, _)| *name == word) {
            Some(entry) => *entry,
            None => {
                let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
                self.refuse(&format!("`{word}` is none of {}", names.join(", ")))
            }
        };
        let chosen: Vec<_> = words.map(find).collect();
        if chosen.is_empty() { known.to_vec() } else { chosen }
    }

    pub fn refuse(&self, why: &str) -> ! {
        eprintln!("{why}\n\n{}", self.usage);
        exit(2);
    }
}
