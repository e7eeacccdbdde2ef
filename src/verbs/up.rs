//! `up`: validate everything, upload what is missing, submit, follow.

use compose::Options;
use ipc::DataDir;
use model::api::Accepted;

use crate::args::{Common, Up};
use crate::bundle::Bundles;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::follow::{Follower, Outcome, request_id};
use crate::images::Purpose;
use crate::output::Output;
use crate::target::Target;
use crate::{images, launch, project};

pub async fn run(common: &Common, args: &Up, target: &Target, out: &Output) -> Result<Exit, Error> {
    let options = project::options(common, &args.selection.services)?;
    Ok(deploy(&options, args, target, out).await?.conclude(out))
}

pub async fn deploy(options: &Options, args: &Up, target: &Target, out: &Output) -> Result<Outcome, Error> {
    let mut bundles = Bundles::for_upload(target.data_dir.as_ref().map(DataDir::root));
    let (project, mut request) = project::resolve(options, &args.selection, Purpose::Up, &mut bundles, out)?;
    (request.request, request.paused) = (request_id(), args.paused);
    request.stop_grace = args.timeout.grace;
    let stack = project.name();
    let path = format!("/v1/stacks/{stack}/up");
    let refusal = |error| match error {
        ClientError::Api(error) => project::explain(&project, target, error),
        other => other.into(),
    };
    let submit = async {
        let daemon = if let Some(daemon) = launch::find(target).await? {
            daemon
        } else {
            // What only the planner can refuse should leave no daemon and no data folder behind. The folder
            // is asked again, since the holder of a port may be a daemon that another `up` has just started.
            if target.is_unused()
                && let Err(error) = target.plan_first_deploy(stack, &request).await
                && target.is_unused()
            {
                return Err(project::explain(&project, target, error));
            }
            launch::ci::warning(target).iter().for_each(|warning| out.warn(warning));
            launch::start(target).await?.status
        };
        images::send::to_cluster(&request, &daemon, target, out).await?;
        for (digest, archive) in bundles.archives() {
            retry(out, async || target.client.upload(digest, archive).await).await?;
        }
        drop(bundles);
        let accepted = retry(out, async || target.client.post::<Accepted>(&path, &request).await).await;
        // Now, so that the outcome stays the last line.
        if accepted.is_ok()
            && !args.is_throwaway
            && let Ok(status) = target.client.status(stack, false).await
        {
            crate::doctor::show_warnings(&status.warnings, out);
        }
        accepted.map_err(refusal)
    };
    Follower { stack, target, out }.submit(args.no_wait, submit).await
}
