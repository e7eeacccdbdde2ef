//! `config`: the resolved file. It needs no daemon.

use crate::args::{Common, Config};
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::project;

pub fn run(common: &Common, args: &Config, out: &Output) -> Result<Exit, Error> {
    let project = compose::load(&project::options(common, &[])?)?;
    project.check()?;
    out.diagnostics(project.warnings());
    match (args.quiet, out.is_json()) {
        (true, _) => {}
        (false, true) => out.document(&project.to_json()),
        (false, false) => out.verbatim(&project.to_yaml()),
    }
    Ok(Exit::SUCCESS)
}
