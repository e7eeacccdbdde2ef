//! Webhooks across a move to etcd and a change of leader.

use super::lab::Lab;
use super::stack::api;
use crate::harness::Receiver;

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn what_is_pending_moves_to_etcd_and_the_next_leader_delivers_it_in_order() {
    let lab = Lab::on_sqlite();
    let host = lab.lan.add_host();
    let receiver = host.within(|| Receiver::holding_at(host.address, None));
    let add = format!("webhook add chat {}", receiver.url());
    lab.laptop.run(&add).exits(2).says("no token");
    lab.managers[0].run(&add).exits(0);
    lab.laptop.up([api("v1")]).exits(0);
    lab.move_to_etcd();
    lab.laptop.define([api("v2")]);
    lab.laptop.run("up --paused").exits(5);

    let leader = lab.leader();
    leader.power_off();
    lab.laptop.run("resume").exits(0);
    receiver.is_told(&["shop 1 started"]);
    receiver.answer("200 OK");
    let second = ["shop 2 started", "shop 2 held", "shop 2 resumed", "shop 2 succeeded"];
    receiver.is_told(&[&["shop 1 started", "shop 1 succeeded"], &second[..]].concat());
    for manager in lab.managers.iter().filter(|manager| manager.name != leader.name) {
        manager.run("webhook test chat").exits(0);
    }
}
