//! `plan`: what `up` would change, in what order and why.

use ipc::DataDir;
use model::Millis;
use model::api::{Action, Plan, ServicePlan};
use model::policy::FailureAction;
use model::rollout::RolloutKind;
use model::spec::{Completion, StackSpec};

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
    let path = format!("/v1/stacks/{}/plan", project.name());
    let planned = match launch::find(target).await? {
        Some(_) => retry(out, async || target.client.post(&path, &request).await).await,
        None if target.is_unused() => {
            manager::plan_first_deploy(project.name(), &request).map_err(ClientError::Api)
        }
        None => return Err(target.no_daemon()),
    };
    let plan: Plan = planned.map_err(|error| match error {
        ClientError::Api(error) => project::explain(&project, error),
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

/// The plan in one line.
pub fn heading(plan: &Plan) -> String {
    let (stack, to) = (&plan.stack, plan.to);
    let change = match (plan.joins, plan.from, plan.kind) {
        (Some(id), _, kind) if !kind.changes_revision() => format!("{stack}: join rollout {id}"),
        (Some(id), ..) => format!("{stack}: join rollout {id}, already on its way to revision {to}"),
        (None, _, kind @ (RolloutKind::Restart | RolloutKind::Start | RolloutKind::Stop)) => {
            format!("{stack}: {kind}")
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
    let (kept, changed): (Vec<_>, Vec<_>) = plan.services.iter().partition(|one| one.action == Action::Keep);
    for (index, service) in changed.iter().enumerate() {
        let title = Line::from(format!("{}. ", index + 1)).and(Style::Strong, &service.name);
        lines.extend([Line::default(), title.plain(format!(": {}", action(service)))]);
        let detail = |(label, text)| Line::styled(Style::Faint, format!("   {label:<12}")).plain(text);
        let launch = spec.services.get(&service.name).map(|service| &service.launch);
        let is_job = launch.is_some_and(|launch| launch.completion == Completion::Required);
        lines.extend(details(plan, service, is_job).into_iter().map(detail));
    }
    if !kept.is_empty() {
        let names = list(kept.iter().map(|service| &service.name));
        lines.extend([Line::default(), format!("unchanged: {names}").into()]);
    }
    lines
}

fn details(plan: &Plan, service: &ServicePlan, is_job: bool) -> Vec<(&'static str, String)> {
    let reasons = service.reasons.iter().enumerate();
    let mut details: Vec<_> =
        reasons.map(|(index, why)| (if index == 0 { "why" } else { "" }, why.clone())).collect();
    if !service.after.is_empty() {
        details.push(("after", list(&service.after)));
    }
    if service.action == Action::Remove {
        return details;
    }
    let order = format!("{} ({})", service.order, service.order_reason);
    if service.action == Action::Replace {
        details.extend([("order", order), ("pace", pace(service))]);
    } else {
        details.extend([("updates", order), ("", pace(service))]);
    }
    details.push(("ready", service.ready_by.clone()));
    if service.monitor > Millis::ZERO && !is_job {
        details.push(("monitor", format!("each new instance, for {} after it is ready", service.monitor)));
    }
    let on_failure = match service.failure_action {
        FailureAction::Rollback if plan.from.is_none() => {
            "stop, leaving what has started; an update rolls back"
        }
        FailureAction::Rollback if plan.kind == RolloutKind::Update => "roll back",
        FailureAction::Rollback | FailureAction::Pause => "pause",
        FailureAction::Continue => "continue",
    };
    details.push(("on failure", on_failure.to_owned()));
    details
}

fn pace(service: &ServicePlan) -> String {
    let mut pace = match service.parallelism {
        0 => "all at once".to_owned(),
        slots => format!("{} at a time", count(slots, "slot")),
    };
    if service.delay > Millis::ZERO {
        pace += &format!(", {} apart", service.delay);
    }
    if service.canary {
        pace += &format!("; the first batch stands alone for {}", service.monitor);
    }
    pace
}
