//! Checks the client port as a client would.

use std::time::{Duration, Instant};

use crate::client::raw_command::{any_reply, raw_command};
use crate::client::stream::{self, Stream, within};
use crate::conf::credentials::{self, ADMIN_USER};
use crate::model::{Endpoint, FaultKind, PortState};
use crate::pod::PodContext;
use crate::store::run_dir::Mark;

const DEADLINE: Duration = Duration::from_secs(3);
/// An open connection outlives a changed listener or certificate, so it is replaced this often.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(15);
/// A plaintext server leaves a TLS hello unanswered. Asking in plaintext tells at once, but puts
/// a warning in a TLS server's log, so the handshake goes first.
const HANDSHAKE_HEAD_START: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct PortCheck {
    kept: Option<(Stream, Instant)>,
    pub served_certificate: Option<Vec<u8>>,
}

impl PortCheck {
    pub fn forget(&mut self) {
        self.kept = None;
    }

    /// Connects, and checks for TLS or plaintext as far as is possible without a command.
    pub async fn connect(&mut self, pod: &PodContext) -> Result<(), PortState> {
        if self.kept.as_ref().is_some_and(|(_, opened)| opened.elapsed() < MAX_CONNECTION_AGE) {
            return Ok(());
        }
        self.kept = None;
        let opened = Box::pin(open(pod)).await;
        self.served_certificate = opened.as_ref().ok().and_then(|(_, leaf)| leaf.clone());
        self.kept = Some((opened?.0, Instant::now()));
        Ok(())
    }

    pub async fn check(&mut self, pod: &PodContext) -> PortState {
        let mut reused = self.kept.is_some();
        loop {
            if let Err(state) = self.connect(pod).await {
                return state;
            }
            let Some((mut stream, opened)) = self.kept.take() else { return PortState::Closed };
            let result = within(DEADLINE, ping(pod, &mut stream)).await;
            let refused_connection = matches!(&result, Err(FaultKind::Reply { code, .. }) if code == "ERR" || code == "DENIED");
            if matches!(result, Ok(()) | Err(FaultKind::Reply { .. })) && !refused_connection {
                self.kept = Some((stream, opened));
            }
            match result {
                // The server closes clients for its own reasons, such as CLIENT KILL.
                Err(FaultKind::Dropped(_)) if reused => reused = false,
                result => return classify(pod, result),
            }
        }
    }
}

async fn open(pod: &PodContext) -> Result<(Stream, Option<Vec<u8>>), PortState> {
    let endpoint = pod.settings.network.local_endpoint();
    let answers_plaintext = async || {
        pod.settings.tls.is_some() && within(DEADLINE, plaintext_reply(&endpoint)).await.is_ok()
    };
    let proven_plaintext = async {
        tokio::time::sleep(HANDSHAKE_HEAD_START).await;
        if !answers_plaintext().await {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        opened = within(DEADLINE, pod.dialer.own_stream(&endpoint)) => match opened {
            Ok(opened) => Ok(opened),
            Err(FaultKind::Tls(_)) if answers_plaintext().await => Err(PortState::PlaintextNotTls),
            Err(fault) => Err(classify(pod, Err(fault))),
        },
        () = proven_plaintext => Err(PortState::PlaintextNotTls),
    }
}

/// Succeeds on any reply to a command without TLS. The caller sets the timeout.
pub(super) async fn plaintext_reply(endpoint: &Endpoint) -> Result<(), FaultKind> {
    any_reply(&mut (Box::new(stream::tcp(endpoint).await?) as Stream)).await
}

/// AUTH with one argument is an error when the default user needs no password. That proves that
/// anonymous clients are refused, without adding a refusal to the server's error counts.
async fn ping(pod: &PodContext, stream: &mut Stream) -> Result<(), FaultKind> {
    let ping = redis::cmd("PING");
    let passwords = pod.dialer.own_passwords();
    // With a default user from `acl_file`, that file decides who else gets in.
    let user = credentials::default_is_from_file(&pod.settings).then_some(ADMIN_USER);
    if user.is_some() && pod.run_dir.has(Mark::DefaultUserSuspended) {
        return Err(FaultKind::reply("LOADING the default user is off until the AOF has loaded"));
    }
    for password in passwords {
        match raw_command(stream, &[redis::cmd("AUTH").arg(user).arg(password.expose()), &ping])
            .await
        {
            Err(FaultKind::Reply { code, .. }) if code == "WRONGPASS" => {}
            result => return result,
        }
    }
    if passwords.is_empty() { raw_command(stream, &[&ping]).await } else { Err(FaultKind::Auth) }
}

fn classify(pod: &PodContext, result: Result<(), FaultKind>) -> PortState {
    let Err(fault) = result else { return PortState::Serving };
    match fault {
        FaultKind::Closed | FaultKind::Unresolved(_) | FaultKind::NoSuchName => PortState::Closed,
        FaultKind::Silent(_) => PortState::Silent,
        FaultKind::Auth => PortState::WrongPassword,
        FaultKind::Reply { code, .. } if code == "NOAUTH" => PortState::WrongPassword,
        FaultKind::Reply { message, .. } if message.contains("without any password configured") => {
            PortState::OpenToAnyone
        }
        FaultKind::Reply { code, message } => PortState::Refusing { code, message },
        FaultKind::Tls(why) => PortState::TlsFailed(why),
        FaultKind::Dropped(why) | FaultKind::Malformed(why) if pod.settings.tls.is_some() => {
            PortState::TlsFailed(why)
        }
        FaultKind::Dropped(_) | FaultKind::Malformed(_) => PortState::TlsNotPlaintext,
    }
}
