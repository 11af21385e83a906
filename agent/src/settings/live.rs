//! Which changed settings a running sidecar may adopt.

use crate::model::{AgentSettings, AuthSettings, Group, Settings, TlsSettings};

/// Takes from `asked` the settings that do not affect the server's config. The rest wait for a
/// restart, as checking running servers against them would make every pod unready at once.
pub fn adopt(running: &Settings, asked: &Settings) -> Settings {
    let ca_overlap = |tls: &TlsSettings| asked.tls.as_ref().unwrap_or(tls).ca_overlap;
    Settings {
        group: Group {
            peers: asked.group.peers.clone(),
            sentinels: asked.group.sentinels.clone(),
            auto_join: asked.group.auto_join,
            lease: asked.group.lease.clone(),
            fence: asked.group.fence,
            spread_primaries: asked.group.spread_primaries,
            ..running.group.clone()
        },
        sentinel: asked.sentinel.clone(),
        tls: running
            .tls
            .as_ref()
            .map(|tls| TlsSettings { ca_overlap: ca_overlap(tls), ..tls.clone() }),
        auth: AuthSettings { password_grace: asked.auth.password_grace, ..running.auth.clone() },
        agent: AgentSettings {
            live_timeout: asked.agent.live_timeout,
            drain_timeout: asked.agent.drain_timeout,
            kube_account_dir: asked.agent.kube_account_dir.clone(),
            ..running.agent.clone()
        },
        backup: asked.backup.clone(),
        source: asked.source.clone(),
        ..running.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Member, Topology};

    #[test]
    fn peers_apply_at_once_and_a_port_waits() {
        let running = Settings::defaults(Topology::Cluster);
        let mut asked = running.clone();
        asked.group.peers.push(Member {
            shard: None,
            endpoint: "a:1".parse().unwrap(),
            http_port: 2,
        });
        assert_eq!(adopt(&running, &asked), asked);
        asked.network.port = 7000;
        let adopted = adopt(&running, &asked);
        assert_eq!((adopted.group.peers.len(), adopted.network.port), (1, 6379));
    }
}
