//! The `REDIS_AGENT_*` variables.

use super::flags::CONFIG;
use super::keys;
use super::machine::Machine;
use super::mistake::Source;
use super::raw::RawSettings;

/// A variable such as `REDIS_AGENT_NODE_IP` is the user's own, and no typo for one of these keys.
const COMMON_WORDS: [&str; 2] = ["node", "zone"];

pub fn read(machine: &Machine) -> RawSettings {
    let mut raw = RawSettings::default();
    for (name, value) in &machine.variables {
        let Some(suffix) = name.strip_prefix(keys::VARIABLE_PREFIX) else { continue };
        let source = Source::Variable(name.clone());
        if suffix == "CONFIG" {
            raw.set(CONFIG, value.as_str(), source);
            continue;
        }
        if is_service_link(suffix, value) {
            continue;
        }
        let nearest = keys::nearest(suffix).filter(|key| !COMMON_WORDS.contains(key));
        match (keys::find(suffix), nearest) {
            (Some(key), _) if raw.text_differs(key, value) => {
                raw.fault_at(key, source, "is set twice, in two spellings; keep one variable");
            }
            (Some(key), _) => raw.set(key, value.as_str(), source),
            // Ignoring a misspelt `tls_dir` would serve plaintext.
            (None, Some(nearest)) => {
                let message = format!("no such key; did you mean {}?", keys::variable(nearest));
                raw.fault_at(&suffix.to_ascii_lowercase(), source, message);
            }
            (None, None) => raw.warnings.push(format!("{name} is not a setting, and is ignored")),
        }
    }
    raw
}

/// Whether Kubernetes made the variable, for a Service whose name starts with `redis-agent`.
fn is_service_link(suffix: &str, value: &str) -> bool {
    let words: Vec<&str> = suffix.split('_').collect();
    ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme))
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|triple| matches!(triple, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}
