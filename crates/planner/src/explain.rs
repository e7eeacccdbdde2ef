//! Says what a proposal would change and why, for `plan`.

use std::collections::{BTreeMap, BTreeSet};

use model::ServiceName;
use model::api::{Action, ServicePlan};
use model::container::{ContainerSpec, FileMount};
use model::policy::FailureAction;
use model::rollout::{Rollout, RolloutKind, ServiceRollout};
use model::spec::{Completion, Driver, Launch, ServiceSpec};

use crate::leg::{Leg, Survey};
use crate::work::Work;
use crate::{Heard, StackState, explain_hooks, trial};

pub(crate) fn services(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    work: &BTreeMap<ServiceName, Work>,
) -> Vec<ServicePlan> {
    let plan = |service: &ServiceRollout| match work.get(&service.name) {
        Some(work) => {
            let (action, reasons) = action(state, work);
            let plan = service_plan(state, service, &work.leg, work.survey, action, reasons);
            let canary = plan.canary || work.leg.has_candidate(state, heard);
            Some(ServicePlan { canary, canary_plan: trial::plan(state, heard, &work.leg), ..plan })
        }
        None => {
            let spec = state.current_service(&service.name)?;
            let target = model::stack::Target { revision: rollout.to, replicas: 0 };
            let leg = Leg::new(state, rollout, &service.name, target, spec);
            let occupied = u32::try_from(state.occupied(&service.name).count()).unwrap_or(u32::MAX);
            let reason = format!("it is not in revision {}; it goes once the rest has succeeded", rollout.to);
            Some(service_plan(
                state,
                service,
                &leg,
                Survey { occupied, remove: occupied, ..Survey::default() },
                Action::Remove,
                vec![reason],
            ))
        }
    };
    rollout.services.iter().filter_map(plan).collect()
}

fn service_plan(
    state: &StackState,
    service: &ServiceRollout,
    leg: &Leg,
    survey: Survey,
    action: Action,
    reasons: Vec<String>,
) -> ServicePlan {
    ServicePlan {
        hooks: explain_hooks::to_run(state, leg, survey),
        name: service.name.clone(),
        action,
        reasons,
        replicas_before: survey.occupied,
        replicas: if leg.is_global() { survey.result() } else { leg.target.replicas },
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
        canary_plan: None,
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
    let running = explain_hooks::outgoing(state, leg).unwrap_or(&before.launch);
    let mut reasons = launch_differences(running, &leg.spec.launch);
    if survey.add + survey.remove > 0 {
        reasons.push(format!("replicas: {} to {}", survey.occupied, survey.result()));
    }
    if survey.retry > 0 {
        reasons
            .push(format!("{} of {} slots are not ready, or not yet proven", survey.retry, survey.occupied));
    }
    reasons.extend(setting_differences(before, &leg.spec));
    let action = if survey.replace > survey.reload {
        Action::Replace
    } else if survey.reload > 0 {
        Action::Reload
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

pub(crate) fn launch_differences(old: &Launch, new: &Launch) -> Vec<String> {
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
    reasons.extend(file_differences(old.files(), new.files()));
    reasons.extend(explain_hooks::differences(&old.hooks, &new.hooks));
    reasons.extend(changed([
        ("ports", old.ports != new.ports),
        ("expose", old.expose != new.expose),
        ("trusted_proxies", old.clients.trusted_proxies != new.clients.trusted_proxies),
        ("proxy_protocol", old.clients.send != new.clients.send || old.clients.accept != new.clients.accept),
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
    image.into_iter().chain(changed(settings.chain(typed))).collect()
}

fn file_differences(old: &[FileMount], new: &[FileMount]) -> BTreeSet<String> {
    let files = old.iter().filter(|file| !new.contains(file));
    let files = files.chain(new.iter().filter(|file| !old.contains(file)));
    let kind = |file: &FileMount| if file.is_secret { "secret" } else { "config" };
    files.map(|file| format!("{} {} changed", kind(file), file.name)).collect()
}

pub(crate) fn setting_differences(old: &ServiceSpec, new: &ServiceSpec) -> impl Iterator<Item = String> {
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
        ("placement", old.placement != new.placement),
        ("canary", old.canary != new.canary),
        ("external secrets and configs", old.externals != new.externals),
        ("overlay networks", old.overlays != new.overlays),
    ])
}

fn ready_by(launch: &Launch) -> String {
    // What listens on the ports of a joined container may be another, so they are not probed.
    let is_joined = launch.container().is_some_and(|container| container.is_joined);
    match (&launch.ready, &launch.healthcheck, launch.tcp_targets().next().filter(|_| !is_joined)) {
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
