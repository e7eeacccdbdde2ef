//! `cp`: copy files into and out of a service's containers, through `docker cp`.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::process::Stdio;

use model::api::{DaemonStatus, InstanceStatus, StackStatus};
use model::{ServiceName, StackName};
use serde_json::json;
use tokio::process::Command;

use super::cp_relay::Relay;
use super::exec::{choose, is_at_hand};
use crate::args::Cp;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::target::Target;
use crate::{engine, launch};

/// Stands for a tar archive on stdin or stdout.
const STREAM: &str = "-";

#[derive(Debug, PartialEq)]
struct Transfer<'a> {
    service: ServiceName,
    inside: &'a str,
    /// In a form that `docker` cannot take for an option or a container.
    here: String,
    is_inward: bool,
}

impl<'a> Transfer<'a> {
    fn read(source: &'a str, destination: &'a str) -> Result<Self, Error> {
        // As in Compose, `./` or `/` marks a local path that has a colon.
        let split = |word: &'a str| word.split_once(':').filter(|_| !word.starts_with(['.', '/']));
        let ((service, inside), here, is_inward) = match (split(source), split(destination)) {
            (Some(remote), None) => (remote, destination, false),
            (None, Some(remote)) => (remote, source, true),
            _ => {
                return Err(Error::refused("one of the two must be SERVICE:PATH, and the other a path here")
                    .hint("begin a local path that has a colon with ./"));
            }
        };
        if inside.is_empty() || here.is_empty() {
            return Err(Error::refused("a path cannot be empty"));
        }
        let is_clear = here == STREAM || here.starts_with(['.', '/']);
        let here = if is_clear { here.to_owned() } else { format!("./{here}") };
        Ok(Self { service: service.parse().map_err(Error::refused)?, inside, here, is_inward })
    }

    /// A slot in a start-first move has two, and both serve.
    fn instances<'s>(
        &self,
        status: &'s StackStatus,
        slot: Option<u32>,
    ) -> Result<Vec<&'s InstanceStatus>, Error> {
        let first = choose(status, &self.service, slot)?;
        if !self.is_inward {
            return Ok(vec![first]);
        }
        let all = super::slots::service(status, &self.service)?.instances.iter();
        Ok(all.filter(|one| one.started_at.is_some() && slot.is_none_or(|slot| one.slot.0 == slot)).collect())
    }

    /// `socket` is on this machine.
    async fn run(&self, socket: &Path, container: &str, args: &Cp, input: Stdio) -> Result<(), String> {
        let mut ends = [format!("{container}:{}", self.inside), self.here.clone()];
        if self.is_inward {
            ends.reverse();
        }
        let mut command = Command::from(engine::command_here(socket));
        command
            .arg("cp")
            .args(args.archive.then_some("--archive"))
            .args(args.follow_link.then_some("--follow-link"));
        command.arg("--").args(ends).stdin(input).stdout(Stdio::inherit()).stderr(Stdio::piped());
        let output = async { command.spawn()?.wait_with_output().await };
        let output = output.await.map_err(|cause| engine::cannot_run(&cause))?;
        let said = String::from_utf8_lossy(&output.stderr).replace(container, self.service.as_str());
        match said.trim().trim_start_matches("Error response from daemon: ") {
            _ if output.status.success() => Ok(()),
            "" => Err(format!("`docker` ended with {}", output.status)),
            reason => Err(reason.to_owned()),
        }
    }
}

