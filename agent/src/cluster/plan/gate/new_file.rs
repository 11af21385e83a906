//! A nodes.conf for a node that has kept its keys and lost that file.

use super::{Identity, correction};
use crate::cluster::model::{Survey, nodes_file};
use crate::model::Host;
use crate::model::cluster::{Flags, Node, NodeAddress, NodeId, Nodes, Place, SlotSet};

/// `None` for a node that needs none. `new_id` is used only for a replica.
pub fn new_file(
    survey: &Survey,
    identity: Identity,
    place: Option<Place>,
    tls: bool,
    new_id: NodeId,
) -> Option<String> {
    let (Identity::Restored(owner) | Identity::ReplicaOf(owner)) = identity else { return None };
    let views = survey.present().filter_map(|(_, server)| {
        Some((&server.nodes, server.nodes.get(owner).filter(|node| node.serves_slots())?))
    });
    let (view, owner) = views.max_by_key(|(_, owner)| owner.epoch)?;
    let address = place.map_or_else(NodeAddress::default, |place| NodeAddress {
        host: Some(Host::Ip(place.ip)),
        port: place.port,
        bus_port: place.bus_port,
        hostname: None,
    });
    let mut me = Node { address, ..owner.clone() };
    if identity == Identity::ReplicaOf(owner.id) {
        let flags = Flags { replica: true, ..Flags::default() };
        me = Node { id: new_id, flags, primary: Some(owner.id), slots: SlotSet::default(), ..me };
    }
    let epoch = survey.present().map(|(_, server)| server.current_epoch).max()?;
    let text = nodes_file::rebuilt(view, &me, epoch);
    let own = Nodes::new(me, Vec::new());
    Some(nodes_file::corrected(&text, tls, |node| correction(survey, &own, node, false)))
}
