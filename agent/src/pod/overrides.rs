//! Detects whether the agent is overriding a setting of `model::overrides` on this pod's server.

use super::PodContext;
use crate::client::Link;
use crate::conf::table;
use crate::model::overrides::{self, Hold};
use crate::model::{Fault, Role, Topology};
use crate::server::start_record;

pub async fn hold_on(
    pod: &PodContext,
    link: &Link,
    directive: &str,
) -> Result<Option<Hold>, Fault> {
    let Some(setting) = overrides::setting(&table::identity(directive)) else { return Ok(None) };
    let is_held = match (pod.settings.topology, setting.hold) {
        // Another pod's agent may have set it, so only the live value shows this override.
        (Topology::Replication, Hold::Priority) => {
            let info = link.info("replication").await?;
            let is_held_value = |value: Option<&str>| value == Some(setting.value);
            info.role() == Some(Role::Replica)
                && !info.link_up()
                && is_held_value(link.config_get(setting.name).await?.as_deref())
                && !is_held_value(start_record::value(&pod.run_dir, setting.name).as_deref())
        }
        (_, hold) => pod.state.peek().is_ok_and(|state| hold.is_in_state(&state)),
    };
    Ok(Some(setting.hold).filter(|_| is_held && pod.run_dir.managed()))
}
