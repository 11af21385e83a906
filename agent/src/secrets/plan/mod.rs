//! Replacing a CA, a password or the users while members disagree about them.

pub mod authority;
pub mod guests;
pub mod password;
pub mod users;
