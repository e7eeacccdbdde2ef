//! One fault in the middle of a good rollout, and again in the middle of a bad one.

use model::Timestamp;
use model::rollout::RolloutState;
use model::wait::Wait;
use rustix::process::Signal;

use super::lab::Lab;
use super::stack::{WEB_REPLICAS, api, db, web};
use crate::harness::{Load, Running, Service, process, wait_until};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Its whole machine.
    LeaderKilled,
    LeaderFrozen,
    EtcdMemberKilled,
    NodeCutOff,
}

/// A fault that has struck, and what is needed to undo it.
enum Damage {
    Killed(&'static str),
    Frozen(u32),
    Etcd(usize),
    CutOff(&'static str),
}

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn rollouts_end_the_same_with_the_leader_killed() {
    survive(Fault::LeaderKilled);
}

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn rollouts_end_the_same_with_the_leader_frozen() {
    survive(Fault::LeaderFrozen);
}

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn rollouts_end_the_same_with_a_member_of_etcd_killed() {
    survive(Fault::EtcdMemberKilled);
}

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn rollouts_end_the_same_with_a_node_cut_off() {
    survive(Fault::NodeCutOff);
}

fn survive(fault: Fault) {
    let lab = Lab::new();
    lab.deploy();
    good_rollout(&lab, fault);
    bad_rollout(&lab, fault);
}

fn good_rollout(lab: &Lab, fault: Fault) {
    // The stateful slot's turn comes while its node is away.
    let node = lab.home_of("db", 1).name;
    let slot = *lab.slots_on(lab.machine(node), "web").last().unwrap();
    let (up, load, damage) = interrupt(lab, fault, node, slot, web("v2"), "v2");
    lab.laptop.watch("web is on the new revision", |status| {
        let web = status.rollout?.services.into_iter().find(|service| service.name.as_str() == "web")?;
        (web.ready == WEB_REPLICAS).then_some(())
    });
    repair(lab, damage);
    up.finish().exits(0).concludes("succeeded");
    lab.settles_on("v2", "v1", "v2");
    assert_eq!(lab.home_of("db", 1).name, node);
    finish(load, fault);
    let rollout = lab.laptop.rollout();
    assert_eq!((rollout.id.0, rollout.state, rollout.failures), (2, RolloutState::Succeeded, vec![]));
}

/// It takes two failures, one before the fault and one after, to turn it back.
fn bad_rollout(lab: &Lab, fault: Fault) {
    let is_between = |slot: &u32| (2..WEB_REPLICAS).contains(slot);
    let candidates = lab.agents.iter().filter(|agent| agent.name != lab.home_of("db", 1).name);
    let (node, slot) = candidates
        .filter_map(|agent| Some((agent.name, lab.slots_on(agent, "web").into_iter().find(is_between)?)))
        .next()
        .unwrap();
    let bad = web("bad").app("EXIT@1", 3).app(&format!("EXIT@{WEB_REPLICAS}"), 3).ours("canary", false);
    let bad = bad.update("max_failure_ratio", 1).ours("max_failed_slots", 2);
    let (up, load, damage) = interrupt(lab, fault, node, slot, bad, "bad");
    up.finish().exits(3).concludes("rolled back");
    repair(lab, damage);
    lab.settles_on("v2", "v1", "v2");
    finish(load, fault);
    let rollout = lab.laptop.rollout();
    assert_eq!((rollout.id.0, rollout.state, rollout.failures.len()), (3, RolloutState::RolledBack, 2));
    assert!(!lab.laptop.starts_after(0).contains(&"db.1=bad".to_owned()));
}

/// Starts an update, strikes while that slot of `web` is starting on that node, and lets it go on.
fn interrupt<'a>(
    lab: &'a Lab,
    fault: Fault,
    node: &'static str,
    slot: u32,
    web: Service,
    version: &str,
) -> (Running, Load<'a>, Damage) {
    let leader = lab.leader().name;
    let load = lab.load_without(match fault {
        Fault::LeaderKilled => std::slice::from_ref(&leader),
        Fault::NodeCutOff => std::slice::from_ref(&node),
        _ => &[],
    });
    lab.laptop.define([web.app(&format!("GATE@{slot}"), version), api("v1"), db(version)]);
    let up = lab.laptop.start("up");
    let held = lab.laptop.started(&format!("web.{slot}={version}"));
    let deadline = ready_deadline(lab, slot);
    let damage = match fault {
        Fault::LeaderKilled => {
            lab.machine(leader).power_off();
            Damage::Killed(leader)
        }
        Fault::LeaderFrozen => Damage::Frozen(lab.machine(leader).freeze_daemon()),
        Fault::EtcdMemberKilled => {
            let member = lab.servers.etcd_leader();
            lab.servers.etcd[member].kill();
            Damage::Etcd(member)
        }
        Fault::NodeCutOff => {
            lab.machine(node).host().cut_off();
            Damage::CutOff(node)
        }
    };
    if matches!(fault, Fault::LeaderKilled | Fault::LeaderFrozen) {
        wait_until("another manager leads", || lab.leader().name != leader);
    }
    if fault == Fault::NodeCutOff {
        lab.managers[0].sees(node, "down");
        assert!(process::is_alive(held.pid), "a silent node keeps what it has");
    } else {
        assert_eq!(ready_deadline(lab, slot), deadline);
    }
    lab.laptop.open_gate(version);
    (up, load, damage)
}

fn ready_deadline(lab: &Lab, number: u32) -> Timestamp {
    lab.laptop.watch("the slot is waited for", |status| {
        status.rollout?.services.into_iter().flat_map(|service| service.waits).find_map(|wait| match wait {
            Wait::Ready { slot, until } if slot.number.0 == number => Some(until),
            _ => None,
        })
    })
}

fn repair(lab: &Lab, damage: Damage) {
    match damage {
        Damage::Killed(name) => _ = lab.machine(name).run("daemon start").exits(0),
        Damage::Frozen(pid) => assert!(process::signal(pid, Signal::CONT)),
        Damage::Etcd(member) => lab.servers.etcd[member].start(),
        Damage::CutOff(name) => lab.machine(name).host().reconnect(),
    }
    lab.wait_until_whole();
}

/// Only a node that is cut off takes requests with it.
fn finish(load: Load, fault: Fault) {
    match fault {
        Fault::NodeCutOff => load.finish_despite_failures(),
        _ => load.finish(),
    };
}
