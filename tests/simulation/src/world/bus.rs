//! The cluster bus: gossip, the finding of failures, and elections.
//!
//! It keeps the faults of the real one. A node whose address was lost is never found failed, and any
//! replica whose link was up not long ago may be elected.

use std::collections::BTreeMap;
use std::mem;

use redis_agent::internals::cluster::plan::{Election, Step};
use redis_agent::internals::model::cluster::{Node, NodeId, Place};
use redis_agent::internals::model::{Endpoint, FaultKind, Host};

use crate::world::server::Server;
use crate::world::table::{Table, place_of, put_at};
use crate::world::{TICK, Time, Volume, World};

pub const NODE_TIMEOUT: Time = 5000;
const PING_PERIOD: Time = 1000;
const BAN: Time = 60_000;

pub struct Bus {
    pub table: Table,
    /// It rises with each change of `table`, so that gossip without news can be skipped.
    version: u64,
    digest: Option<u64>,
    contacts: BTreeMap<NodeId, Contact>,
    ping_at: Time,
    unban_at: Time,
    stand_at: Option<Time>,
    /// A manual failover is given up at this time.
    pub manual_until: Time,
    /// A primary serves no client before this time.
    ok_at: Time,
    pub stood_at: Option<Time>,
    pub has_seen_a_failure: bool,
}

#[derive(Default)]
struct Contact {
    unanswered_since: Option<Time>,
    failed_at: Time,
    voted_at: Option<Time>,
    versions: (u64, u64),
}

impl Bus {
    /// For a change that the other nodes have yet to hear of.
    pub fn edit(&mut self) -> &mut Table {
        self.version += 1;
        self.digest = None;
        &mut self.table
    }

    /// Whether the table has changed. Between nodes that agree on who owns what, a message brings
    /// news only of its sender. That is most of them, and what lets a thousand nodes run.
    fn hear(&mut self, sender: &mut Self) -> bool {
        let [own, theirs] =
            [&mut *self, sender].map(|it| *it.digest.get_or_insert_with(|| it.table.digest()));
        let (me, other) = (self.table.me(), sender.table.me());
        let is_bystander = me.primary != Some(other.id)
            && self.table.primary().is_none_or(Node::serves_slots)
            && me.epoch != other.epoch;
        let before = (own, me.clone(), self.table.nodes.get(&other.id).cloned());
        if own == theirs && is_bystander {
            self.table.hear_of(other);
        } else {
            self.table.hear(&sender.table);
            self.digest = Some(self.table.digest());
        }
        let after = (self.digest.unwrap(), self.table.me(), self.table.nodes.get(&other.id));
        let has_changed = after != (before.0, &before.1, before.2.as_ref());
        self.version += u64::from(has_changed);
        has_changed
    }
}

impl World {
    pub fn place(&self, pod: usize) -> Place {
        Place { ip: self.pods[pod].ip, port: 6379, bus_port: 16379 }
    }

    pub fn start_node(&mut self, pod: usize) {
        let (now, id, place) = (self.now(), self.new_id().parse().unwrap(), self.place(pod));
        let Volume { nodes_file, data, .. } = &self.pods[pod].volume;
        if nodes_file.is_none() && data.writes != 0 {
            self.ledger.violate(format!(
                "m{pod} started with keys and no nodes.conf, so it claims their slots"
            ));
        }
        let mut table = nodes_file.as_deref().map_or_else(|| Table::new(id, place), Table::read);
        put_at(table.me_mut(), Some(place));
        let nowhere = Endpoint::new(Host::Ip(place.ip), 0);
        let upstream = table
            .me()
            .flags
            .replica
            .then(|| table.primary().and_then(place_of).map_or(nowhere, Place::endpoint));
        self.start_server(pod, upstream);
        let (version, contacts, ok_at) =
            (now << 16, BTreeMap::new(), self.at(pod).loading_until + 2000);
        let (stood_at, has_seen_a_failure) = Default::default();
        self.at(pod).bus = Some(Bus {
            table,
            version,
            digest: None,
            contacts,
            ping_at: 0,
            unban_at: 0,
            stand_at: None,
            manual_until: 0,
            ok_at,
            stood_at,
            has_seen_a_failure,
        });
    }

    pub fn bus(&mut self, pod: usize) -> &mut Bus {
        self.at(pod).bus.as_mut().unwrap()
    }

    pub fn table(&self, pod: usize) -> Option<&Table> {
        Some(&self.server(pod)?.bus.as_ref()?.table)
    }

    pub fn cluster_ok(&self, pod: usize) -> bool {
        let Some(Bus { table, ok_at, .. }) = self.server(pod).and_then(|it| it.bus.as_ref()) else {
            return true;
        };
        let owners = || table.nodes.values().filter(|node| node.serves_slots());
        owners().filter(|node| !node.flags.failed).map(|node| node.slots.len()).sum::<usize>()
            == 16384
            && owners().filter(|node| !node.flags.suspected).count() > owners().count() / 2
            && (self.now() >= *ok_at || table.me().flags.replica)
    }

