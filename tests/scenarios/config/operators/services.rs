//! A Service for each pod, translated as kube-proxy does it. All is in the lab's own network.

use std::process::Command;

use redis_agent_tests::*;

const BUS_PORT: u16 = 16379;

/// The node ports of the pod's client port and bus.
pub fn node_ports(pod: &Pod) -> [u16; 2] {
    [31000, 32000].map(|base| base + u16::from(pod.ip().octets()[3]))
}

/// Where clients outside are sent, as far as the harness is concerned.
pub fn outer_host(pod: &Pod) -> Option<String> {
    Some(pod.setting("announce")?.as_str()?.to_owned())
}

/// All of `pods` run on one node.
pub fn open_node_ports<'a>(lab: &Lab, pods: impl IntoIterator<Item = &'a Pod>) {
    let node = lab.new_ip().to_string();
    for pod in pods {
        forward(lab, &node, node_ports(pod), pod);
        pod.set("announce", &node);
    }
}

/// Clouds know a load balancer by its address, or by a name.
pub fn open_load_balancer(lab: &Lab, pod: &Pod, by_name: bool) {
    let (ip, name) = (lab.new_ip(), format!("lb-{}.{DOMAIN}", pod.ip().octets()[3]));
    forward(lab, &ip.to_string(), [pod.port(), BUS_PORT], pod);
    lab.set_name(&name, Some(ip));
    pod.set("announce", if by_name { name } else { ip.to_string() });
}

fn forward(lab: &Lab, host: &str, [client, bus]: [u16; 2], pod: &Pod) {
    let (address, ip) = (pod.address(), pod.ip());
    let rules = format!(
        "ip daddr {host} tcp dport {client} dnat to {address}
         ip daddr {host} tcp dport {bus} dnat to {ip}:{BUS_PORT}\n"
    );
    // The last line lets a pod reach its own Service.
    let script = format!(
        "ip address replace {host}/32 dev lab
         echo 1 >/proc/sys/net/ipv4/ip_forward
         nft 'table ip services {{
           chain pods {{ type nat hook prerouting priority -100; {rules} }}
           chain test {{ type nat hook output priority -100; {rules} }}
           chain back {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
         }}'
         ip link set pod{} type bridge_slave hairpin on",
        ip.octets()[3]
    );
    // The pod's link exists from its first command on.
    drop(pod.command("true"));
    lab.spawn(Command::new("sh").args(["-ec", &script])).finish().assert_ok();
}
