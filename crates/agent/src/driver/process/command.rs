//! The variables of a process, and their expansion in its command.

use std::collections::BTreeMap;

use model::spec::Launch;

const BASE: [(&str, &str); 3] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/"),
    ("LANG", "C.UTF-8"),
];

pub fn base_environment(own: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let value = |name, fallback: &str| own(name).filter(|value| !value.is_empty()).unwrap_or(fallback.into());
    BASE.into_iter().map(|(name, fallback)| (name.into(), value(name, fallback))).collect()
}

pub fn port_variables(launch: &Launch, ports: &BTreeMap<u16, u16>) -> BTreeMap<String, String> {
    let first = launch.ports.first().map(|port| &port.target).or(launch.expose.first());
    let first = first.and_then(|target| ports.get(target)).map(|port| ("PORT".into(), port.to_string()));
    ports.iter().map(|(target, port)| (format!("PORT_{target}"), port.to_string())).chain(first).collect()
}

/// Replaces `$NAME` and `${NAME}` for these variables, and leaves all else as it is.
pub fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(|| {
                piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                )
            });
        match variables.get(name) {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_port_variables_are_expanded() {
        let variables = [("PORT", "11"), ("PORT_80", "22")].map(|(k, v)| (k.into(), v.into())).into();
        assert_eq!(expand(":$PORT/${PORT}x$PORT_80é${PORT_80}$PORT", &variables), ":11/11x22é2211");
        for word in [
            "",
            "$",
            "$$",
            "$PORTAL",
            "$PORT_81",
            "$PORT_800",
            "${PORT",
            "${PORT:-1}",
            "$HOME",
            "PORT",
            "${}",
        ] {
            assert_eq!(expand(word, &variables), word);
        }
    }

    #[test]
    fn a_daemon_without_an_environment_still_gives_a_base() {
        let base =
            base_environment(|name| (name != "PATH").then(|| if name == "HOME" { "/h" } else { "" }.into()));
        assert_eq!((&*base["HOME"], &*base["LANG"]), ("/h", "C.UTF-8"));
        assert!(base["PATH"].contains("/usr/bin"));
    }
}
