//! `set`: change one directive on this pod's running server.

use std::process::ExitCode;

use super::{exit, print, target};
use crate::conf::changes::needs_restart;
use crate::conf::line::Line;
use crate::conf::rules::{self, Ruling};
use crate::conf::{merge, syntax, table, values};
use crate::model::{Directive, Fault, FaultKind};
use crate::pod::PodContext;
use crate::pod::overrides::hold_on;
use crate::settings::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// The directive, such as maxmemory or "client-output-buffer-limit replica"
    key: String,
    /// The value, as one argument. It is lost at the next restart unless you also put it in your config
    #[arg(allow_hyphen_values = true)]
    value: String,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let mut key = args.key.split_whitespace();
    let Some(name) = key.next().filter(|name| syntax::is_name(name)) else {
        return exit::bad_usage("the key is not the name of a directive");
    };
    // An operator passes a value as its config file spells it, quotes included.
    let value = args.value;
    let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let words: Vec<&str> = key.chain([unquoted.unwrap_or(&value)]).collect();
    let line = Line::new("set", Directive::new(name, [words.join(" ")]));
    match target::pod(flags) {
        Ok(pod) => set(&pod, &line).await.unwrap_or_else(exit::failed),
        Err(code) => code,
    }
}

async fn set(pod: &PodContext, line: &Line) -> Result<ExitCode, Fault> {
    let refuse = |why: String| Ok(exit::with(exit::REFUSED, line.remark(why)));
    let (name, value) = (line.name(), line.directive.args.concat());
    if let Some(setting) = merge::owner(&pod.settings, &line.directive) {
        return refuse(format!("belongs to the agent; change it through {setting}"));
    }
    match rules::ruling(&pod.settings, line) {
        Ruling::Refused(why) => return refuse(why),
        Ruling::Overruled(why) => return refuse(format!("is refused: {why}")),
        Ruling::Noted(note) => print::err(format_args!("warning: {}", line.remark(note))),
        Ruling::InForce => {}
    }
    let link = pod.local().await?;
    if let Some(hold) = hold_on(pod, &link, name).await? {
        return refuse(format!("is held by the agent {}; put it in `redis_config`", hold.reason()));
    }
    let current = async || {
        let answer = link.config_get(name).await?;
        Ok(answer.map(|answer| values::part_for(&values::key(&line.directive), answer.as_bytes())))
    };
    let Some(before) = current().await? else {
        return match table::is_known(name) {
            true => refuse("cannot be set on this server while it runs, or it lacks it".into()),
            false => Ok(exit::bad_usage(merge::unknown(line))),
        };
    };
    // The server would read an empty size as 0, which for `maxmemory` lifts the limit.
    if value.trim_ascii().is_empty() && !before.is_empty() && before.iter().all(u8::is_ascii_digit)
    {
        return Ok(exit::bad_usage(line.remark("takes a number, and the value is empty")));
    }
    match link.config_set(name, &value).await {
        Ok(()) => {}
        Err(fault) if needs_restart(&fault.to_string()) && values::same(name, &value, &before) => {}
        Err(fault) if needs_restart(&fault.to_string()) => {
            return refuse("changes only at a start; put it in `redis_config` and restart".into());
        }
        Err(Fault { kind: FaultKind::Reply { code, message }, .. }) if code == "ERR" => {
            return refuse(format!("is refused: {message}"));
        }
        Err(fault) => return Err(fault),
    }
    let now = current().await?.unwrap_or_default();
    let adjusted = if values::same(name, &value, &now) { "" } else { " (the server adjusted it)" };
    print::out(format_args!("{name} is {}{adjusted}", syntax::quote(&now)));
    Ok(ExitCode::SUCCESS)
}
