//! Loads, validates and stages certificates, passwords and users.
