//! Resolves a definition's `vars` and `env` into the formats that KubeBlocks gives them.

use redis_agent_tests::*;
use serde_json::Value;

use super::{CLUSTER, Exposure, KubeBlocks};
use crate::config::operators::container::{Variables, variables};
use crate::config::operators::services::{node_ports, outer_host};

/// The full name of the pod's component, such as `demo-shard-a7k`.
pub fn component(pod: &Pod) -> &str {
    pod.name().rsplit_once('-').unwrap().0
}

fn short_name(pod: &Pod) -> &str {
    &component(pod)[CLUSTER.len() + 1..]
}

/// Not 10000 above the client port.
const HOST_BUS_PORT: u16 = 1070;

impl KubeBlocks<'_> {
    pub(super) fn vars(&self, pod: &Pod, with_credentials: bool) -> Variables {
        // The Cluster's own `env`.
        let mut all = variables([
            ("CUSTOM_SENTINEL_MASTER_NAME", CLUSTER),
            ("REDISJSON_ARGS", "A B"),
            ("REDIS_AGENT_SENTINEL_DOWN_AFTER", "4s"),
            ("REDIS_AGENT_SENTINEL_FAILOVER_TIMEOUT", "6s"),
        ]);
        if self.exposure == Exposure::FixedIp {
            all.insert("FIXED_POD_IP_ENABLED".into(), "true".into());
        }
        let lists = self.definition(pod)["vars"].as_array().unwrap();
        for var in lists.iter().flat_map(|list| list.as_array().unwrap()) {
            let mut name = var["name"].as_str().unwrap().to_owned();
            if self.is_valkey_addon && !name.contains("_AGENT_") && !name.contains("SENTINEL_") {
                name = name.replace("REDIS_", "VALKEY_");
            }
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
            "tlsVarRef" => Some(pod.setting("tls_dir").is_some().to_string()),
            "credentialVarRef" if pod.is_sentinel() => Some(self.sentinel_password.clone()),
            "credentialVarRef" => self.password.clone(),
            "componentVarRef" if asks("podFQDNs") => Some(list(&Pod::host)),
            "componentVarRef" if asks("componentName") => Some(component(pod).into()),
            "componentVarRef" if asks("shortName") => Some(short_name(pod).into()),
            "serviceVarRef" if self.has_service(from["name"].as_str().unwrap()) => {
                let value = |pod: &Pod| match from["port"]["name"].as_str() {
                    Some(port) => {
                        node_ports(pod)[usize::from(port == "advertised-bus")].to_string()
                    }
                    None => outer_host(pod).unwrap(),
                };
                let service = format!("{}-{}", component(pod), from["name"].as_str().unwrap());
                Some(list(&|pod| {
                    format!("{}:{}", pod.name().replace(component(pod), &service), value(pod))
                }))
            }
            "hostNetworkVarRef" if self.exposure == Exposure::HostNetwork => {
                assert_eq!(from["container"]["name"], self.container(pod)["name"]);
                Some(match from["container"]["port"]["name"].as_str().unwrap() {
                    "http-metrics" => pod.setting("http_port")?.to_string(),
                    "cluster-bus" => HOST_BUS_PORT.to_string(),
                    _ => pod.port().to_string(),
                })
            }
            "serviceVarRef" | "hostNetworkVarRef" if from["optional"] == true => None,
            _ => panic!("cannot resolve {kind}: {from}"),
        }
    }

    fn has_service(&self, name: &str) -> bool {
        let balanced = name.contains("-lb-");
        self.exposure == if balanced { Exposure::LoadBalancer } else { Exposure::NodePort }
    }

    /// The downward API.
    pub(super) fn fields(&self, pod: &Pod, env: &Value) -> Variables {
        let field = |entry: &Value| {
            let value = match entry["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap() {
                "metadata.name" => pod.name().into(),
                "status.podIP" => pod.ip().to_string(),
                "status.hostIP" => match self.exposure {
                    Exposure::NodePort => outer_host(pod).unwrap(),
                    Exposure::HostNetwork => pod.ip().to_string(),
                    // Nothing listens there.
                    _ => "192.0.2.253".into(),
                },
                other => panic!("no field {other}"),
            };
            (entry["name"].as_str().unwrap().to_owned(), value)
        };
        env.as_array().into_iter().flatten().map(field).collect()
    }
}
