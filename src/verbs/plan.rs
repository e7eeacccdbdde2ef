//! `plan`: what `up` would change, in what order and why.

use ipc::DataDir;
use model::api::{Action, Plan, ServicePlan, UpRequest};
use model::policy::FailureAction;
use model::rollout::RolloutKind;
use model::spec::{Completion, StackSpec};
use model::{Millis, StackName};

use super::adopt;
use crate::args::{self, Common};
use crate::bundle::Bundles;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::images::Purpose;
use crate::output::words::{count, list};
use crate::output::{Line, Output, Style};
use crate::target::Target;
use crate::{launch, project};

pub async fn run(common: &Common, args: &args::Plan, target: &Target, out: &Output) -> Result<Exit, Error> {
    let options = project::options(common, &args.selection.services)?;
    let mut bundles = Bundles::digests_only(target.data_dir.as_ref().map(DataDir::root));
    let (project, request) = project::resolve(&options, &args.selection, Purpose::Plan, &mut bundles, out)?;
    let plan = ask(project.name(), &request, target, out).await?.map_err(|error| match error {
        ClientError::Api(error) => project::explain(&project, target, error),
        other => other.into(),
    })?;
    plan.warnings.iter().for_each(|warning| out.warn(warning));
    if out.is_json() {
        out.document(&plan);
    } else {
        out.say_all(describe(&plan, &request.spec));
    }
    Ok(if args.exit_code && plan.changes { Exit::WOULD_CHANGE } else { Exit::SUCCESS })
}

/// The outer error says that there is nobody to ask.
pub async fn ask(
    stack: &StackName,
    request: &UpRequest,
    target: &Target,
    out: &Output,
) -> Result<Result<Plan, ClientError>, Error> {
    let path = format!("/v1/stacks/{stack}/plan");
    match launch::find(target).await? {
        Some(_) => Ok(retry(out, async || target.client.post(&path, request).await).await),
        None if target.is_unused() => {
            let mut planned = target.plan_first_deploy(stack, request).await.map_err(ClientError::Api);
            if let Ok(plan) = &mut planned {
                let missing = super::foresee::missing_externals(plan, request).await;
                plan.warnings.extend(missing);
            }
            Ok(planned)
        }
        None => Err(target.no_daemon()),
    }
}

/// The plan in one line.
pub fn heading(plan: &Plan) -> String {
    let (stack, to) = (&plan.stack, plan.to);
    let change = match (plan.joins, plan.from, plan.kind) {
        (Some(id), from, kind) if !kind.changes_revision() || from == Some(to) => {
            format!("{stack}: join rollout {id}")
        }
        (Some(id), ..) => format!("{stack}: join rollout {id}, already on its way to revision {to}"),
        (None, _, kind @ (RolloutKind::Restart | RolloutKind::Start | RolloutKind::Stop)) => {
            format!("{stack}: {kind}")
        }
        (None, None, _) if plan.adoption.is_some() => {
            format!("{stack}: adopt from Docker Compose, as revision {to}")
        }
        (None, None, _) => format!("{stack}: first deploy, as revision {to}"),
        (None, Some(from), _) if from == to => format!("{stack}: stay on revision {to}"),
        (None, Some(from), RolloutKind::Update) => format!("{stack}: update from revision {from} to {to}"),
        (None, Some(from), RolloutKind::Rollback) => format!("{stack}: go back from revision {from} to {to}"),
    };
    match plan.supersedes {
        Some(id) => format!("{change}, superseding rollout {id}"),
        None => change,
    }
}

/// What happens to a service, in a few words.
pub fn action(service: &ServicePlan) -> String {
    let (before, after) = (service.replicas_before, service.replicas);
    let slots = count(service.slots_to_replace, "slot");
    let scale = format!("scale from {before} to {}", count(after, "replica"));
    match service.action {
        Action::Create => format!("create {}", count(after, "replica")),
        Action::Replace if before == after => format!("replace {slots}"),
        Action::Replace => format!("replace {slots}, and {scale}"),
        Action::Reload if before == after => format!("reload {slots} in place"),
        Action::Reload => format!("reload {slots} in place, and {scale}"),
        Action::Scale => scale,
        Action::Retry => "try its failed slots again".to_owned(),
        Action::Configure => "change its settings, which restarts nothing".to_owned(),
        Action::Remove => format!("remove {}, keeping any data", count(before, "replica")),
        Action::Restart => format!("restart {slots}"),
        Action::Start => format!("start {slots}"),
        Action::Stop => format!("stop {slots}"),
        Action::Keep => "no change".to_owned(),
    }
}

