//! Says what a proposal would change and why, for `plan`.

use std::collections::{BTreeMap, BTreeSet};

use model::ServiceName;
use model::api::{Action, ServicePlan};
use model::container::{Attachment, ContainerSpec, FileMount, Networking};
use model::policy::{FailureAction, Order};
use model::port::Port;
use model::rollout::{Rollout, RolloutKind, ServiceRollout};
use model::spec::{Completion, Driver, Launch, ServiceSpec};

use crate::leg::{Leg, Survey};
use crate::work::Work;
use crate::{StackState, keep};

pub(crate) fn services(
    state: &StackState,
    rollout: &Rollout,
    work: &BTreeMap<ServiceName, Work>,
) -> Vec<ServicePlan> {
    let plan = |service: &ServiceRollout| match work.get(&service.name) {
        Some(work) => {
            let (action, reasons) = action(state, work);
            Some(service_plan(service, &work.leg, work.survey, action, reasons))
        }
        None => {
            let spec = state.current_service(&service.name)?;
            let target = model::stack::Target { revision: rollout.to, replicas: 0 };
            let leg = Leg::new(state, rollout, &service.name, target, spec);
            let occupied = u32::try_from(state.occupied(&service.name).count()).unwrap_or(u32::MAX);
            let reason = format!("it is not in revision {}; it goes once the rest has succeeded", rollout.to);
            Some(service_plan(
                service,
                &leg,
                Survey { occupied, ..Survey::default() },
                Action::Remove,
                vec![reason],
            ))
        }
    };
    rollout.services.iter().filter_map(plan).collect()
}

fn service_plan(
    service: &ServiceRollout,
    leg: &Leg,
    survey: Survey,
    action: Action,
    reasons: Vec<String>,
) -> ServicePlan {
    ServicePlan {
        name: service.name.clone(),
        action,
        reasons,
        replicas_before: survey.occupied,
        replicas: leg.target.replicas,
        slots_to_replace: survey.replace + survey.retry,
        after: service.after.clone(),
        order: leg.order,
        order_reason: leg.order_reason.clone(),
        parallelism: leg.policy.parallelism,
        delay: leg.policy.delay,
        monitor: leg.policy.monitor,
        failure_action: match leg.policy.failure_action {
            FailureAction::Rollback if leg.goes_back => FailureAction::Pause,
            action => action,
        },
        canary: leg.canary && (survey.replace > 0 || action == Action::Restart),
        ready_by: ready_by(&leg.spec.launch),
    }
}

fn action(state: &StackState, Work { leg, survey }: &Work) -> (Action, Vec<String>) {
    match leg.kind {
        RolloutKind::Update | RolloutKind::Rollback => {}
        _ if survey.retry == 0 => return (Action::Keep, Vec::new()),
        RolloutKind::Restart => return (Action::Restart, Vec::new()),
        RolloutKind::Start => return (Action::Start, Vec::new()),
        RolloutKind::Stop => return (Action::Stop, Vec::new()),
    }
    let Some(before) = state.current_service(&leg.name) else { return (Action::Create, Vec::new()) };
    let pins = state.occupied(&leg.name).flat_map(|slot| slot.pins());
    let running =
        pins.filter(|&pin| !leg.is_on_target(pin)).find_map(|pin| state.service(pin.revision, &leg.name));
    let mut reasons = launch_differences(&running.unwrap_or(before).launch, &leg.spec.launch);
    if survey.add + survey.remove > 0 {
        reasons.push(format!("replicas: {} to {}", survey.occupied, leg.target.replicas));
    }
    if survey.retry > 0 {
        reasons
            .push(format!("{} of {} slots are not ready, or not yet proven", survey.retry, survey.occupied));
    }
    reasons.extend(setting_differences(before, &leg.spec));
    let action = if survey.replace > 0 {
        Action::Replace
    } else if survey.add + survey.remove > 0 {
        Action::Scale
    } else if survey.retry > 0 {
        Action::Retry
    } else if reasons.is_empty() {
        Action::Keep
    } else {
        Action::Configure
    };
    (action, reasons)
}

fn changed<'a>(keys: impl IntoIterator<Item = (&'a str, bool)>) -> impl Iterator<Item = String> {
    keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("{key} changed"))
}

