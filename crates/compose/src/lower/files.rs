//! Configs and secrets. No diagnostic holds any of their bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use model::Digest;
use model::limits::{FILE_BYTES, FILE_BYTES_PER_STACK};

use super::container::declared;
use super::container::engine::said;
use super::read::Reader;
use crate::tree::Node;
use crate::{Inputs, Project};

pub const USUAL_MODE: u32 = 0o444;

/// Each config and secret that is in use, read once however many services mount it.
#[derive(Default)]
pub struct Files {
    /// By kind and key. `None` could not be read, which has been reported.
    read: BTreeMap<(&'static str, String), Option<Content>>,
    total_bytes: usize,
}

pub enum Content {
    /// The digest means nothing until `hand_over`.
    Bytes(Vec<u8>, Digest),
    /// The daemon has the bytes, and replaces the digest.
    External(Digest),
    Folder(PathBuf),
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.read.is_empty()
    }

    pub fn hand_over(&mut self, inputs: &mut dyn Inputs) {
        for content in self.read.values_mut() {
            if let Some(Content::Bytes(bytes, digest)) = content {
                *digest = inputs.file(bytes);
            }
        }
    }

    pub fn get(
        &mut self,
        reader: &mut Reader,
        project: &Project,
        kind: &'static str,
        key: &str,
    ) -> Option<&Content> {
        let node = declared(project, kind, key)?;
        let content = self.read.entry((kind, key.to_owned())).or_insert_with(|| {
            let content = content(reader, project, key, node)?;
            let Content::Bytes(bytes, _) = &content else { return Some(content) };
            let before = self.total_bytes;
            self.total_bytes += bytes.len();
            if self.total_bytes <= FILE_BYTES_PER_STACK {
                return Some(content);
            }
            if before <= FILE_BYTES_PER_STACK {
                let most = FILE_BYTES_PER_STACK >> 20;
                let message = format!("a stack's configs and secrets can hold at most {most} MiB together");
                reader.diagnostics.error(node.key_span(), message, TOO_LARGE);
            }
            None
        });
        content.as_ref()
    }
}

const TOO_LARGE: &str = "put large files in the image or the bundle, or bind them under `volumes`";

/// Reads a file of modest size, or says why not.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(count) if count > FILE_BYTES => Err(format!("it is larger than {} MiB", FILE_BYTES >> 20)),
        Ok(_) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err("no such file".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

fn content(reader: &mut Reader, project: &Project, key: &str, node: &Node) -> Option<Content> {
    // The table of keys refuses it.
    if said(node, "driver").is_some() {
        return None;
    }
    if super::externals::is_external(node) {
        return Some(Content::External(model::external::unfilled()));
    }
    let bytes = if let Some(file) = node.get("file") {
        let path = Path::new(file.text()?);
        if path.is_dir() {
            return Some(Content::Folder(path.to_owned()));
        }
        let hint = if path.metadata().is_ok_and(|found| found.len() > FILE_BYTES as u64) {
            TOO_LARGE
        } else {
            "check the path, which is relative to the project folder, and its permissions"
        };
        match read(path) {
            Ok(bytes) => bytes,
            Err(cause) => return reader.refuse(file, format!("cannot read {}: {cause}", shown(file)), hint),
        }
    } else if let Some(variable) = node.get("environment") {
        from_environment(reader, project, key, variable)?.into()
    } else {
        node.text_at("content")?.into()
    };
    if bytes.len() > FILE_BYTES {
        return reader.refuse(node, format!("`{key}` is larger than {} MiB", FILE_BYTES >> 20), TOO_LARGE);
    }
    if let Some(driver) = said(node, "template_driver").filter(|_| bytes.windows(2).any(|pair| pair == b"{{"))
    {
        let message = format!("`{key}` is a template, which this build cannot fill in");
        return reader.refuse(driver, message, "write the values out, or use `content` with variables");
    }
    Some(Content::Bytes(bytes, [0; 32].into()))
}

/// A path as it was written, since the one in the tree has been made absolute.
fn shown(file: &Node) -> String {
    file.span.quote(file.span.written().trim().trim_matches(['"', '\'']))
}

pub fn from_environment<'a>(
    reader: &mut Reader,
    project: &'a Project,
    key: &str,
    variable: &Node,
) -> Option<&'a str> {
    let value = project.file_variables.get(&(key.to_owned(), variable.text()?.to_owned()));
    value.map(String::as_str).or_else(|| {
        let message = format!("the variable {}, which `{key}` is read from, is not set", variable.quoted());
        reader.refuse(variable, message, "set it in the environment or in `.env`")
    })
}

/// The key of the config or secret that a service's entry names.
pub fn source<'a>(reader: &mut Reader<'a>, kind: &str) -> Option<&'a str> {
    let node = reader.node;
    if node.get("source").is_none_or(Node::is_blank) {
        return reader.refuse(node, "this entry has no `source`", format!("name one of `{kind}`"));
    }
    node.text_at("source")
}

pub fn mode(reader: &mut Reader) -> Option<u32> {
    let node = reader.node.get("mode")?;
    u32::try_from(node.int()?).ok().filter(|mode| *mode <= 0o7777).or_else(|| {
        reader.refuse(
            node,
            format!("`mode` cannot be {}", node.quoted()),
            "write it in octal, such as `0440`",
        )
    })
}
