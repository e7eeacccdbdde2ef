//! A webhook's URL, signing secret and headers, and one request to it. No text from here repeats any of them.

#[cfg(test)]
mod format_1;

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use axum::http::{Request, Response, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use model::api::ApiError;
use model::canary_rules::{FIELD_BYTES, HEADERS, header_name_fault, header_value_fault, url_fault};
use model::webhook::WebhookAttempt;
use model::{Millis, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use store::Vault;

use super::message::Message;

const ANSWER_WITHIN: Millis = Millis::seconds(15);
const AGENT: &str = concat!("rollwright/", env!("CARGO_PKG_VERSION"));
const OWN_HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];

/// It has no `Debug`, so that it cannot be logged.
#[derive(Serialize, Deserialize)]
pub(super) struct Receiver {
    pub url: String,
    pub signing_secret: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// A [`Receiver`] as it is stored: encrypted, and in base64.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sealed(String);

#[derive(Clone)]
pub(super) struct Outcome {
    pub attempt: WebhookAttempt,
    /// How long the receiver has asked to be left alone.
    pub retry_after: Duration,
}

impl Receiver {
    pub fn check(&self) -> Result<(), ApiError> {
        if let Err(fault) = parse(&self.url) {
            return Err(ApiError::refused(format!("cannot use the webhook's URL: {fault}")));
        }
        if self.signing_secret.as_deref().is_some_and(|secret| signer(secret).is_none()) {
            return Err(ApiError::refused("the signing secret is not `whsec_` and 24 to 64 bytes in base64")
                .hint("make one with: echo \"whsec_$(head -c 32 /dev/urandom | base64)\""));
        }
        if self.headers.len() > HEADERS {
            return Err(ApiError::refused(format!("a webhook may have {HEADERS} headers at most")));
        }
        for (name, value) in &self.headers {
            // A name that is no word may be a part of a secret.
            let is_word = axum::http::HeaderName::try_from(name).is_ok();
            let is_ours = OWN_HEADERS.iter().any(|own| own.eq_ignore_ascii_case(name));
            let fault = header_name_fault(name).or(is_ours.then_some("rollwright sets it itself"));
            if let Some(fault) = fault.or_else(|| header_value_fault(value)) {
                let which = if is_word { format!("the header {name:.100}") } else { "a header".to_owned() };
                return Err(ApiError::refused(format!("cannot use {which}: {fault}")));
            }
        }
        Ok(())
    }

    /// Enough of the URL to know it by.
    pub fn shown(&self) -> String {
        let Ok(url) = parse(&self.url) else { return String::new() };
        let scheme = url.scheme_str().unwrap_or_default();
        let server = url.authority().map_or("", |authority| authority.as_str());
        match secret_label(&url) {
            Some(label) => format!("{scheme}://{}", server.replacen(label, "...", 1)),
            None => format!("{scheme}://{server}/..."),
        }
    }

    pub fn seal(&self, vault: &Vault) -> Result<Sealed, ApiError> {
        let plain = serde_json::to_vec(self).map_err(ApiError::internal)?;
        Ok(Sealed(BASE64_STANDARD.encode(vault.seal(&plain).map_err(ApiError::internal)?)))
    }

    /// The answer's body is never read: it may be endless, or echo the URL.
    async fn post(&self, message: &Message) -> Result<Response<()>, String> {
        let url = parse(&self.url)?;
        let target = url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path()));
        let seconds = Timestamp::now().0 / 1000;
        let [id, timestamp, signature] = OWN_HEADERS;
        let mut head = Request::post(target)
            .header(HOST, url.authority().map_or("", |authority| authority.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .header(id, &message.id)
            .header(timestamp, seconds);
        if let Some(signer) = self.signing_secret.as_deref().and_then(signer) {
            head = head.header(signature, sign(signer, message, seconds));
        }
        if !self.headers.keys().any(|name| name.eq_ignore_ascii_case(USER_AGENT.as_str())) {
            head = head.header(USER_AGENT, AGENT);
        }
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        let request = head.body(message.body.clone().into()).map_err(|_| "a header is not valid")?;
        let exchange = tls::http::send(&url, request, |answer| std::future::ready(answer.map(drop)));
        match tokio::time::timeout(ANSWER_WITHIN.into(), exchange).await {
            Ok(answer) => answer.map_err(|error| no_answer(&url, &error.0)),
            Err(_) => Err(format!("no answer within {ANSWER_WITHIN}")),
        }
    }
}

impl Sealed {
    fn open(&self, vault: &Vault) -> Option<Receiver> {
        serde_json::from_slice(&vault.unseal(&BASE64_STANDARD.decode(&self.0).ok()?).ok()?).ok()
    }

    pub async fn send(&self, vault: &Vault, message: &Message) -> Outcome {
        let answer = match self.open(vault) {
            Some(receiver) => receiver.post(message).await,
            None => Err("its URL was stored with another key; use `webhook add --replace`".to_owned()),
        };
        let status = answer.as_ref().ok().map(Response::status);
        let retry_after = answer.as_ref().ok().and_then(|answer| answer.headers().get(RETRY_AFTER));
        let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        Outcome {
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
            attempt: WebhookAttempt {
                id: message.id.clone(),
                at: Timestamp::now(),
                delivered: status.is_some_and(|status| status.is_success()),
                status: status.map(|status| status.as_u16()),
                result: answer.map_or_else(|why| why, |answer| describe(answer.status())),
            },
        }
    }
}

/// With no path, the secret may be the first label of the host. This is that label and its dot.
fn secret_label(url: &Uri) -> Option<&str> {
    let host = url.host().filter(|_| url.path() == "/" && url.query().is_none())?;
    let has_subdomain = host.matches('.').count() > 1 && host.contains(char::is_alphabetic);
    host.split_inclusive('.').next().filter(|_| has_subdomain)
}

/// The refusal of a certificate names the host.
fn no_answer(url: &Uri, cause: &str) -> String {
    let cause = secret_label(url).map_or(cause.to_owned(), |label| cause.replace(label, "..."));
    format!("no answer: {cause:.300}")
}

fn describe(status: StatusCode) -> String {
    if status.is_redirection() { format!("{status}, which is not followed") } else { status.to_string() }
}

fn parse(url: &str) -> Result<Uri, &'static str> {
    if url.len() > FIELD_BYTES {
        return Err("it is too long");
    } else if url.contains('#') {
        return Err("it has a fragment; write `#` as %23");
    }
    let base = url.split_once('?').map_or(url, |(base, _)| base);
    url_fault(base).map_or_else(|| url.parse().map_err(|_| "its query is not valid"), Err)
}

fn signer(secret: &str) -> Option<Hmac<Sha256>> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    Hmac::new_from_slice(&key).ok().filter(|_| (24..=64).contains(&key.len()))
}