fn launch_differences(old: &Launch, new: &Launch) -> Vec<String> {
    let mut reasons = match (&old.driver, &new.driver) {
        (Driver::Process(was), Driver::Process(is)) => changed([
            ("bundle", was.bundle != is.bundle),
            ("command", was.command != is.command),
            ("working_dir", was.working_dir != is.working_dir),
        ])
        .collect(),
        (Driver::Docker(was), Driver::Docker(is)) => container_differences(was, is),
        _ => vec!["driver changed".to_owned()],
    };
    reasons.extend(changed([
        ("ports", old.ports != new.ports),
        ("expose", old.expose != new.expose),
        ("ready", old.ready != new.ready),
        ("healthcheck", old.healthcheck != new.healthcheck),
        ("restart policy", old.restart != new.restart),
        ("the meaning of exit code 0", old.completion != new.completion),
        ("stop_signal", old.stop_signal != new.stop_signal),
        ("stop_grace_period", old.stop_grace != new.stop_grace),
        ("data", old.data != new.data),
    ]));

    // Values may be secret, so only names are shown.
    let removed = old.environment.keys().filter(|name| !new.environment.contains_key(*name));
    let variables = new.environment.iter().filter_map(|(name, value)| match old.environment.get(name) {
        None => Some(format!("{name} added")),
        Some(before) => (before != value).then(|| format!("{name} changed")),
    });
    let variables: Vec<_> = variables.chain(removed.map(|name| format!("{name} removed"))).collect();
    if !variables.is_empty() {
        reasons.push(format!("environment: {}", variables.join(", ")));
    }
    let follows = new.follows.iter().filter(|(name, since)| old.follows.get(*name) != Some(since));
    reasons.extend(follows.map(|(name, _)| format!("it is replaced whenever {name} is")));
    if old.recreated != new.recreated {
        reasons.push("--force-recreate".to_owned());
    }
    reasons
}

fn container_differences(old: &ContainerSpec, new: &ContainerSpec) -> Vec<String> {
    let (was, is) = (&old.image, &new.image);
    let short = |id: &str| id.trim_start_matches("sha256:").chars().take(12).collect::<String>();
    let image = match (&was.id, &is.id) {
        _ if was.name != is.name => Some(format!("image: {} to {}", was.name, is.name)),
        (_, None) => Some(format!("image: {} has yet to be pulled or built, and may differ", is.name)),
        (Some(before), Some(now)) if before == now => None,
        (before, Some(now)) => Some(format!(
            "image: {} has moved from {} to {}",
            is.name,
            short(before.as_deref().unwrap_or("")),
            short(now)
        )),
    };
    let keys: BTreeSet<_> = old.settings.keys().chain(new.settings.keys()).collect();
    let settings = keys.into_iter().map(|key| (key.as_str(), old.settings.get(key) != new.settings.get(key)));
    let typed = [
        ("container_name", old.name != new.name),
        ("volumes", old.mounts != new.mounts),
        ("networks", old.networking != new.networking),
        ("shared namespaces", (&old.joins, old.is_joined) != (&new.joins, new.is_joined)),
    ];
    let files = old.files.iter().filter(|file| !new.files.contains(file));
    let files = files.chain(new.files.iter().filter(|file| !old.files.contains(file)));
    let kind = |file: &FileMount| if file.is_secret { "secret" } else { "config" };
    let files: BTreeSet<_> = files.map(|file| format!("{} {} changed", kind(file), file.name)).collect();
    image.into_iter().chain(changed(settings.chain(typed))).chain(files).collect()
}

fn setting_differences(old: &ServiceSpec, new: &ServiceSpec) -> impl Iterator<Item = String> {
    changed([
        ("depends_on", (&old.depends_on, &old.optional) != (&new.depends_on, &new.optional)),
        ("update_config", old.update != new.update),
        ("rollback_config", old.rollback != new.rollback),
        ("ready_deadline", old.ready_deadline != new.ready_deadline),
        ("deadline", old.deadline != new.deadline),
        ("drain", old.drain != new.drain),
        ("max_attempts", old.max_attempts != new.max_attempts),
        ("max_failed_slots", old.max_failed_slots != new.max_failed_slots),
        ("keep_on_rollback", old.keep_on_rollback != new.keep_on_rollback),
        ("canary", old.canary != new.canary),
    ])
}

