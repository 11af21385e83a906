//! Resolves a definition's `vars` and `env` into the formats that KubeBlocks gives them.

use std::process::Command;

use redis_agent_tests::*;
use serde_json::Value;

use super::{CLUSTER, KubeBlocks};
use crate::config::operators::container::{Variables, variables};

/// The full name of the pod's component, such as `demo-shard-a7k`.
pub fn component(pod: &Pod) -> &str {
    pod.name().rsplit_once('-').unwrap().0
}

fn short_name(pod: &Pod) -> &str {
    &component(pod)[CLUSTER.len() + 1..]
}

fn node_port(pod: &Pod, port_name: &str) -> u16 {
    u16::from(pod.ip().octets()[3]) + if port_name == "advertised-bus" { 32000 } else { 31000 }
}

impl KubeBlocks<'_> {
    pub(super) fn vars(&self, pod: &Pod, with_credentials: bool) -> Variables {
        // The Cluster's own `env`.
        let mut all = variables([
            ("CUSTOM_SENTINEL_MASTER_NAME", CLUSTER),
            ("REDIS_AGENT_SENTINEL_DOWN_AFTER", "4s"),
            ("REDIS_AGENT_SENTINEL_FAILOVER_TIMEOUT", "6s"),
        ]);
        let lists = self.definition(pod)["vars"].as_array().unwrap();
        for var in lists.iter().flat_map(|list| list.as_array().unwrap()) {
            let name = var["name"].as_str().unwrap().to_owned();
            let Some((kind, from)) =
                var["valueFrom"].as_object().and_then(|from| from.iter().next())
            else {
                all.insert(name, var["value"].as_str().unwrap().into());
                continue;
            };
            if kind == "credentialVarRef" && !with_credentials {
                continue;
            }
            let firsts = self.group.all().filter(|other| other.name().ends_with("-0"));
            let mut sources: Vec<&Pod> = match from["compDef"].as_str() {
                Some(pattern) => {
                    firsts.filter(|other| pattern.contains(self.kind(other))).collect()
                }
                None => vec![pod],
            };
            sources.sort_by_key(|source| source.name());
            let values = sources
                .iter()
                .filter_map(|source| Some((short_name(source), self.resolve(source, kind, from)?)));
            let values: Vec<_> = values.collect();
            match from["multipleClusterObjectOption"]["strategy"].as_str() {
                _ if values.is_empty() => {}
                Some("combined") => {
                    let pairs: Vec<_> =
                        values.iter().map(|(short, value)| format!("{short}:{value}")).collect();
                    all.insert(name, pairs.join(","));
                }
                Some(_) => {
                    let suffixed = |(short, value): (&str, _)| {
                        (format!("{name}_{}", short.to_uppercase().replace('-', "_")), value)
                    };
                    all.extend(
                        values.into_iter().map(suffixed).chain([(name.clone(), String::new())]),
                    );
                }
                None => drop(all.insert(name, values[0].1.clone())),
            }
        }
        all
    }

    fn resolve(&self, pod: &Pod, kind: &str, from: &Value) -> Option<String> {
        let list = |item: &dyn Fn(&Pod) -> String| {
            let pods = self.group.all().filter(|other| component(other) == component(pod));
            pods.map(item).collect::<Vec<_>>().join(",")
        };
        let asks = |field: &str| !from[field].is_null();
        match kind {
            "clusterVarRef" => Some(CLUSTER.into()),
            "tlsVarRef" => Some("true".into()),
            "credentialVarRef" if pod.is_sentinel() => Some(SENTINEL_PASSWORD.into()),
            "credentialVarRef" => self.password.clone(),
            "componentVarRef" if asks("podFQDNs") => Some(list(&Pod::host)),
            "componentVarRef" if asks("componentName") => Some(component(pod).into()),
            "componentVarRef" if asks("shortName") => Some(short_name(pod).into()),
            "serviceVarRef" if self.node.is_some() && from["name"] == "redis-advertised" => {
                let port = from["port"]["name"].as_str().unwrap();
                let service = |pod: &Pod| {
                    pod.name()
                        .replace(component(pod), &format!("{}-redis-advertised", component(pod)))
                };
                Some(list(&|pod| format!("{}:{}", service(pod), node_port(pod, port))))
            }
            "serviceVarRef" | "hostNetworkVarRef" if from["optional"] == true => None,
            _ => panic!("cannot resolve {kind}: {from}"),
        }
    }

    /// The downward API.
    pub(super) fn fields(&self, pod: &Pod, env: &Value) -> Variables {
        let field = |entry: &Value| {
            let value = match entry["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap() {
                "metadata.name" => pod.name().into(),
                "status.podIP" => pod.ip().to_string(),
                "status.hostIP" => self.node.clone().unwrap_or_default(),
                other => panic!("no field {other}"),
            };
            (entry["name"].as_str().unwrap().to_owned(), value)
        };
        env.as_array().into_iter().flatten().map(field).collect()
    }

    /// Gives each pod two ports on a node address, translated as kube-proxy does it.
    /// All of it is in the lab's own network namespace.
    pub(super) fn open_node_ports(&mut self) {
        let node = self.lab.new_ip();
        let mut rules = String::new();
        for pod in &self.group.pods {
            for (name, port) in [("redis-advertised", 6379), ("advertised-bus", 16379)] {
                rules += &format!(
                    "ip daddr {node} tcp dport {} dnat to {}:{port}\n",
                    node_port(pod, name),
                    pod.ip()
                );
            }
        }
        let script = format!(
            "ip address add {node}/32 dev lab
             echo 1 >/proc/sys/net/ipv4/ip_forward
             nft 'table ip node {{
               chain pods {{ type nat hook prerouting priority -100; {rules} }}
               chain test {{ type nat hook output priority -100; {rules} }}
               chain back {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
             }}'"
        );
        self.lab.spawn(Command::new("sh").args(["-ec", &script])).finish().assert_ok();
        self.node = Some(node.to_string());
    }
}
