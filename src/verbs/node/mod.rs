//! `node`: a file for each verb.

mod change;
mod drain;
mod join;
mod leave;
mod ls;

use crate::args::Common;
use crate::args::node::NodeVerb;
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::target::Target;
pub use join::await_link;

pub async fn run(common: &Common, verb: NodeVerb, target: &Target, out: &Output) -> Result<Exit, Error> {
    match verb {
        NodeVerb::Ls => ls::run(target, out).await,
        NodeVerb::Label { name, changes } => change::label(&name, changes, target, out).await,
        NodeVerb::Pause { name } => change::pause(&name, target, out).await,
        NodeVerb::Activate { name } => change::activate(&name, target, out).await,
        NodeVerb::Drain { name, no_wait, move_stateful } => {
            drain::run(&name, no_wait, move_stateful, target, out).await
        }
        NodeVerb::Rm { name, force } => change::remove(&name, force, target, out).await,
        NodeVerb::Join(args) => join::run(common, args, target, out).await,
        NodeVerb::Leave { force } => leave::run(force, target, out).await,
    }
}
