//! The parts of `status` that come from Compose's `ps`: chosen services, bare lists, and one-offs.

use std::time::Duration;

use model::StackName;
use model::api::{OneOff, StackStatus};

use crate::args::{Common, Status};
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, table, words};
use crate::target::Target;
use crate::{launch, project};

/// The engine is asked about them, and `status` must work while that hangs.
const ONE_OFFS_WITHIN: Duration = Duration::from_secs(5);

#[derive(serde::Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    pub status: &'a StackStatus,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub one_offs: &'a [OneOff],
}

/// `--quiet` and `--services`. Scripts ask these whether anything runs, so no stack is an empty list.
pub async fn bare(common: &Common, args: &Status, target: &Target, out: &Output) -> Result<Exit, Error> {
    let stack = project::name(common)?;
    let mut services = Vec::new();
    if !target.is_unused() {
        launch::require(target).await?;
        match retry(out, async || target.client.status(&stack, false).await).await {
            Err(error) if error.is_not_found() => {}
            status => services = status?.services,
        }
    }
    if !args.services.iter().all(|name| services.iter().any(|service| service.name == *name)) {
        // It refuses a name that the file lacks too.
        compose::load(&project::options(common, &args.services)?)?;
    }
    services.retain(|service| args.services.is_empty() || args.services.contains(&service.name));
    let lines: Vec<String> = if args.quiet {
        services
            .into_iter()
            .flat_map(|service| service.instances)
            .filter_map(|one| one.container_id)
            .collect()
    } else {
        let shown = services.iter().filter(|service| args.all || !service.instances.is_empty());
        shown.map(|service| service.name.to_string()).collect()
    };
    if out.is_json() {
        out.document(&lines);
    } else {
        out.say_all(lines.iter().map(Line::from));
    }
    Ok(Exit::SUCCESS)
}

pub fn keep_named(status: &mut StackStatus, args: &Status) -> Result<(), Error> {
    args.services.iter().try_for_each(|name| super::slots::service(status, name).map(drop))?;
    status.services.retain(|service| args.services.is_empty() || args.services.contains(&service.name));
    Ok(())
}

/// None if they cannot be found out: the stack's problems say why.
pub async fn all_one_offs(stack: &StackName, target: &Target) -> Vec<OneOff> {
    let path = format!("/v1/stacks/{stack}/one-offs");
    let answer = tokio::time::timeout(ONE_OFFS_WITHIN, target.client.get(&path)).await;
    answer.ok().and_then(Result::ok).unwrap_or_default()
}

pub async fn one_offs(stack: &StackName, args: &Status, target: &Target) -> Vec<OneOff> {
    let mut all = all_one_offs(stack, target).await;
    all.retain(|one| {
        (args.all || one.running) && (args.services.is_empty() || args.services.contains(&one.service))
    });
    all
}

pub fn one_off_table(one_offs: &[OneOff]) -> Vec<Line> {
    if one_offs.is_empty() {
        return Vec::new();
    }
    let row = |one: &OneOff| {
        let state = if one.running { "running" } else { "not running" };
        let (pid, created) = (words::or_dash(one.pid), words::ago(one.created_at));
        vec![one.name.as_str().into(), one.service.as_str().into(), state.into(), pid.into(), created.into()]
    };
    let rows = table(&["ONE-OFF", "SERVICE", "STATE", "PID", "CREATED"], one_offs.iter().map(row));
    std::iter::once(Line::default()).chain(rows).collect()
}
