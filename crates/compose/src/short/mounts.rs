//! `[SOURCE:]TARGET[:OPTIONS]`, for volumes and devices.

use super::Malformed;
use crate::source::Span;
use crate::tree::{Node, Value};
use crate::{Diagnostics, paths};

pub fn volume(text: &str, span: &Span, diagnostics: &mut Diagnostics) -> Result<Value, Malformed> {
    const SYNTAX: &str = "write `SOURCE:TARGET` or `SOURCE:TARGET:ro`";
    let (source, target, options) = match sections(text)[..] {
        ref parts if parts.contains(&"") => return Err(("one of its parts is empty", SYNTAX)),
        [target] => ("", target, ""),
        [source, target] => (source, target, ""),
        [source, target, options] => (source, target, options),
        _ => return Err(("it has too many colons", SYNTAX)),
    };
    let is_bind = source.starts_with(['.', '/', '~']) || paths::is_windows(source);
    let kind = if is_bind { "bind" } else { "volume" };
    let mut mount = Node::mapping([("type", kind.into()), ("target", target.into())], span);
    let (mut bind, mut volume) = (Node::mapping([], span), Node::mapping([], span));
    for option in options.split(',') {
        match option {
            "ro" | "rw" => mount.set("read_only", option == "ro"),
            "nocopy" => volume.set("nocopy", true),
            "z" | "Z" => bind.set("selinux", option),
            "private" | "rprivate" | "shared" | "rshared" | "slave" | "rslave" => {
                bind.set("propagation", option)
            }
            "" | "cached" | "delegated" | "consistent" => {}
            _ => {
                let message = format!("the mount option {} is unknown, and ignored", span.quote(option));
                diagnostics.warn(span, message, "use ro, rw, z, Z, nocopy or a propagation mode");
            }
        }
    }
    if !source.is_empty() {
        mount.set("source", source);
    }
    if is_bind || !bind.is_blank() {
        mount.insert("bind", bind);
    }
    // Compose leaves the settings out for a path of one or two characters.
    if (!is_bind && text.len() > 2) || !volume.is_blank() {
        mount.insert("volume", volume);
    }
    Ok(mount.value)
}

/// Splits at colons, except the one after a Windows drive letter.
fn sections(text: &str) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (offset, _) in text.match_indices(':') {
        if !matches!(text.as_bytes()[start..offset], [letter] if letter.is_ascii_alphabetic()) {
            parts.push(&text[start..offset]);
            start = offset + 1;
        }
    }
    parts.push(&text[start..]);
    parts
}

pub fn device(text: &str, span: &Span) -> Result<Value, Malformed> {
    let (source, target, permissions) = match text.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, source, "rwm"),
        [source, target] => (source, target, "rwm"),
        [source, target, permissions] => (source, target, permissions),
        _ => return Err(("it has too many colons", "write `SOURCE:TARGET:PERMISSIONS`")),
    };
    let target = if target.is_empty() { source } else { target };
    let settings =
        [("source", source.into()), ("target", target.into()), ("permissions", permissions.into())];
    Ok(Node::mapping(settings, span).value)
}
