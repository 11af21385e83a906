//! redis_exporter, which the agent's metrics are compared and benchmarked against.

use std::process::Command;

use anyhow::ensure;

use crate::{Lab, PASSWORD, Pod, Process, Request, wait_for};

impl Lab {
    /// Starts Debian's `prometheus-redis-exporter` for a TLS pod. Returns it, and its scrape.
    pub fn exporter_for(&self, pod: &Pod) -> (Process, Request) {
        let address = format!("{}:9122", pod.ip());
        let mut command = Command::new("prometheus-redis-exporter");
        command.args(["-redis.addr", &format!("rediss://{}", pod.address())]);
        command.args(["-web.listen-address", &address, "-include-system-metrics"]);
        command.arg("-tls-ca-cert-file").arg(pod.tls().path("ca.crt"));
        let exporter = self.spawn(command.env("REDIS_PASSWORD", PASSWORD));
        let scrape = Request::new("GET", &address, "/metrics");
        wait_for("the exporter to reach the server", || {
            let is_up = scrape.send().is_ok_and(|reply| reply.metric("redis_up") == Some(1.0));
            ensure!(is_up, "{}", exporter.printed());
            Ok(())
        });
        (exporter, scrape)
    }
}
