//! The commands that wait for a stack. Each is judged on what its nodes report after it has come.

use std::collections::VecDeque;

use model::api::{ApiError, ErrorKind, Plan, Removed, UpRequest};
use model::port::Listen;
use model::stack::Removal;
use model::{NodeId, StackName, Timestamp};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::commands;
use crate::confirm::Confirmed;
use crate::control::{Control, PATIENCE};
use crate::nodes::{ANSWER_WITHIN, Nodes};
use crate::ports::Setting;
use crate::submission::Submission;
use crate::tracked::Tracked;

const WAITING_ORDERS: usize = 256;

pub(crate) type Reply<T> = oneshot::Sender<Result<T, ApiError>>;

pub(crate) enum Order {
    /// With the pid of this machine's supervisor, if its rights matter.
    Plan(StackName, UpRequest, Option<u32>, Reply<Plan>),
    Submit(StackName, Submission),
    Confirm(StackName, Reply<Confirmed>),
    Down {
        stack: StackName,
        removal: Removal,
        wait: bool,
        reply: Reply<Removed>,
    },
}

impl Order {
    fn stack(&self) -> &StackName {
        let (Self::Plan(name, ..)
        | Self::Submit(name, ..)
        | Self::Confirm(name, _)
        | Self::Down { stack: name, .. }) = self;
        name
    }

    fn refuse(self, error: ApiError) {
        match self {
            Self::Plan(.., reply) => drop(reply.send(Err(error))),
            Self::Submit(_, submission) => drop(submission.reply.send(Err(error))),
            Self::Confirm(_, reply) => drop(reply.send(Err(error))),
            Self::Down { reply, .. } => drop(reply.send(Err(error))),
        }
    }
}

struct Waiting {
    order: Order,
    /// The nodes that have yet to vouch for the time when it came.
    asked: Vec<NodeId>,
    due: Timestamp,
    /// From then it goes on without those of several nodes that keep it waiting.
    goes_on_at: Option<Instant>,
    refused_at: Instant,
}

#[derive(Default)]
pub(crate) struct Orders(VecDeque<Waiting>);

impl Orders {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.front().map(|first| first.goes_on_at.unwrap_or(first.refused_at))
    }
}

impl Tracked {
    fn take_ready_order(&mut self, nodes: &Nodes) -> Option<Waiting> {
        let first = self.orders.0.front_mut()?;
        let is_binding = matches!(&first.order, Order::Submit(_, submission) if submission.is_binding());
        let has_answers =
            nodes.have_answered(&mut first.asked, first.due) && (!is_binding || self.bindings.is_settled());
        let goes_on = nodes.are_several() && first.goes_on_at.is_none_or(|at| at <= Instant::now());
        self.orders.0.pop_front_if(|_| (has_answers || goes_on) && nodes.heard().next().is_some())
    }
}

impl Control {
    pub fn queue(&mut self, order: Order) {
        if self.stacks.values().map(|tracked| tracked.orders.0.len()).sum::<usize>() >= WAITING_ORDERS {
            return order.refuse(ApiError::new(ErrorKind::Unavailable, "too many commands are waiting"));
        }
        let tracked = Self::tracked(&mut self.stacks, order.stack());
        let (due, instant) = (self.nodes.now(), Instant::now());
        let mut asked = Tracked::concerned(&tracked.state, &self.nodes);
        asked.retain(|&id| self.nodes.ask(id, due));
        let (goes_on_at, refused_at) = (Some(instant + ANSWER_WITHIN), instant + PATIENCE.into());
        tracked.orders.0.push_back(Waiting { order, asked, due, goes_on_at, refused_at });
    }

    /// Returns whether there was one whose turn had come.
    pub fn carry_out_an_order(&mut self) -> bool {
        let Some(waiting) =
            self.stacks.values_mut().find_map(|tracked| tracked.take_ready_order(&self.nodes))
        else {
            return false;
        };
        self.is_stirred = true;
        let name = waiting.order.stack().clone();
        if let Some(order) = self.carry_out(waiting.order) {
            let instant = Instant::now();
            let (goes_on_at, refused_at) = (Some(instant + ANSWER_WITHIN), instant + PATIENCE.into());
            let waiting = Waiting { order, asked: Vec::new(), goes_on_at, refused_at, ..waiting };
            Self::tracked(&mut self.stacks, &name).orders.0.push_front(waiting);
        }
        true
    }

    /// Gives the order back if it has to wait for the nodes to bind its ports.
    fn carry_out(&mut self, order: Order) -> Option<Order> {
        let others = self.listens_beside(order.stack());
        let (stacks, mut means) = self.split();
        let tracked = Self::tracked(stacks, order.stack());
        tracked.reserved.clear();
        if let Err(error) = tracked.refresh(means.records, means.nodes) {
            order.refuse(error.into());
            return None;
        }
        tracked.gather(means.records, means.nodes);
        match order {
            Order::Plan(_, request, supervisor, reply) => {
                let setting = Setting::new(&request.spec, &others, supervisor, Some(means.nodes));
                drop(reply.send(commands::plan(&tracked.state, &tracked.heard, request, &setting)));
            }
            Order::Submit(name, mut submission) => {
                match submission.advance(tracked, &mut means, &others).transpose() {
                    Some(answer) => drop(submission.reply.send(answer)),
                    None => return Some(Order::Submit(name, submission)),
                }
            }
            Order::Confirm(_, reply) => drop(reply.send(tracked.confirm(&mut means))),
            Order::Down { removal, wait, reply, .. } => tracked.take_down(&mut means, removal, wait, reply),
        }
        None
    }

    fn listens_beside(&self, stack: &StackName) -> Vec<(StackName, Listen)> {
        let others = self.stacks.iter().filter(|(name, _)| *name != stack);
        let held = |other: &Tracked| planner::listens(&other.state).into_iter().chain(other.reserved.clone());
        others.flat_map(|(name, other)| held(other).map(|listen| (name.clone(), listen))).collect()
    }

    pub fn refuse_late_orders(&mut self) {
        let instant = Instant::now();
        for tracked in self.stacks.values_mut() {
            while let Some(late) = tracked.orders.0.pop_front_if(|first| first.refused_at <= instant) {
                late.order.refuse(self.nodes.unheard(self.nodes.own));
                tracked.needs_pass |= !std::mem::take(&mut tracked.reserved).is_empty();
                tracked.retry_at = tracked.retry_at.or(tracked.needs_pass.then_some(instant));
            }
            if let Some(first) = tracked.orders.0.front_mut() {
                first.goes_on_at.take_if(|at| {
                    *at <= instant && (!self.nodes.are_several() || self.nodes.heard().next().is_none())
                });
            }
        }
    }
}
