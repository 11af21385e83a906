//! `account`: make, change or delete an ACL user on this pod's server.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{exit, print, target};
use crate::conf::credentials;
use crate::live_config::users;
use crate::model::{Fault, FaultKind, Password, SecretSource};
use crate::pod::PodContext;
use crate::secrets::sources;
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// The user's name. Leave it out only under an operator, which passes the user in variables
    name: Option<String>,
    /// ACL rules, such as: on '~app:*' +@read
    #[arg(allow_hyphen_values = true)]
    rules: Vec<String>,
    /// A file that holds the user's password, which replaces any other
    #[arg(long, value_name = "FILE", requires = "name")]
    password_from: Option<PathBuf>,
    /// Delete the user
    #[arg(long, requires = "name", conflicts_with_all = ["rules", "password_from"])]
    delete: bool,
}

struct Change {
    name: String,
    /// `None` deletes the user.
    rules: Option<Vec<String>>,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let change = match args.name.clone() {
        Some(name) => from_arguments(name, args),
        None => from_statement(settings::account_statement(flags)),
    };
    match (change, target::pod(flags)) {
        (Ok(change), Ok(pod)) => apply(&pod, change).await.unwrap_or_else(exit::failed),
        (Err(why), _) => exit::bad_usage(why),
        (_, Err(code)) => code,
    }
}

fn from_arguments(name: String, args: Args) -> Result<Change, String> {
    let mut rules = args.rules;
    if rules.iter().any(|rule| rule.starts_with(['>', '<'])) {
        return Err(
            "other processes can read a password in an argument; use --password-from".into()
        );
    }
    if rules.iter().any(|rule| rule.starts_with("--")) {
        return Err("put the flags before the rules".into());
    }
    if let Some(path) = args.password_from {
        let password = sources::password("the user's password", &SecretSource::File(path));
        let hash = password.map_err(|problem| problem.to_string())?.acl_hash();
        rules.extend(["resetpass".to_owned(), format!("#{hash}")]);
    }
    Ok(Change { name, rules: (!args.delete).then_some(rules) })
}

/// Whoever reaches the operator's port can send any statement, so only these two are run.
fn from_statement(words: Option<Vec<String>>) -> Result<Change, String> {
    let words = words.ok_or("name the user, or set `profile` to the operator that passes one")?;
    let verb =
        words.iter().take(2).map(|word| word.to_ascii_uppercase()).collect::<Vec<_>>().join(" ");
    // A hash keeps the password out of the server's error messages.
    let hashed = |rule: &String| match rule.strip_prefix('>') {
        Some("") => Err("the account's password is empty; check its Secret".to_owned()),
        Some(password) => Ok(format!("#{}", Password::new(password).acl_hash())),
        None => Ok(rule.clone()),
    };
    match (verb.as_str(), words.get(2..).unwrap_or_default()) {
        ("ACL SETUSER", [name, rules @ ..]) => {
            let rules = rules.iter().map(hashed).collect::<Result<_, _>>()?;
            Ok(Change { name: name.clone(), rules: Some(rules) })
        }
        ("ACL DELUSER", [name]) => Ok(Change { name: name.clone(), rules: None }),
        _ => Err("the statement must be ACL SETUSER or ACL DELUSER, for one user".into()),
    }
}

async fn apply(pod: &PodContext, Change { name, rules }: Change) -> Result<ExitCode, Fault> {
    let refuse = |why: String| Ok(exit::with(exit::REFUSED, why));
    if pod.settings.auth.acl_file.is_some() {
        return refuse("`acl_file` is the one source of users; change that file".into());
    }
    if let (credentials::DEFAULT_USER, Some([hash])) = (name.as_str(), rules.as_deref())
        && hash.starts_with('#')
    {
        return confirm_password(pod, hash).await;
    }
    if credentials::is_managed(&pod.settings, &name) {
        return refuse(format!("the agent manages {name:?}; change its password at the source"));
    }
    let link = pod.local().await?;
    let (verb, done) =
        if rules.is_some() { ("SETUSER", "is set") } else { ("DELUSER", "is deleted") };
    match link.run(redis::cmd("ACL").arg(verb).arg(&name).arg(rules.unwrap_or_default())).await {
        Err(Fault { kind: FaultKind::Reply { code, message }, .. }) if code == "ERR" => {
            return refuse(format!("the server refuses {name:?}: {message}; check the rules"));
        }
        sent => sent?,
    }
    if pod.settings.auth.acl_store.is_some() {
        link.run(redis::cmd("ACL").arg("SAVE")).await?;
        print::out(format_args!("{name} {done}"));
    } else {
        print::out(format_args!(
            "{name} {done}; without `acl_store`, a restart forgets this change"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// A Kubernetes operator resends the new `default` password until the call succeeds. Peers and
/// Sentinels log in with it too, so only the agent's rotation applies it. This just checks.
async fn confirm_password(pod: &PodContext, hash: &str) -> Result<ExitCode, Fault> {
    let users = users::list(&pod.local().await?).await?;
    let rules = users.iter().find_map(|user| user.strip_prefix("user default "));
    if rules.is_some_and(|rules| rules.split(' ').any(|rule| rule == hash)) {
        print::out("default has this password");
        return Ok(ExitCode::SUCCESS);
    }
    let why = "the new password of `default` is not in force yet; restart the pods one at a time";
    Ok(exit::with(exit::REFUSED, why))
}
