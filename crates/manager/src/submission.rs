//! A command on its way in. Its ports are bound on every node that is heard before anything is stored.

use std::collections::BTreeSet;

use model::api::{Accepted, ApiError};
use model::port::{BindCause, BindError, Listen, Port};
use model::{RolloutId, StackName};
use planner::{Command, Proposal, StackState};

use crate::bindings;
use crate::commands::{check_content, propose};
use crate::nodes::Nodes;
use crate::orders::Reply;
use crate::pass::Means;
use crate::ports::{self, Setting};
use crate::tracked::Tracked;

/// How often other numbers are picked, where the file leaves them open and a node has one in use.
const PICKS: usize = 8;

pub(crate) struct Submission {
    command: Command,
    /// The command is refused unless this is the latest rollout.
    seen: Option<RolloutId>,
    /// Of this machine's supervisor, if its rights matter.
    supervisor: Option<u32>,
    pub reply: Reply<Accepted>,
    binding: Option<Box<Binding>>,
    /// Numbers that were picked, and are in use on some node.
    taken: Vec<u16>,
}

struct Binding {
    /// With its ports picked.
    command: Command,
    listens: BTreeSet<Listen>,
}

impl Submission {
    pub fn new(
        command: Command,
        seen: Option<RolloutId>,
        supervisor: Option<u32>,
        reply: Reply<Accepted>,
    ) -> Self {
        Self { command, seen, supervisor, reply, binding: None, taken: Vec::new() }
    }

    pub fn is_binding(&self) -> bool {
        self.binding.is_some()
    }

    /// `None` while it waits for the nodes.
    pub fn advance(
        &mut self,
        tracked: &mut Tracked,
        means: &mut Means,
        others: &[(StackName, Listen)],
    ) -> Result<Option<Accepted>, ApiError> {
        // The next pass lets go of any port that goes unused.
        tracked.needs_pass |= self.is_binding();
        if let Some(seen) = self.seen {
            require_latest(&tracked.state, &self.command, seen)?;
        }
        if let Some(Binding { command, listens }) = self.binding.take().map(|binding| *binding) {
            let proposal = planner::propose(&tracked.state, &tracked.heard, &command)?;
            match refusal(tracked, means.nodes, &proposal) {
                Ok(warnings) if published(&proposal).is_subset(&listens) => {
                    return accept(tracked, means, proposal, warnings);
                }
                // The stack has moved on meanwhile.
                Ok(_) => {}
                Err((Some(bind), _)) if self.taken.len() < PICKS && was_picked(tracked, &proposal, &bind) => {
                    self.taken.push(bind.listen.port);
                }
                Err((_, error)) => return Err(*error),
            }
        }
        let mut command = self.command.clone();
        let proposal =
            propose(&tracked.state, &tracked.heard, &mut command, &self.taken, means.nodes.are_several())?;
        tracked.needs_pass = true;
        if !proposal.starts_rollout() {
            return accept(tracked, means, proposal, Vec::new());
        }
        for (service, spec) in &proposal.spec.services {
            check_content(means.records.blobs(), service, &spec.launch)?;
        }
        let mut setting = Setting::new(&proposal.spec, others, self.supervisor, Some(means.nodes));
        setting.held = tracked.bindings.wanted().collect();
        // The proxied ones are bound for good, just below, or once Docker Compose has let go of them.
        let binds = proposal.plan.adoption.is_none();
        ports::check(&tracked.state, &proposal, &setting, |port| !(binds && port.is_proxied()))?;
        let mut listens = published(&proposal);
        listens.extend(
            ports::check_previews(&tracked.state, &proposal, &setting)?.into_iter().filter(|_| binds),
        );

        let is_new = !listens.is_subset(&planner::listens(&tracked.state));
        if !is_new && (means.nodes.are_several() || tracked.bindings.is_done()) {
            return accept(tracked, means, proposal, Vec::new());
        }
        tracked.reserved.clone_from(&listens);
        tracked.want_ports(means.nodes);
        tracked.bindings.retry();
        self.binding = Some(Box::new(Binding { command, listens }));
        Ok(None)
    }
}

fn require_latest(state: &StackState, command: &Command, seen: RolloutId) -> Result<(), ApiError> {
    // A request that comes again has done its work, and may have made the newer rollout itself.
    match state.latest_rollout().filter(|latest| latest.id != seen && command.accepted_as(state).is_none()) {
        Some(latest) => {
            let name = &state.stack.name;
            let message =
                format!("this was meant for rollout {seen}, but the latest of {name} is {}", latest.id);
            Err(ApiError::refused(message).hint(planner::summary(latest)))
        }
        None => Ok(()),
    }
}

fn published(proposal: &Proposal) -> BTreeSet<Listen> {
    let specs = proposal.spec.services.values().filter(|_| proposal.plan.adoption.is_none());
    specs.flat_map(|spec| &spec.launch.ports).filter_map(Port::listen).collect()
}

/// Whether another number would do as well.
fn was_picked(tracked: &Tracked, proposal: &Proposal, error: &BindError) -> bool {
    let mut ports = proposal.spec.services.values().flat_map(|spec| &spec.launch.ports);
    error.cause == BindCause::InUse
        && !planner::listens(&tracked.state).contains(&error.listen)
        && ports.any(|port| port.listen() == Some(error.listen) && port.chosen == Some(error.listen.port))
}

/// Among several nodes, only a new port that one cannot bind refuses. A node that cannot tell is a warning.
fn refusal(
    tracked: &Tracked,
    nodes: &Nodes,
    proposal: &Proposal,
) -> Result<Vec<String>, (Option<BindError>, Box<ApiError>)> {
    let (bindings, in_use) = (&tracked.bindings, planner::listens(&tracked.state));
    let counts = |(_, error): &(_, &BindError)| !nodes.are_several() || !in_use.contains(&error.listen);
    if let Some((node, error)) = bindings.unbound(nodes).into_iter().find(counts) {
        let refusal = ApiError {
            message: bindings::explain(nodes, node, error),
            ..ports::refusal(&proposal.spec, error)
        };
        return Err((Some(error.clone()), refusal.into()));
    }
    match bindings.failed().next() {
        Some((_, why)) if !nodes.are_several() => Err((None, ApiError::internal(why).into())),
        _ => {
            let unsure = bindings.failed().chain(bindings.awaited().map(|node| (node, "it does not answer")));
            Ok(unsure
                .map(|(node, why)| format!("node {} may not get the new ports: {why}", nodes.name(node)))
                .collect())
        }
    }
}

fn accept(
    tracked: &mut Tracked,
    means: &mut Means,
    proposal: Proposal,
    warnings: Vec<String>,
) -> Result<Option<Accepted>, ApiError> {
    let mut plan = proposal.plan.clone();
    plan.warnings.extend(warnings);
    let (rollout, steps) = planner::accept(&mut tracked.state, &tracked.heard, proposal, means.nodes.now());
    tracked.save(means, &steps)?;
    Ok(Some(Accepted { rollout, plan }))
}
