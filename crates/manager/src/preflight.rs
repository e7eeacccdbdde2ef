//! What is done for a command outside the control loop, since it takes time: encrypting its configs and
//! secrets, and asking the engine whether it has what the command needs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use model::api::{Accepted, ApiError, ErrorKind, Plan, UpRequest};
use model::limits::FILE_BYTES;
use model::rollout::RolloutKind;
use model::spec::{Driver, Launch};
use model::{Digest, ServiceName, StackName};
use planner::{Command, Heard, StackState};
use store::{Blobs, Vault};

use crate::Manager;
use crate::commands::Order;

type Launches = Vec<(ServiceName, Arc<Launch>)>;

impl Manager {
    pub(crate) async fn plan(&self, stack: StackName, mut request: UpRequest) -> Result<Plan, ApiError> {
        seal(&self.vault, &mut request)?;
        let warning = self.check(&stack, &Command::Up(request.clone()), true).await?;
        let mut plan = self.order(|reply| Order::Plan(stack, request, reply)).await?;
        plan.warnings.extend(warning);
        Ok(plan)
    }

    pub(crate) async fn submit(&self, stack: StackName, mut command: Command) -> Result<Accepted, ApiError> {
        let sealed = match &mut command {
            Command::Up(request) => seal(&self.vault, request)?,
            _ => Vec::new(),
        };
        let warning = self.check(&stack, &command, false).await?;
        if !sealed.is_empty() {
            let blobs = self.blobs.clone();
            let store = move || sealed.iter().try_for_each(|bytes| blobs.put(bytes).map(drop));
            tokio::task::spawn_blocking(store)
                .await
                .map_err(ApiError::internal)?
                .map_err(ApiError::internal)?;
        }
        let mut accepted = self.order(|reply| Order::Submit(stack, command, reply)).await?;
        accepted.plan.warnings.extend(warning);
        Ok(accepted)
    }

    /// Refuses what cannot go forward. What cannot go back is a warning: refusing would leave no way out.
    async fn check(
        &self,
        stack: &StackName,
        command: &Command,
        dry_run: bool,
    ) -> Result<Option<String>, ApiError> {
        let engine: Option<PathBuf> =
            if let Command::Up(request) = command { request.engine.clone() } else { None };
        let (name, command) = (stack.clone(), command.clone());
        let look = move |control: &crate::control::Control| match control.stacks.get(&name) {
            Some(tracked) => Ok(containers(&tracked.state, &tracked.heard, &command)),
            None => Ok(containers(&StackState::new(name), &Heard::default(), &command)),
        };
        let (forward, back) = self.look(look).await?;
        if !forward.is_empty() {
            self.node.check(stack, engine, forward, dry_run).await?;
        }
        if back.is_empty() {
            return Ok(None);
        }
        match self.node.check(stack, None, back, true).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                Ok(Some(format!("a rollback may fail: {error}")))
            }
            checked => checked.map(|()| None),
        }
    }
}

/// The container launches that a command needs, and those of the way back that differ from them.
/// A command that the planner refuses needs none: the control loop says why.
fn containers(state: &StackState, heard: &Heard, command: &Command) -> (Launches, Launches) {
    // Stopping and steering must work whatever has become of the images.
    if matches!(command, Command::Steer(_) | Command::Slots(RolloutKind::Stop, _)) {
        return Default::default();
    }
    let Ok(proposal) = planner::propose(state, heard, command) else { return Default::default() };
    let launches = proposal.spec.services.iter().map(|(name, spec)| (name.clone(), spec.launch.clone()));
    let forward: Launches = launches.filter(|(_, launch)| launch.container().is_some()).collect();
    let mut back = planner::way_back(state);
    back.retain(|origin| !forward.contains(origin));
    (forward, back)
}

/// Takes the plain bytes out of a request, and has its spec name them encrypted. Returns those blobs.
fn seal(vault: &Vault, request: &mut UpRequest) -> Result<Vec<Vec<u8>>, ApiError> {
    let mut sealed: BTreeMap<Digest, (Digest, Vec<u8>)> = BTreeMap::new();
    for (key, text) in std::mem::take(&mut request.files) {
        let plain = BASE64_STANDARD
            .decode(text)
            .map_err(|_| ApiError::refused("a value of `files` is not base64"))?;
        if plain.len() > FILE_BYTES {
            return Err(ApiError::refused(format!(
                "a config or secret may have {} MiB at most",
                FILE_BYTES >> 20
            )));
        }
        let bytes = vault.seal(&plain).map_err(ApiError::internal)?;
        sealed.insert(key, (Blobs::digest(&bytes), bytes));
    }
    for (name, service) in &mut request.spec.services {
        let Driver::Docker(container) = &mut Arc::make_mut(&mut service.launch).driver else { continue };
        for file in &mut container.files {
            let lacks = || {
                ApiError::refused(format!("the request lacks the content of {}", file.name)).about(name, None)
            };
            file.content = sealed.get(&file.content).ok_or_else(lacks)?.0.clone();
        }
    }
    Ok(sealed.into_values().map(|(_, bytes)| bytes).collect())
}
