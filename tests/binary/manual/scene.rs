//! What a page has its reader do, as steps.

use std::io::Write;
use std::mem;
use std::process::{Command, Stdio};

use super::marks::{self, BlockMark, Mark, Stage};
use super::page::{Block, Page, Part, Place, prompted};

/// Blocks in these are not commands.
const AT_REST: [&str; 8] = ["dotenv", "dockerfile", "ini", "json", "promql", "python", "text", "yaml"];

/// A page, or its part from one `on` to the next.
pub struct Scene {
    pub place: Place,
    pub stage: Stage,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub place: Place,
    /// That of the last prompt. Empty if that names none.
    pub host: String,
    pub act: Act,
}

pub enum Act {
    /// Every host goes to its copy of a folder of the checkout.
    Enter(String),
    Write {
        name: String,
        text: String,
    },
    Given(String),
    Run(Run),
}

#[derive(Default)]
pub struct Run {
    pub command: String,
    pub shown: Vec<String>,
    pub exit: i32,
    pub is_background: bool,
    pub is_repeated: bool,
    pub numbers_vary: bool,
}

impl Scene {
    /// Those with something to run.
    pub fn all_of(page: &Page) -> Result<Vec<Self>, String> {
        let mut scenes = Vec::new();
        let mut scene = Self::new(Place { page: page.path.clone(), line: 1 }, Stage::Local);
        let mut pending = Vec::new();
        for part in &page.parts {
            match part {
                Part::Prose(place, line) if !line.trim().is_empty() && !pending.is_empty() => {
                    return Err(format!("{place}: the mark above is about a block, but none follows it"));
                }
                Part::Prose(..) => {}
                Part::Comment(place, text) => {
                    for mark in marks::parse(text).map_err(|fault| format!("{place}: {fault}"))? {
                        match mark {
                            Mark::On(stage) => {
                                scenes.push(mem::replace(&mut scene, Self::new(place.clone(), stage)));
                            }
                            Mark::In(folder) => scene.add(place, None, Act::Enter(folder)),
                            Mark::Given(line) => {
                                let (host, command) = prompted(&line).unzip();
                                scene.add(place, host, Act::Given(command.unwrap_or(&line).into()));
                            }
                            Mark::Block(mark) => pending.push(mark),
                        }
                    }
                }
                Part::Block(block) => scene
                    .add_block(block, &mem::take(&mut pending))
                    .map_err(|fault| format!("{}: {fault}", block.place))?,
            }
        }
        scenes.push(scene);
        scenes.retain(|scene| scene.steps.iter().any(|step| matches!(step.act, Act::Run(_) | Act::Given(_))));
        Ok(scenes)
    }

    fn new(place: Place, stage: Stage) -> Self {
        Self { place, stage, steps: Vec::new() }
    }

    /// In the order in which they appear.
    pub fn hosts(&self) -> Vec<&str> {
        let mut hosts = Vec::new();
        for step in self.steps.iter().filter(|step| matches!(step.act, Act::Run(_) | Act::Given(_))) {
            if !hosts.contains(&&*step.host) {
                hosts.push(&step.host);
            }
        }
        hosts
    }

    fn add(&mut self, place: &Place, host: Option<&str>, act: Act) {
        let host = host.or(self.steps.last().map(|step| &*step.host)).unwrap_or_default().to_owned();
        self.steps.push(Step { place: place.clone(), host, act });
    }

    fn add_block(&mut self, block: &Block, marks: &[BlockMark]) -> Result<(), String> {
        let mut codes: &[i32] = &[];
        for mark in marks {
            match mark {
                BlockMark::Skip => return Ok(()),
                BlockMark::File(name) => {
                    self.add(&block.place, None, Act::Write { name: name.clone(), text: block.text.clone() });
                    return Ok(());
                }
                BlockMark::Exit(listed) => codes = listed,
                _ => {}
            }
        }
        let mut runs = match &*block.language {
            "sh" | "console" => commands(block)?,
            language if AT_REST.contains(&language) => return Ok(()),
            _ => return Err(format!("no test runs this block: make it sh, console, or one of {AT_REST:?}")),
        };
        if runs.len() < codes.len().max(1) {
            return Err(format!("this block has {} commands, which is too few", runs.len()));
        }
        runs.iter_mut().rev().zip(codes.iter().rev()).for_each(|((.., run), code)| run.exit = *code);
        let (.., last) = runs.last_mut().unwrap();
        last.is_background = marks.contains(&BlockMark::Background);
        last.is_repeated = marks.contains(&BlockMark::Eventually);
        for (place, host, mut run) in runs {
            run.numbers_vary = marks.contains(&BlockMark::NumbersVary);
            self.add(&place, host, Act::Run(run));
        }
        Ok(())
    }
}

/// A command, with the host of its prompt if it has one.
type Typed<'a> = (Place, Option<&'a str>, Run);

fn commands(block: &Block) -> Result<Vec<Typed<'_>>, String> {
    let mut runs: Vec<Typed> = Vec::new();
    let mut lines = block.lines();
    while let Some((place, line)) = lines.next() {
        let (host, first) = match prompted(line) {
            Some((host, command)) if block.language == "console" => (Some(host), command),
            _ if block.language == "console" => {
                runs.last_mut().ok_or("a console block starts with a prompt")?.2.shown.push(line.into());
                continue;
            }
            _ if line.trim().is_empty() || line.trim().starts_with('#') => continue,
            _ => (None, line),
        };
        let mut command = first.to_owned();
        while !is_whole(&command) {
            command.extend(["\n", lines.next().ok_or_else(|| format!("bash cannot read `{first}`"))?.1]);
        }
        runs.push((place, host, Run { command, ..Run::default() }));
    }
    Ok(runs)
}

/// Whether a shell would run it, and not ask for another line.
fn is_whole(command: &str) -> bool {
    let mut bash =
        Command::new("bash").arg("-n").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    writeln!(bash.stdin.take().unwrap(), "{command}").unwrap();
    // It only warns of a here-document with no end.
    bash.wait_with_output().unwrap().stderr.is_empty() && !command.ends_with('\\')
}
