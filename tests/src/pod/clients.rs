//! Talking to a pod's server and agent from outside.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Pod;
use crate::{
    Access, Connection, Fields, Leaf, Output, Request, Response, locked, served_certificate,
    wait_for,
};

impl Pod {
    /// The lab's access, with the Sentinels' password for a Sentinel, and without TLS or a
    /// password if the pod has had that setting removed.
    pub fn access(&self) -> Access {
        let mut access = locked(&self.0.site.access).clone();
        let has = |key| self.setting(key).is_some() || self.setting("profile").is_some();
        access.tls &= has("tls_dir");
        if self.is_sentinel() {
            access.password = locked(&self.0.site.sentinel_password).clone();
            access.user.take_if(|user| user != "default");
        } else if !has("password_file") && access.user.is_none() {
            access.password = None;
        }
        access
    }

    /// A new logged-in connection to the client port.
    pub fn connect(&self) -> Result<Connection> {
        self.access().connect(&self.address())
    }

    /// As `connect`, but waits until the server is there.
    #[track_caller]
    pub fn redis(&self) -> Connection {
        wait_for(&format!("a connection to {self:?}"), || self.connect())
    }

    pub fn info(&self) -> Result<Fields> {
        self.connect()?.info()
    }

    /// How many slots this cluster node believes that it owns.
    pub fn slot_count(&self) -> Result<u32> {
        self.connect()?.slot_count()
    }

    /// The server's own `redis-cli`, logged in. It verifies with the pod's mounted CA.
    #[track_caller]
    pub fn redis_cli(&self, args: &[&str]) -> Output {
        self.0.site.spawn(self.redis_cli_command().args(args)).finish()
    }

    pub fn redis_cli_command(&self) -> Command {
        let access = self.access();
        let mut command = Command::new(self.server().tool("cli"));
        command.args(["-h", &self.ip().to_string(), "-p", &self.port().to_string()]);
        if access.tls {
            command.args(["--tls", "--cacert"]).arg(self.tls().path("ca.crt"));
        }
        if let Some(password) = access.password {
            command.env("REDISCLI_AUTH", &*String::from_utf8_lossy(&password));
        }
        command
    }

    /// A plaintext request to the agent; `.over(pod.access())` makes it TLS.
    pub fn request(&self, method: &'static str, path: &str) -> Request {
        Request::new(method, &self.http_address(), path)
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.request("GET", path).send()
    }

    pub fn status(&self) -> Result<Value> {
        self.get("/v1/status")?.expect(200)?.json()
    }

    /// The value of one series, written as in `/metrics`.
    pub fn metric(&self, series: &str) -> Result<f64> {
        self.get("/metrics")?.metric(series).with_context(|| format!("no series {series}"))
    }

    /// The agent's answer: `primary`, `replica` or `sentinel`.
    pub fn role(&self) -> Result<String> {
        Ok(self.get("/role")?.expect(200)?.body.trim().to_owned())
    }

    #[track_caller]
    pub fn wait_ready(&self) -> &Self {
        wait_for(&format!("{self:?} to be ready"), || self.get("/readyz")?.expect(200));
        self
    }

    /// Waits until the pod is not ready, with `text` in its cause, detail or cure. Returns that.
    #[track_caller]
    pub fn wait_not_ready(&self, text: &str) -> Value {
        let status = self.wait_status(&format!("be not ready with {text:?}"), |status| {
            status["ready"] == false && status["not_ready"].to_string().contains(text)
        });
        status["not_ready"].clone()
    }

    #[track_caller]
    pub fn wait_role(&self, role: &str) -> &Self {
        wait_for(&format!("{self:?} to be {role}"), || {
            let found = self.role()?;
            ensure!(found == role, "it is {found}");
            Ok(())
        });
        self
    }

    #[track_caller]
    pub fn wait_status(&self, to: &str, check: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{self:?} to {to}"), || {
            let status = self.status()?;
            ensure!(check(&status), "{status}");
            Ok(status)
        })
    }

    /// Waits until a new handshake on the client port presents `leaf`.
    #[track_caller]
    pub fn wait_serving(&self, leaf: &Leaf) -> &Self {
        wait_for(&format!("{self:?} to serve the certificate"), || {
            ensure!(served_certificate(&self.address())? == leaf.der(), "it serves another");
            Ok(())
        });
        self
    }
}
