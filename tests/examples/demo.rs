//! `scripts/demo`: a TLS cluster forms, takes a new certificate and switches a primary over,
//! all under a writer that checks every acknowledgement.

use std::process::ExitCode;
use std::time::Instant;

use redis_agent_tests::*;

fn main() -> ExitCode {
    let lab = Lab::new(&Server::newest());
    let cluster = lab.cluster(3, 2);
    let first = &cluster.pods[0];

    step(
        &format!("Starting six agents and six {} servers, with TLS and a password", lab.server),
        || {
            for pod in &cluster.pods {
                pod.start_part(Part::Run);
            }
            cluster.wait_settled();
            "they formed 3 shards of 2".into()
        },
    );
    show(first, &["status"]);

    let writer = cluster.writer();
    println!("\nA client now writes without a break, and records each acknowledgement.");
    step("Putting a new certificate in every pod's Secret", || {
        let leaf = lab.ca.leaf();
        for pod in &cluster.pods {
            pod.mount_tls(&leaf, &lab.ca.pem());
        }
        for pod in &cluster.pods {
            pod.wait_serving(&leaf);
        }
        "a new handshake with each server presents it".into()
    });
    writer.wait_for_more(200);

    let old = cluster.primary_of("s0");
    step(&format!("Switching shard s0 over from {old:?}"), || {
        show(&old, &["switchover"]);
        let new = cluster.wait_settled().primary_of("s0");
        assert_ne!(new, old, "the primary did not change");
        format!("{new:?} is its primary")
    });
    writer.wait_for_more(200);
    show(first, &["status"]);

    let written = writer.stop();
    let lost = written.lost().len();
    println!("\nEvery acknowledged write was read back:");
    println!("  acknowledged   {}", written.acks.len());
    println!("  lost           {lost}");
    println!("  failed         {}", written.errors.len());
    println!("  longest pause  {} ms", written.longest_pause().as_millis());

    drop(cluster);
    drop(lab);
    println!("\nAll processes have ended, and their files are removed.");
    if lost == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// `work` returns what it saw.
fn step(title: &str, work: impl FnOnce() -> String) {
    println!("\n{title}");
    let start = Instant::now();
    let seen = work();
    println!("  after {:.2} s, {seen}", start.elapsed().as_secs_f64());
}

fn show(pod: &Pod, args: &[&str]) {
    println!("\n{}$ redis-agent {}", pod.name(), args.join(" "));
    let output = pod.cli(args).assert_ok();
    print!("{}{}", output.stderr, output.stdout);
}
