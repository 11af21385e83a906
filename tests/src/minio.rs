//! A real S3 store over TLS, with a certificate of the lab's CA.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use crate::server::servers_dir;
use crate::{Lab, Mount, Output, Pod, Process, Request, wait_for};

/// Markers too: a test may search logs and replies for them.
pub const STORE_KEY: &str = "store-key-51be";
pub const STORE_SECRET: &str = "store-secret-0d47";
const BUCKET: &str = "bucket";

/// A test that uses it has `minio_` in its name: `scripts/test` leaves those out, and says so, where
/// there is no MinIO.
pub struct Minio<'lab> {
    pub process: Process,
    address: String,
    lab: &'lab Lab,
}

impl Lab {
    pub fn minio(&self) -> Minio<'_> {
        let dir = self.dir().join("minio");
        for name in ["certs", "data/bucket", "client/certs/CAs"] {
            fs::create_dir_all(dir.join(name)).unwrap();
        }
        for (name, text) in [
            ("certs/public.crt", &self.leaf.cert),
            ("certs/private.key", &self.leaf.key),
            ("client/certs/CAs/ca.crt", &self.ca.pem()),
        ] {
            fs::write(dir.join(name), text).unwrap();
        }
        // MinIO also listens on 127.0.0.1, so labs need different ports. These go by the lab's
        // subnet, and are below those that outgoing connections get.
        let ip = self.new_ip();
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let first = 10_000 + u16::from(ip.octets()[2]) * 20;
        let address = format!("{ip}:{}", (first..first + 20).find(is_free).unwrap());
        let mut command = Command::new(program("minio"));
        command.args(["server", "--quiet", "--certs-dir", "certs", "--address", &address, "data"]);
        command.envs([("MINIO_ROOT_USER", STORE_KEY), ("MINIO_ROOT_PASSWORD", STORE_SECRET)]);
        command
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        let process = self.spawn(command.current_dir(dir));
        let access = self.access().trusting(self.ca.pem());
        wait_for("MinIO", || {
            Request::new("GET", &address, "/minio/health/cluster")
                .over(access.clone())
                .send()?
                .expect(200)
        });
        Minio { process, address, lab: self }
    }
}

impl Minio<'_> {
    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }

    /// Gives the pod the endpoint, the keys and the CA, as a Secret that it returns.
    pub fn connect(&self, pod: &Pod) -> Mount {
        let secret = Mount::at(pod.dir().join("store"));
        secret.update(&[
            ("AWS_ENDPOINT_URL", &*format!("https://{}\n", self.address)),
            ("AWS_ACCESS_KEY_ID", STORE_KEY),
            ("AWS_SECRET_ACCESS_KEY", STORE_SECRET),
            ("ca.crt", &self.lab.ca.pem()),
        ]);
        pod.set("backup_credentials_dir", secret.dir());
        secret
    }

    /// MinIO's own client, for which the bucket is `store/bucket`.
    pub fn client(&self, args: &[&str]) -> Command {
        let mut command = Command::new(program("mc"));
        let host = format!("https://{STORE_KEY}:{STORE_SECRET}@{}", self.address);
        command.env("MC_HOST_store", host).env("MC_UPDATE", "off");
        command.env("MC_CONFIG_DIR", self.lab.dir().join("minio/client")).args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.lab.spawn(&self.client(args)).finish().assert_ok()
    }

    /// The path of every object in the bucket.
    pub fn objects(&self) -> Vec<String> {
        let found = self.run(&["find", "store/bucket", "--name", "*.*"]).stdout;
        found
            .lines()
            .filter_map(|line| line.strip_prefix("store/bucket/"))
            .map(Into::into)
            .collect()
    }
}

fn program(name: &str) -> PathBuf {
    servers_dir().join(".minio/bin").join(name)
}
