//! A one-off as a process. Its client becomes that process, unless it is detached.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use model::api::OneOffProcess;
use model::spec::ProcessSpec;
use supervisor::{Mark, Spawn};

use super::ProcessDriver;
use crate::driver::Target;
use crate::driver::one_offs::{ONLY_FOR_INSTANCES, VARIABLE};

impl ProcessDriver {
    pub async fn prepare_one_off(
        &self,
        target: &Target,
        spec: &ProcessSpec,
        name: &str,
    ) -> Result<OneOffProcess, String> {
        let target = Target { ports: self.prepare(target)?, ..target.clone() };
        self.files.lay(&target.id, &spec.files).await?;
        let Spawn { command, mut environment, working_dir, .. } = self.spawn(&target, spec, &spec.command);
        environment.retain(|variable, _| !ONLY_FOR_INSTANCES.contains(&variable.as_str()));
        environment.insert(VARIABLE.to_owned(), name.to_owned());
        if !working_dir.is_dir() {
            return Err(format!("cannot work in {}: it is not a folder", working_dir.display()));
        }
        Ok(OneOffProcess { command, environment, working_dir })
    }

    /// Returns its pid, unless it has ended already.
    pub async fn detach(
        &self,
        process: OneOffProcess,
        mark: Mark,
        log: PathBuf,
    ) -> Result<Option<u32>, String> {
        let start = move || {
            let (program, arguments) = process.command.split_first().ok_or("it has no command")?;
            let file = File::options().append(true).create(true).mode(0o600).open(&log);
            let (stdout, stderr) = file
                .and_then(|file| Ok((file.try_clone()?, file)))
                .map_err(|error| format!("cannot write {}: {error}", log.display()))?;
            let mut command = Command::new(program);
            command.args(arguments).env_clear().envs(&process.environment).current_dir(&process.working_dir);
            let started = mark.start(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr));
            started.map_err(|error| format!("cannot run {program}: {error}"))
        };
        tokio::task::spawn_blocking(start).await.map_err(|error| error.to_string())??;
        Ok(mark.leader().await.ok().flatten())
    }
}
