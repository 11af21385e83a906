//! What every topology shares: actions, pausing, draining, live settings, limits and secrecy.

mod actions;
mod drain;
mod limits;
pub mod openapi;
mod pause;
mod prompt;
mod secrecy;
mod settings;
mod unclear;

use redis_agent_tests::{Lab, Pod, Request, TOKEN};

fn ready_pod(lab: &Lab) -> Pod {
    let pod = lab.pod("a");
    pod.start().wait_ready();
    pod
}

fn post(pod: &Pod, action: &str) -> Request {
    pod.request("POST", &format!("/v1/actions/{action}")).over(pod.access()).bearer(TOKEN)
}
