//! The loader's limits. Aliases, variables, `extends` and port ranges all multiply their input, so each
//! pays from one budget for the whole load.

use crate::Context;
use crate::source::Span;
use crate::tree::{Node, Value};

pub const FILE_BYTES: u64 = 4 << 20;
pub const FILES: usize = 5_000;
pub const DOCUMENTS_PER_FILE: usize = 64;
/// Of YAML collections, of `${..}`, and of chains of `extends` and `include`. It bounds every recursion.
pub const DEPTH: usize = 64;
pub const VALUES: usize = 1_000_000;
pub const TEXT_BYTES: usize = 64 << 20;
/// A mapping takes about as much memory as this many scalars.
pub const VALUES_PER_MAPPING: usize = 8;

#[derive(Default)]
pub struct Budget {
    values: usize,
    bytes: usize,
    pub files: usize,
}

/// The work cannot go on, and the diagnostics already say why.
#[derive(Debug)]
pub struct Reported;

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.values > VALUES || self.bytes > TEXT_BYTES || self.files > FILES
    }
}

impl Context {
    pub fn charge(&mut self, values: usize, bytes: usize, at: &Span) -> Result<(), Reported> {
        if self.budget.is_spent() {
            return Err(Reported);
        }
        self.budget.values += values;
        self.budget.bytes += bytes;
        if !self.budget.is_spent() {
            return Ok(());
        }
        let limit = match self.budget.values > VALUES {
            true => format!("{VALUES} values"),
            false => format!("{} MiB of text", TEXT_BYTES >> 20),
        };
        let hint = "aliases, variables, `extends` and port ranges count at their expanded size";
        self.diagnostics.error(at, format!("the project expands to more than {limit}"), hint);
        Err(Reported)
    }

    /// A copy of `node`, paid for before it is made.
    pub fn copy(&mut self, node: &Node, at: &Span) -> Result<Node, Reported> {
        let (values, bytes) = weigh(node);
        self.charge(values, bytes, at)?;
        Ok(node.clone())
    }
}

fn weigh(node: &Node) -> (usize, usize) {
    let add = |a: (usize, usize), b: (usize, usize)| (a.0 + b.0, a.1 + b.1);
    match &node.value {
        Value::Text(text) => (1, text.len()),
        Value::List(items) => items.iter().map(weigh).fold((1, 0), add),
        Value::Map(map) => {
            map.iter().map(|(key, node)| add((0, key.len()), weigh(node))).fold((VALUES_PER_MAPPING, 0), add)
        }
        _ => (1, 0),
    }
}