    /// The pod that answers on the bus at this node's address. A loading server does not.
    fn answering(&self, pod: usize, place: Option<Place>) -> Option<usize> {
        let other = self.dial(pod, &place?.endpoint()).ok()?;
        (self.server(other)?.loading_until <= self.now()).then_some(other)
    }

    fn reached(&self, pod: usize, node: &Node) -> Option<usize> {
        self.answering(pod, place_of(node))
            .filter(|other| self.table(*other).is_some_and(|it| it.id == node.id))
    }

    pub fn bus_tick(&mut self, pod: usize) {
        let now = self.now();
        let Some(bus) = &mut self.at(pod).bus else { return };
        if now >= bus.unban_at {
            bus.table.banned.clear();
        }
        if now >= bus.ping_at {
            bus.ping_at = now + PING_PERIOD;
            self.ping_all(pod);
        }
        self.stand_if_due(pod);
    }

    fn ping_all(&mut self, pod: usize) {
        let (now, table) = (self.now(), self.table(pod).unwrap());
        let others: Vec<_> = table
            .nodes
            .values()
            .filter(|it| it.id != table.id)
            .map(|it| (it.id, place_of(it)))
            .collect();
        for (id, place) in others {
            let found = self.answering(pod, place);
            let is_it = found.is_some_and(|other| self.table(other).unwrap().id == id);
            let bus = self.bus(pod);
            let (contact, Some(node)) =
                (bus.contacts.entry(id).or_default(), bus.table.nodes.get_mut(&id))
            else {
                continue;
            };
            node.connected = is_it;
            match found {
                Some(other) if is_it => {
                    node.flags.failed &=
                        node.serves_slots() && now - contact.failed_at <= 2 * NODE_TIMEOUT;
                    (node.flags.suspected, contact.unanswered_since) = (false, None);
                    self.exchange(pod, other);
                }
                Some(_) => put_at(bus.edit().nodes.get_mut(&id).unwrap(), None),
                None if place.is_some() && !node.flags.failed => {
                    node.flags.suspected =
                        now - *contact.unanswered_since.get_or_insert(now) > NODE_TIMEOUT;
                    if node.flags.suspected {
                        self.fail_if_agreed(pod, id);
                    }
                }
                None => {}
            }
        }
    }

    fn fail_if_agreed(&mut self, pod: usize, id: NodeId) {
        let (now, table) = (self.now(), self.table(pod).unwrap());
        let in_touch: Vec<_> =
            table.nodes.values().filter_map(|node| self.reached(pod, node)).collect();
        let suspects = |table: &&Table| {
            table.me().serves_slots()
                && table.nodes.get(&id).is_some_and(|it| it.flags.suspected || it.flags.failed)
        };
        let owners = table.nodes.values().filter(|node| node.serves_slots()).count();
        if in_touch.iter().filter_map(|other| self.table(*other)).filter(suspects).count()
            <= owners / 2
        {
            return;
        }
        for other in in_touch {
            let bus = self.bus(other);
            if let Some(node) =
                bus.table.nodes.get_mut(&id).filter(|it| it.id != bus.table.id && !it.flags.failed)
            {
                (node.flags.failed, node.flags.suspected, bus.has_seen_a_failure) =
                    (true, false, true);
                bus.contacts.entry(id).or_default().failed_at = now;
            }
        }
    }

