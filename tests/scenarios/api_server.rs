//! The role label and the lookup of pods, against a real API server.

use std::fs;

use anyhow::ensure;
use redis_agent_tests::*;
use serde_json::{Value, json};

#[test]
fn a_primary_leaves_its_service_only_while_a_switchover_waits_for_that() {
    let lab = Lab::new(&Server::newest());
    let mut group = lab.group("labelled");
    let [primary, replica] = [(); 2].map(|()| group.add_member());
    let api = ApiServer::shared().unused_lease(&lab, group.publish());
    for pod in &group.pods {
        api.put_pod(pod.name(), pod.ip());
        pod.set("role_label", "role").set_env("POD_NAME", pod.name());
    }
    group.start().wait_settled();
    let has_label = |pod: &Pod, role: Value| {
        let found = api.pod(pod.name())?["metadata"]["labels"]["role"].take();
        ensure!(found == role, "it is {found}");
        Ok(())
    };
    let nudge = || primary.request("POST", "/v1/nudge").send()?.expect(204);
    wait_for("the label", || has_label(&primary, json!("primary")));
    holds_for(
        "the label to outlast a stranger's nudges",
        std::time::Duration::from_secs(1),
        || nudge().and_then(|_| has_label(&primary, json!("primary"))),
    );

    // A paused agent leaves its record alone, as if it had stopped at this step.
    replica.cli(&["pause"]).assert_ok();
    let at = replica.status().unwrap()["at"].take();
    replica.kill(Part::Serve);
    let path = replica.data_dir().join("redis-agent.json");
    let mut state: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    state["replication"]["handover"] = json!({"from": primary.address(), "to": replica.address(), "since": at, "left_service": at});
    fs::write(&path, state.to_string()).unwrap();
    replica.start_part(Part::Serve);
    let mut client = primary.redis();
    wait_for("the label to go", || nudge().and_then(|_| has_label(&primary, Value::Null)));
    client.run(&["SET", "still", "served"]);
    wait_for("the label to return", || has_label(&primary, json!("primary")));

    replica.cli(&["resume"]).assert_ok();
    replica.wait_status("roll it back", |it| it["state"]["replication"]["handover"].is_null());
    primary.cli(&["switchover"]).assert_ok();
    wait_for("the labels to move", || {
        has_label(&primary, json!("replica")).and(has_label(&replica, json!("primary")))
    });
}

#[test]
fn isolated_a_cluster_heals_on_new_ips_while_dns_has_the_old_ones() {
    let api_server = ApiServer::shared();
    let lab = Lab::isolated(&Server::newest());
    let group = lab.cluster(3, 2);
    let api = api_server.unused_lease(&lab, &group);
    group.pods.iter().for_each(|pod| _ = pod.set("pod_lookup", true));
    group.start().wait_settled().router().fill("key", 100);

    for pod in &group.pods {
        let old = pod.ip();
        api.put_pod(pod.name(), pod.move_to_new_ip().ip());
        // In Kubernetes a pod's own name is never stale, as the kubelet writes its /etc/hosts.
        lab.set_name(&pod.host(), Some(old));
        pod.set("announce_ip", pod.ip());
    }
    group.start().wait_settled();
    group.pods.iter().for_each(|pod| lab.set_name(&pod.host(), Some(pod.ip())));
    group.router().assert_filled("key", 100);
}
