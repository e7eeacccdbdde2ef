//! The webhook's own certificate: made by whichever replica finds it wanting, and shared through a Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use super::call::{Complaint, Failure, RETRY, call};
use super::{Context, webhook};
use crate::client;

const SECRET: &str = "rollwright-webhook";
const SERVICE: &str = "rollwright";
const CONFIGURATION: &str = "rollwright";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFE_DAYS: u32 = 365;
const RENEW_DAYS_AHEAD: u32 = 90;
/// Applying the manifests again can empty the Secret or the `caBundle`, and RBAC lets us watch neither.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Where the API server reaches a webhook outside the cluster.
pub struct Address {
    url: String,
    host: String,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let uri: hyper::Uri = text.parse().ok()?;
        let is_plain = uri.query().is_none() && !text.contains(['@', '#']);
        let host = uri.host().filter(|_| is_plain && uri.scheme_str() == Some("https"))?;
        let base = text.trim_end_matches('/').trim_end_matches(webhook::PATH);
        Some(Self { url: format!("{base}{}", webhook::PATH), host: host.trim_matches(['[', ']']).to_owned() })
    }
}

/// The certificate that handshakes get.
#[derive(Debug, Default)]
pub struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Served {
    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = rustls::ServerConfig::builder_with_provider(Arc::new(provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(builder.with_cert_resolver(self)).into())
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// The Secret's data.
#[derive(Default)]
struct Stored(BTreeMap<String, ByteString>);

impl Stored {
    fn text(&self, key: &str) -> &str {
        self.0.get(key).and_then(|bytes| str::from_utf8(&bytes.0).ok()).unwrap_or_default()
    }

    fn names(&self) -> BTreeSet<String> {
        self.text("names").split_whitespace().map(str::to_owned).collect()
    }

    fn key(&self) -> Option<CertifiedKey> {
        let certificate = CertificateDer::from_pem_slice(self.text("tls.crt").as_bytes()).ok()?;
        let key = PrivateKeyDer::from_pem_slice(self.text("tls.key").as_bytes()).ok()?;
        CertifiedKey::from_der(vec![certificate], key, &provider()).ok()
    }

    fn is_fit(&self, names: &BTreeSet<String>, now: SystemTime) -> bool {
        let expires = self.text("not-after").parse::<jiff::Timestamp>();
        expires.is_ok_and(|expires| now + DAY * RENEW_DAYS_AHEAD < SystemTime::from(expires))
            && self.names().is_superset(names)
            && self.text("ca.crt").contains(self.text("tls.crt"))
            && self.key().is_some()
    }

    /// It keeps the names and the trust of this one, which other replicas serve until they look again.
    fn successor(&self, names: &BTreeSet<String>, now: SystemTime) -> Result<Self, rcgen::Error> {
        let names: Vec<_> = self.names().union(names).cloned().collect();
        let expires = now + DAY * LIFE_DAYS;
        let mut params = rcgen::CertificateParams::new(names.clone())?;
        let subject = format!("rollwright webhook {:08x}", fastrand::u32(..));
        params.distinguished_name.push(rcgen::DnType::CommonName, subject);
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) = ((now - DAY).into(), expires.into());
        let key = rcgen::KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        let previous = if self.key().is_some() { self.text("tls.crt") } else { "" };
        let data = [
            ("ca.crt", format!("{certificate}{previous}")),
            ("tls.crt", certificate),
            ("tls.key", key.serialize_pem()),
            ("names", names.join(" ")),
            ("not-after", format!("{:.0}", jiff::Timestamp::try_from(expires).unwrap_or_default())),
        ];
        Ok(Self(data.map(|(key, text)| (key.to_owned(), ByteString(text.into_bytes()))).into()))
    }
}

pub struct Keeper {
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    names: BTreeSet<String>,
    url: Option<String>,
    served: Arc<Served>,
    has_registered: bool,
}

impl Keeper {
    pub fn new(
        client: &kube::Client,
        namespace: &str,
        address: Option<Address>,
        served: Arc<Served>,
    ) -> Self {
        let (url, host) = address.map(|address| (address.url, address.host)).unzip();
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            configurations: Api::all(client.clone()),
            names: host.into_iter().chain([format!("{SERVICE}.{namespace}.svc")]).collect(),
            url,
            served,
            has_registered: false,
        }
    }

    pub async fn keep(mut self, context: Arc<Context>) {
        let (mut backoff, mut complaint) = (RETRY, Complaint::default());
        loop {
            let pause = match self.look().await {
                Ok(()) => {
                    context.metrics.lacks_certificate.set(false);
                    backoff.reset();
                    complaint.withdraw();
                    LOOK_EVERY
                }
                Err(Failure::Conflict) => backoff.after_failure(),
                Err(failure) => {
                    complaint.make(format!("cannot put the webhook's certificate in place: {failure}"));
                    backoff.after_failure()
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn look(&mut self) -> Result<(), Failure> {
        // Read before the Secret, so that an older bundle cannot be written over a newer one.
        let configuration = call(self.configurations.get(CONFIGURATION)).await?;
        let secret = call(self.secrets.get(SECRET)).await?;
        let (mut stored, now) = (Stored(secret.data.unwrap_or_default()), SystemTime::now());
        if !stored.is_fit(&self.names, now) {
            stored = stored.successor(&self.names, now).map_err(|error| Failure::Other(error.to_string()))?;
            let version = secret.metadata.resource_version;
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": stored.0}));
            call(self.secrets.patch(SECRET, &params(), &patch)).await?;
            tracing::info!("made a certificate for the webhook, good until {}", stored.text("not-after"));
        }
        self.register(configuration, stored.text("ca.crt")).await?;
        *self.served.0.write().unwrap_or_else(PoisonError::into_inner) = stored.key().map(Arc::new);
        self.has_registered = true;
        Ok(())
    }

    async fn register(&self, found: MutatingWebhookConfiguration, bundle: &str) -> Result<(), Failure> {
        let mut changes = Vec::new();
        for hook in found.webhooks.iter().flatten() {
            let mut wanted = hook.client_config.clone();
            wanted.ca_bundle = Some(ByteString(bundle.into()));
            // Of replicas with different URLs the latest keeps it, or they would take turns for ever.
            if self.url.is_some() && (!self.has_registered || wanted.url.is_none()) {
                (wanted.url, wanted.service) = (self.url.clone(), None);
            }
            if wanted != hook.client_config {
                let to = json!({"caBundle": wanted.ca_bundle, "url": wanted.url, "service": wanted.service});
                changes.push(json!({"name": hook.name, "clientConfig": to}));
            }
        }
        if !changes.is_empty() {
            let version = found.metadata.resource_version;
            let patch =
                Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "webhooks": changes}));
            call(self.configurations.patch(CONFIGURATION, &params(), &patch)).await?;
        }
        Ok(())
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(client::FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(name: &str) -> BTreeSet<String> {
        [name.to_owned()].into()
    }

    #[test]
    fn a_certificate_is_renewed_before_it_expires_and_the_old_one_stays_trusted() {
        let (now, names) = (SystemTime::now(), names("a.svc"));
        assert!(!Stored::default().is_fit(&names, now));
        let first = Stored::default().successor(&names, now).unwrap();
        assert!(first.is_fit(&names, now + DAY * 270));
        let later = now + DAY * 280;
        assert!(!first.is_fit(&names, later));
        let second = first.successor(&names, later).unwrap();
        assert!(second.is_fit(&names, later));
        assert!(second.text("ca.crt").contains(first.text("tls.crt")));
        assert!(!second.successor(&names, later).unwrap().text("ca.crt").contains(first.text("tls.crt")));
    }

    #[test]
    fn replicas_with_different_names_settle_on_one_certificate() {
        let (now, one, other) = (SystemTime::now(), names("a.svc"), names("127.0.0.1"));
        let first = Stored::default().successor(&one, now).unwrap();
        assert!(!first.is_fit(&other, now));
        let second = first.successor(&other, now).unwrap();
        assert!(second.is_fit(&one, now) && second.is_fit(&other, now));
    }

    #[test]
    fn an_address_is_https_and_ends_in_the_path() {
        for text in ["https://[::1]:9443", "https://[::1]:9443/", "https://[::1]:9443/mutate-statefulsets"] {
            let Address { url, host } = Address::parse(text).unwrap();
            assert_eq!((url.as_str(), host.as_str()), ("https://[::1]:9443/mutate-statefulsets", "::1"));
        }
        for text in ["http://a", "a:1", "https://u:p@a", "https://a/?b", ""] {
            assert!(Address::parse(text).is_none(), "{text}");
        }
    }
}
