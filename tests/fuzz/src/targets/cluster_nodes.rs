//! `CLUSTER NODES` and nodes.conf: read, reported, corrected and rebuilt.

use redis_agent::internals::cluster::model::nodes_file::{self, Correction};
use redis_agent::internals::model::cluster::{Nodes, Place, SLOT_COUNT};
use redis_agent::internals::model::state::cluster::Roster;
use redis_agent::internals::model::status::cluster::ClusterReport;

pub fn seeds() -> Vec<Vec<u8>> {
    let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    let view = format!(
        "{a} 127.0.0.1:6379@16379 myself,master - 0 0 1 connected 0-99 200 [5->-{b}] [300-<-{b}]\n\
         {b} :0@0 master,fail?,noaddr - 0 0 2 disconnected 300-16383\n"
    );
    let file = format!(
        "{a} fd00::1:0@16379,a.test,tls-port=6379,shard-id=1 myself,slave {c} 0 0 1 connected\n\
         {c} 127.0.0.1:0@2,,tls-port=1,shard-id=2 master - 0 0 1 connected 7\n\
         vars currentEpoch 2 lastVoteEpoch 0\n"
    );
    let host_like_a_field = file.replace("fd00::1", "shard-id=3");
    vec![view.into(), file.into(), host_like_a_field.into()]
}

pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let place = Place { ip: [127, 0, 0, 9].into(), port: 7000, bus_port: 7001 };
    let corrected = [Correction::Keep, Correction::Blank, Correction::MoveTo(place)]
        .map(|correction| nodes_file::corrected(&text, true, |_| correction));
    let Ok(nodes) = text.parse::<Nodes>() else { return };
    let assigned = nodes.assigned();
    assert_eq!(assigned.len() + assigned.complement().len(), SLOT_COUNT);

    let report = ClusterReport::new(&nodes, true, &Roster::default());
    let json = serde_json::to_string(&report).unwrap();
    assert_eq!(serde_json::from_str::<ClusterReport>(&json).unwrap(), report);
    assert!(!report.to_string().is_empty());

    // Only addresses may change: never who a node is, whom it follows, or what it owns.
    let assessment = |nodes: &Nodes| -> Vec<_> {
        nodes.iter().map(|node| (node.id, node.primary, node.epoch, node.slots.clone())).collect()
    };
    let [kept, blanked, moved] = corrected.map(|text| text.parse::<Nodes>().unwrap());
    assert_eq!(kept, nodes);
    assert_eq!(
        [assessment(&blanked), assessment(&moved)],
        [assessment(&nodes), assessment(&nodes)]
    );
    assert!(moved.iter().all(|node| node.address.is_at(place)));

    let rebuilt: Nodes = nodes_file::rebuilt(&nodes, nodes.me(), 1).parse().unwrap();
    assert_eq!((rebuilt.me().id, &rebuilt.me().slots), (nodes.me().id, &nodes.me().slots));
}