/// As Standard Webhooks has it.
fn sign(signer: Hmac<Sha256>, message: &Message, seconds: u64) -> String {
    let signed = signer.chain_update(format!("{}.{seconds}.{}", message.id, message.body));
    format!("v1,{}", BASE64_STANDARD.encode(signed.finalize().into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_part_of_a_url_is_not_shown() {
        for (url, shown) in [
            ("https://hooks.slack.com/services/T0/B0/hush", "https://hooks.slack.com/..."),
            ("https://chat.example.com?key=hush", "https://chat.example.com/..."),
            ("https://hush.hooks.example.com/", "https://...hooks.example.com"),
            ("http://127.0.0.1:9000", "http://127.0.0.1:9000/..."),
            ("http://[::1]:9000/hush", "http://[::1]:9000/..."),
        ] {
            let receiver = Receiver { url: url.to_owned(), signing_secret: None, headers: BTreeMap::new() };
            assert_eq!((receiver.check(), receiver.shown().as_str()), (Ok(()), shown));
        }
    }

    #[test]
    fn an_error_names_no_more_of_the_host_than_is_shown() {
        let cause = r#"certificate not valid for name "hush.hooks.example.com""#;
        let told = |url| no_answer(&parse(url).unwrap(), cause);
        assert!(told("https://hush.hooks.example.com").ends_with(r#"for name "...hooks.example.com""#));
        assert!(told("https://hush.hooks.example.com/key").ends_with(cause));
    }
}
