//! What is done for a command outside the control loop, since it takes time: encrypting its configs and
//! secrets, and asking the engine and Prometheus whether they have what the command needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use model::api::{Accepted, Action, ApiError, ErrorKind, Plan, UpRequest};
use model::limits::FILE_BYTES;
use model::rollout::RolloutKind;
use model::spec::{Completion, Launch, ServiceSpec};
use model::{Digest, RolloutId, ServiceName, StackName};
use planner::{Command, Heard, StackState};
use store::{Blobs, Vault};

use crate::control::Control;
use crate::node_checks::{Fitting, Launches};
use crate::nodes::Nodes;
use crate::orders::Order;
use crate::port_rights::Rights;
use crate::submission::Submission;
use crate::tracked::Tracked;
use crate::{Manager, canaries, externals, handover, queries};

const SUPERVISOR_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Checked {
    warnings: Vec<String>,
    /// The pid of this machine's supervisor, if its rights matter.
    supervisor: Option<u32>,
}

#[derive(Default)]
struct Needs {
    /// The launches of containers.
    forward: Fitting,
    /// Those of the way back that differ from them.
    back: Fitting,
    /// The client's engine is the node's only on a machine that is alone.
    is_alone: bool,
    has_low_port: bool,
    queries: Vec<queries::Planned>,
    /// The ids of the containers of Docker Compose that an adoption stops.
    leaving: Vec<String>,
}

impl Manager {
    pub(crate) async fn plan(&self, stack: StackName, mut request: UpRequest) -> Result<Plan, ApiError> {
        seal(&self.vault, &mut request)?;
        self.fill_externals(&mut request.spec).await?;
        self.survey(&stack, &mut request, true).await?;
        let Checked { warnings, supervisor } =
            self.check(&stack, &Command::Up(request.clone()), true).await?;
        let mut plan = self.order(|reply| Order::Plan(stack, request, supervisor, reply)).await?;
        plan.warnings.extend(warnings);
        Ok(plan)
    }

    pub(crate) async fn submit(&self, stack: StackName, command: Command) -> Result<Accepted, ApiError> {
        self.submit_for(stack, command, None).await
    }

    /// Refuses the command unless `seen` is the latest rollout when its turn comes.
    pub(crate) async fn submit_for(
        &self,
        stack: StackName,
        command: Command,
        seen: Option<RolloutId>,
    ) -> Result<Accepted, ApiError> {
        // Whatever fails by now, a client whose answer was lost must not be told that nothing was done.
        if let Some(accepted) = self.earlier_answer(&stack, &command).await? {
            return Ok(accepted);
        }
        match self.check_and_submit(stack.clone(), command.clone(), seen).await {
            // Its first try may have been under way still.
            Err(error) => self.earlier_answer(&stack, &command).await?.ok_or(error),
            accepted => accepted,
        }
    }

    /// `None` unless this very request is stored.
    async fn earlier_answer(
        &self,
        stack: &StackName,
        command: &Command,
    ) -> Result<Option<Accepted>, ApiError> {
        let (stack, command) = (stack.clone(), command.clone());
        self.look(move |control| {
            let Some(Tracked { state, is_unsaved, .. }) = control.stacks.get(&stack) else { return Ok(None) };
            let Some(earlier) = command.accepted_as(state) else { return Ok(None) };
            if *is_unsaved {
                let message = "the store does not answer, so it is not known whether it has this command";
                return Err(ApiError::new(ErrorKind::Unavailable, message));
            }
            Ok(Some(Accepted { rollout: Some(earlier.id), plan: planner::plan_of_repeat(state, earlier) }))
        })
        .await
    }

    async fn check_and_submit(
        &self,
        stack: StackName,
        mut command: Command,
        seen: Option<RolloutId>,
    ) -> Result<Accepted, ApiError> {
        let sealed = match &mut command {
            Command::Up(request) => {
                let sealed = seal(&self.vault, request)?;
                self.fill_externals(&mut request.spec).await?;
                self.survey(&stack, request, false).await?;
                sealed
            }
            _ => Vec::new(),
        };
        let Checked { warnings, supervisor } = self.check(&stack, &command, false).await?;
        if !sealed.is_empty() {
            let blobs = self.blobs.clone();
            let store = move || sealed.iter().try_for_each(|bytes| blobs.put(bytes).map(drop));
            tokio::task::spawn_blocking(store)
                .await
                .map_err(ApiError::internal)?
                .map_err(ApiError::internal)?;
        }
        let mut accepted = self
            .order(|reply| Order::Submit(stack, Submission::new(command, seen, supervisor, reply)))
            .await?;
        accepted.plan.warnings.extend(warnings);
        Ok(accepted)
    }

    async fn survey(
        &self,
        stack: &StackName,
        request: &mut UpRequest,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        if request.adopt {
            let only = self.look(|control| control.nodes.reach_only("adoption")).await?;
            request.composed = only.node.survey(stack, request.engine.clone(), dry_run).await?;
        }
        Ok(())
    }

