//! A service's `x-rollwright`.

use std::io::ErrorKind;
use std::path::Path;

use model::Millis;
use model::canary::Canary;
use model::hook::Hooks;
use model::spec::ReadyCheck;

use super::read::Reader;
use super::{canary, hooks, is_process, ports};
use crate::tree::Node;

pub struct Own {
    pub data: bool,
    pub ready: Option<ReadyCheck>,
    pub ready_deadline: Option<Millis>,
    pub deadline: Option<Millis>,
    pub drain: Option<Millis>,
    pub max_attempts: u32,
    pub max_failed_slots: Option<u32>,
    pub keep_on_rollback: Option<bool>,
    pub job: Option<bool>,
    pub canary: Option<Canary>,
    /// Without Compose's three.
    pub hooks: Hooks,
}

pub fn read(reader: &mut Reader) -> Own {
    let service = reader.node;
    if let Some(bundle) = service.at("x-rollwright.bundle") {
        check_bundle(reader, bundle);
    }
    Own {
        data: service.bool_at("x-rollwright.data").unwrap_or(false),
        ready: ready(reader),
        ready_deadline: reader.time_limit("x-rollwright.ready_deadline"),
        deadline: reader.time_limit("x-rollwright.deadline"),
        drain: reader.duration("x-rollwright.drain"),
        max_attempts: reader.count("x-rollwright.max_attempts", 1).unwrap_or(1),
        max_failed_slots: reader.count("x-rollwright.max_failed_slots", 1),
        keep_on_rollback: service.bool_at("x-rollwright.keep_on_rollback"),
        job: service.bool_at("x-rollwright.job"),
        canary: canary::of_service(reader),
        hooks: hooks::own(reader),
    }
}

fn check_bundle(reader: &mut Reader, bundle: &Node) {
    let Some(folder) = bundle.text() else { return };
    let cause = match Path::new(folder).metadata() {
        Ok(found) if found.is_dir() => None,
        Ok(_) => Some("is not a folder".to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Some("does not exist".to_owned()),
        Err(error) => Some(format!("cannot be read: {error}")),
    };
    if let Some(cause) = cause {
        let hint = "name a folder, relative to the file that this line is in";
        reader.diagnostics.error(bundle.place(), format!("the bundle {} {cause}", bundle.quoted()), hint);
    } else if !is_process(reader.node) && !reader.node.at("x-rollwright.driver").is_some_and(Node::is_invalid)
    {
        reader.diagnostics.error(
            bundle.key_span(),
            "only a process can have a bundle",
            "add `driver: process` beside it",
        );
    }
}

fn ready(reader: &mut Reader) -> Option<ReadyCheck> {
    let ready = reader.node.at("x-rollwright.ready")?;
    if ready.is_invalid() || ready.children().any(Node::is_invalid) {
        return None;
    }
    let http = match (ready.get("http"), ready.bool_at("tcp") == Some(true)) {
        (Some(path), false) if path.text().is_some_and(is_request_target) => path.text().map(str::to_owned),
        (Some(path), false) => {
            let hint = "start it with `/`, leave out any `#fragment`, and percent-encode spaces and other special characters";
            return reader.refuse(
                path,
                format!("{} is not a path that can be requested", path.quoted()),
                hint,
            );
        }
        (None, true) => None,
        _ => {
            return reader.refuse(
                ready,
                "`ready` needs exactly one check",
                "write `{http: /health}` or `{tcp: true}`",
            );
        }
    };
    let targets = ports::tcp_targets(reader.node)?;
    let port = match ready.get("port") {
        Some(port) => targets.iter().find(|target| port.int() == Some((**target).into())).or_else(|| {
            let message =
                format!("{} is not a TCP target in this service's `ports` or `expose`", port.quoted());
            reader.refuse(port, message, "name the service's own port, which is the last number in `8080:80`")
        }),
        None => targets.first().or_else(|| {
            reader.refuse(ready, "`ready` has no port to check", "add a TCP port to `ports` or `expose`")
        }),
    };
    Some(ReadyCheck { port: *port?, http })
}

/// A path with an optional query, in the characters that RFC 3986 allows there.
fn is_request_target(text: &str) -> bool {
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    text.starts_with('/')
        && text.len() <= 8_000
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&b))
        && text.split('%').skip(1).all(is_escape)
}
