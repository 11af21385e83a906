//! One line of a server's config file.

use std::fmt;

#[derive(Clone, PartialEq, Eq)]
pub struct Directive {
    /// In lower case.
    pub name: String,
    pub args: Vec<Vec<u8>>,
}

impl Directive {
    pub fn new<A: AsRef<[u8]>>(name: &str, args: impl IntoIterator<Item = A>) -> Self {
        Self {
            name: name.to_ascii_lowercase(),
            args: args.into_iter().map(|arg| arg.as_ref().to_vec()).collect(),
        }
    }

    /// A directive with a single argument.
    pub fn set(name: &str, value: impl fmt::Display) -> Self {
        Self::new(name, [value.to_string()])
    }
}

/// Leaves the arguments out, as they may hold a password.
impl fmt::Debug for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Directive({})", self.name)
    }
}
