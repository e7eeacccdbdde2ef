//! `config`: the resolved file. It needs no daemon.

use crate::args::{Common, Config};
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::project;

pub fn run(common: &Common, args: &Config, out: &Output) -> Result<Exit, Error> {
    let project = compose::load(&project::options(common, &[])?)?;
    project.check()?;
    out.diagnostics(project.warnings());
    let names = || {
        Vec::from_iter(
            project.to_json()["services"].as_object().into_iter().flat_map(|all| all.keys().cloned()),
        )
    };
    match (args.quiet, out.is_json()) {
        (true, _) => {}
        (false, true) if args.only_services => out.document(&names()),
        (false, false) if args.only_services => out.say_all(names().into_iter().map(Into::into)),
        (false, true) => out.document(&project.to_json()),
        (false, false) => out.verbatim(&project.to_yaml()),
    }
    Ok(Exit::SUCCESS)
}
