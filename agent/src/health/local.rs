//! Observes this pod's server.

use std::time::{Duration, Instant};

use super::plan::has_synced;
use super::port::{PortCheck, plaintext_reply};
use crate::client::raw_command::any_reply;
use crate::client::stream;
use crate::model::overrides::MIN_REPLICAS;
use crate::model::{FaultKind, Info, PAUSED, PortState, Role, ServerState, Snapshot};
use crate::pod::PodContext;
use crate::store::clock;

/// How long INFO may take before a second connection asks whether the server is only paused.
const PAUSE_SUSPICION: Duration = Duration::from_millis(200);
/// After a stall both connections get their answers together, in either order.
const REPLY_SKEW: Duration = Duration::from_millis(100);

pub struct Observer {
    /// Has its own connections, so that an action's slow command cannot delay a probe.
    pod: PodContext,
    port: PortCheck,
    silent_since: Option<Instant>,
    synced_run: Option<String>,
}

impl Observer {
    pub fn new(pod: &PodContext) -> Self {
        let pod = PodContext { dialer: pod.dialer.fresh(), ..pod.clone() };
        Self { pod, port: PortCheck::default(), silent_since: None, synced_run: None }
    }

    pub fn pod(&self) -> &PodContext {
        &self.pod
    }

    /// Switches to changed settings or secrets, and keeps what it knows of the server.
    pub fn adopt(&mut self, pod: &PodContext) {
        self.pod = PodContext { dialer: pod.dialer.fresh(), ..pod.clone() };
        self.port.forget();
    }

    /// Makes the next check open a new connection, with a new TLS handshake.
    pub fn reconnect(&mut self) {
        self.port.forget();
    }

    pub fn silent_since(&self) -> Option<Instant> {
        self.silent_since
    }

    pub async fn look(&mut self) -> Snapshot {
        let started = Instant::now();
        let (mut server, port) = self.ask().await;
        self.silent_since = match &mut server {
            ServerState::Silent(length) => {
                let since = self.silent_since.unwrap_or(started);
                *length = since.elapsed();
                Some(since)
            }
            _ => None,
        };
        let mut synced = false;
        if let ServerState::Answering(info) = &server {
            synced = has_synced(info, self.synced_run.as_deref() == Some(info.run_id()));
            self.synced_run = synced.then(|| info.run_id().to_owned());
        }
        let served_certificate =
            self.port.served_certificate.clone().filter(|_| server != ServerState::Down);
        let min_replicas = self.min_replicas(&server).await;
        Snapshot { at: clock::now(), server, port, served_certificate, synced, min_replicas }
    }

    async fn min_replicas(&self, server: &ServerState) -> Option<u64> {
        let ServerState::Answering(info) = server else { return None };
        info.number::<u64>("min_slaves_good_slaves").filter(|good| *good > 0)?;
        let link = self.pod.local().await.ok()?;
        link.config_get(MIN_REPLICAS).await.ok()??.parse().ok()
    }

    async fn ask(&mut self) -> (ServerState, PortState) {
        // Without a unix socket only the client port is available, so check its protocol first.
        if !self.pod.run_dir.managed()
            && let Err(port) = self.port.connect(&self.pod).await
        {
            let server = match port {
                PortState::Closed => ServerState::Down,
                PortState::Silent => ServerState::Silent(Duration::ZERO),
                _ => ServerState::Unusable("its port does not speak the protocol asked for".into()),
            };
            return (server, port);
        }
        let server = self.server_state().await;
        let port = match &server {
            ServerState::Down => {
                self.port.forget();
                PortState::Closed
            }
            ServerState::Silent(_) => PortState::Silent,
            ServerState::Refusing { code, .. } if code == PAUSED => {
                // Unanswered commands would pile up on the kept connection.
                self.pod.dialer = self.pod.dialer.fresh();
                PortState::Silent
            }
            _ => self.port.check(&self.pod).await,
        };
        match (&server, port) {
            (ServerState::Answering(info), PortState::Serving)
                if self.withholds_stale_data(info).await =>
            {
                let message =
                    "Link with MASTER is down and replica-serve-stale-data is set to 'no'.".into();
                (server, PortState::Refusing { code: "MASTERDOWN".into(), message })
            }
            (_, port) => (server, port),
        }
    }

    async fn server_state(&self) -> ServerState {
        let pod = &self.pod;
        let only_paused = async {
            tokio::time::sleep(PAUSE_SUSPICION).await;
            let asked = Instant::now();
            if Box::pin(event_loop_runs(pod)).await.is_err() {
                std::future::pending::<()>().await;
            }
            // A loading server answers only now and then, and a login takes more turns than that.
            tokio::time::sleep(REPLY_SKEW + asked.elapsed() * 2).await;
        };
        let info = async || pod.local().await?.info("default").await;
        let info_on_a_live_link = async {
            match info().await {
                Err(fault) if matches!(fault.kind, FaultKind::Dropped(_)) => info().await,
                result => result,
            }
        };
        let refusing = |code: &str, message: &str| ServerState::Refusing {
            code: code.into(),
            message: message.into(),
        };
        let result = tokio::select! {
            biased;
            result = info_on_a_live_link => result,
            () = only_paused => return refusing(PAUSED, "commands are held back"),
        };
        match result.map_err(|fault| fault.kind) {
            Ok(info) => ServerState::Answering(info),
            Err(FaultKind::Closed) => ServerState::Down,
            Err(FaultKind::Silent(_)) => ServerState::Silent(Duration::ZERO),
            Err(FaultKind::Auth) => refusing("WRONGPASS", "the password is refused"),
            Err(FaultKind::Reply { code, message }) => ServerState::Refusing { code, message },
            Err(other) => ServerState::Unusable(format!("it {other}")),
        }
    }

    /// Whether the replica refuses stale reads. Redis 6.2 still answers PING in this state.
    async fn withholds_stale_data(&self, info: &Info) -> bool {
        let setting =
            async { self.pod.local().await?.config_get("replica-serve-stale-data").await };
        info.role() == Some(Role::Replica)
            && !info.link_up()
            && setting.await.is_ok_and(|value| value.as_deref() == Some("no"))
    }
}

/// Succeeds on any reply, so it needs no password, and over the unix socket no certificate. The
/// caller sets the timeout.
pub async fn event_loop_runs(pod: &PodContext) -> Result<(), FaultKind> {
    if pod.run_dir.managed() {
        return any_reply(&mut stream::unix(&pod.run_dir.server_socket()).await?).await;
    }
    let endpoint = pod.settings.network.local_endpoint();
    let as_configured = async { any_reply(&mut pod.dialer.own_stream(&endpoint).await?.0).await };
    let in_plaintext = async {
        tokio::time::sleep(PAUSE_SUSPICION).await;
        plaintext_reply(&endpoint).await
    };
    tokio::select! {
        result = as_configured => result,
        Ok(()) = in_plaintext => Ok(()),
    }
}
