//! Making a machine a member: of a new cluster, or of one that exists.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cluster::Token;
use manager::Manager;
use model::api::ApiError;
use model::cluster::{Role, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use store::{SharedSettings, Vault};

use super::place::check_ports;
use super::requests::{Changed, InitRequest, JoinRequest};
use super::state::Daemon;
use super::{Membership, facts};
use crate::output::words;

/// What a manager that joins is given, beside its certificate.
#[derive(Serialize, Deserialize)]
pub struct ForManagers {
    shared: SharedSettings,
    /// In base64.
    secrets_key: String,
}

impl ForManagers {
    /// `None` on SQLite, which no other manager can use.
    pub fn offer(daemon: &Daemon) -> Result<Option<Value>, ApiError> {
        let shared = daemon.membership.as_ref().and_then(|membership| membership.shared.clone());
        let offer = shared.map(|shared| Self { shared, secrets_key: STANDARD.encode(daemon.vault.export()) });
        offer.map(serde_json::to_value).transpose().map_err(ApiError::internal)
    }

    fn accept(offer: Option<Value>, daemon: &Daemon) -> Result<SharedSettings, ApiError> {
        let unreadable = || {
            ApiError::internal("cannot understand what the leader says of its store")
                .hint("use one release on all managers")
        };
        let offer: Self =
            offer.and_then(|offer| serde_json::from_value(offer).ok()).ok_or_else(unreadable)?;
        let key = STANDARD.decode(offer.secrets_key).map_err(|_| unreadable())?;
        Vault::import(&daemon.data_dir.secrets_key(), &key).map_err(ApiError::internal)?;
        Ok(offer.shared)
    }
}

pub async fn init(daemon: &Daemon, request: InitRequest) -> Result<Changed, ApiError> {
    let before = daemon.membership.as_ref();
    if before.is_some_and(|before| before.role == Role::Agent) {
        return Err(ApiError::refused("this machine is an agent of a cluster already")
            .hint("to start another cluster here, run `rollwright node leave` first"));
    }
    let mut wanted = request.place.settle(before, None).await?;
    let is_same = before == Some(&wanted);
    let mut changed = Changed { restarts: !is_same, address: Some(wanted.address()), warnings: Vec::new() };
    if is_same && request.node_timeout.is_none() && request.certificate_lifetime.is_none() {
        return Ok(changed);
    }
    let manager = daemon.manager()?;
    check_ports(&wanted, before)?;
    request.certificate_lifetime.map(cluster::check_lifetime).transpose()?;
    if let Some(node_timeout) = request.node_timeout {
        manager.set_settings(Settings { node_timeout }).await?;
    }
    manager.set_name(wanted.node, wanted.name.clone()).await?;
    let identity = daemon.data_dir.node_identity();
    // A term keeps the CA as it was when the term began.
    changed.restarts |= cluster::found(
        &manager,
        &daemon.vault,
        wanted.node,
        &identity,
        wanted.listing(),
        request.certificate_lifetime,
    )
    .await?;
    if changed.restarts {
        wanted.managers.retain(|address| before.is_none_or(|before| *address != before.address()));
        wanted.managers.push(wanted.address());
        take_up(daemon, &wanted).await?;
    }
    Ok(changed)
}

/// On a member of the same cluster it renews the certificate and the addresses, and keeps the slots.
pub async fn join(daemon: &Daemon, request: JoinRequest) -> Result<Changed, ApiError> {
    let token: Token = request.token.parse().map_err(ApiError::refused)?;
    let before = daemon.membership.as_ref();
    match (before, &daemon.member) {
        (Some(before), _) if before.holds_the_store() => {
            return Err(ApiError::refused("this machine is the manager of a cluster, and holds its store")
                .hint("run `node join` on the machine that is to join, or give it a --data-dir of its own"));
        }
        (_, Some(member)) if !member.trusts(&token) => {
            return Err(ApiError::refused("this machine is in another cluster than the token's")
                .hint("run `rollwright node leave` first"));
        }
        (_, Some(_)) => {}
        (_, None) => require_empty(daemon, &daemon.manager()?).await?,
    }
    let wanted = request.place.settle(before, Some(&request.address)).await?;
    // Only the answer tells whether it needs a control port too.
    check_ports(
        &Membership { role: before.map_or(Role::Agent, |before| before.role), ..wanted.clone() },
        before,
    )?;
    let application = cluster::JoinRequest {
        name: wanted.name.clone(),
        labels: request.labels,
        facts: facts::of_machine(),
        listing: wanted.listing(),
        is_member: before.is_some(),
    };
    let joined =
        cluster::join(&request.address, &token, &daemon.data_dir.node_identity(), &application).await?;
    let shared = (joined.role == Role::Manager)
        .then(|| ForManagers::accept(joined.for_managers, daemon))
        .transpose()?;
    let mut warnings = Vec::new();
    if joined.name != wanted.name {
        warnings.push(format!("a node that joins again keeps its name, {}", joined.name));
    }
    if before.is_some() && !application.labels.is_empty() {
        warnings.push(
            "a node that joins again keeps its labels; `rollwright node label` changes them".to_owned(),
        );
    }
    let membership = Membership {
        node: joined.id,
        name: joined.name,
        role: joined.role,
        managers: joined.managers,
        shared,
        ..wanted
    };
    take_up(daemon, &membership).await?;
    let address = (membership.role == Role::Manager).then(|| membership.address());
    Ok(Changed { restarts: true, address, warnings })
}

/// The cluster knows nothing of what the folder holds, which would be left with no manager.
async fn require_empty(daemon: &Daemon, manager: &Manager) -> Result<(), ApiError> {
    let mut stacks = daemon.agent.health().stacks;
    stacks.extend(manager.holdings().await?.into_iter().map(|holdings| holdings.stack));
    if !stacks.is_empty() {
        return Err(ApiError::refused(format!(
            "this data folder has stacks of its own: {}",
            words::list(&stacks)
        ))
        .hint("remove them with `rollwright -p STACK down`, or join with another --data-dir"));
    }
    let externals = manager.with_store(|store| {
        let mut count =
            |prefix| store.range(prefix).map(|entries| entries.len()).map_err(manager::store_error);
        Ok(count("secrets/")? + count("configs/")?)
    });
    if externals.await? > 0 {
        return Err(ApiError::refused("this data folder has secrets or configs of its own, which would be lost")
            .hint("remove them with `rollwright secret rm` and `rollwright configs rm`, or join with another --data-dir"));
    }
    if !manager.webhooks().await?.is_empty() {
        return Err(ApiError::refused("this data folder has webhooks of its own, which would be lost")
            .hint("remove them with `rollwright webhook rm`, or join with another --data-dir"));
    }
    Ok(())
}

pub async fn take_up(daemon: &Daemon, membership: &Membership) -> Result<(), ApiError> {
    tokio::task::block_in_place(|| membership.save(&daemon.data_dir)).map_err(|cause| {
        ApiError::internal(format!("cannot write {}: {cause}", daemon.data_dir.membership().display()))
    })?;
    daemon.restart().await
}
