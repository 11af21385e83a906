//! Turns a TLS error into a message that an administrator can act on.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError, Error};

use crate::model::secrets::chain::Distrust;

pub const HUNG_UP: &str = "it closed the connection, as a server does when it is at maxclients, \
    does not speak TLS, or refuses our certificate";
const CATCHES_UP: &str = "if the CA is being replaced, this ends when every pod has the new Secret";

/// Under TLS 1.3 a refused client certificate shows on the first read, so pass those errors too.
pub fn explain(error: &io::Error) -> String {
    let tls = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    match tls {
        Some(Error::InvalidCertificate(CertificateError::Other(reason))) => {
            match reason.0.downcast_ref() {
                Some(Distrust::UnknownIssuer { .. }) => {
                    format!("its certificate is not trusted: {} ({CATCHES_UP})", reason.0)
                }
                _ => format!("its certificate is not accepted: {}", reason.0),
            }
        }
        Some(Error::AlertReceived(alert)) => explain_alert(*alert),
        Some(Error::InvalidMessage(_)) => "it answered the TLS handshake in plaintext".to_owned(),
        Some(other) => other.to_string(),
        None => match error.kind() {
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe => HUNG_UP.to_owned(),
            _ => error.to_string(),
        },
    }
}

fn explain_alert(alert: Alert) -> String {
    match alert {
        // A CA with the right name and another key shows as a bad signature.
        Alert::UnknownCA | Alert::DecryptError => {
            format!("it does not trust the CA of our certificate ({CATCHES_UP})")
        }
        Alert::CertificateRequired => {
            "it demands a client certificate, and we have none with clientAuth from the CA".into()
        }
        Alert::CertificateExpired => "it says that our certificate has expired".into(),
        Alert::UnsupportedCertificate => {
            "it refuses our certificate, which lacks clientAuth".into()
        }
        Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity => {
            "it shares no protocol, cipher or kind of key with the agent, which needs TLS 1.2 or \
             1.3 with ECDHE and an AEAD cipher"
                .into()
        }
        other => format!("it ended the handshake with the alert {other:?}"),
    }
}
