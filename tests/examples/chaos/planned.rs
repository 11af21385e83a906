//! Planned operations. None may lose an acknowledged write.

use anyhow::ensure;
use redis_agent_tests::*;

use crate::world::{Topology, World};

const REFUSED: i32 = 3;

pub fn switchover(world: &mut World) {
    let primary = world.some_primary();
    world.note(format!("from {primary:?}"));
    insist(world, &primary, &["switchover"]);
    let shard = world.group.shard_of(&primary);
    if world.group.primary_of(shard) == primary {
        world.fail("the primary is the same".into());
    }
}

/// One step of a rolling update.
pub fn drain(world: &mut World) {
    let pod = world.some_pod();
    report(world, &pod.delete());
    world.readdress(&pod);
    world.linger(2000);
    pod.start();
}

/// Every pod is deleted at once, and they return in any order.
pub fn restart_all(world: &mut World) {
    let pods = world.pods_in_any_order();
    let hooks = std::thread::scope(|scope| {
        let deletions: Vec<_> = pods.iter().map(|pod| scope.spawn(|| pod.delete())).collect();
        deletions.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
    });
    hooks.iter().for_each(|hook| report(world, hook));
    pods.iter().for_each(|pod| world.readdress(pod));
    for pod in &pods {
        pod.start();
        world.linger(600);
    }
}

pub fn rotate_certificate(world: &mut World) {
    world.leaf = world.ca.leaf();
    for pod in world.pods_in_any_order() {
        pod.mount_tls(&world.leaf, &world.ca.pem());
        world.linger(500);
    }
    for pod in world.group.all() {
        pod.wait_serving(&world.leaf);
    }
}

pub fn rotate_ca(world: &mut World) {
    let old = std::mem::replace(&mut world.ca, world.lab.new_ca());
    world.lab.set_access(world.lab.access().trusting(old.pem() + &world.ca.pem()));
    rotate_certificate(world);
    world.lab.set_access(world.lab.access().trusting(world.ca.pem()));
    cut_replication_links(world);
}

pub fn rotate_password(world: &mut World) {
    world.password = format!("p\"w {}", world.random.below(1 << 30));
    for pod in world.pods_in_any_order() {
        pod.secrets().write("password", &world.password);
        world.linger(500);
    }
    let access = world.lab.access().with_password(&world.password);
    for pod in &world.group.pods {
        wait_for("the new password to work", || access.connect(&pod.address()));
    }
    world.lab.set_access(access);
    cut_replication_links(world);
}

/// Adds a replica or a shard, and at its next turn removes them.
pub fn scale(world: &mut World) {
    if world.extra.is_empty() { scale_out(world) } else { scale_in(world) }
}

fn scale_out(world: &mut World) {
    world.extra = if world.topology != Topology::Cluster {
        vec![world.group.add_member()]
    } else if world.random.one_in(2) {
        vec![world.group.add_to_shard(&format!("s{}", world.random.below(3)))]
    } else {
        let shard = format!("extra{}", world.random.below(1 << 20));
        vec![world.group.add_to_shard(&shard), world.group.add_to_shard(&shard)]
    };
    world.note(format!("adding {:?}", world.extra));
    for pod in &world.extra {
        world.prepare(pod);
        world.group.publish_to(pod);
        pod.start();
    }
    publish_slowly(world);
    if let [first, _] = &world.extra[..] {
        wait_for("the new shard to get its share", || {
            let slots = world.group.primary_of(world.group.shard_of(first)).slot_count()?;
            ensure!(slots == 4096, "it has {slots} slots");
            Ok(())
        });
    }
}

fn scale_in(world: &mut World) {
    let leaving = std::mem::take(&mut world.extra);
    world.note(format!("removing {leaving:?}"));
    match &leaving[..] {
        [member] => insist(world, member, &["leave"]),
        pods => insist(world, &pods[0], &["leave", "--shard", world.group.shard_of(&pods[0])]),
    }
    world.group.pods.retain(|pod| !leaving.contains(pod));
    leaving.iter().for_each(|pod| report(world, &pod.delete()));
    publish_slowly(world);
}

/// What other charts and operators send. The agents are paused, so that they cannot help.
pub fn plain_sentinel_failover(world: &mut World) {
    let old = world.group.primary();
    world.group.all().for_each(|pod| drop(pod.cli(&["pause"]).assert_ok()));
    let mut sentinel = world.group.sentinels[0].redis();
    wait_for("a failover", || sentinel.query::<()>(&["SENTINEL", "FAILOVER", GROUP]));
    wait_for("the old primary's demotion", || old.info()?.expect("role", "slave").map(drop));
    world.group.all().for_each(|pod| drop(pod.cli(&["resume"]).assert_ok()));
}

/// A refusal changes nothing and may pass, like a cluster's wait between two elections.
fn insist(world: &World, pod: &Pod, args: &[&str]) {
    let output = wait_for(&format!("{args:?} to be accepted"), || {
        let output = pod.cli(args);
        ensure!(output.code != REFUSED, "{output}");
        Ok(output)
    });
    if output.code != 0 {
        world.fail(output.to_string());
    }
    report(world, &output);
}

pub fn report(world: &World, output: &Output) {
    let last = output.stdout.lines().last().or(output.stderr.lines().last());
    world.note(format!("exit code {}: {}", output.code, last.unwrap_or_default()));
}

/// The kubelet updates each pod's ConfigMap at a time of its own.
fn publish_slowly(world: &mut World) {
    for pod in world.pods_in_any_order() {
        world.group.publish_to(&pod);
        world.linger(400);
    }
}

/// A fault in trust or credentials stays hidden until a link is made anew.
fn cut_replication_links(world: &mut World) {
    let primary = world.some_primary();
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
}
