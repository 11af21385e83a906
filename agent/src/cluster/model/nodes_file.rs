//! Changes to a nodes.conf that its server has not read yet.

use std::collections::HashMap;
use std::fmt::Write;

use crate::model::cluster::{Node, NodeId, Nodes, Place};

/// What to do about the address of another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Correction {
    Keep,
    MoveTo(Place),
    /// The server contacts nobody there, and learns the address from the node's first ping.
    Blank,
}

/// Corrects addresses, and keeps every field that it does not understand.
///
/// It also gives each replica the `shard-id` of its primary: Redis 7.2 can write a file in which
/// the two differ, and then refuses to read it.
pub fn corrected(text: &str, tls: bool, correction: impl Fn(&Node) -> Correction) -> String {
    let lines = || text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let shard_ids: HashMap<NodeId, &str> =
        lines().filter_map(|line| Some((line.parse::<Node>().ok()?.id, shard_id(line)?))).collect();
    let mut file = String::new();
    for line in lines().filter(|line| !line.is_empty()) {
        let mut words: Vec<String> = line.split_ascii_whitespace().map(Into::into).collect();
        if let (Ok(node), [_, address, flags, ..]) = (line.parse::<Node>(), &mut words[..]) {
            if let Some((own, right)) =
                shard_id(line).zip(node.primary.and_then(|p| shard_ids.get(&p)))
            {
                *address =
                    address.replace(&format!(",shard-id={own}"), &format!(",shard-id={right}"));
            }
            match correction(&node) {
                Correction::Keep => {}
                Correction::MoveTo(place) => {
                    *address = moved(address, tls, Some(place));
                    *flags = flags.replace(",noaddr", "");
                }
                Correction::Blank => {
                    *address = moved(address, tls, None);
                    *flags = flags.replace(",noaddr", "") + ",noaddr";
                }
            }
        }
        file += &words.join(" ");
        file.push('\n');
    }
    file
}

/// A file for `me`, made from what another node knows. Every version reads this oldest form.
pub fn rebuilt(view: &Nodes, me: &Node, current_epoch: u64) -> String {
    let mut file = String::new();
    let is_needed = |node: &&Node| node.address.ip().is_some() || Some(node.id) == me.primary;
    let others = view.iter().filter(|node| node.id != me.id).filter(is_needed);
    for node in [me].into_iter().chain(others) {
        let host = node.address.ip().map(|ip| ip.to_string()).unwrap_or_default();
        let myself = if node.id == me.id { "myself," } else { "" };
        let role = if node.flags.replica { "slave" } else { "master" };
        let primary = node.primary.filter(|id| *id == me.id || view.knows(*id));
        let _ = writeln!(
            file,
            "{} {host}:{}@{} {myself}{role} {} 0 0 {} connected {}",
            node.id,
            node.address.port,
            node.address.bus_port,
            primary.as_ref().map_or("-", NodeId::as_str),
            node.epoch,
            node.slots.to_string().replace(',', " "),
        );
    }
    // It may have voted in the current epoch, and must not do so twice.
    file + &format!("vars currentEpoch {current_epoch} lastVoteEpoch {current_epoch}\n")
}

/// Whether the file goes on to the line that the server writes last. One that was cut short may
/// still parse, with nodes or slots missing.
pub fn is_complete(text: &str) -> bool {
    text.lines().any(|line| {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        matches!(words[..], [first, _, _, _, _, ..] if first.eq_ignore_ascii_case("vars"))
    })
}

/// The file with another config epoch for this node. The server raises its current epoch to match.
pub fn with_own_epoch(text: &str, epoch: u64) -> String {
    let change = |line: &str| {
        let (mut words, epoch): (Vec<_>, _) =
            (line.split_ascii_whitespace().collect(), epoch.to_string());
        if let Some(word) = words.get_mut(6)
            && line.parse::<Node>().is_ok_and(|node| node.flags.myself)
        {
            *word = &epoch;
        }
        words.join(" ") + "\n"
    };
    text.trim_start_matches('\u{feff}').lines().map(change).collect()
}

