//! A deploy job that forgot `--server` would report success, having deployed to its own runner.

use crate::error::Error;
use crate::output::Output;
use crate::target::{Target, variable};

/// Most services set the first. Jenkins, Azure Pipelines, TeamCity and CodeBuild may not.
const VARIABLES: [&str; 5] = ["CI", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID"];

/// [`super::ensure`], for a verb of a deploy job. The first to start the daemon must warn, as the rest find it.
pub async fn ensure_daemon(target: &Target, out: &Output) -> Result<(), Error> {
    if super::find(target).await?.is_none() {
        warning(target).iter().for_each(|warning| out.warn(warning));
        super::start(target).await?;
    }
    Ok(())
}

/// For a daemon that is about to be started.
pub fn warning(target: &Target) -> Option<String> {
    target.data_dir.as_ref()?;
    let is_on = |name: &&str| {
        variable(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    };
    let name = VARIABLES.into_iter().find(is_on)?;
    Some(format!(
        "starting a new daemon on what looks like a CI runner ({name} is set), so what it holds may end with the job\n\
         to deploy to your server, add --server ssh://USER@HOST; to stay here, run `{}` first",
        target.command(None, "daemon start")
    ))
}
