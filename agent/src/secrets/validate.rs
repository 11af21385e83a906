//! Checks that certificates will work. The server silently loads expired and untrusted ones, and
//! its connections then fail at their next reconnect.

use crate::model::secrets::chain::{self, Distrust};
use crate::model::secrets::{KeyPair, TlsMaterial, Usage};
use crate::model::{AuthClients, Cause, KeyPairFiles, Problem, Timestamp, TlsSettings, Topology};

/// A standalone server that asks for no client certificate needs no CA, unless it had one before.
pub fn needs_authority(
    tls: &TlsSettings,
    topology: Topology,
    before: Option<&TlsMaterial>,
) -> bool {
    topology != Topology::Standalone
        || tls.auth_clients != AuthClients::No
        || before.is_some_and(|before| !before.authorities.is_empty())
}

pub fn check(
    material: &TlsMaterial,
    tls: &TlsSettings,
    topology: Topology,
    before: Option<&TlsMaterial>,
    now: Timestamp,
) -> Result<(), Problem> {
    let lone = topology == Topology::Standalone;
    let verify =
        |pair: &KeyPair, files: &KeyPairFiles, usage, unknown_issuer_is_fine| match chain::verify(
            &pair.chain,
            &material.authorities,
            usage,
            now,
        ) {
            Err(Distrust::UnknownIssuer { .. }) if unknown_issuer_is_fine => Ok(()),
            verdict => verdict.map(drop).map_err(|fault| problem(&fault, files, tls)),
        };

    // A standalone server's CA file may be for clients only, unless it verified the server before.
    let covered_so_far = before.is_some_and(|before| {
        let served = &before.identities.server.chain;
        let verdict = chain::verify(served, &before.authorities, Usage::Server, now);
        !matches!(verdict, Err(Distrust::UnknownIssuer { .. }))
    });
    let for_clients_only = lone && tls.auth_clients != AuthClients::No && !covered_so_far;
    let unverifiable = for_clients_only || material.authorities.is_empty();
    verify(&material.identities.server, &tls.identity, Usage::Server, unverifiable)?;

    // The cluster bus always needs a client certificate, and `optional` still refuses a bad one.
    let is_a_client = match tls.auth_clients {
        AuthClients::Yes => true,
        AuthClients::Optional => !lone,
        AuthClients::No => topology == Topology::Cluster,
    };
    let files = tls.client_identity.as_ref().unwrap_or(&tls.identity);
    if is_a_client {
        verify(material.identities.outgoing(), files, Usage::Client, false)?;
    }
    Ok(())
}

fn problem(fault: &Distrust, files: &KeyPairFiles, tls: &TlsSettings) -> Problem {
    let trust = format!(
        "put the root CA in {}, and any intermediate after the leaf",
        tls.ca_file.display()
    );
    let (cause, cure) = match fault {
        Distrust::Expired { .. } => (Cause::CertificateExpired, "renew it"),
        Distrust::NotYetValid { .. } => {
            (Cause::CertificateNotYetValid, "wait until then, or check this node's clock")
        }
        Distrust::NotForServers(_) => {
            (Cause::CertificateUsage, "issue it with the usage server auth")
        }
        Distrust::NotForClients(_) => (
            Cause::CertificateUsage,
            "members present it to each other, so issue it with the usage client auth too, or \
             set tls_client_cert_file and tls_client_key_file",
        ),
        Distrust::Algorithm(_) => (
            Cause::CertificateAlgorithm,
            "have it signed with RSA and SHA-2, ECDSA and SHA-256 or SHA-384, or Ed25519",
        ),
        Distrust::UnknownIssuer { .. } => (Cause::CertificateUntrusted, trust.as_str()),
        Distrust::Empty | Distrust::NotAnAuthority(_) | Distrust::Refused { .. } => {
            (Cause::CertificateUntrusted, "issue it again, from a CA that may sign it")
        }
    };
    Problem::new(cause, format!("{}: {fault}", files.cert_file.display()), cure)
}
