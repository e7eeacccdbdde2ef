//! Starts what a one-off depends on. A service that the stack has is started as it was deployed.

use std::time::{Duration, Instant};

use model::api::{Accepted, Action, Plan, ServiceStatus, SlotsRequest, StackStatus, UpRequest};
use model::spec::Condition;
use model::{ServiceName, StackName};
use serde_json::Value;

use crate::args::Selection;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::follow::{Follower, request_id};
use crate::inputs;
use crate::output::{Output, words};
use crate::target::Target;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Dependencies {
    /// Not in the stack, so they come from the file.
    pub missing: Vec<ServiceName>,
    /// In the stack, with nothing running or completed.
    idle: Vec<ServiceName>,
    /// Why no rollout can begin.
    obstacle: Option<String>,
}

fn find<'a>(status: &'a StackStatus, name: &ServiceName) -> Option<&'a ServiceStatus> {
    status.services.iter().find(|service| service.name == *name)
}

async fn status(stack: &StackName, target: &Target, out: &Output) -> Result<Option<StackStatus>, Error> {
    match retry(out, async || target.client.status(stack, false).await).await {
        Err(error) if error.is_not_found() => Ok(None),
        status => Ok(Some(status?)),
    }
}

impl Dependencies {
    /// `services` are those of the file.
    pub async fn survey(
        stack: &StackName,
        services: &Value,
        service: &ServiceName,
        target: &Target,
        out: &Output,
    ) -> Result<Self, Error> {
        let selection = Selection { services: vec![service.clone()], ..Selection::default() };
        let needed = inputs::selected(services, &selection).into_iter();
        // An optional one may be under a profile that is not active.
        let needed = needed.filter(|name| *name != service.as_str() && services.get(name).is_some());
        let needed: Vec<ServiceName> = needed.filter_map(|name| name.parse().ok()).collect();
        let has_daemon = !needed.is_empty() && super::super::ensure_unless_unused(target).await?;
        let status = if has_daemon { status(stack, target, out).await? } else { None };
        let Some(status) = status else { return Ok(Self { missing: needed, ..Self::default() }) };
        let (deployed, missing): (Vec<_>, _) =
            needed.into_iter().partition(|name| find(&status, name).is_some());
        let is_idle =
            |one: &ServiceStatus| one.replicas > 0 && one.instances.is_empty() && one.completed == 0;
        let open = status.rollout.as_ref().filter(|rollout| !rollout.state.is_final());
        Ok(Self {
            missing,
            idle: deployed.into_iter().filter(|name| find(&status, name).is_some_and(is_idle)).collect(),
            obstacle: open.map(|rollout| format!("rollout {} is {}", rollout.id, rollout.state)),
        })
    }

    /// `file` has the missing services resolved. `refusal` points at its lines.
    pub async fn start(
        &self,
        file: &UpRequest,
        follower: Follower<'_>,
        refusal: impl Fn(ClientError) -> Error,
    ) -> Result<(), Error> {
        let Follower { stack, target, out } = follower;
        let wanted = words::list(self.idle.iter().chain(&self.missing));
        let refuse = |why: &str, way: &str| {
            Err(Error::refused(format!("cannot start {wanted}: {why}"))
                .hint(format!("{way}, or add --no-deps")))
        };
        match &self.obstacle {
            _ if wanted.is_empty() => return Ok(()),
            Some(why) => return refuse(why, "let it end first"),
            None if target.is_called_by_hook => {
                return refuse("a hook waits for no rollout", "use `depends_on`");
            }
            None => {}
        }
        let path = |verb: &str| format!("/v1/stacks/{stack}/{verb}");
        let up = UpRequest {
            request: request_id(),
            services: self.missing.clone(),
            no_deps: true,
            ..file.clone()
        };
        if !self.missing.is_empty() {
            let plan: Plan =
                retry(out, async || target.client.post(&path("plan"), &up).await).await.map_err(&refusal)?;
            let mut others = plan.services.iter().filter(|service| !self.missing.contains(&service.name));
            if let Some(other) = others.find(|service| service.action != Action::Keep) {
                return refuse(
                    &format!("that would change {} too", other.name),
                    "see `plan` and run `up` first",
                );
            } else if let Some(rollout) = plan.supersedes {
                return refuse(&format!("rollout {rollout} is under way"), "let it end first");
            }
        }
        let start =
            SlotsRequest { request: request_id(), services: self.idle.clone(), ..SlotsRequest::default() };
        let steps = [
            ("start", &self.idle, serde_json::to_value(start)),
            ("up", &self.missing, serde_json::to_value(&up)),
        ];
        for (verb, services, request) in steps.into_iter().filter(|(_, services, _)| !services.is_empty()) {
            let request = request.map_err(Error::unknown)?;
            let submit = async {
                retry(out, async || target.client.post::<Accepted>(&path(verb), &request).await)
                    .await
                    .map_err(&refusal)
            };
            let exit = follower.submit(false, submit).await?.exit;
            if exit != Exit::SUCCESS {
                let mut error = Error::unknown(format!(
                    "the command was not run, as {} did not start",
                    words::list(services)
                ));
                error.exit = exit;
                return Err(error);
            }
        }
        Ok(())
    }
}

/// For those that something else is starting: `depends_on` holds for them too.
pub async fn wait_for_conditions(
    file: &UpRequest,
    service: &ServiceName,
    follower: Follower<'_>,
) -> Result<(), Error> {
    let Follower { stack, target, out } = follower;
    let Some(own) = file.spec.services.get(service) else { return Ok(()) };
    for (name, condition) in own.depends_on.iter().filter(|(name, _)| !own.optional.contains(name)) {
        let Some(spec) = file.spec.services.get(name) else { continue };
        let (began, mut is_mentioned) = (Instant::now(), false);
        while let Some(seen) =
            status(stack, target, out).await?.as_ref().and_then(|status| find(status, name))
        {
            let (is_met, goal) = match condition {
                Condition::ServiceStarted => break,
                Condition::ServiceHealthy => (seen.ready + seen.completed > 0, "ready"),
                Condition::ServiceCompletedSuccessfully => (seen.completed >= seen.replicas, "completed"),
            };
            if is_met || seen.replicas == 0 {
                break;
            } else if seen.instances.is_empty() || began.elapsed() > Duration::from(spec.ready_deadline) {
                return Err(Error::unknown(format!("the command was not run, as {name} is not {goal}"))
                    .hint("`rollwright status --all` shows why, and --no-deps runs it all the same"));
            } else if !std::mem::replace(&mut is_mentioned, true) {
                out.note(format!("waiting for {name} to be {goal}"));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    Ok(())
}