    fn exchange(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            let (id, version) = (self.bus(from).table.id, self.bus(from).version);
            let bus = self.bus(to);
            if mem::replace(
                &mut bus.contacts.entry(id).or_default().versions,
                (version, bus.version),
            ) != (version, bus.version)
            {
                let [sender, receiver] = self
                    .pods
                    .get_disjoint_mut([from, to])
                    .unwrap()
                    .map(|it| it.server.as_mut().unwrap().bus.as_mut().unwrap());
                if receiver.hear(sender) {
                    self.repoint(to);
                }
            }
        }
    }

    /// Replication follows the table, and keeps its last address when the table has none.
    fn repoint(&mut self, pod: usize) {
        let (table, known) = (self.table(pod).unwrap(), self.server(pod).unwrap().upstream.clone());
        let upstream = table
            .primary()
            .and_then(place_of)
            .map(Place::endpoint)
            .or(known)
            .filter(|_| table.me().flags.replica);
        if upstream.is_some() && self.at(pod).upstream.is_none() {
            self.at(pod).paused_until = 0;
        }
        self.replicate_from(pod, upstream);
    }

    fn stand_if_due(&mut self, pod: usize) {
        let (now, server) = (self.now(), self.server(pod).unwrap());
        let (bus, Some(primary)) =
            (server.bus.as_ref().unwrap(), self.table(pod).unwrap().primary())
        else {
            return;
        };
        if now < bus.manual_until {
            let Some(old) = self.reached(pod, primary).filter(|it| self.flows(*it, pod)) else {
                return;
            };
            let until = bus.manual_until + NODE_TIMEOUT;
            self.at(old).paused_until = until;
            if self.at(pod).link_up() && self.at(pod).offset == self.at(old).offset {
                self.bus(pod).manual_until = 0;
                self.elect(pod, None);
            }
            return;
        }
        // The validity factor: a replica whose link has long been down, or was never up, stays out.
        let is_recent = server.link_up()
            || server.down_since.is_some_and(|since| now - since < 11 * NODE_TIMEOUT + 10_000);
        if !primary.flags.failed || bus.table.me().flags.no_failover || !is_recent {
            return;
        }
        let is_ahead = |it: &Server| {
            it.upstream == server.upstream && it.has_place && it.offset > server.offset
        };
        let rank = self
            .data_pods()
            .filter_map(|other| self.server(other))
            .filter(|it| is_ahead(it))
            .count() as u64;
        match bus.stand_at {
            Some(at) if at > now => {}
            Some(at) if now - at < TICK => self.elect(pod, None),
            Some(at) if now - at < 4 * NODE_TIMEOUT => {}
            _ => self.bus(pod).stand_at = Some(now + self.rng.u64(500..1000) + 1000 * rank),
        }
    }

    fn elect(&mut self, pod: usize, how: Option<Election>) {
        let (now, table) = (self.now(), self.table(pod).unwrap().clone());
        let Some(primary) = table.primary().filter(|primary| primary.serves_slots()) else {
            return;
        };
        let owners: Vec<_> = table.nodes.values().filter(|node| node.serves_slots()).collect();
        let is_too_soon = self.bus(pod).stood_at.is_some_and(|at| now - at < 4 * NODE_TIMEOUT);
        if is_too_soon && how != Some(Election::Takeover) {
            return;
        }
        let mut votes = 0;
        for voter in owners.iter().filter_map(|node| self.reached(pod, node)).collect::<Vec<_>>() {
            let Bus { table: theirs, contacts, .. } = self.bus(voter);
            let contact = contacts.entry(primary.id).or_default();
            let mut newer = theirs.nodes.values().filter(|node| node.epoch > primary.epoch);
            if theirs.me().serves_slots()
                && theirs.current_epoch <= table.current_epoch
                && theirs.nodes.get(&table.id).is_some_and(|node| node.primary == Some(primary.id))
                && newer.all(|node| node.slots.intersection(&primary.slots).is_empty())
                && contact.voted_at.is_none_or(|at| now - at >= 2 * NODE_TIMEOUT)
            {
                (votes, contact.voted_at) = (votes + 1, Some(now));
            }
        }
        if how != Some(Election::Takeover) {
            self.bus(pod).stood_at = Some(now);
        }
        if how == Some(Election::Takeover) || votes > owners.len() / 2 {
            self.bus(pod).edit().win(&primary.slots);
            self.repoint(pod);
            self.ping_all(pod);
        }
    }

    /// Does as the server would, which includes refusing.
    pub fn obey(&mut self, pod: usize, step: &Step) -> Result<(), FaultKind> {
        let (now, place, has_keys) = (self.now(), self.place(pod), self.at(pod).data.writes != 0);
        let new_id = self.new_id().parse().unwrap();
        let table = self.bus(pod).edit();
        let (id, is_empty) = (table.id, !has_keys && table.me().slots.is_empty());
        let refused = Err(FaultKind::reply("ERR the node is in no state for that"));
        if let Step::Claim { epoch, .. } | Step::Meet { epoch: Some(epoch), .. } = step
            && table.nodes.len() == 1
            && table.me().epoch == 0
        {
            (table.me_mut().epoch, table.current_epoch) = (*epoch, *epoch);
        }
        match step {
            Step::Claim { add, release, .. } => {
                table.me_mut().slots = table.me().slots.difference(release).union(add)
            }
            Step::Seize(slots) => table.win(slots),
            Step::Meet { places, .. } => {
                for there in places {
                    let Some(other) = self.answering(pod, Some(*there)).filter(|it| *it != pod)
                    else {
                        continue;
                    };
                    let other_id = self.bus(other).table.id;
                    self.bus(pod).edit().add(other_id, Some(*there));
                    self.bus(other).edit().add(id, Some(place));
                    self.repoint(other);
                    self.exchange(pod, other);
                }
            }
            Step::Follow(primary)
                if (table.me().flags.replica || is_empty)
                    && table.nodes.get(primary).is_some_and(|it| it.flags.primary) =>
            {
                table.set_role(id, Some(*primary));
            }
            Step::Forget { ghost, .. } if table.me().primary != Some(*ghost) => {
                table.nodes.remove(ghost);
                table.banned.insert(*ghost);
                table
                    .nodes
                    .values_mut()
                    .for_each(|node| node.primary = node.primary.filter(|it| it != ghost));
                self.bus(pod).unban_at = now + BAN;
            }
            Step::Reset { hard } if is_empty => {
                *table = Table::new(if *hard { new_id } else { id }, place)
            }
            Step::Elect(how) if table.me().flags.replica => self.elect(pod, Some(*how)),
            _ => return refused,
        }
        self.repoint(pod);
        Ok(())
    }
}
