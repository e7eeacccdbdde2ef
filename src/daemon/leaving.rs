//! Making a member a machine that is alone again.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io};

use agent::Agent;
use cluster::{LinkState, Member};
use ipc::DataDir;
use model::Generation;
use model::api::{ApiError, ErrorKind};
use model::cluster::{Availability, Role};
use model::instance::StopReason;
use model::node::{Assignment, Provision, SlotReport, ToAgent};
use store::{MAX_OPS, Op, SqliteStore, Store, Txn};
use tokio::time::timeout;

use super::joining::take_up;
use super::leadership::STAND_ASIDE;
use super::requests::Changed;
use super::state::Daemon;
use super::{DaemonError, Membership, failed_to};
use crate::output::words;

const VACATE_WITHIN: Duration = Duration::from_secs(600);

pub async fn leave(daemon: &Daemon, force: bool) -> Result<Changed, ApiError> {
    let (Some(membership), Some(member)) = (&daemon.membership, &daemon.member) else {
        return Ok(Changed::default());
    };
    let mut warnings = Vec::new();
    if membership.holds_the_store() {
        require_no_others(daemon, membership).await?;
    } else {
        match say_goodbye(daemon, membership, member, force).await {
            Ok(()) => {}
            Err(error) if force => warnings.push(format!(
                "the cluster was not told: {error}\nif it goes on, run `rollwright node rm --force {}` on a manager",
                membership.name
            )),
            Err(error) if error.kind != ErrorKind::Refused => {
                let loss = match membership.role {
                    Role::Manager => ", which deletes this manager's key to the secrets, even if it is the last",
                    Role::Agent => "",
                };
                return Err(ApiError::internal(format!("cannot tell the cluster: {error}"))
                    .hint(format!("try again once it has a leader, or leave without its knowledge with --force{loss}")));
            }
            Err(error) => return Err(error),
        }
        if let Some(link) = daemon.link.get() {
            link.abort();
        }
        timeout(VACATE_WITHIN, vacate(&daemon.agent))
            .await
            .unwrap_or_else(|_| Err(not_vacated(&daemon.agent)))?;
    }
    take_up(daemon, &Membership { has_left: true, ..membership.clone() }).await?;
    Ok(Changed { restarts: true, address: None, warnings })
}

/// The store's holder can only undo `cluster init`. It keeps its stacks.
async fn require_no_others(daemon: &Daemon, membership: &Membership) -> Result<(), ApiError> {
    let mut others = daemon.manager()?.nodes().await?;
    others.retain(|node| node.id != membership.node);
    if !others.is_empty() {
        let names = words::list(others.iter().map(|node| &node.name));
        return Err(ApiError::refused(format!(
            "this manager holds the cluster's store, and has other nodes: {names}"
        ))
        .hint(
            "remove them first, or move the store with `rollwright cluster move` and join another manager",
        ));
    }
    if !membership.node.is_first() {
        return Err(ApiError::refused("only the machine that began a cluster can keep its stacks alone")
            .hint("it works as a cluster of one"));
    }
    Ok(())
}

async fn say_goodbye(
    daemon: &Daemon,
    membership: &Membership,
    member: &Member,
    force: bool,
) -> Result<(), ApiError> {
    let stacks = daemon.agent.health().stacks;
    if let Ok(manager) = daemon.manager() {
        // Whatever would be refused is refused before the lead is given up.
        let (nodes, silent) = (manager.nodes().await?, manager.reach_all().await?.silent);
        let (own, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.id == membership.node);
        if !others.iter().any(|node| node.role == Role::Manager && !silent.contains(&node.name)) {
            let error = ApiError::refused("no other manager is there to take the lead").hint(
                "join or start one first; --force deletes this one's key to the secrets, so run `rollwright cluster backup` before that",
            );
            return Err(error);
        }
        if !force && !stacks.is_empty() && own.iter().all(|node| node.availability != Availability::Drain) {
            return Err(ApiError::refused(format!("this node has slots of {}", words::list(&stacks)))
                .hint(format!("run `rollwright node drain {}` first", membership.name)));
        }
        daemon.step_down.notify_waiters();
        let _ = timeout(STAND_ASIDE, daemon.leading.subscribe().wait_for(Option::is_none)).await;
    }
    if matches!(member.state(), LinkState::LockedOut(_)) && !force && !stacks.is_empty() {
        let message = format!("this node is locked out, and still has slots of {}", words::list(&stacks));
        return Err(ApiError::refused(message).hint("add --force to stop them"));
    }
    member.leave(force).await
}

