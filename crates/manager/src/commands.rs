//! Carries out the commands that change a stack, or would.

use model::api::{Accepted, ApiError, Plan, UpRequest};
use model::port::{Listen, Port};
use model::spec::Launch;
use model::{ServiceName, StackName, Timestamp};
use planner::{Command, Heard, Proposal, StackState};
use store::Blobs;
use tokio::sync::oneshot;

use crate::control::Control;
use crate::node::ListenError;
use crate::ports;

pub(crate) type Reply<T> = oneshot::Sender<Result<T, ApiError>>;

pub(crate) enum Order {
    Plan(StackName, UpRequest, Reply<Plan>),
    Submit(StackName, Command, Reply<Accepted>),
    Down { stack: StackName, volumes: bool, reply: Reply<bool> },
}

impl Order {
    pub fn refuse(self, error: ApiError) {
        match self {
            Self::Plan(_, _, reply) => drop(reply.send(Err(error))),
            Self::Submit(_, _, reply) => drop(reply.send(Err(error))),
            Self::Down { reply, .. } => drop(reply.send(Err(error))),
        }
    }
}

/// The plan for a data folder that has no store yet, which needs no daemon.
pub fn plan_first_deploy(stack: &StackName, request: &UpRequest) -> Result<Plan, ApiError> {
    plan(&StackState::new(stack.clone()), &Heard::default(), request.clone(), &[])
}

fn plan(
    state: &StackState,
    heard: &Heard,
    request: UpRequest,
    others: &[(StackName, Listen)],
) -> Result<Plan, ApiError> {
    let proposal = propose(state, heard, Command::Up(UpRequest { request: None, ..request }))?;
    ports::check(state, &proposal.spec, others, |_| true)?;
    Ok(proposal.plan)
}

/// Proposes, having picked a number for each port that the file leaves open.
fn propose(state: &StackState, heard: &Heard, mut command: Command) -> Result<Proposal, ApiError> {
    let proposal = planner::propose(state, heard, &command)?;
    if let Command::Up(request) = &mut command
        && ports::choose(&proposal.spec, &mut request.spec)?
    {
        return planner::propose(state, heard, &command);
    }
    Ok(proposal)
}

/// A revision names only what is already stored.
fn check_content(blobs: &Blobs, service: &ServiceName, launch: &Launch) -> Result<(), ApiError> {
    if let Some(container) = launch.container().filter(|container| container.image.id.is_none()) {
        return Err(
            ApiError::refused(format!("the image {} has no id", container.image.name)).about(service, None)
        );
    }
    for digest in launch.blobs() {
        if !blobs.touch(digest).map_err(ApiError::internal)? {
            let error = ApiError::refused(format!(
                "a bundle, config or secret of {service} is not in the blob store"
            ));
            return Err(error.hint("`rollwright up` stores it from your files").about(service, None));
        }
    }
    Ok(())
}

impl Control {
    pub async fn carry_out(&mut self, order: Order, as_of: Timestamp) {
        let (Order::Plan(name, ..) | Order::Submit(name, ..) | Order::Down { stack: name, .. }) = &order;
        let others = self.listens_beside(name);
        let tracked = Self::tracked(&mut self.stacks, name);
        tracked.heard.as_of = as_of;
        if let Err(error) = tracked.refresh(&mut self.records) {
            return order.refuse(ApiError::internal(error));
        }
        match order {
            Order::Plan(_, request, reply) => {
                drop(reply.send(plan(&tracked.state, &tracked.heard, request, &others)))
            }
            Order::Submit(name, command, reply) => {
                drop(reply.send(self.submit(&name, command, &others).await))
            }
            Order::Down { volumes, reply, .. } => {
                let existed = tracked.exists();
                let steps = planner::remove(&mut tracked.state, &tracked.heard, volumes, Timestamp::now());
                tracked.needs_pass = true;
                match tracked.save(&mut self.records, &*self.node, &steps) {
                    Ok(()) => {
                        tracked.removal_waiters.retain(|(_, waiter)| !waiter.is_closed());
                        tracked.removal_waiters.push((existed, reply));
                    }
                    Err(error) => drop(reply.send(Err(ApiError::internal(error)))),
                }
            }
        }
    }

    fn listens_beside(&self, stack: &StackName) -> Vec<(StackName, Listen)> {
        let others = self.stacks.iter().filter(|(name, _)| *name != stack);
        others
            .flat_map(|(name, other)| planner::listens(&other.state).into_iter().map(|l| (name.clone(), l)))
            .collect()
    }

    async fn submit(
        &mut self,
        name: &StackName,
        command: Command,
        others: &[(StackName, Listen)],
    ) -> Result<Accepted, ApiError> {
        let tracked = Self::tracked(&mut self.stacks, name);
        let proposal = propose(&tracked.state, &tracked.heard, command)?;
        tracked.needs_pass = true;
        if proposal.starts_rollout() {
            for (service, spec) in &proposal.spec.services {
                check_content(self.records.blobs(), service, &spec.launch)?;
            }
            // The proxied ones are bound for good, just below.
            ports::check(&tracked.state, &proposal.spec, others, |port| !port.is_proxied())?;
            let published = proposal.spec.services.values().flat_map(|spec| &spec.launch.ports);
            let listens: Vec<_> = published.filter_map(Port::listen).collect();
            tracked.reserve(&*self.node, listens).await.map_err(|error| match error {
                ListenError::Bind(error) => ports::refusal(&proposal.spec, &error),
                ListenError::Other(message) => ApiError::internal(message),
            })?;
        }
        let plan = proposal.plan.clone();
        let (rollout, steps) =
            planner::accept(&mut tracked.state, &tracked.heard, proposal, Timestamp::now());
        tracked.save(&mut self.records, &*self.node, &steps).map_err(ApiError::internal)?;
        Ok(Accepted { rollout, plan })
    }
}
