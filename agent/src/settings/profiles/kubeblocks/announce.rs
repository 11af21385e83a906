//! The addon's five ways to announce a pod. The first that applies wins.

use super::lists::{ordinal, pairs};
use super::{engine, pod_name};
use crate::model::Topology;
use crate::settings::profiles::Derived;

const HOST_IP: &str = "CURRENT_POD_HOST_IP";
const POD_IP: &str = "CURRENT_POD_IP";

pub(super) fn read(derived: &mut Derived, topology: Topology) {
    let variable = |suffix: &str| match topology {
        Topology::Cluster if suffix.starts_with("HOST") => format!("REDIS_CLUSTER_{suffix}"),
        Topology::Cluster => format!("CURRENT_SHARD_{suffix}"),
        Topology::Sentinel => format!("REDIS_SENTINEL_{suffix}"),
        _ => engine(derived, suffix),
    };
    let is_set = |name: &String| derived.get(name).is_some();
    let services = ["ADVERTISED", "LB_ADVERTISED"]
        .map(|kind| (variable(&format!("{kind}_PORT")), variable(&format!("{kind}_BUS_PORT"))));
    let services = services.into_iter().find(|(ports, _)| is_set(ports));
    let (balancers, host_port) = (variable("LB_ADVERTISED_HOST"), variable("HOST_NETWORK_PORT"));
    if let Some((ports, bus_ports)) = services {
        let bus_ports = Some(&*bus_ports).filter(|_| topology == Topology::Cluster);
        by_service(derived, &ports, bus_ports, &balancers);
    } else if is_set(&host_port) {
        by_address(derived, HOST_IP);
    } else if derived.is_on("FIXED_POD_IP_ENABLED") && topology != Topology::Cluster {
        by_address(derived, POD_IP);
    } else {
        derived.copy("announce_ip", POD_IP);
        if derived.is_on("FIXED_POD_IP_ENABLED") {
            derived.set("endpoint_type", "ip", "FIXED_POD_IP_ENABLED");
        }
    }
}

fn by_service(derived: &mut Derived, ports: &str, bus_ports: Option<&str>, balancers: &str) {
    let Some((service, port)) = own_entry(derived, "announce_port", ports) else { return };
    let balancer =
        pairs(derived.get(balancers)).find(|(name, host)| *name == service && !host.is_empty());
    if let Some((_, host)) = balancer {
        // A load balancer listens on the pod's own ports.
        derived.set("announce", host, balancers);
        if host.parse::<std::net::IpAddr>().is_err() {
            derived.copy("announce_ip", POD_IP);
            // Even if the certificate lacks the name, as outside clients cannot reach the pod IP.
            derived.set("endpoint_type", "hostname", balancers);
        }
        return;
    }
    by_address(derived, HOST_IP);
    derived.set("announce_port", port, ports);
    if let Some(list) = bus_ports
        && let Some((_, bus_port)) = own_entry(derived, "announce_bus_port", list)
    {
        derived.set("announce_bus_port", bus_port, list);
    }
}

fn by_address(derived: &mut Derived, variable: &str) {
    if !derived.copy("announce", variable) {
        derived.fault("announce", variable, "is not set; declare it in this container's `env`");
    }
}

/// This pod's Service and its value. It is found by ordinal, as the list is sorted as text.
fn own_entry<'a>(derived: &mut Derived<'a>, key: &str, list: &str) -> Option<(&'a str, &'a str)> {
    let pod = pod_name(derived.machine);
    let is_own = |service: &str| ordinal(service).is_some() && ordinal(service) == ordinal(pod);
    let entry =
        pairs(derived.get(list)).find(|(service, value)| is_own(service) && !value.is_empty());
    if entry.is_none() {
        derived.fault(
            key,
            list,
            format!("has no port for {pod}; check that its own Service exists"),
        );
    }
    entry
}
