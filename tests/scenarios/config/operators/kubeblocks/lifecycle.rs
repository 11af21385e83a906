//! Every lifecycle action, in the operator's order.

use anyhow::ensure;
use redis_agent_tests::*;

use super::{DEFINITIONS, KubeBlocks};
use crate::config::operators::container::{self, MEMORY_LIMIT};

pub(super) fn wait_for_app_user(pod: &Pod) {
    let access = pod.access().with_user("app", "app pass");
    wait_for(&format!("the user `app` on {pod:?}"), || access.connect(&pod.address()));
}

fn provision_app_user(operator: &KubeBlocks, pod: &Pod) {
    let statement = "ACL SETUSER ${KB_ACCOUNT_NAME} reset on >${KB_ACCOUNT_PASSWORD} ~* +@read";
    let parameters = [
        ("KB_ACCOUNT_NAME", "app"),
        ("KB_ACCOUNT_PASSWORD", "app pass"),
        ("KB_ACCOUNT_STATEMENT", statement),
    ];
    operator.act(pod, "accountProvision", &parameters);
    wait_for_app_user(pod);
}

#[test]
fn isolated_replication_with_a_users_certificate_serves_tls_and_takes_every_action() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let mut operator = KubeBlocks::replication(&lab, 2, 3);
    operator.provision();
    let [first, second] = [0, 1].map(|index| operator.group.pods[index].clone());
    assert_eq!([operator.role(&first), operator.role(&second)], ["primary", "secondary"]);
    assert_eq!(served_certificate(&format!("{}:6379", first.ip())).unwrap(), lab.leaf.der());
    assert!(first.access().plaintext().connect(&first.address()).is_err());
    assert_eq!(first.redis().config("maxmemory").unwrap(), (MEMORY_LIMIT * 8 / 10).to_string());
    operator.hook(&first, &operator.container(&first)["livenessProbe"]).assert_ok();

    provision_app_user(&operator, &first);
    let account = &operator.definition(&first)["lifecycleActions"]["accountProvision"];
    let refusal = operator.call(&first, account, &[("KB_ACCOUNT_STATEMENT", "SET key value")], &[]);
    assert!(refusal.assert_code(2).stderr.contains("must be ACL SETUSER"));
    let reconfigure = &operator.definition(&first)["configs"][0]["reconfigure"];
    for pod in operator.targets(&first, reconfigure) {
        operator.call(&pod, reconfigure, &[], &["maxmemory-policy", "allkeys-lfu"]).assert_ok();
    }
    assert_eq!(second.redis().config("maxmemory-policy").unwrap(), "allkeys-lfu");

    // The running pods never get the third in their variables.
    let writer = operator.group.wait_settled().writer();
    let third = operator.add(Group::add_member);
    operator.start(&third);
    operator.wait_ready(&third);
    let fqdn = third.host();
    operator.act(
        &first,
        "memberJoin",
        &[("KB_JOIN_MEMBER_POD_NAME", third.name()), ("KB_JOIN_MEMBER_POD_FQDN", &fqdn)],
    );
    wait_for_app_user(&third);
    operator.switchover(&first, Some(&third));
    assert_eq!([operator.role(&first), operator.role(&third)], ["secondary", "primary"]);

    operator.switchover(&third, None);
    operator.group.pods.pop();
    operator.act(
        &first,
        "memberLeave",
        &[("KB_LEAVE_MEMBER_POD_NAME", third.name()), ("KB_LEAVE_MEMBER_POD_FQDN", &fqdn)],
    );
    operator.stop(&third);
    operator.group.wait_settled();
    writer.finish();
}

#[test]
fn isolated_shards_behind_node_ports_share_an_account_whose_password_rolls() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::cluster(&lab, 2);
    operator.open_node_ports();
    operator.provision();
    let pods = operator.group.pods.clone();
    let writer = operator.group.writer();
    wait_for("every node to be known by its node port", || {
        let nodes: String = pods[0].connect()?.query(&["CLUSTER", "NODES"])?;
        let announced = format!(" {}:310", operator.node.as_deref().unwrap());
        ensure!(nodes.matches(&announced).count() == 6, "{nodes}");
        Ok(())
    });
    provision_app_user(&operator, &pods[0]);

    // Shards are updated in parallel, and in each the secondary goes first.
    operator.password = Some("the next password".into());
    std::thread::scope(|scope| {
        for shard in operator.group.shard_names() {
            let (operator, primary) = (&operator, operator.group.primary_of(shard));
            let order = [operator.group.others(&primary), vec![primary]].concat();
            scope.spawn(move || order.iter().for_each(|pod| operator.recreate(pod)));
        }
    });
    lab.set_access(lab.access().with_password("the next password"));
    for shard in operator.group.shard_names() {
        let primary = operator.group.primary_of(shard);
        let replica = operator.group.others(&primary).remove(0);
        wait_for("the replica to log in with the new password", || {
            ensure!(replica.connect()?.config("masterauth")? == "the next password");
            Ok(())
        });
        primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
        wait_for("the link", || replica.info()?.expect("master_link_status", "up").map(drop));
    }
    wait_for_app_user(&pods[0]);
    writer.finish();
}

#[test]
fn isolated_a_missing_account_secret_is_the_pods_termination_message() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::cluster(&lab, 1);
    operator.password = None;
    let pod = &operator.group.pods[0];
    operator.start(pod);
    pod.wait_for_exit(Part::Run).assert_code(2);
    let message = std::fs::read_to_string(container::inside(pod, "/dev/termination-log")).unwrap();
    assert!(message.contains("the Secret of the `default` account is missing"), "{message}");
}

#[test]
fn isolated_shards_and_their_members_come_and_go() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::cluster(&lab, 1);
    operator.provision();
    let first = operator.group.pods[0].clone();
    provision_app_user(&operator, &first);
    let writer = operator.group.writer();
    let actions = &DEFINITIONS["sharding"]["lifecycleActions"];

    let added = operator.add(|group| group.add_to_shard("shard-b4d"));
    operator.start(&added);
    operator.wait_ready(&added);
    operator.act(&added, "postProvision", &[]);
    assert_eq!(actions["shardAdd"]["targetShardSelector"], "All");
    for pod in &operator.group.pods {
        operator
            .call(pod, &actions["shardAdd"], &[("KB_ADD_SHARD_NAME", "demo-shard-b4d")], &[])
            .assert_ok();
    }
    wait_until("an even share", || added.slot_count().is_ok_and(|slots| slots == 4096));
    wait_for_app_user(&added);

    let replica = operator.add(|group| group.add_to_shard("shard-m2p"));
    let fqdn = replica.host();
    operator.start(&replica);
    operator.wait_ready(&replica);
    operator.act(&first, "memberJoin", &[("KB_JOIN_MEMBER_POD_FQDN", &fqdn)]);
    operator.group.wait_settled();
    operator.group.pods.pop();
    operator.act(&first, "memberLeave", &[("KB_LEAVE_MEMBER_POD_FQDN", &fqdn)]);
    operator.stop(&replica);

    for _ in 0..2 {
        operator
            .call(
                &added,
                &actions["shardRemove"],
                &[("KB_REMOVE_SHARD_NAME", "demo-shard-b4d")],
                &[],
            )
            .assert_ok();
    }
    operator.stop(&added);
    operator.group.pods.pop();
    operator.group.wait_settled();
    writer.finish();
}
