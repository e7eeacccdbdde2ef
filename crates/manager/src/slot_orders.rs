//! What a person asks of one slot. It goes straight to the node, whose reports are the answer: nothing is
//! stored here, and the waiting is done outside the control loop.

use std::collections::BTreeSet;
use std::time::Duration;

use model::api::{ActionRequest, ApiError, ErrorKind, ResolveRequest, RunStatus, SlotDetail};
use model::hook_run::{ActionOrder, SlotOrder};
use model::limits::{ACTION_ARGUMENT_BYTES, NAME_BYTES};
use model::node::{SlotReport, ToAgent};
use model::{ActionName, NodeId, SlotKey, SlotName};

use crate::control::{Control, PATIENCE};
use crate::tracked::Tracked;
use crate::{Manager, slot_views, views};

impl Manager {
    pub(crate) async fn slot(&self, key: &SlotKey) -> Result<SlotDetail, ApiError> {
        let key = key.clone();
        self.look(move |control| Ok(slot_views::detail(key.slot.number, find(control, &key)?.1))).await
    }

    pub(crate) async fn resolve(&self, key: SlotKey, request: ResolveRequest) -> Result<(), ApiError> {
        let run = request.run.hook_number().filter(|_| request.run.key == key);
        let run =
            run.ok_or_else(|| ApiError::refused(format!("{} is no run of a hook of {key}", request.run)))?;
        let node = self.node_of(&key).await?;
        self.send(node, key, SlotOrder::Resolve { run, retry: !request.no_retry }).await
    }

    /// Refuses a slot whose node is not heard.
    async fn node_of(&self, key: &SlotKey) -> Result<NodeId, ApiError> {
        let key = key.clone();
        self.look(move |control| {
            let node =
                find(control, &key)?.0.node_of(&key.slot).or(control.nodes.only().map(|only| only.record.id));
            let node = node.ok_or_else(|| ApiError::refused(format!("{} is on no node", key.slot)))?;
            Ok(control.nodes.reach_one(node)?.id)
        })
        .await
    }

    async fn send(&self, node: NodeId, key: SlotKey, order: SlotOrder) -> Result<(), ApiError> {
        self.edit(move |control| {
            control.nodes.send(node, ToAgent::Order(key, order));
            Ok(())
        })
        .await
    }

    /// Returns once the node has stored the request, which makes it safe to send again.
    pub(crate) async fn act(&self, key: SlotKey, request: ActionRequest) -> Result<RunStatus, ApiError> {
        check(&request)?;
        let ActionRequest { request, action, arguments, at_once } = request;
        let mut changes = self.changes.clone();
        // The file may have lost the action since it was first asked for.
        if let Some(known) = self.action(&key, &request).await? {
            return Ok(known);
        }
        let (slot, name) = (key.clone(), action.clone());
        self.look(move |control| check_defined(find(control, &slot)?.0, &slot.slot, &name)).await?;
        let order = ActionOrder { definition: None, request: request.clone(), action, arguments, at_once };
        let node = self.node_of(&key).await?;
        self.send(node, key.clone(), SlotOrder::Act(order)).await?;
        let stored = async {
            loop {
                // Once the control loop has ended, the look says so.
                let _ = changes.changed().await;
                if let Some(known) = self.action(&key, &request).await? {
                    return Ok(known);
                }
            }
        };
        if let Ok(stored) = tokio::time::timeout(Duration::from(PATIENCE), stored).await {
            return stored;
        }
        // Its caller is about to give up, and it must not start with nobody watching.
        self.send(node, key, SlotOrder::CancelAction { request }).await?;
        Err(self.look(move |control| Ok(control.nodes.unheard(node))).await?)
    }

