//! An old CA or password stays while a member that may still need it has not answered.

use std::time::Duration;

use redis_agent_tests::*;

use super::*;

#[test]
fn a_frozen_member_keeps_the_old_password_from_being_retired() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    for pod in group.all() {
        pod.set("password_grace", "100ms");
    }
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    replica.signal_all(Signal::STOP);
    primary.secrets().write("password", NEW_PASSWORD);
    primary.wait_status("wait for the replica", |it| {
        it["secrets"]["password_rotation"]["waiting_for"].to_string().contains("to answer")
    });
    holds_for("the old password to work", Duration::from_secs(1), || {
        ping(&primary, &lab.access()).map(drop)
    });
    replica.signal_all(Signal::CONT).secrets().write("password", NEW_PASSWORD);
    wait_for("the old password to go", || refuses(&primary, &lab.access(), "WRONGPASS"));
}

#[test]
fn another_pod_at_a_members_address_does_not_answer_for_it() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    let ca = lab.new_ca();
    let stranger = lab.pod("stranger");
    stranger
        .mount_tls(&ca.leaf(), &(lab.ca.pem() + &ca.pem()))
        .move_to(replica.crash().ip())
        .start();
    stranger.wait_status("trust both CAs", |it| it["secrets"]["trust"]["trusts"][1].is_string());

    primary.mount_tls(&ca.leaf(), &ca.pem()).wait_status("wait for the member itself", |it| {
        it["secrets"]["ca_rotation"]["waiting_for"].to_string().contains("to say which CA")
    });
    assert_eq!(served_certificate(&primary.address()).unwrap(), lab.leaf.der());
}

#[test]
fn isolated_a_member_whose_name_cannot_be_looked_up_is_not_taken_for_down() {
    let lab = Lab::isolated(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    // Without its line in the hosts file, the lookup goes to a name server that is not there.
    lab.set_name(&replica.crash().host(), None);
    let ca = lab.new_ca();
    primary.mount_tls(&ca.leaf(), &ca.pem()).wait_status("wait for an answer", |it| {
        it["secrets"]["ca_rotation"]["waiting_for"].to_string().contains("to say which CA")
    });
}
