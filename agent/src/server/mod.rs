//! The server's binary and its process.