fn ready_by(launch: &Launch) -> String {
    match (&launch.ready, &launch.healthcheck, launch.tcp_targets().next()) {
        _ if launch.completion == Completion::Required => "exiting with code 0".to_owned(),
        (Some(ready), ..) => match &ready.http {
            Some(path) => format!("GET {path} on port {}", ready.port),
            None => format!("accepting connections on port {}", ready.port),
        },
        (None, Some(_), _) => "its healthcheck".to_owned(),
        (None, None, Some(port)) => format!("accepting connections on port {port}"),
        (None, None, None) => "running".to_owned(),
    }
}

/// Names each promise that cannot hold for a service that is about to change.
pub(crate) fn warnings(
    state: &StackState,
    work: &BTreeMap<ServiceName, Work>,
    notes: Vec<String>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, Work { leg, survey }) in work.iter().filter(|(_, work)| !work.is_empty()) {
        let launch = &leg.spec.launch;
        for port in launch.ports.iter().filter(|port| !port.is_proxied()) {
            let number = port.host_port().unwrap_or(port.target);
            warnings.push(format!(
                "{name}: port {number} bypasses the proxy, so its traffic is neither drained nor held"
            ));
        }
        if survey.replace == 0 {
            continue;
        }
        let before = state.current_service(name).into_iter().flat_map(|before| &before.launch.ports);
        for listen in before.filter_map(Port::listen) {
            if !launch.ports.iter().filter_map(Port::listen).any(|kept| kept == listen) {
                warnings.push(format!(
                    "{name}: it gives up {listen}, so requests there may fail once its slots move"
                ));
            }
        }
        let process_has_no_bundle =
            matches!(&launch.driver, Driver::Process(process) if process.bundle.is_none());
        if process_has_no_bundle {
            warnings.push(format!(
                "{name}: it has no bundle, so a rollback restores its settings but not its files"
            ));
        }
        if launch.is_stateful() {
            warnings.push(format!("{name}: a rollback does not undo changes to its data"));
        }
        if leg.order == Order::StartFirst && launch.is_stateful() {
            warnings.push(format!("{name}: start-first lets two instances share a slot's data for a moment"));
        }
        warnings.extend(unprotected_calls(work, leg));
    }
    let changing = work
        .values()
        .filter(|work| !work.is_empty() && work.changes(state) && work.leg.kind == RolloutKind::Update);
    let legs: Vec<&Leg> = changing.map(|work| &work.leg).filter(|_| state.last_good().is_some()).collect();
    for (name, why) in keep::to_keep(state, &legs, |_| true) {
        warnings.push(format!(
            "{name}: keep_on_rollback leaves it on the new revision if another service fails, as {why}"
        ));
    }
    warnings.extend(notes);
    warnings
}

/// Calls from other containers to one that is about to be replaced, where they bypass the proxy.
fn unprotected_calls(work: &BTreeMap<ServiceName, Work>, leg: &Leg) -> Option<String> {
    let (name, launch) = (&leg.name, &leg.spec.launch);
    let container = launch.container().filter(|_| launch.completion != Completion::Required)?;
    let is_called = work.values().any(|other| other.leg.spec.depends_on.contains_key(name));
    let why = if container.attachments().iter().any(Attachment::has_fixed_address) {
        "it has a fixed address"
    } else if container.networking == Networking::Host {
        "it uses the host's network"
    } else if let Some(fixed) =
        container.name.as_ref().filter(|fixed| work.len() > 1 && *fixed != name.as_str())
    {
        return Some(format!(
            "{name}: calls to its container_name, {fixed}, are neither drained nor held; calls to {name} are"
        ));
    } else if let Some(fixed) = container.name.as_ref().filter(|_| work.len() > 1) {
        return Some(format!(
            "{name}: its container_name is also {fixed}, so some calls to that name go straight to the container, and are neither drained nor held"
        ));
    } else if is_called && container.anchored().next().is_some() && launch.named_ports().is_empty() {
        "it declares no TCP port; list its ports under `expose`"
    } else {
        return None;
    };
    Some(format!("{name}: calls from other services are neither drained nor held, as {why}"))
}
