//! Follows a scene's steps, and stops at the first that does not go as the page says.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use super::page::Place;
use super::scene::{Act, Run, Scene, Step};
use super::shell::{Ended, Shell, quoted};
use super::shown::Copied;
use crate::harness::try_waiting;

pub struct Reader<'a> {
    shells: BTreeMap<&'a str, &'a mut Shell>,
    /// Where it starts, with a copy of examples/.
    folder: &'a Path,
    copied: Copied,
    /// The commands in the background, each with its host and its pid.
    jobs: Vec<(&'a Place, &'a str, String)>,
    transcript: String,
}

impl<'a> Reader<'a> {
    pub fn new(shells: BTreeMap<&'a str, &'a mut Shell>, folder: &'a Path) -> Self {
        Self { shells, folder, copied: Copied::default(), jobs: Vec::new(), transcript: String::new() }
    }

    pub fn follow(mut self, scene: &'a Scene) -> Result<(), String> {
        let result = self.take_all(scene);
        println!("===== {}\n{}", scene.place, self.transcript);
        result
    }

    fn take_all(&mut self, scene: &'a Scene) -> Result<(), String> {
        for step in &scene.steps {
            self.take(step).map_err(|fault| format!("{}: {fault}", step.place))?;
        }
        for (place, host, pid) in std::mem::take(&mut self.jobs) {
            if self.shell(host).run(&format!("kill -0 {pid}"))?.code != 0 {
                return Err(format!("{place}: this was to go on running, but has ended"));
            }
        }
        Ok(())
    }

    /// A file that comes before any prompt has no host of its own, and all hosts share the folder.
    fn shell(&mut self, host: &str) -> &mut Shell {
        let host = self.shells.keys().find(|each| **each == host).or(self.shells.keys().next());
        self.shells.get_mut(*host.unwrap()).unwrap()
    }

    fn take(&mut self, step: &'a Step) -> Result<(), String> {
        match &step.act {
            Act::Enter(folder) => {
                let command = format!("cd {}", quoted(self.folder.join(folder).to_str().unwrap()));
                self.shells.values_mut().for_each(|shell| _ = shell.must(&command));
                Ok(())
            }
            Act::Write { name, text } => {
                let (name, text) = (quoted(name), quoted(text));
                let command = format!("mkdir -p \"$(dirname {name})\" && printf %s {text} > {name}");
                self.shell(&step.host).must(&command);
                Ok(())
            }
            Act::Given(command) => self.run(&step.host, &Run { command: command.clone(), ..Run::default() }),
            Act::Run(run) if run.is_background => self.start(step, run),
            Act::Run(run) if run.is_repeated => {
                let mut last = Ok(());
                try_waiting(|| {
                    last = self.run(&step.host, run);
                    last.is_ok().then_some(())
                });
                last
            }
            Act::Run(run) => self.run(&step.host, run),
        }
    }

    fn run(&mut self, host: &str, run: &Run) -> Result<(), String> {
        let command = self.copied.paste_into(&run.command);
        let ended = self.shell(host).run(&command).map_err(|fault| format!("`{command}`: {fault}"))?;
        let Ended { code, printed } = ended;
        let _ = write!(self.transcript, "{host}$ {command}\n{printed}");
        if code != run.exit {
            return Err(format!("`{command}` exited with {code}, not {}:\n{printed}", run.exit));
        }
        self.compare(run, &printed)
    }

    fn compare(&mut self, run: &Run, printed: &str) -> Result<(), String> {
        let compared = self.copied.compare(&run.shown, printed, run.numbers_vary);
        compared.map_err(|line| format!("`{}` did not print\n{line}\nbut:\n{printed}", run.command))
    }

    /// As if in another terminal. It returns once that shows what the page does.
    fn start(&mut self, step: &'a Step, run: &Run) -> Result<(), String> {
        let (command, log) = (self.copied.paste_into(&run.command), format!("~/job{}.log", self.jobs.len()));
        let shell = self.shell(&step.host);
        let pid = shell.must(&format!(": >{log}; {{ {command}\n}} &>{log} & echo $!")).trim().to_owned();
        let (mut printed, mut last) = (String::new(), Ok(()));
        try_waiting(|| {
            let has_ended =
                self.shell(&step.host).run(&format!("kill -0 {pid}")).is_ok_and(|look| look.code != 0);
            printed = self.shell(&step.host).must(&format!("cat {log}"));
            last = if has_ended {
                Err(format!("`{command}` has ended:\n{printed}"))
            } else {
                self.compare(run, &printed)
            };
            (has_ended || last.is_ok()).then_some(())
        });
        let _ = write!(self.transcript, "{}$ {command} &\n{printed}", step.host);
        self.jobs.push((&step.place, &step.host, pid));
        last
    }
}
