//! Whether `up` could have the ports of the Compose file at hand. A plan finds that out, and changes nothing.

use compose::Options;
use ipc::DataDir;
use model::api::{ApiError, Diagnosis, Topic::Ports, UpRequest};

use crate::args::Selection;
use crate::bundle::Bundles;
use crate::client::ClientError;
use crate::error::Error;
use crate::images::Purpose;
use crate::output::Output;
use crate::project;
use crate::target::Target;
use crate::verbs::plan;

/// `None` without a file, or if it publishes nothing.
pub async fn ports(options: &Options, target: &Target) -> Option<Diagnosis> {
    let unchecked = |error: Error| {
        let fix = error.hint.as_deref().unwrap_or("run `rollwright plan`").replace('\n', "; ");
        Ports.warning(format!("cannot check the file's ports: {}", error.message), fix)
    };
    match options.finds_file() {
        true => check(options, target).await.unwrap_or_else(|error| Some(unchecked(error))),
        false => None,
    }
}

async fn check(options: &Options, target: &Target) -> Result<Option<Diagnosis>, Error> {
    let project = compose::load(options)?;
    if !project.publishes_ports() {
        return Ok(None);
    }
    let mut bundles = Bundles::digests_only(target.data_dir.as_ref().map(DataDir::root));
    let out = &Output::without_diagnostics();
    let (project, up) =
        project::resolve_loaded(project, &Selection::default(), Purpose::Plan, &mut bundles, out)?;
    let stack = project.name();
    let Err(refusal) = plan::ask(stack, &up, target, out).await? else {
        return Ok(Some(Ports.ok(format!("`up` can have the ports in the file of {stack}"))));
    };
    // Compose may still have the project, which is refused before any port is tried.
    let adoption = plan::ask(stack, &UpRequest { adopt: true, ..up }, target, out).await?;
    match (about_a_port(&refusal), adoption) {
        (_, Ok(_)) => Ok(Some(Ports.ok(format!("`up --adopt` can have the ports in the file of {stack}")))),
        (plain, Err(adoption)) => {
            let found = plain.or(about_a_port(&adoption)).map(|error| {
                let fix = error.hint.as_deref().unwrap_or("publish another port").replace('\n', "; ");
                Ports.warning(format!("`up` would be refused for {stack}: {}", error.message), fix)
            });
            found.map(Some).ok_or_else(|| refusal.into())
        }
    }
}

fn about_a_port(error: &ClientError) -> Option<&ApiError> {
    let ClientError::Api(error) = error else { return None };
    error.subject.as_ref()?.port.map(|_| error)
}