    /// Refuses what cannot go forward. What cannot go back is a warning: refusing would leave no way out.
    async fn check(&self, stack: &StackName, command: &Command, dry_run: bool) -> Result<Checked, ApiError> {
        let (mut engine, is_up) = (None, matches!(command, Command::Up(_)));
        if let Command::Up(request) = command {
            canaries::check(&request.spec)?;
            engine.clone_from(&request.engine);
        }
        let (name, command) = (stack.clone(), command.clone());
        let look = move |control: &Control| match control.stacks.get(&name).filter(|tracked| tracked.exists())
        {
            Some(tracked) => Ok(needs(&tracked.state, &tracked.heard, &control.nodes, &command)),
            None => {
                let mut new = Tracked::new(StackState::new(name));
                new.gather(&control.records, &control.nodes);
                Ok(needs(&new.state, &new.heard, &control.nodes, &command))
            }
        };
        let Needs { forward, back, is_alone, has_low_port, queries, leaving } = self.look(look).await?;
        queries::validate(queries).await?;
        let mut warnings = forward.check(&leaving, stack, engine.filter(|_| is_alone), dry_run).await?;
        if !is_alone && !dry_run {
            self.require_images(stack, forward.launches.values().flatten(), is_up).await?;
            self.send_images_ahead(stack, &forward).await?;
        }
        match back.check(&[], stack, None, true).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                warnings.push(format!("a rollback may fail: {error}"))
            }
            checked => drop(checked?),
        }
        let mut supervisor = None;
        if has_low_port && let Ok(own) = self.local().await {
            supervisor =
                tokio::time::timeout(SUPERVISOR_WITHIN, own.node.supervisor_pid()).await.ok().flatten();
        }
        Ok(Checked { warnings, supervisor })
    }
}

/// `spec` tells which nodes may get a service.
fn fitting<'a>(
    launches: Launches,
    nodes: &Nodes,
    spec: impl Fn(&ServiceName) -> Option<&'a ServiceSpec>,
) -> Fitting {
    let mut by_node: BTreeMap<_, Launches> = BTreeMap::new();
    for (name, launch) in launches {
        for node in spec(&name).into_iter().flat_map(|spec| planner::candidates(&nodes.picture.nodes, spec)) {
            by_node.entry(node).or_default().push((name.clone(), launch.clone()));
        }
    }
    Fitting { reach: nodes.reach(by_node.keys().copied()), launches: by_node }
}

/// A command that the planner refuses needs nothing: the control loop says why.
fn needs(state: &StackState, heard: &Heard, nodes: &Nodes, command: &Command) -> Needs {
    // Stopping and steering must work whatever has become of the images.
    if matches!(command, Command::Steer(_) | Command::Promote(_) | Command::Slots(RolloutKind::Stop, _)) {
        return Default::default();
    }
    let Ok(proposal) = planner::propose(state, heard, command) else { return Default::default() };
    if externals::require(&proposal.spec).is_err() {
        return Default::default();
    }
    let launches = proposal.spec.services.iter().map(|(name, spec)| (name.clone(), spec.launch.clone()));
    let mut forward: Launches = launches.filter(|(_, launch)| launch.container().is_some()).collect();
    // A prune takes the image of a job that has completed, which matters to nothing that does not run it again.
    if !matches!(command, Command::Up(_)) {
        forward.retain(|(name, launch)| !is_done_with(state, &proposal.plan, name, launch));
    }
    let mut back = planner::way_back(state);
    back.retain(|origin| !forward.contains(origin));
    let leaving = handover::leaving(state, &proposal).into_iter().flat_map(|project| &project.containers);
    let leaving = leaving.map(|container| container.id.clone()).collect();
    Needs {
        forward: fitting(forward, nodes, |name| proposal.spec.services.get(name)),
        back: fitting(back, nodes, |name| state.service(state.stack.origins.get(name)?.revision, name)),
        is_alone: nodes.picture.nodes.is_alone(),
        has_low_port: Rights::of_caller(&proposal.spec).matter(),
        queries: queries::planned(&proposal),
        leaving,
    }
}

fn is_done_with(state: &StackState, plan: &Plan, name: &ServiceName, launch: &Launch) -> bool {
    let is_same = |&revision: &_| state.service(revision, name).is_some_and(|spec| *spec.launch == *launch);
    let has_completed = state.occupied(name).all(|slot| slot.completed.iter().any(is_same));
    let action = plan.services.iter().find(|service| service.name == *name).map(|service| service.action);
    launch.completion == Completion::Required
        && match action {
            None | Some(Action::Keep) => true,
            Some(Action::Replace) => plan.kind == RolloutKind::Rollback && has_completed,
            Some(_) => false,
        }
}

/// The blob for a config or a secret that came in base64.
pub(crate) fn sealed(vault: &Vault, text: &str) -> Result<Vec<u8>, ApiError> {
    let plain = BASE64_STANDARD
        .decode(text)
        .map_err(|_| ApiError::refused("the content of a config or secret is not base64"))?;
    if plain.len() > FILE_BYTES {
        return Err(ApiError::refused(format!(
            "a config or secret may have {} MiB at most",
            FILE_BYTES >> 20
        )));
    }
    vault.seal(&plain).map_err(ApiError::internal)
}

/// Takes the plain bytes out of a request, and has its spec name them encrypted. Returns those blobs.
pub(crate) fn seal(vault: &Vault, request: &mut UpRequest) -> Result<Vec<Vec<u8>>, ApiError> {
    let mut sealed: BTreeMap<Digest, (Digest, Vec<u8>)> = BTreeMap::new();
    for (key, text) in std::mem::take(&mut request.files) {
        let bytes = self::sealed(vault, &text)?;
        sealed.insert(key, (Blobs::digest(&bytes), bytes));
    }
    for (name, service) in &mut request.spec.services {
        for file in Arc::make_mut(&mut service.launch).files_mut() {
            if service.externals.iter().any(|external| external.is_mounted_by(file)) {
                continue;
            }
            let lacks = || {
                ApiError::refused(format!("the request lacks the content of {}", file.name)).about(name, None)
            };
            file.content = sealed.get(&file.content).ok_or_else(lacks)?.0.clone();
        }
    }
    Ok(sealed.into_values().map(|(_, bytes)| bytes).collect())
}
