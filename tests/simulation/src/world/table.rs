//! One node's table of the cluster, and the rules by which Redis changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use redis_agent::internals::model::Host;
use redis_agent::internals::model::cluster::{
    Flags, Node, NodeAddress, NodeId, Nodes, Place, SlotSet,
};

/// What nodes.conf holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub id: NodeId,
    pub nodes: BTreeMap<NodeId, Node>,
    pub current_epoch: u64,
    pub banned: BTreeSet<NodeId>,
}

pub fn place_of(node: &Node) -> Option<Place> {
    Some(Place { ip: node.address.ip()?, port: node.address.port, bus_port: node.address.bus_port })
}

pub fn put_at(node: &mut Node, place: Option<Place>) {
    node.flags.no_address = place.is_none();
    node.address = place.map_or_else(NodeAddress::default, |Place { ip, port, bus_port }| {
        NodeAddress { host: Some(Host::Ip(ip)), port, bus_port, hostname: None }
    });
}

fn overlap(one: &SlotSet, other: &SlotSet) -> bool {
    one.ranges().any(|a| other.ranges().any(|b| a.start() <= b.end() && b.start() <= a.end()))
}

impl Table {
    pub fn new(id: NodeId, place: Place) -> Self {
        let mut table =
            Self { id, nodes: BTreeMap::new(), current_epoch: 0, banned: BTreeSet::new() };
        table.add(id, Some(place));
        table
    }

