//! Configs and secrets with `external: true`, whose bytes only the daemon has.

use std::collections::BTreeSet;

use model::external::{External, ExternalFile, Kind};
use model::names::InvalidName;
use model::spec::Launch;

use super::container::declared;
use super::container::engine::{self, said};
use super::read::Reader;
use crate::tree::Node;
use crate::{Diagnostics, Project};

/// The external ones among those that the launch mounts.
pub fn lower(reader: &mut Reader, project: &Project, launch: &Launch) -> BTreeSet<ExternalFile> {
    let mut externals = BTreeSet::new();
    for file in launch.files() {
        let (kind, key) = (if file.is_secret { Kind::Secret } else { Kind::Config }, &file.name);
        let Some(node) = declared(project, kind.plural(), key).filter(|node| is_external(node)) else {
            continue;
        };
        for source in ["file", "environment", "content", "template_driver"] {
            if let Some(ignored) = said(node, source) {
                let message = format!("`{source}` is ignored, as `{key}` is external");
                reader.diagnostics.warn(ignored.key_span(), message, "remove it, or remove `external`");
            }
        }
        match engine::name(node, key, project).parse() {
            Ok(name) => {
                externals.insert(ExternalFile { key: key.clone(), source: External { kind, name } });
            }
            Err(InvalidName { rule, .. }) => {
                reader.diagnostics.error(place(node), format!("no external {kind} can have this name"), rule);
            }
        }
    }
    externals
}

pub fn is_external(node: &Node) -> bool {
    said(node, "external").is_some()
}

fn place(node: &Node) -> &crate::source::Span {
    node.get("name").filter(|name| name.key.is_some()).map_or(node.key_span(), Node::place)
}

impl Project {
    /// Points at the line of each that the daemon lacks. `command` makes a whole command of a verb.
    pub fn explain_missing(&self, missing: &[External], command: impl Fn(&str) -> String) -> Diagnostics {
        let mut diagnostics = Diagnostics::default();
        for external in missing {
            let message = format!("there is no external {external}");
            let hint = format!("create it with: {}", command(&external.creation()));
            let mut entries = self.root.entries_at(external.kind.plural());
            let names_it =
                |key, node| is_external(node) && engine::name(node, key, self) == external.name.as_str();
            match entries.find(|(key, node)| names_it(key, node)) {
                Some((_, node)) => diagnostics.error(place(node), message, hint),
                None => diagnostics.bare_error(message, hint),
            }
        }
        self.discreet(diagnostics)
    }
}
