//! Decides whether a certificate is trusted, as the server's OpenSSL will decide it.
//!
//! webpki verifies every chain that it can parse. The path search here adds OpenSSL's extra rules:
//! a path ends at a self-signed root, whose validity dates are checked. It is the only check for
//! the two kinds of leaf that webpki rejects outright: version 1, and CA:TRUE.

use std::time::Duration;

use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage, RawPublicKeyEntity};

use super::certificate::{Certificate, Usage};
use crate::model::Timestamp;

/// Together with `MAX_DEPTH`, this limits the CPU time that a peer's chain can cost.
const MAX_SIGNATURE_CHECKS: u32 = 64;
/// webpki allows one issuer fewer, in the chains that it judges.
pub(super) const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("no certificate was presented")]
    Empty,
    #[error("{certificate} expired at {at}")]
    Expired { certificate: String, at: Timestamp },
    #[error("{certificate} is not valid before {at}")]
    NotYetValid { certificate: String, at: Timestamp },
    #[error("{certificate} was issued by {issuer}, and no trusted CA has that name and key")]
    UnknownIssuer { certificate: String, issuer: String },
    #[error("{0} signed a certificate, which its constraints or key usage do not allow")]
    NotAnAuthority(String),
    #[error("{0} does not allow use as a server (serverAuth)")]
    NotForServers(String),
    #[error("{0} does not allow use as a client (clientAuth)")]
    NotForClients(String),
    #[error("{0} is signed with an algorithm that the agent cannot check")]
    Algorithm(String),
    #[error("{certificate} is refused: {reason}")]
    Refused { certificate: String, reason: String },
}

/// Verifies `chain`, leaf first. Returns the certificates of `trusted` that it depends on.
pub fn verify<'a>(
    chain: &'a [Certificate],
    trusted: &'a [Certificate],
    usage: Usage,
    now: Timestamp,
) -> Result<Vec<&'a Certificate>, Distrust> {
    let (leaf, sent) = chain.split_first().ok_or(Distrust::Empty)?;
    let mut search = Search { sent, trusted, usage, now, checks_left: MAX_SIGNATURE_CHECKS };
    let path = search.from(leaf, 0)?;
    confirm_with_webpki(&path, usage, now)?;
    let root = path.len() - 1;
    let needed = |(depth, step): &(usize, &Certificate)| *depth == root || !chain.contains(step);
    Ok(path.into_iter().enumerate().filter(needed).map(|(_, step)| step).collect())
}

/// The checks that need no issuer.
pub fn check_alone(
    certificate: &Certificate,
    usage: Usage,
    now: Timestamp,
) -> Result<(), Distrust> {
    let name = || certificate.to_string();
    if now > certificate.not_after {
        Err(Distrust::Expired { certificate: name(), at: certificate.not_after })
    } else if now < certificate.not_before {
        Err(Distrust::NotYetValid { certificate: name(), at: certificate.not_before })
    } else if certificate.allows(usage) {
        Ok(())
    } else if usage == Usage::Server {
        Err(Distrust::NotForServers(name()))
    } else {
        Err(Distrust::NotForClients(name()))
    }
}

/// Whether one of `algorithms` proves that the owner of `public_key` signed `message`.
pub fn signature_holds<'a>(
    algorithms: impl IntoIterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    public_key: &[u8],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let public_key = SubjectPublicKeyInfoDer::from(public_key);
    RawPublicKeyEntity::try_from(&public_key).is_ok_and(|key| {
        algorithms.into_iter().any(|way| key.verify_signature(*way, message, signature).is_ok())
    })
}

struct Search<'a> {
    sent: &'a [Certificate],
    trusted: &'a [Certificate],
    usage: Usage,
    now: Timestamp,
    checks_left: u32,
}

