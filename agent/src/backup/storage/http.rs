//! Carries the store client's requests over the agent's own TCP, TLS and HTTP.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Response, Uri};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use tokio::time::timeout;

use crate::client::stream::{self, within};
use crate::model::Endpoint;
use crate::model::secrets::Certificate;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// For the start of a reply, and then for each further piece of it.
const SILENCE: Duration = Duration::from_secs(30);
/// A request has as much longer as its body takes at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 128 << 10;
const METADATA_HOSTS: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];

#[derive(Clone, Debug)]
pub struct Connector {
    authorities: Arc<[Certificate]>,
    instance_credentials: bool,
}

impl Connector {
    pub fn new(authorities: Vec<Certificate>, instance_credentials: bool) -> Self {
        Self { authorities: authorities.into(), instance_credentials }
    }

    /// Where to connect to, and whether by TLS.
    fn target(&self, uri: &Uri) -> Result<(Endpoint, bool), String> {
        let (tls, authority) = match (uri.scheme_str(), uri.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => (scheme == "https", authority),
            _ => return Err("the endpoint must begin with https:// or http://".into()),
        };
        // A client with no credentials asks there, and would get those of the whole node.
        if METADATA_HOSTS.contains(&authority.host()) && !self.instance_credentials {
            return Err("there are no credentials: give keys in `backup_credentials_dir`, or set \
                        `backup_instance_credentials` to ask this address for some"
                .into());
        }
        let endpoint = Endpoint::parse_or_port(authority.as_str(), if tls { 443 } else { 80 });
        Ok((endpoint.map_err(|_| "the endpoint has no valid host and port")?, tls))
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    /// Each request has its own connection. Beside a part of several MiB, a handshake costs little.
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        use HttpErrorKind::{Connect, Interrupted, Timeout, Unknown};
        let uri = request.uri().clone();
        let (endpoint, tls) = self.target(&uri).map_err(error(Unknown))?;
        let connect = stream::outside(&endpoint, tls.then_some(&*self.authorities));
        let stream = within(CONNECT_DEADLINE, connect).await;
        let stream = stream.map_err(|fault| error(Connect)(format!("{endpoint} {fault}")))?;
        let (mut sender, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(error(Connect))?;
        tokio::spawn(driver);
        if !request.headers().contains_key(HOST) {
            let host =
                uri.authority().map_or("", |it| it.as_str()).parse().map_err(error(Unknown))?;
            request.headers_mut().insert(HOST, host);
        }
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let sending = request.body().content_length() as u64 / SLOWEST_BYTES_A_SECOND;
        let reply = timeout(SILENCE + Duration::from_secs(sending), sender.send_request(request));
        let silent = |_| error(Timeout)("the store does not answer");
        let (head, body) = reply.await.map_err(silent)?.map_err(error(Interrupted))?.into_parts();
        let frames = futures_util::stream::try_unfold(body, move |mut body| async move {
            let frame = timeout(SILENCE, body.frame()).await.map_err(silent)?;
            Ok(frame.transpose().map_err(error(Interrupted))?.map(|frame| (frame, body)))
        });
        Ok(Response::from_parts(head, HttpResponseBody::new(StreamBody::new(frames))))
    }
}

fn error<E: ToString>(kind: HttpErrorKind) -> impl Fn(E) -> HttpError {
    move |error| HttpError::new_boxed(kind, error.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metadata_address_is_a_target_only_if_the_settings_ask_for_it() {
        for host in METADATA_HOSTS {
            let uri = format!("http://{host}/token").parse().unwrap();
            assert!(
                Connector::new(Vec::new(), false)
                    .target(&uri)
                    .unwrap_err()
                    .contains("no credentials")
            );
            assert!(Connector::new(Vec::new(), true).target(&uri).is_ok());
        }
    }
}
