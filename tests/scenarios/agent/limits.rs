use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::{post, ready_pod};

fn descriptors(pod: &Pod) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", pod.pid(Part::Serve).unwrap())).unwrap().count()
}

fn heap_kib(pod: &Pod) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", pod.pid(Part::Serve).unwrap())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn status_line(stream: &mut TcpStream) -> String {
    let mut head = [0; 12];
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.read_exact(&mut head).unwrap();
    String::from_utf8_lossy(&head).into_owned()
}

fn commands_run(pod: &Pod) -> u64 {
    pod.info().unwrap().number("total_commands_processed").unwrap()
}

#[test]
fn idle_and_slow_clients_never_starve_a_probe_and_are_let_go() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let at_rest = descriptors(&pod);
    let beginnings: [&[u8]; 3] = [b"", b"GET /readyz HTTP/1.1\r\nHost:", b"\x16\x03"];
    let mut stalled = Vec::new();
    for beginning in beginnings.iter().cycle().take(600) {
        let mut stream = TcpStream::connect(pod.http_address()).unwrap();
        stream.write_all(beginning).unwrap();
        stalled.push(stream);
    }
    pod.get("/livez").unwrap().expect(200).unwrap();
    assert!(descriptors(&pod) < at_rest + 270, "{} descriptors", descriptors(&pod));
    wait_for("the stalled clients to be dropped", || {
        ensure!(
            descriptors(&pod) <= at_rest + 2,
            "{} descriptors, from {at_rest}",
            descriptors(&pod)
        );
        Ok(())
    });
}

#[test]
fn a_probe_that_waits_for_a_frozen_server_outlasts_a_flood_of_connections() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let send = |request: &str| {
        let mut stream = TcpStream::connect(pod.http_address()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    pod.signal_server(Signal::STOP);
    for flood in ["", "GET /metrics HTTP/1.1\r\n\r\n"] {
        let mut probe = send("GET /livez HTTP/1.1\r\n\r\n");
        let _open: Vec<_> = (0..400).map(|_| send(flood)).collect();
        assert_eq!(status_line(&mut probe), "HTTP/1.1 200");
    }
}

#[test]
fn reloads_actions_restarts_and_dead_peers_leave_no_descriptor_behind() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let pod = group.primary();
    group.others(&pod)[0].crash();
    let round = |number: u32| {
        pod.set_redis_config(format!("hz {}", 11 + number));
        for action in ["reload", "pause", "resume", "rebalance"] {
            post(&pod, action).send().unwrap();
        }
        pod.kill(Part::Launch).start_part(Part::Launch);
        // With its peer away, only this lets the primary start.
        wait_for("the server to be back", || {
            post(&pod, "promote").json(r#"{"accept_data_loss": true}"#).send()?;
            pod.info()?.expect("role", "master")?;
            pod.get("/metrics")?;
            pod.get("/startupz")?.expect(200)
        });
    };
    round(0);
    let before = descriptors(&pod);
    (1..=5).for_each(round);
    wait_until("the descriptors to be as before", || descriptors(&pod) <= before + 2);
}

#[test]
fn an_oversized_request_is_refused() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("tls_dir").start().wait_ready();
    let filler = "x".repeat(300 << 10);
    for (request, status) in [
        (format!("GET /readyz HTTP/1.1\r\nX: {}", &filler[..16 << 10]), "431"),
        (
            format!(
                "POST /v1/actions/pause HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}\r\n\r\n{filler}",
                filler.len()
            ),
            "413",
        ),
    ] {
        let mut stream = TcpStream::connect(pod.http_address()).unwrap();
        // The agent may answer and close before all of it is sent.
        let _ = stream.write_all(request.as_bytes());
        assert_eq!(status_line(&mut stream), format!("HTTP/1.1 {status}"));
    }
    assert!(pod.status().unwrap()["paused"].is_null());
}

#[test]
fn a_nodes_conf_over_8_mib_holds_the_gate_and_is_left_as_it_is() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(1, 1);
    let pod = &group.start().wait_settled().pods[0];
    let id = || pod.redis().run(&["CLUSTER", "MYID"]);
    let before = id();
    let path = pod.crash().data_dir().join("nodes.conf");
    let mut padded = std::fs::read(&path).unwrap();
    padded.resize((8 << 20) + 1, b' ');
    std::fs::write(&path, &padded).unwrap();
    pod.start().wait_not_ready("nodes.conf: larger than the limit of 8388608 bytes");
    assert!(std::fs::read(&path).unwrap() == padded);

    std::fs::File::options().write(true).open(&path).unwrap().set_len(8 << 20).unwrap();
    group.wait_settled();
    assert_eq!(id(), before);
}

#[test]
fn a_flood_costs_the_server_little_and_leaves_memory_and_descriptors_flat() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let flood = |rounds: usize| {
        std::thread::scope(|scope| {
            for path in ["/metrics", "/metrics", "/livez", "/v1/status"] {
                let pod = &pod;
                scope.spawn(move || {
                    (0..rounds).for_each(|_| drop(pod.get(path).unwrap().expect(200).unwrap()))
                });
            }
        });
    };
    flood(100);
    let (files, heap, commands, began) =
        (descriptors(&pod), heap_kib(&pod), commands_run(&pod), std::time::Instant::now());
    flood(500);
    // A look is three commands and a scrape one, each shared for 100 ms.
    let allowed = 6 * (began.elapsed().as_millis() as u64 / 100 + 10);
    assert!(commands_run(&pod) - commands <= allowed, "{} commands", commands_run(&pod) - commands);
    assert!(heap_kib(&pod) < heap + 512, "from {heap} to {} KiB", heap_kib(&pod));
    wait_until("the descriptors to be as before", || descriptors(&pod) <= files + 1);
}
