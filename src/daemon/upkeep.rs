//! The tasks that run for a daemon's whole life. None of them waits for a manager or for etcd to begin.

use std::sync::Arc;
use std::time::Duration;

use cluster::Member;
use manager::Node;
use model::cluster::{NodeFacts, NodeId, Role};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use store::Election;
use tokio::net::TcpListener;

use super::state::Daemon;
use super::{Membership, facts};

const BIND_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub fn start(daemon: &Arc<Daemon>, node: Arc<dyn Node>) {
    let (Some(membership), Some(member)) = (daemon.membership.clone(), daemon.member.clone()) else {
        return drop(tokio::spawn(tell_facts(daemon.clone())));
    };
    member.set_facts(facts::of_machine());
    let agent = daemon.agent.clone();
    let _ = daemon.link.set(tokio::spawn(member.clone().run(node, move || agent.link())).abort_handle());
    tokio::spawn(tell_facts(daemon.clone()));
    tokio::spawn(remember_managers(daemon.clone(), member.clone()));
    if let Some(election) = daemon.election.clone() {
        tokio::spawn(follow(daemon.clone(), election, member.clone(), membership.node));
    }
    if membership.role == Role::Manager {
        tokio::spawn(allow_many_links(daemon.clone()));
        tokio::spawn(serve(daemon.clone(), member, membership));
    }
}

/// The port may be taken, or the address may have yet to appear after a boot.
async fn serve(daemon: Arc<Daemon>, member: Member, membership: Membership) {
    let socket = membership.control_socket();
    let listener = loop {
        match TcpListener::bind(socket).await {
            Ok(listener) => break listener,
            Err(cause) => {
                let trouble = format!(
                    "no node or remote command reaches this manager, as it cannot listen on {socket}: {cause}"
                );
                daemon.troubles.set("serve", Some(trouble));
            }
        }
        tokio::time::sleep(BIND_AGAIN_AFTER).await;
    };
    daemon.troubles.set("serve", None);
    daemon.is_listening.send_replace(true);
    member.serve(listener).await;
}

/// Only once the supervisor runs, since workloads get the limit that it was started with.
async fn allow_many_links(daemon: Arc<Daemon>) {
    let _ = daemon.supervisor.helper_pids().await;
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

async fn follow(daemon: Arc<Daemon>, election: Election, member: Member, own: NodeId) {
    let mut leader = election.leader();
    loop {
        let other = leader.borrow_and_update().clone().filter(|leader| leader.id != own);
        if other.is_some() {
            daemon.troubles.set("lead", None);
        }
        member.follow(other.map(|leader| leader.address));
        if leader.changed().await.is_err() {
            return;
        }
    }
}

/// So that the next daemon finds a manager, also once the one that it joined through has gone.
async fn remember_managers(daemon: Arc<Daemon>, member: Member) {
    let mut managers = member.managers();
    loop {
        let (latest, folder) = (managers.borrow_and_update().clone(), daemon.data_dir.clone());
        let saved = tokio::task::spawn_blocking(move || Membership::save_managers(&folder, latest)).await;
        let failure = saved.ok().and_then(Result::err);
        daemon
            .troubles
            .set("remember", failure.map(|cause| format!("cannot store the managers' addresses: {cause}")));
        if managers.changed().await.is_err() {
            return;
        }
    }
}

async fn tell_facts(daemon: Arc<Daemon>) {
    let (mut connection, is_member) = (daemon.stacks.connection(), daemon.member.is_some());
    loop {
        if let Some(engine_labels) = facts::engine_labels(&daemon.stacks, is_member).await {
            let facts = NodeFacts { engine_labels, ..facts::of_machine() };
            match (&daemon.member, daemon.manager()) {
                (Some(member), _) => member.set_facts(facts),
                (None, Ok(manager)) => drop(manager.set_facts(NodeId::FIRST, facts).await),
                (None, Err(_)) => return,
            }
        }
        facts::next_look(&mut connection, is_member).await;
    }
}