/// Stops and forgets every slot, as no manager will. No `remove` hook runs, and data stays.
async fn vacate(agent: &Agent) -> Result<(), ApiError> {
    let mut reports = agent.link();
    let (mut left, mut stacks) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let report = reports.recv().await.ok_or_else(|| not_vacated(agent))?;
        stacks.extend(report.provisioned);
        for slot in report.slots {
            stacks.insert(slot.key.stack.clone());
            // One of the last leader's may still have been on its way.
            if left.insert(slot.key.clone()) || !slot.pins.is_empty() {
                agent.send(ToAgent::Assign(vec![emptied(&slot)]));
            } else if slot.is_vacant() {
                agent.send(ToAgent::Forget(vec![slot.key]));
            }
        }
        report.forgotten.iter().for_each(|key| _ = left.remove(key));
        if left.is_empty() {
            break;
        }
    }
    for stack in stacks {
        agent.listen(&stack, Vec::new()).await.map_err(ApiError::internal)?;
        agent.send(ToAgent::Provide(Provision::nothing(stack)));
    }
    Ok(())
}

fn emptied(slot: &SlotReport) -> Assignment {
    Assignment {
        key: slot.key.clone(),
        generation: Generation(slot.generation.0 + 1),
        pins: Vec::new(),
        stop_reason: StopReason::Removed,
        drain: None,
        stop_grace: None,
        hold_until: None,
        is_removed: false,
        is_moving: true,
        is_judged: false,
        upcoming: None,
        trial: None,
        prerequisites: Default::default(),
    }
}

fn not_vacated(agent: &Agent) -> ApiError {
    let why = agent.health().problem.map(|problem| format!(": {problem}")).unwrap_or_default();
    ApiError::internal(format!("not all instances on this node have stopped{why}")).hint("run this again")
}

/// Removes what is left of the cluster. Call it before a store is opened. It can be repeated from any point.
pub fn finish(folder: &DataDir, membership: &Membership) -> Result<(), DaemonError> {
    let mut files =
        vec![folder.node_identity(), folder.node_identity().with_extension("key"), folder.supplies_key()];
    unless_gone(fs::remove_dir_all(folder.supplies())).map_err(failed_to("remove the node's supplies"))?;
    if membership.holds_the_store() {
        let mut store = SqliteStore::open(&folder.manager_store())?;
        let entries = [store.range("cluster/")?, store.range("nodes/")?].concat();
        for some in entries.chunks(MAX_OPS) {
            let ops = some.iter().map(|entry| Op::Delete { key: entry.key.clone() }).collect();
            store.commit(&Txn { ops, ..Txn::default() })?;
        }
    } else {
        let beside = |ending| folder.manager_store().with_file_name(format!("manager.db{ending}"));
        files.extend(["-mark", "-wal", "-shm", ""].map(beside));
        files.push(folder.secrets_key());
        unless_gone(fs::remove_dir_all(folder.blobs())).map_err(failed_to("remove the cluster's blobs"))?;
    }
    files.push(folder.membership());
    for file in files {
        unless_gone(fs::remove_file(&file)).map_err(failed_to(format!("remove {}", file.display())))?;
    }
    folder.create().map_err(failed_to("prepare the data folder"))
}

fn unless_gone(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}
