//! Keeps other sites out. Other users of the machine can forge any header, and are kept out by the key.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const ON_EVERY_ANSWER: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn guard(request: Request, next: Next) -> Response {
    let mut response = match check(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, format!("{why}\n")).into_response(),
    };
    for (name, value) in ON_EVERY_ANSWER {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").filter(|host| is_loopback(host));
    let host = host.ok_or("the dashboard answers only as 127.0.0.1, [::1] or localhost")?;
    let only_reads = matches!(*method, Method::GET | Method::HEAD);
    let is_own_origin =
        header("origin").map_or(only_reads, |origin| origin.strip_prefix("http://") == Some(host));
    // A link may lead here from anywhere: what it opens holds no data until the script has shown the key.
    let follows_link = only_reads && header("sec-fetch-dest") == Some("document");
    // Another port of this host is `same-site`.
    let is_own_site = follows_link || matches!(header("sec-fetch-site"), None | Some("same-origin" | "none"));
    if is_own_origin && is_own_site {
        Ok(())
    } else {
        Err("the dashboard takes requests only from its own pages")
    }
}

/// Another name may have been pointed at this machine by whoever owns it. Any port will do, as `ssh -L` changes it.
fn is_loopback(host: &str) -> bool {
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    matches!(without_port.map_or(host, |(name, _)| name), "127.0.0.1" | "[::1]" | "localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_loopback_are_its_host() {
        for host in ["127.0.0.1:7000", "localhost:1", "localhost", "[::1]:80", "[::1]"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in
            ["", "shop.example:7000", "localhost.example", "a.localhost:1", "localhost:1@a", "0.0.0.0:1"]
        {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
