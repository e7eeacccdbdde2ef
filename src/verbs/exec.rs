//! `exec`: run a command beside an instance.
//!
//! The command takes the place of this process, so signals, the terminal and the exit code are its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use model::api::{InstanceStatus, StackStatus};
use model::instance::InstanceState;
use model::{ServiceName, StackName};

use crate::args::Exec;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::output::{Output, words};
use crate::target::Target;
use crate::{engine, launch};

pub async fn run(stack: &StackName, args: &Exec, target: &Target, out: &Output) -> Result<Exit, Error> {
    let (service, program, arguments) = args.parts()?;
    let daemon = launch::require(target).await?;
    let status = retry(out, async || target.client.status(stack, false).await).await?;
    let instance = choose(&status, &service, args.slot)?;
    let name = format!("{service}.{}", instance.slot);
    if let Some(container) = &instance.container_id {
        let socket = daemon.engine.ok_or_else(|| Error::unknown("the daemon names no Docker engine"))?;
        let mut command = in_container(&socket, container, args, io::stdin().is_terminal());
        return Err(Error::unknown(engine::cannot_run(&command.arg(program).args(arguments).exec())));
    }
    if args.user.is_some() {
        return Err(Error::refused(format!("--user is for containers, and {name} is a process")));
    }
    let surroundings = Surroundings::of(instance)
        .map_err(|cause| Error::unknown(format!("cannot read the environment of {name}: {cause}")))?;
    let cause = surroundings.command(program, args)?.args(arguments).exec();
    let mut error = Error::unknown(format!("cannot run {}: {cause}", program.display()));
    error.exit =
        if cause.kind() == io::ErrorKind::NotFound { Exit::NO_SUCH_COMMAND } else { Exit::CANNOT_RUN };
    Err(error)
}

/// The lowest slot that is ready, else the lowest that runs.
fn choose<'a>(
    status: &'a StackStatus,
    name: &ServiceName,
    slot: Option<u32>,
) -> Result<&'a InstanceStatus, Error> {
    let service = status.services.iter().find(|service| service.name == *name).ok_or_else(|| {
        let known = words::list(status.services.iter().map(|service| &service.name));
        Error::refused(format!("there is no service {name}")).hint(format!("the services are: {known}"))
    })?;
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

/// What a process runs in.
struct Surroundings {
    environment: BTreeMap<OsString, OsString>,
    folder: PathBuf,
}

impl Surroundings {
    fn of(instance: &InstanceStatus) -> io::Result<Self> {
        let pid = instance.pid.ok_or_else(|| io::Error::other("it has no pid"))?;
        let surroundings = Self::read(pid)?;
        let key = &instance.id.key;
        let expected = [
            ("ROLLWRIGHT_STACK", key.stack.to_string()),
            ("ROLLWRIGHT_SERVICE", key.slot.service.to_string()),
            ("ROLLWRIGHT_SLOT", key.slot.number.to_string()),
        ];
        let has = |(name, value): &(&str, String)| {
            surroundings.environment.get(OsStr::new(name)).is_some_and(|found| found == value.as_str())
        };
        if !expected.iter().all(has) {
            return Err(io::Error::other("it has ended, or has overwritten its environment"));
        }
        Ok(surroundings)
    }

    fn read(pid: u32) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/environ"))?;
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
        };
        let environment = bytes.split(|&byte| byte == 0).filter_map(variable).collect();
        Ok(Self { environment, folder: fs::read_link(format!("/proc/{pid}/cwd"))? })
    }

    fn command(self, program: &OsStr, args: &Exec) -> Result<Command, Error> {
        let folder = args.workdir.as_ref().map_or(self.folder.clone(), |given| self.folder.join(given));
        if !folder.is_dir() {
            return Err(Error::refused(format!("cannot work in {}: it is not a folder", folder.display())));
        }
        let terminal = env::var_os("TERM").filter(|_| io::stdin().is_terminal() && !args.no_tty);
        let mut command = Command::new(program);
        command.current_dir(folder).env_clear().envs(terminal.map(|kind| ("TERM", kind)));
        command.envs(self.environment);
        for variable in &args.env {
            match variable.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.envs(env::var_os(variable).map(|value| (variable, value))),
            };
        }
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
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
        let mut command = surroundings.unwrap().command("/bin/sh".as_ref(), &args).unwrap();
        let output = command.args(["-c", "echo $A $B ${CARGO-none} ${PWD##*/}"]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "x=1 new none inner\n");
    }
}
