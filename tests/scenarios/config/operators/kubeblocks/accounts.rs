//! The `default` account, whose password comes by variable.

use anyhow::ensure;
use redis_agent_tests::*;

use super::{Exposure, KubeBlocks, chart_file};
use crate::config::operators::{container, manifest, wait_for_app_user, wait_for_link};

const NEXT: &str = "the next password";

impl KubeBlocks<'_> {
    /// What the controller calls from a change of the account's Secret until it succeeds.
    fn report_password(&self, pod: &Pod, password: &str) -> Output {
        let (definition, action) = (self.definition(pod), "accountProvision");
        let statement = definition["systemAccounts"][0]["statement"]["update"].as_str().unwrap();
        let parameters = [
            ("KB_ACCOUNT_NAME", "default"),
            ("KB_ACCOUNT_PASSWORD", password),
            ("KB_ACCOUNT_STATEMENT", statement),
        ];
        self.call(pod, &definition["lifecycleActions"][action], &parameters, &[])
    }

    /// The secondaries go first.
    fn restart_shard(&self, shard: &str) {
        let primary = self.group.primary_of(shard);
        self.group.others(&primary).iter().chain([&primary]).for_each(|pod| self.recreate(pod));
    }

    fn assert_replicates_with_the_next_password(&self, shard: &str) {
        let primary = self.group.primary_of(shard);
        let replica = self.group.others(&primary).remove(0);
        wait_for("the replica to log in with the new password", || {
            ensure!(replica.connect()?.config("masterauth")? == NEXT);
            Ok(())
        });
        primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
        wait_for_link(&replica);
        self.report_password(&primary, NEXT).assert_ok();
    }
}

/// Three shards of two at the example's CPU limit, which kbagent gets too.
fn shards_of_the_example(lab: &Lab) -> KubeBlocks<'_> {
    let example = manifest(&chart_file("examples/cluster.yaml"));
    let cpu = example["spec"]["shardings"][0]["template"]["resources"]["limits"]["cpu"].as_str();
    let mut operator = KubeBlocks::cluster(lab, 2);
    operator.millicores = Some(cpu.unwrap().strip_suffix('m').unwrap().parse().unwrap());
    operator
        .group
        .pods
        .iter()
        .for_each(|pod| _ = pod.set_redis_config(chart_file("files/redis-cluster.conf")));
    operator.expose(Exposure::NodePort);
    operator
}

#[test]
fn isolated_shards_at_100m_behind_node_ports_share_an_account_whose_password_rolls() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = shards_of_the_example(&lab);
    let first = operator.group.pods[0].clone();
    let password = operator.password.take();
    operator.start(&first);
    let message = container::termination_message(&first);
    assert!(message.contains("the Secret of the `default` account is missing"), "{message}");

    operator.password = password;
    operator.provision();
    operator.assert_announced();
    let writer = Writer::start_paced(operator.group.router(), std::time::Duration::from_millis(20));
    operator.provision_app_user(&first);

    operator.password = Some(NEXT.into());
    operator.report_password(&first, NEXT).assert_code(3).assert_says("restart the pods");
    std::thread::scope(|scope| {
        for shard in operator.group.shard_names() {
            scope.spawn(|| operator.restart_shard(shard));
        }
    });
    lab.set_access(lab.access().with_password(NEXT));
    for shard in operator.group.shard_names() {
        operator.assert_replicates_with_the_next_password(shard);
    }
    wait_for_app_user(&first);
    writer.finish();
    assert!(operator.cpu_limit(&first, "server").unwrap().times_throttled() > 0);
}

/// The CPU limit stalls each server for long enough that elections would overlap.
#[test]
fn isolated_shards_at_100m_that_switch_over_at_once_do_not_split_the_votes() {
    let lab = Lab::isolated(&Server::newest());
    let operator = shards_of_the_example(&lab);
    operator.provision();
    let group = operator.group.wait_settled();
    let primaries: Vec<_> = group.shard_names().iter().map(|it| group.primary_of(it)).collect();
    for caller in Vec::from_iter(primaries.iter().map(|pod| pod.spawn_cli(&["switchover"]))) {
        caller.finish().assert_ok().assert_says("is now the primary");
    }
}

#[test]
fn isolated_both_passwords_roll_through_servers_and_sentinels() {
    const SENTINELS_NEXT: &str = "the Sentinels' next";
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let mut operator = KubeBlocks::replication(&lab, 2, 3);
    operator.provision();
    let writer = operator.group.wait_settled().writer();
    (operator.password, operator.sentinel_password) = (Some(NEXT.into()), SENTINELS_NEXT.into());
    operator.group.sentinels.iter().for_each(|pod| operator.recreate(pod));
    operator.restart_shard("");
    lab.set_access(lab.access().with_password(NEXT));
    lab.set_sentinel_password(Some(SENTINELS_NEXT));
    operator.assert_replicates_with_the_next_password("");
    operator.report_password(&operator.group.sentinels[0], SENTINELS_NEXT).assert_ok();

    for pod in &operator.group.sentinels {
        let config = pod.data_dir().join("sentinel/sentinel.conf");
        wait_for("Sentinel to log in with the new passwords", || {
            let text = std::fs::read_to_string(&config)?;
            ensure!(
                text.contains(NEXT) && text.contains(SENTINELS_NEXT) && !text.contains(PASSWORD)
            );
            Ok(())
        });
    }
    let primary = operator.group.wait_settled().primary();
    operator.switchover(&primary, None);
    assert_ne!(operator.group.wait_settled().primary(), primary);
    writer.finish();
}
