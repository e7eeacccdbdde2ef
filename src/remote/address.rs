//! `ssh://[USER@]HOST[:PORT]`.

use std::fmt;
use std::net::Ipv6Addr;

/// Its parts hold nothing that `ssh` could take for an option, nor that a shell would read: the user's
/// `ProxyCommand` gets them unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    user: Option<String>,
    host: String,
    port: Option<u16>,
}

impl Address {
    /// Takes what follows `ssh://`. The error repeats none of it, as it may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.strip_suffix('/').unwrap_or(text);
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        if user.is_some_and(|user| user.contains(':')) {
            return Err("it holds a password, and only a key or ssh's own prompt can log in");
        } else if user.is_some_and(|user| !is_name(user, "._-@")) {
            return Err("the user must be letters, digits and `._-@`, and not begin with `-`");
        } else if place.contains(['/', '?', '#']) {
            return Err("nothing may follow the host and port");
        }
        let (host, port) = match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => (host, port),
            _ => match place.split_at(place.find(':').unwrap_or(place.len())) {
                (host, port) if is_name(host, "._-") => (host, port),
                _ => return Err("the host must be a name, an IPv4 address, or an IPv6 address in brackets"),
            },
        };
        let number = || port.strip_prefix(':')?.parse().ok().filter(|number| *number > 0);
        let port =
            (!port.is_empty()).then(|| number().ok_or("the port must be from 1 to 65535")).transpose()?;
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// What is left out is up to the user's ssh config.
    pub fn arguments(&self) -> Vec<String> {
        let user = self.user.iter().flat_map(|user| ["-l".to_owned(), user.clone()]);
        let port = self.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]);
        user.chain(port).chain(["--".to_owned(), self.host.clone()]).collect()
    }
}

fn is_name(text: &str, marks: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ssh://")?;
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        if self.host.contains(':') { write!(f, "[{}]", self.host) } else { f.write_str(&self.host) }?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_becomes_an_argument_of_its_own() {
        for (text, arguments) in [
            ("prod", "-- prod"),
            ("deploy@web-1.example:2222", "-l deploy -p 2222 -- web-1.example"),
            ("ann@corp.example@[2001:db8::1]:22", "-l ann@corp.example -p 22 -- 2001:db8::1"),
        ] {
            let address = Address::parse(&format!("{text}/")).unwrap();
            assert_eq!(address.arguments().join(" "), arguments);
            assert_eq!(address.to_string(), format!("ssh://{text}"));
        }
    }

    #[test]
    fn nothing_passes_that_ssh_or_a_shell_would_interpret() {
        let texts = [
            "",
            "-oProxyCommand=x",
            "-F",
            "-l@host",
            "a b@host",
            "$(id)@host",
            "@host",
            "`id`",
            "a;b",
            "a\nb",
            "%h",
            "me:secret@host",
            "host:",
            "host:0",
            "host:65536",
            "host:22:22",
            "host/path",
            "host?x",
            "::1",
            "[-x]",
            "[::1]x",
        ];
        for text in texts {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