fn describe(plan: &Plan, spec: &StackSpec) -> Vec<Line> {
    if !plan.changes && plan.joins.is_none() {
        return vec![format!("nothing would change: {} is on revision {}", plan.stack, plan.to).into()];
    }
    let mut lines = vec![Line::styled(Style::Strong, heading(plan))];
    lines.extend(plan.adoption.iter().flat_map(adopt::describe));
    let (kept, changed): (Vec<_>, Vec<_>) = plan.services.iter().partition(|one| one.action == Action::Keep);
    for (index, service) in changed.iter().enumerate() {
        let title = Line::from(format!("{}. ", index + 1)).and(Style::Strong, &service.name);
        lines.extend([Line::default(), title.plain(format!(": {}", action(service)))]);
        let detail = |(label, text)| Line::styled(Style::Faint, format!("   {label:<12}")).plain(text);
        let launch = spec.services.get(&service.name).map(|service| &service.launch);
        let is_job = launch.is_some_and(|launch| launch.completion == Completion::Required);
        lines.extend(details(plan, service, is_job).into_iter().map(detail));
    }
    if plan.adoption.is_some() {
        let text = "on failure, the stack stops and the containers that Compose ran start again";
        lines.extend([Line::default(), text.into()]);
    } else if plan.from.is_none()
        && changed.iter().any(|service| service.failure_action == FailureAction::Rollback)
    {
        let text = "on failure, a first deploy stops and leaves what has started; an update rolls back";
        lines.extend([Line::default(), text.into()]);
    }
    lines.extend(unseen_images(&changed, spec).into_iter().flat_map(|text| [Line::default(), text.into()]));
    if !kept.is_empty() {
        let names = list(kept.iter().map(|service| &service.name));
        lines.extend([Line::default(), format!("unchanged: {names}").into()]);
    }
    lines
}

/// An image's own settings can change a new service's order and readiness.
fn unseen_images(services: &[&ServicePlan], spec: &StackSpec) -> Option<String> {
    let is_unseen = |service: &&&ServicePlan| {
        let container = spec.services.get(&service.name).and_then(|service| service.launch.container());
        service.action == Action::Create && container.is_some_and(|container| container.image.id.is_none())
    };
    let names = list(services.iter().filter(is_unseen).map(|service| &service.name));
    (!names.is_empty()).then(|| {
        format!(
            "yet to be pulled or built: {names}; an image's VOLUME, EXPOSE and HEALTHCHECK may change what is \
             said here of data, ports and readiness"
        )
    })
}

fn details(plan: &Plan, service: &ServicePlan, is_job: bool) -> Vec<(&'static str, String)> {
    let mut details: Vec<_> = labelled("why", &service.reasons).collect();
    if !service.after.is_empty() {
        details.push(("after", list(&service.after)));
    }
    details.extend(labelled("hooks", &service.hooks));
    if service.action == Action::Remove {
        return details;
    }
    let order = format!("{} ({})", service.order, service.order_reason);
    match service.action {
        Action::Replace => details.extend([("order", order), ("pace", pace(service))]),
        Action::Reload => details.push(("pace", pace(service))),
        _ if service.replicas <= 1 => details.push(("updates", order)),
        _ => details.extend([("updates", order), ("", pace(service))]),
    }
    details.extend(trial(plan, service).into_iter().filter(|_| !is_job));
    details.push(("ready", service.ready_by.clone()));
    if service.monitor > Millis::ZERO && !is_job {
        let which = if service.action == Action::Reload { "reloaded" } else { "new" };
        details
            .push(("monitor", format!("each {which} instance, for {} after it is ready", service.monitor)));
    }
    let on_failure = match service.failure_action {
        _ if plan.adoption.is_some() => return details,
        FailureAction::Rollback if plan.from.is_none() => return details,
        FailureAction::Rollback if plan.kind == RolloutKind::Update => "roll back",
        FailureAction::Rollback | FailureAction::Pause => "pause",
        FailureAction::Continue => "continue",
    };
    details.push(("on failure", on_failure.to_owned()));
    details
}

/// Whether this very rollout puts the service on trial, if it has a canary.
pub fn begins_trial(plan: &Plan, service: &ServicePlan) -> bool {
    plan.kind == RolloutKind::Update && matches!(service.action, Action::Replace | Action::Reload)
}

pub fn unjudged(service: &ServicePlan) -> Option<String> {
    Some(format!("its requests cannot be judged, as {}", service.canary_plan.as_ref()?.unjudged.as_ref()?))
}

fn trial(plan: &Plan, service: &ServicePlan) -> Vec<(&'static str, String)> {
    let Some(canary) = service.canary_plan.as_ref().filter(|_| plan.kind == RolloutKind::Update) else {
        return Vec::new();
    };
    let is_later = !begins_trial(plan, service);
    let mut texts = Vec::new();
    match &canary.steps[..] {
        [] => {}
        // It would say no more than `monitor` does.
        [step]
            if is_later
                && canary.unjudged.is_some()
                && canary.checks.is_empty()
                && !step.contains("`promote`") => {}
        [step] if is_later => texts.push(format!("in an update, {step}")),
        [step] => texts.push(step.clone()),
        steps => {
            texts.extend(is_later.then(|| "in an update:".to_owned()));
            texts.extend((1..).zip(steps).map(|(number, step)| format!("step {number}: {step}")));
        }
    }
    texts.extend(unjudged(service));
    let rows = labelled("canary", &texts).chain(labelled("checks", &canary.checks));
    rows.chain(labelled("preview", &canary.previews)).collect()
}

/// A row for each text, with the label on the first.
fn labelled(label: &'static str, texts: &[String]) -> impl Iterator<Item = (&'static str, String)> {
    std::iter::once(label).chain(std::iter::repeat("")).zip(texts.iter().cloned())
}

fn pace(service: &ServicePlan) -> String {
    let mut pace = match service.parallelism {
        0 => "all at once".to_owned(),
        slots => format!("{} at a time", count(slots, "slot")),
    };
    if service.delay > Millis::ZERO {
        pace += &format!(", {} apart", service.delay);
    }
    if service.canary && service.canary_plan.is_none() {
        pace += &format!("; the first batch stands alone for {}", service.monitor);
    }
    pace
}
