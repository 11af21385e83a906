//! What every topology shares: actions, pausing, draining, live settings, limits and secrecy.

mod actions;
mod drain;
mod limits;
mod pause;
mod secrecy;
mod settings;

use redis_agent_tests::{Lab, Pod};

fn ready_pod(lab: &Lab) -> Pod {
    let pod = lab.pod("a");
    pod.start().wait_ready();
    pod
}
