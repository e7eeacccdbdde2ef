//! What the command line says about `--server https://`: the managers, the token, and which verbs work there.

use std::io::Read;
use std::net::Ipv6Addr;

use cluster::Token;

use crate::args::{Common, DaemonVerb, Verb};
use crate::daemon::CONTROL_PORT;
use crate::error::Error;
use crate::target::{self, variable};

pub const SCHEME: &str = "https://";
const TOKEN_FILE_BYTES: u64 = 4096;

/// Reads `HOST[:PORT][,HOST[:PORT]..]`. An error does not repeat it, as it may hold a password.
pub fn addresses(list: &str) -> Result<Vec<String>, Error> {
    let all =
        list.split(',').map(|each| address(each.strip_prefix(SCHEME).unwrap_or(each).trim_end_matches('/')));
    all.collect::<Option<_>>().ok_or_else(|| {
        Error::refused("cannot use the server's URL")
            .hint("write https://HOST:PORT[,HOST:PORT..]; the token goes in ROLLWRIGHT_TOKEN or --token-file")
    })
}

/// `HOST[:PORT]`, with its port filled in.
pub fn address(text: &str) -> Option<String> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)?),
        None => (text, CONTROL_PORT),
    };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b)),
    };
    is_host.then(|| format!("{host}:{port}"))
}

/// From `--token-file`, or else from the environment.
pub fn token(common: &Common) -> Result<Option<Token>, Error> {
    let (text, source) = match (&common.token_file, variable("ROLLWRIGHT_TOKEN")) {
        (Some(path), _) => {
            let mut text = Vec::new();
            let read =
                std::fs::File::open(path).and_then(|file| file.take(TOKEN_FILE_BYTES).read_to_end(&mut text));
            read.map_err(|cause| {
                Error::refused(format!("cannot read the token from {}: {cause}", path.display()))
            })?;
            (String::from_utf8_lossy(&text).into_owned(), path.display().to_string())
        }
        (None, Some(text)) => (text.to_string_lossy().into_owned(), "ROLLWRIGHT_TOKEN".to_owned()),
        (None, None) => return Ok(None),
    };
    text.parse().map(Some).map_err(|cause| Error::refused(format!("cannot use {source}: {cause}")))
}

/// Refuses a verb that needs more than a token gives.
pub fn admit(common: &Common, verb: &Verb) -> Result<(), Error> {
    let is_about_the_machine = match verb {
        Verb::Daemon(DaemonVerb::Status | DaemonVerb::Run) => false,
        Verb::Daemon(_) | Verb::Doctor | Verb::Eject(_) => true,
        Verb::Up(up) => up.selection.adopt,
        Verb::Plan(plan) => plan.selection.adopt,
        Verb::Cluster(verb) => verb.is_about_the_machine(),
        Verb::Node(verb) => verb.is_about_the_machine(),
        _ => false,
    };
    let is_https = target::server(common).is_some_and(|server| server.to_string_lossy().starts_with(SCHEME));
    if is_https && matches!(verb, Verb::Webhook(_)) {
        return Err(Error::refused("no token may see or change the webhooks")
            .hint("run this on a manager, or with --server ssh://MANAGER"));
    }
    if is_about_the_machine && is_https {
        return Err(Error::refused(
            "this works on one machine, and an https:// server stands for a whole cluster",
        )
        .hint(
            "run it on that machine with neither --server nor ROLLWRIGHT_SERVER, or use --server ssh://HOST",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn managers_are_listed_by_host_and_port() {
        let read = addresses("a.example,https://10.0.0.2:1/,[::1],[::2]:9").unwrap();
        assert_eq!(read, ["a.example:7420", "10.0.0.2:1", "[::1]:7420", "[::2]:9"]);
        for list in ["", "a,", "a:0", "a:70000", "a/v1", "::1", "[a]:1", "me:hunter2@a:1"] {
            let error = addresses(list).unwrap_err();
            assert!(!error.message.contains("hunter2"), "{list}");
        }
    }
}
