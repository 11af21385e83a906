//! Findings about the certificate that this pod serves, and its CAs.

use std::time::Duration;

use super::{Examination, Findings, Level};
use crate::model::secrets::Certificate;
use crate::model::{Cause, Problem, Settings, Timestamp};

/// Issuers renew with a third of the lifetime left, so a fifth means that renewal is overdue.
const OVERDUE_SHARE: u32 = 5;
const LONGEST_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) fn check(settings: &Settings, seen: &Examination, found: &mut Findings) {
    let Some(tls) = &settings.tls else { return };
    let now = seen.status.at;
    for authority in seen.authorities.iter().filter(|ca| ca.is_valid_at(now) && is_overdue(ca, now))
    {
        let detail = format!("the CA {authority} expires at {}", authority.not_after);
        found.warning(Cause::CaExpiring, detail, "replace it, and the certificates that it signed");
    }
    let Some(served) = seen.own_port().and_then(|visit| visit.certificate.as_ref()) else { return };
    let renew = format!("renew {}", tls.identity.cert_file.display());
    if now > served.not_after {
        let detail = format!("the served certificate {served} expired at {}", served.not_after);
        found.error(Cause::CertificateExpired, detail, renew);
    } else if is_overdue(served, now) {
        let detail = format!("the served certificate {served} expires at {}", served.not_after);
        found.warning(Cause::CertificateExpiring, detail, renew);
    }
    if let Some(host) = seen.clients_are_sent_to.as_ref().filter(|host| !served.covers(host)) {
        // Without name checks the members still reach each other, and only clients fail.
        let level = if tls.verify_names { Level::Error } else { Level::Warning };
        let detail = format!(
            "clients are sent to {host}, and the certificate is only for {}",
            served.names.join(", ")
        );
        let cure = "add that name to the certificate (a wildcard stands for one label), or set \
                    `announce` to a name that it has";
        found.add(level, Problem::new(Cause::CertificateName, detail, cure));
    }
}

fn is_overdue(certificate: &Certificate, now: Timestamp) -> bool {
    let lifetime = certificate.not_after.since(certificate.not_before);
    certificate.not_after.since(now) < LONGEST_NOTICE.min(lifetime / OVERDUE_SHARE)
}
