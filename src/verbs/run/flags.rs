//! How the flags of `run` make the one-off differ from its service.

use std::io::{self, IsTerminal};

use model::port::Port;
use model::spec::{Driver, Launch};
use serde_json::json;

use crate::args::Run;
use crate::error::Error;

pub struct Flags<'a> {
    args: &'a Run,
    /// Those that the loader reads as keys of the service.
    pub keys: compose::OneOff,
    ports: Vec<Port>,
    /// Volumes that the file does not declare. They are not the stack's, so `down --volumes` leaves them.
    foreign_volumes: Vec<String>,
}

impl<'a> Flags<'a> {
    /// `file` is the project as it is without the flags.
    pub fn read(args: &'a Run, file: &compose::Project) -> Result<Self, Error> {
        let service = args.service()?.to_string();
        if file.is_process(&service) {
            let given = [
                ("--user", args.user.is_some()),
                ("--volume", !args.volume.is_empty()),
                ("--label", !args.label.is_empty()),
                ("--cap-add", !args.cap_add.is_empty()),
                ("--cap-drop", !args.cap_drop.is_empty()),
            ];
            if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
                return Err(Error::refused(format!("{flag} is for containers, and {service} is a process")));
            }
        }
        if let Some(word) =
            args.publish.iter().find(|word| !word.contains(':') && word.starts_with(char::is_alphabetic))
        {
            return Err(Error::refused(format!("{word} is not a port to publish"))
                .hint("to name the stack, put -p before `run`, or write --project-name"));
        }
        let is_foreign = |text: &String| {
            let source = text.split_once(':').map(|(source, _)| source);
            source.is_some_and(|name| name.starts_with(char::is_alphanumeric) && !file.declares_volume(name))
        };
        let (foreign_volumes, volumes) = args.volume.iter().cloned().partition(is_foreign);
        let keys = compose::OneOff {
            service,
            command: args.command().to_vec(),
            entrypoint: args.entrypoint.clone(),
            user: args.user.clone(),
            volumes,
            cap_add: args.cap_add.clone(),
            cap_drop: args.cap_drop.clone(),
            env_files: args.env_from_file.clone(),
        };
        Ok(Self { args, keys, ports: compose::published_ports(&args.publish)?, foreign_volumes })
    }

    pub fn has_terminal(&self) -> bool {
        let args = self.args;
        !args.no_tty && args.interactive && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    pub fn apply(&self, launch: &mut Launch) {
        let args = self.args;
        for variable in &args.env {
            let (name, value) = match variable.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (variable.as_str(), std::env::var(variable).ok()),
            };
            launch.environment.extend(value.map(|value| (name.to_owned(), value)));
        }
        self.publish(launch);
        let container = match &mut launch.driver {
            Driver::Process(process) => return process.working_dir.extend(&args.workdir),
            Driver::Docker(container) => container,
        };
        let mut set = |key: &str, part| container.settings.insert(key.to_owned(), part);
        // With `StdinOnce`, the end of our stdin is the end of the command's.
        let (is_attached, has_stdin) = (!args.detach, args.interactive && !args.detach);
        let streams = json!({
            "OpenStdin": args.interactive, "StdinOnce": has_stdin, "AttachStdin": has_stdin,
            "AttachStdout": is_attached, "AttachStderr": is_attached,
        });
        set("stdin_open", streams);
        set("tty", json!({ "Tty": self.has_terminal() }));
        set("--volume", json!({ "HostConfig": { "Binds": self.foreign_volumes } }));
        if let Some(folder) = &args.workdir {
            set("working_dir", json!({ "WorkingDir": folder }));
        }
        let targets = self.foreign_volumes.iter().filter_map(|text| text.split(':').nth(1));
        targets
            .for_each(|target| container.mounts.retain(|mount| mount.target != target.trim_end_matches('/')));
    }

    /// No proxy serves a one-off, so what it publishes is its own.
    fn publish(&self, launch: &mut Launch) {
        let is_process = launch.container().is_none();
        let own = std::mem::take(&mut launch.ports);
        // A process is still given a port to listen on for each.
        launch.expose.splice(0..0, own.iter().map(|port| port.target).filter(|_| is_process));
        launch.ports = if self.args.service_ports { own } else { self.ports.clone() };
        for port in &mut launch.ports {
            port.host_mode = !is_process || port.host_port().is_some();
        }
    }
}
