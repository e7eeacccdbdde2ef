//! `schema`: descriptions for other programs. It needs no daemon.

use crate::args::{Described, Schema};
use crate::daemon;
use crate::error::{Error, Exit};
use crate::output::Output;

pub fn run(&Schema { of }: &Schema, out: &Output) -> Result<Exit, Error> {
    out.document(&match of {
        Described::Compose => compose::json_schema(),
        Described::Openapi => daemon::description()?,
    });
    Ok(Exit::SUCCESS)
}
