//! `cli`: become the image's `redis-cli` or `valkey-cli`, connected to this pod's server.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use super::{exit, target};
use crate::conf::credentials::{self, ADMIN_USER};
use crate::model::secrets::{TlsFile, Usage, chain};
use crate::model::{TlsSettings, Topology};
use crate::pod::PodContext;
use crate::secrets;
use crate::server::binary;
use crate::settings::Flags;
use crate::store::clock;

const PROGRAMS: [&str; 2] = ["redis-cli", "valkey-cli"];
/// Anyone on the node can read a process's arguments, so the password goes in these variables.
const PASSWORD_VARIABLES: [&str; 2] = ["REDISCLI_AUTH", "VALKEYCLI_AUTH"];

// `-h` is redis-cli's flag for the host.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Options and a command for redis-cli, such as `--scan` or `INFO memory`. With none, you get a prompt
    #[arg(value_name = "ARGUMENT", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
    /// Print help. `redis-agent cli -- --help` prints the help of redis-cli
    #[arg(long, action = clap::ArgAction::HelpShort)]
    help: Option<bool>,
}

pub fn run(flags: &Flags, args: Args) -> ExitCode {
    let (settings, _reported_by_status) = target::settings_in_force(flags);
    let Some(program) = find(settings.server.binary.as_deref()) else {
        return exit::failed(
            "this container has no redis-cli or valkey-cli; use the container that runs the \
             server: `kubectl exec -it POD -c redis -- /agent/redis-agent cli`",
        );
    };
    let pod = secrets::open_pod(settings);
    let endpoint = pod.settings.network.local_endpoint();
    let mut command = Command::new(&program);
    command.args(["-h", &endpoint.host.to_string(), "-p", &endpoint.port.to_string()]);
    if pod.settings.topology == Topology::Cluster {
        command.arg("-c");
    }
    if let Some(tls) = &pod.settings.tls {
        add_tls(&mut command, &pod, tls);
    }
    if let Some(password) = pod.dialer.own_passwords().first() {
        command.envs(PASSWORD_VARIABLES.map(|name| (name, OsStr::from_bytes(password.expose()))));
        if credentials::default_is_from_file(&pod.settings) {
            command.args(["--user", ADMIN_USER]);
        }
    }
    // The user's options come last, so that they override ours.
    let error = command.args(args.arguments).exec();
    exit::failed(format_args!("cannot run {}: {error}", program.display()))
}

/// The program beside the server's binary matches its version, so it goes before those on PATH.
fn find(server: Option<&Path>) -> Option<PathBuf> {
    let beside = server.filter(|path| path.is_absolute()).and_then(Path::parent);
    let mut neighbours = beside.into_iter().flat_map(|dir| PROGRAMS.map(|name| dir.join(name)));
    neighbours
        .find(|path| binary::is_executable(path))
        .or_else(|| binary::on_path(&PROGRAMS.map(Path::new)))
}

fn add_tls(command: &mut Command, pod: &PodContext, tls: &TlsSettings) {
    // The staged copy is what the server uses, even while the mounted file is bad or encrypted.
    let file = |staged: TlsFile, mounted: &Path| {
        let staged = staged.path(&pod.settings.run_dir);
        if staged.exists() { staged } else { mounted.to_owned() }
    };
    command.arg("--tls");
    let material = pod.dialer.access().tls.as_deref();
    if material.is_some_and(|it| it.authorities.is_empty()) {
        // Only a standalone server can lack a CA, so the connection never leaves the pod.
        command.arg("--insecure");
        return;
    }
    command.arg("--cacert").arg(file(TlsFile::Authorities, &tls.ca_file));
    // A server refuses an invalid client certificate even where one is optional.
    let is_valid = material.is_some_and(|it| {
        let sent = &it.identities.outgoing().chain;
        chain::verify(sent, &it.authorities, Usage::Client, clock::now()).is_ok()
    });
    if is_valid {
        let (staged, mounted) = match &tls.client_identity {
            Some(identity) => (TlsFile::Client, identity),
            None => (TlsFile::Server, &tls.identity),
        };
        command.arg("--cert").arg(file(staged, &mounted.cert_file));
        command.arg("--key").arg(file(staged, &mounted.key_file));
    }
}
