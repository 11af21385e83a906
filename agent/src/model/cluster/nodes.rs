//! One node's view of the cluster: the reply to `CLUSTER NODES`, or its nodes.conf.

use std::str::FromStr;

use super::node::{BadField, Node, NodeId};
use super::slot_set::{Slot, SlotSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nodes {
    me: Node,
    /// Sorted by ID.
    others: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadNodes {
    #[error("line {line}: {field}")]
    Line { line: usize, field: BadField },
    #[error("{0} lines are flagged `myself`, and there must be one")]
    Myself(usize),
}

impl Nodes {
    pub fn new(me: Node, mut others: Vec<Node>) -> Self {
        others.sort_by_key(|node| node.id);
        Self { me, others }
    }

    /// The node whose view this is.
    pub fn me(&self) -> &Node {
        &self.me
    }

    /// The other nodes, except those that are still in a handshake.
    pub fn others(&self) -> impl Iterator<Item = &Node> {
        self.others.iter().filter(|node| !node.flags.handshake)
    }

    /// This node first, then `others`.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        [&self.me].into_iter().chain(self.others())
    }

    pub fn handshakes(&self) -> impl Iterator<Item = &Node> {
        self.others.iter().filter(|node| node.flags.handshake)
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        let other = || self.others.get(self.others.binary_search_by_key(&id, |it| it.id).ok()?);
        Some(&self.me).filter(|me| me.id == id).or_else(|| other().filter(|it| !it.flags.handshake))
    }

    pub fn knows(&self, id: NodeId) -> bool {
        self.get(id).is_some()
    }

    /// Whether it knows no other node.
    pub fn alone(&self) -> bool {
        self.others().next().is_none()
    }

    /// The primaries that have slots.
    pub fn owners(&self) -> impl Iterator<Item = &Node> {
        self.iter().filter(|node| node.serves_slots())
    }

    pub fn owner_of(&self, slot: Slot) -> Option<&Node> {
        self.iter().find(|node| node.slots.contains(slot))
    }

    pub fn replicas_of(&self, primary: NodeId) -> impl Iterator<Item = &Node> {
        self.iter().filter(move |node| node.flags.replica && node.primary == Some(primary))
    }

    /// The slots that have an owner, alive or not.
    pub fn assigned(&self) -> SlotSet {
        SlotSet::from_ranges(self.iter().flat_map(|node| node.slots.ranges()))
    }
}

impl FromStr for Nodes {
    type Err = BadNodes;

    fn from_str(text: &str) -> Result<Self, BadNodes> {
        let mut nodes = Vec::new();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            // Redis pads a nodes.conf that has shrunk with empty lines, and ends it with `vars`.
            let first = line.split_ascii_whitespace().next();
            if first.is_some_and(|word| !word.eq_ignore_ascii_case("vars")) {
                let node = line.parse().map_err(|field| BadNodes::Line { line: index + 1, field });
                nodes.push(node?);
            }
        }
        let (mine, others): (Vec<Node>, _) = nodes.into_iter().partition(|n: &Node| n.flags.myself);
        match <[Node; 1]>::try_from(mine) {
            Ok([me]) => Ok(Self::new(me, others)),
            Err(mine) => Err(BadNodes::Myself(mine.len())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::cluster::{Direction, OpenSlot, seeded};

    /// `<a>` stands for the ID of forty `a`.
    fn expand(text: &str) -> String {
        "abcdef".chars().fold(text.into(), |text: String, digit| {
            text.replace(&format!("<{digit}>"), &digit.to_string().repeat(40))
        })
    }

    fn id(short: &str) -> NodeId {
        short.repeat(40).parse().unwrap()
    }

    const VIEW: &str = "\
<b> 127.0.5.2:6379@16379,b.example master,fail? - 0 1798188687000 2 disconnected 5461-10921
<a> 127.0.5.1:6379@16379 myself,master - 0 1798188686000 1 connected 0-5459 5460 [5->-<b>] [6000-<-<b>]
<c> fd00:5::2:6379@16379 slave,nofailover <a> 0 1798188688456 1 connected
<d> 127.0.5.99:6379@16379 handshake - 0 0 0 disconnected
<e> :0@0 master,noaddr - 1798188761856 1798188761656 3 disconnected 10922-16380

vars currentEpoch 4 lastVoteEpoch 0
";

    #[test]
    fn a_view_in_every_state() {
        let nodes: Nodes = expand(VIEW).parse().unwrap();
        assert_eq!((nodes.me().id, nodes.me().slots.to_string()), (id("a"), "0-5460".into()));
        let open = |slot, direction| OpenSlot { slot, direction, other: id("b") };
        assert_eq!(
            nodes.me().open_slots,
            [open(5, Direction::Migrating), open(6000, Direction::Importing)]
        );
        let healthy: Vec<_> = nodes.others().map(|node| (node.id, node.healthy())).collect();
        assert_eq!(healthy, [(id("b"), false), (id("c"), true), (id("e"), false)]);
        assert_eq!(nodes.handshakes().count(), 1);
        assert_eq!(nodes.replicas_of(id("a")).map(|n| n.id).collect::<Vec<_>>(), [id("c")]);
        assert_eq!(nodes.owner_of(6000).map(|node| node.epoch), Some(2));
        assert_eq!(nodes.assigned().complement().to_string(), "16381-16383");
    }

    #[test]
    fn addresses_of_every_version() {
        for (address, endpoint, hostname) in [
            (":6379@16379", None, None),
            (":0@0", None, None),
            ("fd00:5::2:6379@16379", Some("[fd00:5::2]:6379"), None),
            ("127.0.0.1:6379@16379,", Some("127.0.0.1:6379"), None),
            (
                "127.0.0.1:6379@16379,n.example,tls-port=0",
                Some("127.0.0.1:6379"),
                Some("n.example"),
            ),
            ("127.0.0.1:0@16379,,tls-port=6380,shard-id=<f>", Some("127.0.0.1:6380"), None),
            ("pod-0.pods:6379@16379", Some("pod-0.pods:6379"), None),
        ] {
            let line = expand(&format!("<a> {address} myself,master - 0 0 0 connected"));
            let parsed = line.parse::<Nodes>().unwrap().me.address;
            assert_eq!(parsed.endpoint().map(|e| e.to_string()).as_deref(), endpoint, "{address}");
            assert_eq!(parsed.hostname.map(|h| h.to_string()).as_deref(), hostname, "{address}");
        }
    }

    #[test]
    fn a_file_saved_by_an_editor_reads_the_same() {
        let clean = expand(VIEW);
        let edited = format!("\u{feff}{}", clean.to_uppercase().replace('\n', " \r\n"));
        assert_eq!(edited.parse(), Ok(clean.parse::<Nodes>().unwrap()));
    }

    #[test]
    fn errors_name_the_line_and_the_field() {
        let error = |text: &str| expand(text).parse::<Nodes>().unwrap_err().to_string();
        assert_eq!(error(""), "0 lines are flagged `myself`, and there must be one");
        assert_eq!(
            error("\n<a> :1@2 myself - 0 0 0 connected 16384"),
            "line 2: \"16384\" is not a slot"
        );
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn damage_to_one_line_is_an_error_or_spares_the_rest(at in 0..120usize, junk in "\\PC{0,6}") {
            let clean = expand(VIEW);
            let mut damaged = clean.clone();
            damaged.insert_str(at, &junk);
            match damaged.parse::<Nodes>() {
                Ok(nodes) => prop_assert_eq!(nodes.me, clean.parse::<Nodes>().unwrap().me),
                Err(error) => prop_assert!(error.to_string().starts_with("line 1: "), "{error}"),
            }
        }
    }
}
