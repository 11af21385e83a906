//! Whether a group has never held data. Only such a group is restored, or made a standby.
//!
//! Invariant: `check` says `New` only if every other member has answered that it has no data and no
//! history. So a member that has lost its volume never takes its group for a new one.

use crate::model::state::backup::{RestoreStage, RestoreState};
use crate::model::status::Status;
use crate::model::{Cause, Member, Problem, Topology};

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// Why nothing is known of it.
    Unknown(String),
    /// It has data or a history of its own.
    InService,
    Standby,
    /// Its volume is empty, or holds only what this restore has put there.
    New(Option<RestoreState>),
}

#[derive(Debug, PartialEq)]
pub enum Group {
    New,
    Standby,
    InService,
}

impl Standing {
    pub fn of(status: &Status) -> Self {
        let Some(state) = &status.state else {
            return Self::Unknown("cannot read its state file".into());
        };
        let launch = status.launch.as_ref();
        let has_keys = launch.and_then(|it| it.data.as_ref()).is_some_and(|data| data.has_keys);
        let runs = status.server.is_some();
        match (&state.standby, &state.restore) {
            (Some(standby), _) if !standby.ended => Self::Standby,
            (Some(_), _) => Self::InService,
            _ if state.replication.term.epoch > 0 || state.cluster.formed => Self::InService,
            // A restored shard runs alone until every other shard has its data too.
            (_, Some(restore))
                if restore.stage != RestoreStage::Over
                    || status.topology == Some(Topology::Cluster)
                    || !runs =>
            {
                Self::New(Some(restore.clone()))
            }
            _ if runs || has_keys => Self::InService,
            _ if launch.is_some_and(|it| it.new_volume) => Self::New(None),
            _ => Self::Unknown("has not started with these settings".into()),
        }
    }
}

/// `others` are all members but this one. `what` completes "before ...".
pub fn check(others: &[(Member, Standing)], what: &str) -> Result<Group, Problem> {
    let any = |wanted| others.iter().any(|(_, standing)| *standing == wanted);
    let unknown = others.iter().filter_map(|(member, standing)| match standing {
        Standing::Unknown(why) => Some(format!("{} {why}", member.endpoint)),
        _ => None,
    });
    match Vec::from_iter(unknown).join("; ") {
        _ if any(Standing::InService) => Ok(Group::InService),
        _ if any(Standing::Standby) => Ok(Group::Standby),
        unknown if unknown.is_empty() => Ok(Group::New),
        unknown => Err(Problem::new(
            Cause::MemberSilent,
            format!("every member must show that it has no data before {what}: {unknown}"),
            "start them with the same settings; if the group has data already, remove the setting",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn one_member_with_data_decides_and_one_that_is_silent_makes_the_rest_wait() {
        let member = Member { shard: None, endpoint: "a:1".parse().unwrap(), http_port: 2 };
        let silent = || Unknown("is silent".into());
        for (others, group) in [
            (vec![], Some(Group::New)),
            (vec![New(None), New(Some(RestoreState::default()))], Some(Group::New)),
            (vec![New(None), silent()], None),
            (vec![silent(), InService, Standby], Some(Group::InService)),
            (vec![silent(), Standby], Some(Group::Standby)),
        ] {
            let others = Vec::from_iter(others.into_iter().map(|it| (member.clone(), it)));
            assert_eq!(check(&others, "a restore").ok(), group, "{others:?}");
        }
    }
}