fn shard_id(line: &str) -> Option<&str> {
    let address = line.split_ascii_whitespace().nth(1)?;
    let mut fields = address.split(',').skip(1);
    fields.find_map(|part| part.strip_prefix("shard-id=")).filter(|id| !id.is_empty())
}

/// From 7.2 the port after the IP is the plaintext one, and the TLS port has a field of its own.
fn moved(address: &str, tls: bool, place: Option<Place>) -> String {
    let mut parts: Vec<String> = address.split(',').map(Into::into).collect();
    let (ip, mut port, bus_port) = match place {
        Some(place) => (place.ip.to_string(), place.port, place.bus_port),
        None => (String::new(), 0, 0),
    };
    if let Some(field) = parts.iter_mut().find(|part| part.starts_with("tls-port=")) {
        *field = format!("tls-port={}", if tls { std::mem::take(&mut port) } else { 0 });
    }
    if let (None, Some(hostname)) = (place, parts.get_mut(1)) {
        hostname.clear();
    }
    parts[0] = format!("{ip}:{port}@{bus_port}");
    parts.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corrects_only_what_it_is_asked_to() {
        let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        let file = format!(
            "{a} 127.0.0.1:0@16379,a.pods,tls-port=6379,shard-id=1 myself,slave {b} 0 0 1 connected\n\
             {b} 127.0.0.2:0@16379,b.pods,tls-port=6379,shard-id=22,new=x master - 0 0 1 connected 0-9\n\
             {c} :0@0 master,noaddr - 0 0 2 disconnected 10\n\
             vars currentEpoch 2 lastVoteEpoch 0\n\n"
        );
        let place = Place { ip: "fd00::3".parse().unwrap(), port: 7000, bus_port: 7001 };
        let correction = |node: &Node| match &node.id.as_str()[..1] {
            "b" => Correction::Blank,
            "c" => Correction::MoveTo(place),
            _ => Correction::Keep,
        };
        let expected = format!(
            "{a} 127.0.0.1:0@16379,a.pods,tls-port=6379,shard-id=22 myself,slave {b} 0 0 1 connected\n\
             {b} :0@0,,tls-port=0,shard-id=22,new=x master,noaddr - 0 0 1 connected 0-9\n\
             {c} fd00::3:7000@7001 master - 0 0 2 disconnected 10\n\
             vars currentEpoch 2 lastVoteEpoch 0\n"
        );
        assert_eq!(corrected(&file, true, correction), expected);
        assert_eq!(corrected(&expected, true, correction), expected);
        let edited = format!("\u{feff}{}", file.replace('\n', " \r\n"));
        assert_eq!(corrected(&edited, true, correction), expected);
    }

    #[test]
    fn a_rebuilt_file_has_this_node_once_and_its_primary_even_with_no_address() {
        let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        for (primary, expected) in [(&a, "a"), (&b, "ab")] {
            let view = format!(
                "{a} :0@0 myself,slave {primary} 0 0 1 connected\n\
                 {b} :0@0 master - 0 0 1 connected 0\n\
                 {c} :0@0 master - 0 0 2 connected 1\n"
            );
            let view: Nodes = view.parse().unwrap();
            let file: Nodes = rebuilt(&view, view.me(), 2).parse().unwrap();
            assert_eq!(
                file.iter().map(|node| &node.id.as_str()[..1]).collect::<String>(),
                expected
            );
        }
    }

    #[test]
    fn the_port_goes_where_the_server_looks_for_it() {
        let place = Some(Place { ip: [127, 0, 0, 9].into(), port: 7000, bus_port: 7001 });
        for (old, tls, new) in [
            ("127.0.0.1:1@2", true, "127.0.0.9:7000@7001"),
            ("127.0.0.1:1@2,n", false, "127.0.0.9:7000@7001,n"),
            ("127.0.0.1:0@2,,tls-port=1", true, "127.0.0.9:0@7001,,tls-port=7000"),
            ("127.0.0.1:1@2,,tls-port=0", true, "127.0.0.9:0@7001,,tls-port=7000"),
            ("127.0.0.1:0@2,,tls-port=1", false, "127.0.0.9:7000@7001,,tls-port=0"),
        ] {
            assert_eq!(moved(old, tls, place), new);
        }
    }
}