impl<'a> Search<'a> {
    /// The path from `step` up to a trusted root.
    fn from(
        &mut self,
        step: &'a Certificate,
        depth: usize,
    ) -> Result<Vec<&'a Certificate>, Distrust> {
        check_alone(step, self.usage, self.now)?;
        if step.is_self_issued() && self.trusted.contains(step) {
            return Ok(vec![step]);
        }
        let mut fault = None;
        let issuers = self.sent.iter().filter(|sent| !sent.is_self_issued()).chain(self.trusted);
        for issuer in issuers.filter(|issuer| issuer.subject == step.issuer && *issuer != step) {
            if depth >= MAX_DEPTH || self.checks_left == 0 {
                break;
            }
            self.checks_left -= 1;
            if !is_signed_by(step, issuer)? {
                continue;
            }
            let too_deep = issuer.max_path_length.is_some_and(|max| depth > usize::from(max));
            let above = if issuer.is_authority && !too_deep {
                self.from(issuer, depth + 1)
            } else {
                Err(Distrust::NotAnAuthority(issuer.to_string()))
            };
            match above {
                Ok(above) => return Ok([vec![step], above].concat()),
                Err(error) => fault = Some(error),
            }
        }
        let (certificate, issuer) = (step.to_string(), step.issuer.clone());
        Err(fault.unwrap_or(Distrust::UnknownIssuer { certificate, issuer }))
    }
}

pub(super) fn is_signed_by(
    certificate: &Certificate,
    issuer: &Certificate,
) -> Result<bool, Distrust> {
    let unsupported = || Distrust::Algorithm(certificate.to_string());
    let signed = certificate.signed().map_err(|_| unsupported())?;
    let ways = ALL_VERIFICATION_ALGS.iter();
    let mut ways =
        ways.filter(|way| way.signature_alg_id().as_ref() == signed.algorithm).peekable();
    ways.peek().ok_or_else(unsupported)?;
    Ok(signature_holds(ways, &issuer.public_key, signed.message, signed.signature))
}

