//! What to tell Kubernetes, and what its objects say.

pub mod objects;
pub mod report;