    pub fn read(text: &str) -> Self {
        let nodes: Nodes = text.parse().unwrap();
        let saved_epoch = text.split_whitespace().skip_while(|word| *word != "currentEpoch").nth(1);
        Self {
            id: nodes.me().id,
            nodes: nodes.iter().map(|node| (node.id, node.clone())).collect(),
            current_epoch: nodes
                .iter()
                .map(|node| node.epoch)
                .fold(saved_epoch.unwrap().parse().unwrap(), u64::max),
            banned: BTreeSet::new(),
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for Node { id, address, flags, primary, epoch, slots, .. } in self.nodes.values() {
            let ip = address.ip().map(|ip| ip.to_string()).unwrap_or_default();
            let myself = if *id == self.id { "myself," } else { "" };
            let role = if flags.replica { "slave" } else { "master" };
            let lost = if flags.no_address { ",noaddr" } else { "" };
            let (primary, slots) =
                (primary.as_ref().map_or("-", NodeId::as_str), slots.to_string().replace(',', " "));
            let (port, bus_port) = (address.port, address.bus_port);
            writeln!(text, "{id} {ip}:{port}@{bus_port} {myself}{role}{lost} {primary} 0 0 {epoch} connected {slots}").unwrap();
        }
        text + &format!("vars currentEpoch {} lastVoteEpoch 0\n", self.current_epoch)
    }

    pub fn view(&self) -> Nodes {
        Nodes::new(
            self.me().clone(),
            self.nodes.values().filter(|n| n.id != self.id).cloned().collect(),
        )
    }

    pub fn me(&self) -> &Node {
        &self.nodes[&self.id]
    }

    pub fn me_mut(&mut self) -> &mut Node {
        self.nodes.get_mut(&self.id).unwrap()
    }

    pub fn primary(&self) -> Option<&Node> {
        self.nodes.get(&self.me().primary?)
    }

    pub fn add(&mut self, id: NodeId, place: Option<Place>) {
        let node = self.nodes.entry(id).or_insert_with(|| Node {
            id,
            address: NodeAddress::default(),
            flags: Flags { primary: true, ..Flags::default() },
            primary: None,
            epoch: 0,
            connected: true,
            slots: SlotSet::default(),
            open_slots: Vec::new(),
        });
        put_at(node, place);
    }

    pub fn set_role(&mut self, id: NodeId, primary: Option<NodeId>) {
        let primary_known = primary.filter(|primary| self.nodes.contains_key(primary));
        let node = self.nodes.get_mut(&id).unwrap();
        (node.flags.primary, node.flags.replica) = (primary.is_none(), primary.is_some());
        node.primary = primary_known;
        if primary.is_some() {
            node.slots = SlotSet::default();
        }
    }

    /// Takes slots under a new epoch, as an election or a takeover does.
    pub fn win(&mut self, slots: &SlotSet) {
        self.current_epoch += 1;
        self.set_role(self.id, None);
        self.hear_claim(self.id, self.current_epoch, slots);
    }

    /// Covers who is a member, and who owns which slots in which epoch.
    pub fn digest(&self) -> u64 {
        let mix =
            |hash: u64, value: u64| (hash ^ value).wrapping_mul(0x100_0000_01b3).rotate_left(5);
        let of_node = |hash, node: &Node| {
            let ends = node.slots.ranges().flat_map(|it| [*it.start(), *it.end()]).map(u64::from);
            let id = u64::from_ne_bytes(node.id.short().as_bytes().try_into().unwrap());
            ends.chain(node.serves_slots().then_some(node.epoch)).fold(mix(hash, id), mix)
        };
        self.nodes.values().fold(self.current_epoch, of_node)
    }

    /// A ping or a pong from `sender`. Whoever is unknown is answered and otherwise ignored.
    pub fn hear(&mut self, sender: &Table) {
        if !self.nodes.contains_key(&sender.id) {
            return;
        }
        let theirs = sender.me();
        self.current_epoch = self.current_epoch.max(sender.current_epoch);
        let knows_all = self.nodes.keys().eq(sender.nodes.keys());
        let gossip = sender.nodes.values().take_while(|_| !knows_all);
        for node in gossip.filter(|node| !node.flags.no_address) {
            if !self.nodes.contains_key(&node.id) && !self.banned.contains(&node.id) {
                self.add(node.id, place_of(node));
            }
        }
        self.hear_of(theirs);
        if theirs.flags.primary {
            self.hear_claim(sender.id, theirs.epoch, &theirs.slots);
            if self.me().flags.primary && self.me().epoch == theirs.epoch && self.id < sender.id {
                self.current_epoch += 1;
                self.me_mut().epoch = self.current_epoch;
            }
        }
        // The sender corrects a claim that it knows to be stale.
        let claim = self.primary().unwrap_or(self.me()).clone();
        for owner in sender.nodes.values().filter(|node| node.epoch > claim.epoch) {
            if overlap(&owner.slots, &claim.slots)
                && owner.id != self.id
                && self.nodes.contains_key(&owner.id)
            {
                self.set_role(owner.id, None);
                self.hear_claim(owner.id, owner.epoch, &owner.slots);
            }
        }
        if let Some(grandparent) =
            self.primary().and_then(|p| p.primary).filter(|id| *id != self.id)
        {
            self.set_role(self.id, Some(grandparent));
        }
    }

    /// What a message says of its sender, apart from its slots.
    pub fn hear_of(&mut self, sender: &Node) {
        self.add(sender.id, place_of(sender));
        self.set_role(sender.id, sender.primary);
        let node = self.nodes.get_mut(&sender.id).unwrap();
        node.flags.no_failover = sender.flags.no_failover;
        if sender.flags.primary && sender.slots.is_empty() {
            node.epoch = node.epoch.max(sender.epoch);
        }
    }

    fn hear_claim(&mut self, claimant: NodeId, epoch: u64, slots: &SlotSet) {
        let head = self.me().primary.unwrap_or(self.id);
        let had_slots = !self.nodes[&head].slots.is_empty();
        let mut won = slots.clone();
        for node in
            self.nodes.values_mut().filter(|it| overlap(&it.slots, slots) && it.id != claimant)
        {
            if node.epoch < epoch {
                node.slots = node.slots.difference(slots);
            }
            won = won.difference(&node.slots);
        }
        let node = self.nodes.get_mut(&claimant).unwrap();
        (node.slots, node.epoch) = (node.slots.union(&won), node.epoch.max(epoch));
        if had_slots && self.nodes[&head].slots.is_empty() && claimant != self.id {
            self.set_role(self.id, Some(claimant));
        }
    }
}
