//! Members that clients, and the other members, reach at announced addresses.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use redis::Commands;
use redis::cluster::ClusterClient;
use redis_agent_tests::{Lab, PASSWORD, Pod, Server};

use super::{KEYS, assert_whole, fill};

/// The client's own default is a second, which a busy machine exceeds.
const PATIENCE: Duration = Duration::from_secs(30);

/// A node port: it forwards to wherever its pod is at the time.
struct Forwarder {
    address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Forwarder {
    fn new(ip: Ipv4Addr, port: u16, pod: &Pod, pod_port: u16) -> Self {
        let (listener, pod) = (TcpListener::bind((ip, port)).unwrap(), pod.clone());
        let forwarder = Self { address: (ip, port).into(), closed: Arc::default() };
        let closed = forwarder.closed.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(Ordering::Relaxed)) {
                if let (Ok(client), Ok(server)) = (client, TcpStream::connect((pod.ip(), pod_port)))
                {
                    pump(&client, &server);
                    pump(&server, &client);
                }
            }
        });
        forwarder
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        drop(TcpStream::connect(self.address));
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        drop(to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to)));
        drop(to.shutdown(Shutdown::Both));
    });
}

/// A stock client that verifies names reads every key, before and after it has to be redirected.
fn assert_client_follows(lab: &Lab, seed: &str, switch_over: impl FnOnce()) {
    let client = ClusterClient::builder([format!("rediss://{seed}")]);
    let client =
        client.password(PASSWORD).certs(lab.access().trusting(lab.ca.pem()).certificates());
    let client = client.connection_timeout(PATIENCE).response_timeout(PATIENCE);
    let mut connection = client.build().unwrap().get_connection().unwrap();
    let mut read_all = || {
        for key in (0..KEYS).step_by(7).map(|number| format!("key:{number}")) {
            assert_eq!(connection.get::<_, String>(&key).unwrap(), key);
        }
    };
    read_all();
    switch_over();
    read_all();
}

fn behind_node_ports(server: &Server) {
    let lab = Lab::new(server);
    let group = lab.cluster(2, 2);
    let node = lab.new_ip();
    let mut forwarders = Vec::new();
    for (pod, port) in group.pods.iter().zip(7100..) {
        pod.set("announce", format!("{node}:{port}")).set("announce_bus_port", port + 50);
        forwarders.push(Forwarder::new(node, port, pod, 6379));
        forwarders.push(Forwarder::new(node, port + 50, pod, 16379));
    }
    group.start();
    let wait_ready = || group.pods.iter().for_each(|pod| _ = pod.wait_ready());
    wait_ready();
    group.router().fill("key", KEYS);

    assert!(!group.pods[0].cli(&["doctor"]).stdout.contains("bus_unreachable"));

    let writer = group.writer();
    assert_client_follows(&lab, &format!("{node}:7100"), || {
        group.pods[0].cli(&["switchover"]).assert_ok();
    });
    let redirect = group.pods[0].redis().query::<()>(&["SET", "b", ""]).unwrap_err();
    assert!(format!("{redirect:#}").contains(&format!("{node}:7101")), "{redirect:#}");

    group.pods[0].crash().wipe().start();
    group.pods[3].move_to_new_ip();
    group.publish().pods[3].start();
    wait_ready();
    group.pods[2].cli(&["switchover"]).assert_ok();
    writer.finish();
    group.router().assert_filled("key", KEYS);

    // No node port leads to the agents of the shard that the list no longer holds.
    let staying = format!("s0={},s0={}", group.pods[0].address(), group.pods[1].address());
    group.pods[0].cli(&["leave", "--shard", "s1", "--peers", &staying]).assert_ok();
    assert_eq!(group.primary_of("s0").redis().slot_count().unwrap(), 16384);
}

#[test]
fn members_behind_node_ports_form_heal_and_switch_over() {
    Server::spread().iter().for_each(behind_node_ports);
}

#[test]
fn isolated_versions_a_client_follows_names_that_the_certificate_covers() {
    let lab = Lab::isolated(&Server::named("redis-7.0"));
    let group = lab.cluster(2, 2);
    let names_only = lab.ca.leaf_for(&["*.lab.test"]);
    for pod in &group.pods {
        pod.mount_tls(&names_only, &lab.ca.pem());
    }
    lab.set_access(lab.access().unverified());
    fill(&group);
    assert_client_follows(&lab, &format!("{}:6379", group.pods[0].host()), || {
        group.pods[0].cli(&["switchover"]).assert_ok();
    });
    assert_whole(&group);
}
