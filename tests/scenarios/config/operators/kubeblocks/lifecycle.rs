//! Every lifecycle action, in the operator's order.

use anyhow::ensure;
use redis_agent_tests::*;

use super::{DEFINITIONS, Exposure, KubeBlocks};
use crate::config::build_module;
use crate::config::operators::container::{self, MEMORY_LIMIT};
use crate::config::operators::wait_for_app_user;

/// The exit code of a process that SIGKILL ended.
const KILLED: i32 = 137;

#[test]
fn isolated_replication_with_a_users_certificate_serves_tls_and_takes_every_action() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let mut operator = KubeBlocks::replication(&lab, 2, 3);
    let [first, second] = [0, 1].map(|index| operator.group.pods[index].clone());
    let modules = container::inside(&first, "/opt/redis-stack/lib");
    build_module(&lab, &modules.join("rejson.so"));
    std::fs::write(modules.join("libother.so"), "not a module").unwrap();
    operator.provision();
    assert_eq!([operator.role(&first), operator.role(&second)], ["primary", "secondary"]);
    assert_eq!(served_certificate(&format!("{}:6379", first.ip())).unwrap(), lab.leaf.der());
    assert!(first.access().plaintext().connect(&first.address()).is_err());
    assert_eq!(first.redis().config("maxmemory").unwrap(), (MEMORY_LIMIT * 8 / 10).to_string());
    let modules: String = first.redis().query(&["INFO", "modules"]).unwrap();
    assert!(modules.contains("name=sample,ver=42"), "{modules}");
    operator.hook(&first, &operator.container(&first)["livenessProbe"]).assert_ok();

    operator.provision_app_user(&first);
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
    let third = operator.scale_out(Group::add_member);
    operator.spread_lists();
    wait_for_app_user(&third);
    let epoch = |pod: &Pod| -> u64 {
        let probe = &operator.definition(pod)["lifecycleActions"]["roleProbe"];
        let answer = operator.call(pod, probe, &[], &[]).assert_ok().stdout;
        answer.strip_prefix("primary ").unwrap().trim().parse().unwrap()
    };
    let before = epoch(&first);
    operator.switchover(&first, Some(&third));
    wait_until("a later epoch", || operator.role(&third) == "primary" && epoch(&third) > before);
    assert_eq!([operator.role(&first), operator.role(&third)], ["secondary", "primary"]);

    operator.scale_in(&[third]);
    operator.spread_lists();
    operator.group.wait_settled();
    let written = writer.stop();

    // Stop, then Start, where the Sentinels must be ready before the servers get their turn.
    operator.group.sentinels.iter().for_each(|pod| operator.stop(pod));
    std::thread::scope(|scope| {
        operator.group.pods.iter().for_each(|pod| _ = scope.spawn(|| operator.stop(pod)))
    });
    for component in [&operator.group.sentinels, &operator.group.pods] {
        component.iter().for_each(|pod| operator.start(pod));
        component.iter().for_each(|pod| operator.wait_ready(pod));
    }
    operator.group.wait_settled().pods.iter().for_each(wait_for_app_user);
    written.assert_none_lost();
}

#[test]
fn isolated_sentinels_come_and_go_and_the_rest_still_fail_over() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::replication(&lab, 2, 3);
    operator.provision();
    let added = [(); 2].map(|()| operator.scale_out(Group::add_sentinel));
    operator.spread_lists();
    let primary = operator.group.wait_settled().primary();
    operator.scale_in(&added);
    operator.spread_lists();
    operator.group.wait_settled();

    // Two are a majority only for agents that know that the five have become three.
    operator.group.sentinels[2].crash();
    primary.crash();
    operator.group.others(&primary)[0].wait_role("primary");
}

#[test]
fn isolated_the_built_in_issuer_serves_one_component_and_is_refused_for_two() {
    let lab = Lab::isolated(&Server::newest());
    let issue = |pod: &Pod| {
        let (component, ca) = (super::vars::component(pod), pod.dir().join("issuer.crt"));
        let leaf = lab.ca.leaf_by_script(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=KubeBlocks -out {ca:?}
             echo 'subjectAltName=DNS:localhost,DNS:*.{component}-headless.default.svc.cluster.local' >ext.cnf
             openssl req -newkey rsa:2048 -nodes -keyout tls.key -subj '/CN={component} peer' |
             openssl x509 -req -CA {ca:?} -CAkey ca.key -set_serial 1 -extfile ext.cnf -out tls.crt"
        ));
        (leaf, std::fs::read_to_string(ca).unwrap())
    };
    lab.set_access(lab.access().unverified());
    let mut operator = KubeBlocks::replication(&lab, 2, 0);
    let (leaf, ca) = issue(&operator.group.pods[0]);
    operator.group.pods.iter().for_each(|pod| _ = pod.mount_tls(&leaf, &ca));
    operator.provision();
    let primary = operator.group.wait_settled().primary();
    operator.switchover(primary.wait_serving(&leaf), None);
    assert_eq!(operator.role(&primary), "secondary");

    let sentinel = operator.add(Group::add_sentinel);
    let (leaf, ca) = issue(&sentinel);
    for pod in [sentinel.mount_tls(&leaf, &ca), primary.crash()] {
        operator.start(pod);
        let message = container::termination_message(pod);
        assert!(message.contains("`issuer: UserProvided` with the same Secret"), "{message}");
    }
}