    pub(crate) async fn cancel_action(&self, key: SlotKey, request: String) -> Result<(), ApiError> {
        if self.action(&key, &request).await?.is_none() {
            let message = format!("{} has no action with the request {request:?}", key.slot);
            return Err(ApiError::new(ErrorKind::NotFound, message));
        }
        let node = self.node_of(&key).await?;
        self.send(node, key, SlotOrder::CancelAction { request }).await
    }

    async fn action(&self, key: &SlotKey, request: &str) -> Result<Option<RunStatus>, ApiError> {
        Ok(self.slot(key).await?.runs.into_iter().find(|run| run.request.as_deref() == Some(request)))
    }
}

/// A slot that is vacant is still found, for the sake of the actions that it last ran.
fn find<'a>(control: &'a Control, key: &SlotKey) -> Result<(&'a Tracked, Option<&'a SlotReport>), ApiError> {
    let tracked = views::find(control, &key.stack)?;
    // Each node counts the runs for itself, and orders go to this one.
    let report = tracked.node_of(&key.slot).and_then(|node| tracked.heard.report_on(node, &key.slot));
    if report.is_none() && !tracked.state.slots.contains_key(&key.slot) {
        views::check_services(tracked, [&key.slot.service])?;
        return Err(no_such_slot(tracked, &key.slot));
    }
    Ok((tracked, report))
}

fn no_such_slot(tracked: &Tracked, slot: &SlotName) -> ApiError {
    ApiError::no_such_slot(slot, tracked.state.occupied(&slot.service).map(|slot| slot.name.number))
}

fn check(request: &ActionRequest) -> Result<(), ApiError> {
    let is_plain = request.request.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_plain || !(1..=NAME_BYTES).contains(&request.request.len()) {
        return Err(ApiError::refused(format!(
            "`request` must be 1 to {NAME_BYTES} letters, digits, '-' and '_'"
        )));
    }
    if request.arguments.iter().any(|argument| argument.contains('\0')) {
        return Err(ApiError::refused("an action's argument cannot hold a NUL character"));
    }
    if request.arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > ACTION_ARGUMENT_BYTES {
        let limit = ACTION_ARGUMENT_BYTES >> 10;
        return Err(ApiError::refused(format!("an action's arguments may have {limit} KiB at most")));
    }
    Ok(())
}

/// Which of a moving slot's two pins runs the action is for the node to say.
fn check_defined(tracked: &Tracked, name: &SlotName, action: &ActionName) -> Result<(), ApiError> {
    let state = &tracked.state;
    if state.stack.removal.is_some() {
        return Err(ApiError::refused(format!("{} is being taken down", state.stack.name)));
    }
    let slot = state.slots.get(name).filter(|slot| slot.current.is_some());
    let pins = slot.ok_or_else(|| no_such_slot(tracked, name))?.pins();
    let specs = pins.filter_map(|pin| state.service(pin.revision, &name.service));
    let defined: BTreeSet<_> = specs.flat_map(|spec| spec.launch.hooks.actions.keys()).collect();
    if defined.contains(action) {
        return Ok(());
    }
    let defined: Vec<_> = defined.into_iter().map(ActionName::as_str).collect();
    Err(ApiError::refused(format!("{name} has no action {action}")).hint(match &defined[..] {
        [] => "it has none; define one under `x-rollwright.actions`, and run `rollwright up`".to_owned(),
        names => format!("its actions are: {}", names.join(", ")),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_name_a_request_or_be_passed_to_a_command_is_refused() {
        let checked = |request: &str, argument: &str| {
            let (action, arguments) = ("backup".parse().unwrap(), vec![argument.to_owned()]);
            check(&ActionRequest { request: request.to_owned(), action, arguments, at_once: false }).is_ok()
        };
        assert!(checked("a-1_B", "--to=/a b"));
        assert!(!checked("", "x") && !checked("a/b", "x") && !checked(&"a".repeat(NAME_BYTES + 1), "x"));
        assert!(!checked("a", "x\0") && !checked("a", &"x".repeat(ACTION_ARGUMENT_BYTES)));
    }
}
