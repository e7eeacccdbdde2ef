//! `exec`: run a command beside an instance.
//!
//! On this machine the command takes the place of this process, so signals, the terminal and the exit code are its own.

use std::env;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use model::api::{DaemonStatus, InstanceStatus, StackStatus};
use model::instance::InstanceState;
use model::{ServiceName, StackName};

use crate::args::Exec;
use crate::beside::Surroundings;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::target::{HOOK_RUN_VARIABLE, Target};
use crate::{engine, launch};

pub async fn run(stack: &StackName, args: &Exec, target: &Target, out: &Output) -> Result<Exit, Error> {
    let (service, program, arguments) = args.parts()?;
    let daemon = launch::require(target).await?;
    let status = retry(out, async || target.client.status(stack, false).await).await?;
    let instance = choose(&status, &service, args.slot)?;
    if !is_at_hand(instance, &daemon, target) {
        return super::exec_stream::run(instance, args, target).await;
    }
    if let Some(container) = &instance.container_id {
        let socket = daemon.engine.ok_or_else(|| Error::unknown("the daemon names no Docker engine"))?;
        let mut command = in_container(&socket, container, args, io::stdin().is_terminal());
        return Err(Error::unknown(engine::cannot_run(&command.arg(program).args(arguments).exec())));
    }
    let surroundings = Surroundings::of(&instance.id.key, instance.pid, args.user.as_deref())?;
    let cause = beside_process(surroundings, program, args)?.args(arguments).exec();
    let mut error = Error::unknown(format!("cannot run {}: {cause}", program.display()));
    error.exit = Exit::of_failure_to_run(&cause);
    Err(error)
}

/// Whether this command can reach the instance itself: on this machine, or on the one that ssh leads to.
pub(super) fn is_at_hand(instance: &InstanceStatus, daemon: &DaemonStatus, target: &Target) -> bool {
    !target.is_https() && daemon.node.as_ref().is_none_or(|own| *own == instance.node)
}

/// The lowest slot that is ready, else the lowest that runs.
pub(super) fn choose<'a>(
    status: &'a StackStatus,
    name: &ServiceName,
    slot: Option<u32>,
) -> Result<&'a InstanceStatus, Error> {
    let service = super::slots::service(status, name)?;
    let has_started = |instance: &&InstanceStatus| {
        instance.started_at.is_some()
            && instance.state != InstanceState::Ended
            && slot.is_none_or(|slot| instance.slot.0 == slot)
    };
    let rank = |instance: &&InstanceStatus| {
        (!instance.ready, instance.state != InstanceState::Running, instance.slot)
    };
    service.instances.iter().filter(has_started).min_by_key(rank).ok_or_else(|| {
        let slot = slot.map(|slot| format!(" in slot {slot}")).unwrap_or_default();
        Error::refused(format!("{name} has no running instance{slot}"))
            .hint("`rollwright status --all` shows its instances, and why they ended")
    })
}

/// Up to the command. Each value is joined to its option, so none can be taken for another.
fn in_container(socket: &Path, container: &str, args: &Exec, has_terminal: bool) -> Command {
    let mut command = engine::command(socket);
    command.args(["exec", "--interactive"]).args((has_terminal && !args.no_tty).then_some("--tty"));
    command.args(args.env.iter().map(|variable| format!("--env={variable}")));
    command.args(args.user.iter().map(|user| format!("--user={user}")));
    command.args(args.workdir.iter().map(|folder| format!("--workdir={folder}")));
    command.args(["--", container]);
    command
}