pub async fn run(stack: &StackName, args: &Cp, target: &Target, out: &Output) -> Result<Exit, Error> {
    let transfer = Transfer::read(&args.source, &args.destination)?;
    let is_streamed = transfer.here == STREAM;
    if is_streamed && !transfer.is_inward && out.is_json() {
        return Err(Error::refused("stdout cannot hold both an archive and JSON"));
    }
    let daemon = launch::require(target).await?;
    let status = retry(out, async || target.client.status(stack, false).await).await?;
    let mut containers = Vec::new();
    for instance in transfer.instances(&status, args.slot)? {
        let container =
            instance.container_id.as_deref().ok_or_else(|| is_a_process(instance, &daemon, target))?;
        containers.push((instance, container));
    }
    let unspooled = |cause| Error::unknown(format!("cannot keep the archive in a temporary file: {cause}"));
    let spool = (is_streamed && containers.len() > 1).then(spool_stdin).transpose().map_err(unspooled)?;
    let mut failures = Vec::new();
    for (instance, container) in &containers {
        let slot = &instance.id.key.slot;
        let input = spool.as_ref().map_or(Ok(Stdio::inherit()), from_its_start).map_err(unspooled)?;
        let way = if transfer.is_inward { "to" } else { "from" };
        let copied = if is_at_hand(instance, &daemon, target) {
            let socket =
                daemon.engine.as_ref().ok_or_else(|| Error::unknown("the daemon names no Docker engine"))?;
            transfer.run(&engine::reach(socket), container, args, input).await
        } else {
            let relay = Relay::open()
                .map_err(|cause| Error::unknown(format!("cannot make a socket for `docker cp`: {cause}")))?;
            let socket = relay.socket.clone();
            relay.during(&target.client, instance, transfer.run(&socket, container, args, input)).await
        };
        match copied {
            Ok(()) => out.note(format!("copied {way} {slot}")),
            Err(cause) => failures.push(format!("cannot copy {way} {slot}: {cause}")),
        }
    }
    if !failures.is_empty() {
        return Err(Error::unknown(failures.join("\n")));
    }
    if out.is_json() {
        let slots: Vec<_> = containers.iter().map(|(instance, _)| instance.slot).collect();
        out.document(&json!({"stack": stack, "service": transfer.service, "slots": slots}));
    }
    Ok(Exit::SUCCESS)
}

/// Each container reads the whole of it.
fn spool_stdin() -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut io::stdin(), &mut file).map(|_| file)
}

fn from_its_start(mut file: &File) -> io::Result<Stdio> {
    file.rewind().and_then(|()| file.try_clone()).map(Stdio::from)
}

fn is_a_process(instance: &InstanceStatus, daemon: &DaemonStatus, target: &Target) -> Error {
    let (key, slot) = (&instance.id.key, &instance.id.key.slot);
    if !is_at_hand(instance, daemon, target) {
        let (node, service, number) = (&instance.node, &slot.service, slot.number);
        let command =
            target.command(Some(&key.stack), &format!("exec -T --slot {number} {service} tar -c PATH"));
        return Error::refused(format!("{slot} is a process, so its files are those of node {node}"))
            .hint(format!("pass them through `exec`, as in: {command} | tar -x"));
    }
    let data = ipc::DataDir::new(&daemon.data_dir).ok().map(|folder| folder.slot_data(key));
    let places = [
        instance.pid.map(|pid| format!("it works in /proc/{pid}/cwd")),
        data.map(|folder| format!("with `data: true` its data is in {}", folder.display())),
    ];
    Error::refused(format!("{slot} is a process, so its files are those of the daemon's machine")).hint(
        format!(
            "use the ordinary `cp` there: {}",
            Vec::from_iter(places.into_iter().flatten()).join(", and ")
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_side_names_a_service_and_the_other_stays_a_path() {
        let read = |source, destination| {
            let transfer = Transfer::read(source, destination).ok()?;
            Some((transfer.inside, transfer.here, transfer.is_inward))
        };
        assert_eq!(read("web:/a:b", "--help"), Some(("/a:b", "./--help".into(), false)));
        assert_eq!(read("./db:1/.", "web:etc"), Some(("etc", "./db:1/.".into(), true)));
        assert_eq!(read("-", "web:/"), Some(("/", "-".into(), true)));
        for (source, destination) in
            [("a", "b"), ("a:/", "b:/"), ("web:", "b"), ("", "web:/"), ("a b:/", "c")]
        {
            assert_eq!(read(source, destination), None, "{source} {destination}");
        }
    }
}