fn confirm_with_webpki(
    path: &[&Certificate],
    usage: Usage,
    now: Timestamp,
) -> Result<(), Distrust> {
    // A leaf that is itself in the CA file is trusted as it stands.
    let [leaf, between @ .., root] = path else { return Ok(()) };
    let (leaf_der, root_der) = (CertificateDer::from(leaf.der()), CertificateDer::from(root.der()));
    let between: Vec<_> = between.iter().map(|step| CertificateDer::from(step.der())).collect();
    let verdict = webpki::anchor_from_trusted_cert(&root_der).and_then(|anchor| {
        let usage = match usage {
            Usage::Server => KeyUsage::server_auth(),
            Usage::Client => KeyUsage::client_auth(),
        };
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.seconds()));
        EndEntityCert::try_from(&leaf_der)?
            .verify_for_usage(ALL_VERIFICATION_ALGS, &[anchor], &between, time, usage, None, None)
            .map(drop)
    });
    match verdict {
        Ok(()) => Ok(()),
        Err(webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity)
            if !path.iter().any(|step| step.restricted) =>
        {
            Ok(())
        }
        Err(error) => {
            Err(Distrust::Refused { certificate: leaf.to_string(), reason: format!("{error:?}") })
        }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, NameConstraints};

    use super::*;
    use crate::model::secrets::testing::{Authority, NOW};

    fn verdict(chain: &[Certificate], trusted: &[&Authority]) -> Result<Vec<String>, String> {
        let trusted: Vec<_> = trusted.iter().map(|ca| ca.certificate.clone()).collect();
        let needed = verify(chain, &trusted, Usage::Server, NOW).map_err(|e| e.to_string())?;
        Ok(needed.iter().map(|ca| ca.subject.clone()).collect())
    }

    #[track_caller]
    fn refused(chain: &[Certificate], trusted: &[&Authority], why: &str) {
        let error = verdict(chain, trusted).unwrap_err();
        assert!(error.contains(why), "{error}");
    }

    #[test]
    fn a_path_ends_at_a_trusted_root() {
        let root = Authority::new("root");
        let middle = root.subordinate("middle", |_| {});
        let leaf = middle.issue().chain;
        let full = [leaf[0].clone(), middle.certificate.clone(), root.certificate.clone()];
        assert_eq!(verdict(&full, &[&root]).unwrap(), ["CN=root"]);
        assert_eq!(verdict(&leaf, &[&root, &middle]).unwrap(), ["CN=middle", "CN=root"]);
        refused(&leaf, &[&root], "issued by CN=middle");
        refused(&leaf, &[&middle], "issued by CN=root");
        refused(&full, &[], "issued by CN=root");
    }

    #[test]
    fn a_leaf_may_have_seven_issuers_above_it_or_eight_if_it_is_marked_as_a_ca() {
        let mut issuers = vec![Authority::new("1")];
        for number in 2..=9 {
            issuers.push(issuers[number - 2].subordinate(&number.to_string(), |_| {}));
        }
        let below = |count: usize, is_ca| {
            let mut chain = issuers[count - 1].issue_with(|leaf| leaf.is_ca = is_ca).chain;
            chain.extend(issuers[1..count].iter().rev().map(|it| it.certificate.clone()));
            chain
        };
        let (root, as_ca) = (&[&issuers[0]], || IsCa::Ca(BasicConstraints::Unconstrained));
        assert_eq!(verdict(&below(7, IsCa::NoCa), root).unwrap(), ["CN=1"]);
        refused(&below(8, IsCa::NoCa), root, "MaximumPathDepthExceeded");
        assert_eq!(verdict(&below(8, as_ca()), root).unwrap(), ["CN=1"]);
        refused(&below(9, as_ca()), root, "issued by CN=1");
    }

    #[test]
    fn a_name_alone_proves_nothing() {
        let (real, other) = (Authority::new("ca"), Authority::new("ca"));
        refused(&other.issue().chain, &[&real], "no trusted CA has that name and key");
        assert!(verdict(&other.issue().chain, &[&real, &other]).is_ok());
    }

    #[test]
    fn dates_and_usages_count_along_the_whole_path() {
        let ca = Authority::new("ca");
        let past = rcgen::date_time_ymd(2001, 1, 1);
        refused(&ca.issue_with(|leaf| leaf.not_after = past).chain, &[&ca], "expired at 2001");
        let future = rcgen::date_time_ymd(2999, 1, 1);
        refused(&ca.issue_with(|leaf| leaf.not_before = future).chain, &[&ca], "not valid before");
        let client = vec![ExtendedKeyUsagePurpose::ClientAuth];
        refused(
            &ca.issue_with(|leaf| leaf.extended_key_usages = client).chain,
            &[&ca],
            "serverAuth",
        );
        let old = Authority::with("old", |root| root.not_after = past);
        refused(&old.issue().chain, &[&old], "CN=old");
    }

    #[test]
    fn a_leaf_marked_as_a_ca_gets_every_check_but_that_one() {
        let as_ca = |leaf: &mut rcgen::CertificateParams| {
            leaf.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        };
        let root = Authority::new("root");
        assert!(verdict(std::slice::from_ref(&root.certificate), &[&root]).is_ok());
        assert!(verdict(&root.issue_with(as_ca).chain, &[&root]).is_ok());

        let leaf_as_issuer = root.subordinate("leaf", |it| it.is_ca = IsCa::ExplicitNoCa);
        refused(&leaf_as_issuer.issue_with(as_ca).chain, &[&root, &leaf_as_issuer], "do not allow");
        let short =
            Authority::with("short", |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
        let middle = short.subordinate("middle", |_| {});
        refused(&middle.issue_with(as_ca).chain, &[&short, &middle], "do not allow");
        let fenced = Authority::with("fenced", |it| {
            it.name_constraints = Some(NameConstraints {
                permitted_subtrees: vec![GeneralSubtree::DnsName("only.test".into())],
                excluded_subtrees: Vec::new(),
            });
        });
        refused(&fenced.issue_with(as_ca).chain, &[&fenced], "is refused");
        refused(&fenced.issue().chain, &[&fenced], "NameConstraintViolation");
    }
}
