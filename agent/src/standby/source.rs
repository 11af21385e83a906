//! Connects to the source, or to another server of its group.

use std::time::Duration;

use redis::cmd;

use crate::client::Link;
use crate::client::raw_command::raw_command;
use crate::client::stream::{self, Stream, within};
use crate::model::source::SourceSettings;
use crate::model::{Cause, Endpoint, Fault, FaultKind, Problem, SecretSource, Settings};
use crate::secrets::sources;

const DIAL_DEADLINE: Duration = Duration::from_secs(4);

pub fn settings(settings: &Settings) -> Result<&SourceSettings, Problem> {
    settings.source.as_ref().ok_or_else(|| {
        let cure = "set it again, or make this group writable with `redis-agent cutover --accept-data-loss`";
        Problem::new(Cause::SourceUnusable, "`source` was removed before the cutover", cure)
    })
}

/// Reads the password and the CA afresh, so that changed ones apply to the next connection.
pub async fn stream(source: &SourceSettings, server: &Endpoint) -> Result<Stream, Problem> {
    let password = source.password_file.clone().map(SecretSource::File);
    let password =
        password.map(|file| sources::password("the source's password", &file)).transpose()?;
    let authorities =
        source.ca_file.as_ref().map(|path| sources::read_authorities("the source's CA", path));
    let authorities = authorities.transpose()?.unwrap_or_default();
    let open = async {
        let mut stream = stream::outside(server, source.tls.then_some(&authorities[..])).await?;
        if let Some(password) = password {
            match raw_command(&mut stream, &[cmd("AUTH").arg(&source.user).arg(password.expose())])
                .await
            {
                Err(FaultKind::Reply { code, .. }) if code == "WRONGPASS" => {
                    return Err(FaultKind::Auth);
                }
                result => result?,
            }
        }
        Ok(stream)
    };
    within(DIAL_DEADLINE, open).await.map_err(|kind| unusable(Fault::new(server, kind)))
}

pub async fn link(source: &SourceSettings, server: &Endpoint) -> Result<Link, Problem> {
    let link = Link::over(stream(source, server).await?, server.to_string(), "").await;
    link.map_err(|kind| unusable(Fault::new(server, kind)))
}

pub fn unusable(fault: Fault) -> Problem {
    Problem::new(
        Cause::SourceUnusable,
        format!("the source {fault}"),
        "check `source` and its password and CA, and that its user may run INFO, REPLCONF and PSYNC",
    )
}
