//! Puts a daemon together for the role that its data folder names.

use std::sync::Arc;

use agent::{Agent, Supplies};
use cluster::Member;
use docker::Stacks;
use ipc::DataDir;
use manager::Manager;
use model::Timestamp;
use store::{Blobs, Candidate, Election, Vault};
use supervisor::Supervisor;
use tokio::sync::mpsc;

use super::leadership::Leadership;
use super::local_node::LocalNode;
use super::source::Leader;
use super::state::{Daemon, Instruction};
use super::{DaemonError, Membership, facts, failed_to, leaving, settings, storage, stores, upkeep};
use crate::launch::presence;

/// It waits for no other machine.
pub async fn start(
    data_dir: &DataDir,
    instruct: mpsc::Sender<Instruction>,
) -> Result<(Arc<Daemon>, Leadership), DaemonError> {
    storage::finish_pending(data_dir).map_err(super::failed_to("finish a restore or a move"))?;
    let mut membership =
        Membership::load(data_dir).map_err(|cause| DaemonError::Member(cause.to_string()))?;
    if let Some(left) = membership.take_if(|membership| membership.has_left) {
        leaving::finish(data_dir, &left)?;
    }
    // The stores are opened before any helper is started or told anything.
    let blobs = Blobs::open(&data_dir.blobs())?;
    let own_store = match membership.as_ref().is_none_or(Membership::holds_the_store) {
        true => Some(Manager::load(stores::open(data_dir, &data_dir.manager_store())?, blobs.clone())?),
        false => None,
    };
    let agent_store = stores::open(data_dir, &data_dir.agent_store())?;
    let docker_store = stores::open(data_dir, &data_dir.docker_store())?;
    let vault = Vault::open(&data_dir.secrets_key())?;
    let member = membership.as_ref().map(|membership| open_member(data_dir, membership)).transpose()?;
    let election = membership.as_ref().and_then(|membership| stand(membership, &blobs)).transpose()?;
    let name = membership.as_ref().map_or_else(facts::default_name, |membership| Ok(membership.name.clone()));
    let name = name.map_err(DaemonError::Lead)?;
    let supplies = match &member {
        Some(member) => Supplies::fetched(data_dir, Arc::new(Leader(member.clone())))
            .map_err(failed_to(format!("open {}", data_dir.supplies().display())))?,
        None => Supplies::at_hand(blobs, vault.clone()),
    };

    if !presence::any_helper_lives(data_dir).await {
        agent::outage::note_helpers_missing(data_dir);
    }
    let (supervisor, notices) = Supervisor::attach(data_dir.clone());
    let stacks = Stacks::open(data_dir.clone(), docker_store, supervisor.clone())?;
    if member.is_some() {
        stacks.be_supplied(crate::engine::own_socket());
    }
    let seat = membership.as_ref().map(Membership::seat);
    let agent = Agent::start(
        data_dir.clone(),
        agent_store,
        supplies,
        stacks.clone(),
        supervisor.clone(),
        notices,
        seat,
    )?;
    let node =
        Arc::new(LocalNode::new(name, data_dir.clone(), agent.clone(), stacks.clone(), supervisor.clone()));
    let daemon = Arc::new(Daemon {
        data_dir: data_dir.clone(),
        binary: std::env::current_exe().unwrap_or_default(),
        started_at: Timestamp::now(),
        membership,
        member,
        election,
        agent,
        supervisor,
        stacks,
        vault,
        instruct,
        leading: Default::default(),
        is_listening: Default::default(),
        step_down: Default::default(),
        link: Default::default(),
        troubles: Default::default(),
        settings: Default::default(),
        scraped: Default::default(),
        changing: Default::default(),
        is_ending: Default::default(),
    });
    let leadership = Leadership::begin(&daemon, own_store, node.clone()).await?;
    upkeep::start(&daemon, node);
    settings::take_up(&daemon).await;
    Ok((daemon, leadership))
}

fn open_member(data_dir: &DataDir, membership: &Membership) -> Result<Member, DaemonError> {
    Member::open(membership.node, &data_dir.node_identity(), membership.managers.clone())
        .map_err(|error| DaemonError::Member(error.message))
}

/// For a manager on etcd.
fn stand(membership: &Membership, blobs: &Blobs) -> Option<Result<Election, store::StoreError>> {
    let candidate = Candidate { id: membership.node, address: membership.address() };
    Some(Election::shared(membership.shared.as_ref()?, blobs.clone(), candidate))
}
