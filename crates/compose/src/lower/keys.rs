//! Tables that say what becomes of each Compose key, so that none is dropped in silence.

use crate::Diagnostics;
use crate::tree::Node;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// With a warning that gives this reason.
    Ignored(&'static str),
    /// Running without it would give the service more rights, or less data, than the file says.
    Refused(&'static str),
}

impl Treatment {
    /// Reports each value at `path` under `parent` that `asks_for_something`. `whom` ends the message.
    pub fn report(
        self,
        parent: &Node,
        path: &str,
        whom: &str,
        asks_for_something: impl Fn(&Node) -> bool,
        diagnostics: &mut Diagnostics,
    ) {
        if self == Self::Honoured {
            return;
        }
        // A node with no key in any file is a default.
        let written = parent.select(path).into_iter().filter(|node| node.key.is_some() && !node.is_invalid());
        for node in written.filter(|node| asks_for_something(node)) {
            let (at, key) = (node.key_span(), path.replace(".*", ""));
            match self {
                Self::Honoured => {}
                Self::Ignored(reason) => diagnostics.warn(at, format!("`{key}` is ignored {whom}"), reason),
                Self::Refused(reason) => {
                    diagnostics.error(at, format!("`{key}` cannot be honoured {whom}"), reason)
                }
            }
        }
    }

    #[cfg(test)]
    pub fn word(self) -> &'static str {
        match self {
            Self::Honoured => "Honoured",
            Self::Ignored(_) => "Ignored",
            Self::Refused(_) => "Refused",
        }
    }
}

/// The cells of each row of the table under a heading of docs/reference/file.md.
#[cfg(test)]
pub fn documented(heading: &str) -> Vec<Vec<String>> {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/file.md"))
            .unwrap();
    let section = manual.lines().skip_while(|line| line.trim_start_matches('#').trim() != heading);
    let table = section.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    table.skip(2).map(|row| row.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect()).collect()
}

/// The words of a cell that are set as code.
#[cfg(test)]
pub fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}