fn beside_process(surroundings: Surroundings, program: &OsStr, args: &Exec) -> Result<Command, Error> {
    let terminal = env::var_os("TERM").filter(|_| io::stdin().is_terminal() && !args.no_tty);
    let mut command = surroundings.command(program, args.workdir.as_deref(), terminal)?;
    // What a hook runs this way is still the hook's, and must not wait for it either.
    command.envs(env::var_os(HOOK_RUN_VARIABLE).map(|run| (HOOK_RUN_VARIABLE, run)));
    for variable in &args.env {
        match variable.split_once('=') {
            Some((name, value)) => command.env(name, value),
            None => command.envs(env::var_os(variable).map(|value| (variable, value))),
        };
    }
    Ok(command)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::process::Stdio;

    use serde_json::json;

    use super::*;
    use crate::args::{self, Verb};

    fn exec(line: &str) -> Exec {
        let words = ["rollwright", "exec"].into_iter().chain(line.split_whitespace()).map(Into::into);
        let (_, Verb::Exec(exec)) = args::parse(&words.collect::<Vec<_>>()).unwrap() else { panic!() };
        exec
    }

    fn docker_line(line: &str, has_terminal: bool) -> String {
        let command = in_container(Path::new("/run/e.sock"), "c0ffee", &exec(line), has_terminal);
        Vec::from_iter(command.get_args().map(OsStr::to_string_lossy)).join(" ")
    }

    #[test]
    fn a_container_gets_a_terminal_only_when_there_is_one_and_it_is_wanted() {
        assert!(docker_line("web sh", true).contains("--tty"));
        assert!(!docker_line("-T web sh", true).contains("--tty"));
        assert!(!docker_line("-it web sh", false).contains("--tty"));
    }

    #[test]
    fn values_cannot_become_options_of_docker() {
        assert_eq!(
            docker_line("-e A=1 -e B --user=--privileged -w /srv web sh", false),
            "--host=unix:///run/e.sock exec --interactive --env=A=1 --env=B --user=--privileged \
             --workdir=/srv -- c0ffee"
        );
    }

    #[test]
    fn the_lowest_ready_slot_is_chosen_unless_one_is_named() {
        let instance = |slot: u32, number: u32, state: &str, ready: bool| {
            let started_at = (state != "preparing").then(model::Timestamp::now);
            json!({"id": format!("shop.web.{slot}.{number}"), "slot": slot, "revision": 1, "state": state,
                   "ready": ready, "node": "a", "restarts": 0, "started_at": started_at})
        };
        let instances = [
            instance(1, 1, "draining", false),
            instance(1, 2, "running", false),
            instance(2, 1, "running", true),
            instance(3, 1, "running", true),
            instance(4, 1, "preparing", false),
        ];
        let service = json!({"name": "web", "replicas": 4, "ready": 2, "completed": 0, "ports": [],
                             "instances": instances, "notes": []});
        let status = json!({"stack": "shop", "services": [service], "problems": []});
        let status: StackStatus = serde_json::from_value(status).unwrap();
        let chosen = |name: &str, slot| match choose(&status, &name.parse().unwrap(), slot) {
            Ok(instance) => instance.id.to_string(),
            Err(error) => error.message,
        };
        assert_eq!(chosen("web", None), "shop.web.2.1");
        assert_eq!(chosen("web", Some(1)), "shop.web.1.2");
        assert_eq!(chosen("web", Some(4)), "web has no running instance in slot 4");
        assert_eq!(chosen("db", None), "there is no service db");
    }

    #[test]
    fn a_command_gets_the_environment_and_the_folder_of_the_process() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("inner")).unwrap();
        let mut workload = Command::new("/bin/sh");
        workload.args(["-c", "echo; read line"]).env_clear().envs([("A", "x=1"), ("B", "old")]);
        workload.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut workload = workload.spawn().unwrap();
        workload.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let surroundings = Surroundings::read(workload.id());
        workload.wait().unwrap();

        let args = exec("-e B=new -w inner web sh");
        let mut command = beside_process(surroundings.unwrap(), "/bin/sh".as_ref(), &args).unwrap();
        let output = command.args(["-c", "echo $A $B ${CARGO-none} ${PWD##*/}"]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "x=1 new none inner\n");
    }
}