#[test]
fn isolated_shards_and_their_members_come_and_go() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::cluster(&lab, 1);
    operator.provision();
    let first = operator.group.pods[0].clone();
    operator.provision_app_user(&first);
    let writer = operator.group.writer();
    let actions = &DEFINITIONS["sharding"]["lifecycleActions"];

    let added = operator.add(|group| group.add_to_shard("shard-b4d"));
    operator.start(&added);
    operator.wait_ready(&added);
    operator.act(&added, "postProvision", &[]);
    assert!(actions["shardAdd"].is_null(), "while it is pending, shardRemove is skipped");
    operator.spread_lists();
    wait_until("an even share", || added.slot_count().is_ok_and(|slots| slots == 4096));
    wait_for_app_user(&added);

    let replica = operator.scale_out(|group| group.add_to_shard("shard-m2p"));
    operator.group.wait_settled();
    operator.scale_in(&[replica]);

    // No slot can arrive while the others take no writes, so each attempt meets its limit.
    operator.group.router().fill("key", 200);
    let staying = operator.group.pods[..3].to_vec();
    let tell_all = |command| staying.iter().for_each(|pod| drop(pod.redis().run(command)));
    tell_all(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    let remove =
        |action| operator.call(&added, action, &[("KB_REMOVE_SHARD_NAME", "demo-shard-b4d")], &[]);
    let mut hasty = actions["shardRemove"].clone();
    (hasty["timeoutSeconds"], hasty["retryPolicy"]) = (1.into(), serde_json::Value::Null);
    let running = wait_for("an attempt that starts the work", || {
        remove(&hasty).assert_code(KILLED);
        let action = added.status()?["action"].take();
        ensure!(action["action"] == "leave" && action["state"] == "running", "{action}");
        Ok(action["id"].clone())
    });
    remove(&hasty).assert_code(KILLED);
    tell_all(&["CLIENT", "UNPAUSE"]);
    added.wait_status("finish that very action with no caller", |status| {
        status["action"]["id"] == running && status["action"]["state"] == "done"
    });
    remove(&actions["shardRemove"]).assert_ok();
    operator.stop(&added);
    operator.group.pods.pop();
    operator.spread_lists();
    operator.group.wait_settled().router().assert_filled("key", 200);
    writer.finish();
}

#[test]
fn isolated_pre_terminate_empties_a_shard_only_in_a_scale_in_and_a_dead_newcomer_can_leave() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::cluster(&lab, 1);
    let last = operator.add(|group| group.add_to_shard("shard-b4d"));
    let newcomer = operator.add(|group| group.add_to_shard("shard-m2p"));
    operator.expose(Exposure::NodePort);
    operator.group.pods.pop();
    operator.provision();
    operator.group.wait_settled().router().fill("key", 200);

    // It dies before the mounted lists name it.
    operator.group.pods.push(newcomer.clone());
    operator.start(&newcomer);
    operator.wait_ready(&newcomer);
    newcomer.crash();
    operator.scale_in(&[newcomer]);
    operator.group.wait_settled();

    let action = &operator.definition(&last)["lifecycleActions"]["preTerminate"];
    let terminate = |is_scaling_in| {
        let deleting = ("KB_CLUSTER_COMPONENT_DELETING_LIST", "shard-b4d");
        let parameters = [deleting, ("KB_CLUSTER_COMPONENT_IS_SCALING_IN", is_scaling_in)];
        operator.call(&last, action, &parameters, &[]).assert_ok();
        last.redis().query::<u32>(&["DBSIZE"]).unwrap()
    };
    assert!(terminate("false") > 0);
    assert_eq!(terminate("true"), 0);
    operator.stop(&last);
    operator.group.pods.pop();
    operator.spread_lists();
    operator.group.wait_settled().router().assert_filled("key", 200);
}

#[test]
fn isolated_a_shard_that_is_alone_in_its_list_forms_no_cluster() {
    let lab = Lab::isolated(&Server::newest());
    let mut operator = KubeBlocks::new(&lab);
    let first = operator.add(|group| group.add_to_shard("shard-m2p"));
    operator.start(&first);
    first.wait_not_ready("min_shards");
    assert_eq!(first.slot_count().unwrap(), 0);
}
