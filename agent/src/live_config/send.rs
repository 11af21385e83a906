//! Sends a plan's values to the server, all or none.

use std::collections::BTreeMap;

use crate::client::Link;
use crate::conf::changes::{self, Plan, Set};
use crate::conf::line::Faults;
use crate::conf::values;
use crate::model::{Capability, Fault, FaultKind, ServerVersion};

pub enum Unsent {
    /// The file is at fault, and the server is as it was.
    Refused(Faults),
    /// The server could not be asked, so it is worth another try.
    Failed(Fault),
    /// The server has the value with which an agent overrides this key.
    Held(String),
}

impl From<Faults> for Unsent {
    fn from(faults: Faults) -> Self {
        Self::Refused(faults)
    }
}

impl From<Fault> for Unsent {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// Moves what the server cannot change while it runs to `plan.pending`.
pub async fn send(link: &Link, version: ServerVersion, plan: &mut Plan) -> Result<(), Unsent> {
    if version.has(Capability::MultiConfigSet) {
        return together(link, plan).await;
    }
    let mut sent = 0;
    let outcome = one_by_one(link, plan, &mut sent).await;
    for set in plan.sets[..sent].iter().rev().filter(|_| outcome.is_err()) {
        link.config_set(set.line.name(), &set.current).await?;
    }
    outcome
}

async fn together(link: &Link, plan: &mut Plan) -> Result<(), Unsent> {
    while !plan.sets.is_empty() {
        // CONFIG SET takes each name only once, so the classes of a buffer limit are joined.
        let mut pairs: BTreeMap<&str, Vec<&[u8]>> = BTreeMap::new();
        for set in &plan.sets {
            pairs.entry(set.line.name()).or_default().push(&set.value);
        }
        let mut command = redis::cmd("CONFIG");
        command.arg("SET");
        for (name, parts) in pairs {
            command.arg(name).arg(parts.join(&b' '));
        }
        let Err(fault) = link.run(&command).await else { break };
        let blamed = |set: &Set| fault.says(&format!("'{}'", set.line.name()));
        let index = plan.sets.iter().position(blamed);
        handle_refusal(plan, index, fault)?;
    }
    Ok(())
}

async fn one_by_one(link: &Link, plan: &mut Plan, sent: &mut usize) -> Result<(), Unsent> {
    while let Some(set) = plan.sets.get(*sent) {
        match link.config_set(set.line.name(), &set.value).await {
            Ok(()) => *sent += 1,
            Err(fault) => handle_refusal(plan, Some(*sent), fault)?,
        }
    }
    Ok(())
}

/// Postpones the directive that the server refused, if it only needs a restart.
fn handle_refusal(plan: &mut Plan, index: Option<usize>, fault: Fault) -> Result<(), Unsent> {
    let reason = match &fault.kind {
        FaultKind::Reply { code, message } if code == "ERR" && !message.contains("loading") => {
            message
        }
        _ => return Err(fault.into()),
    };
    let short = reason.split_once(" - ").map_or(reason.as_str(), |(_, cause)| cause);
    match index {
        Some(index) if changes::needs_restart(reason) => Ok(plan.postpone(index)?),
        Some(index) => {
            Err(Faults::one(plan.sets[index].line.remark(format!("is refused: {short}"))).into())
        }
        None => Err(Faults::one(format!("the server refuses the change: {reason}")).into()),
    }
}

/// Lists each directive that was set, with the server's value if the server adjusted it.
pub async fn read_back(link: &Link, sets: &[Set]) -> Result<Vec<String>, Fault> {
    let mut said = Vec::new();
    for Set { key, line, value, .. } in sets {
        let answer = link.config_get(line.name()).await?.unwrap_or_default();
        let answer = values::part_for(key, answer.as_bytes());
        said.push(if values::same(line.name(), value, &answer) {
            line.name().to_owned()
        } else {
            format!("{} (which the server made {})", line.name(), answer.escape_ascii())
        });
    }
    said.dedup();
    Ok(said)
}
