//! Who is believed on the control port. Nodes among themselves use the configurations of `tls`.

use std::sync::Arc;

use model::Digest;
use model::api::ApiError;
use rcgen::{CertificateParams, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    ServerConfig, SignatureScheme,
};
use store::Blobs;
use tls::{Identity, PeerCertificate, provider};

pub(crate) const JOIN_AGAIN: &str =
    "run `rollwright node join` on that node again, with a new token; it keeps its name and its slots";

pub(crate) fn pin_of(identity: &Identity) -> Digest {
    Blobs::digest(identity.authority())
}

/// The handshake proves only that a client has the key of the certificate it shows, if it shows one.
/// `verify` does the rest for each request. So a certificate cannot outlast its dates on an open
/// connection, a refusal can say why, and a machine that joins can prove that its key is its own.
pub(crate) fn server_config(identity: &Identity) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(KeyHolder))
        .with_cert_resolver(identity.server_config().cert_resolver.clone());
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}

/// Whether the CA issued it and it is valid now. Only the leader knows whether its node still belongs.
pub(crate) fn verify(own: &Identity, shown: &CertificateDer<'_>) -> Result<PeerCertificate, ApiError> {
    let roots = roots(own.authority()).map_err(ApiError::internal)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
    match verifier.map_err(ApiError::internal)?.verify_client_cert(shown, &[], UnixTime::now()) {
        Ok(_) => PeerCertificate::parse(shown).map_err(ApiError::refused),
        Err(error) => {
            let refusal = ApiError::refused(format!("the node's certificate {}", explain(&error)));
            Err(if has_expired(&error) { refusal.hint(JOIN_AGAIN) } else { refusal })
        }
    }
}

/// What is wrong with a certificate, to follow its name.
pub(crate) fn explain(error: &Error) -> &'static str {
    use CertificateError::{NotValidForName, NotValidForNameContext, NotValidYet, NotValidYetContext};
    match error {
        _ if has_expired(error) => "has expired",
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "is not valid yet: a clock is wrong"
        }
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => "is not a manager's",
        _ => "is not from this cluster's CA",
    }
}

fn has_expired(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. })
    )
}

/// Trusts the CA that has this digest. With `key`, it shows a certificate of its own making for that key.
pub(crate) fn pinned_config(pin: &Digest, key: Option<&KeyPair>) -> Result<Arc<ClientConfig>, Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedAuthority(pin.clone())));
    let mut config = match key {
        Some(key) => {
            let made = CertificateParams::default().self_signed(key);
            let made = made.map_err(|error| Error::General(error.to_string()))?;
            builder.with_client_auth_cert(
                vec![made.into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    // A manager's traffic port shows the same certificate. It turns this down in the handshake, before a
    // token is sent, while the control port takes no notice of it.
    config.alpn_protocols = vec![b"rollwright-control".to_vec()];
    Ok(Arc::new(config))
}

fn roots(authority: &CertificateDer<'_>) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone())?;
    Ok(Arc::new(roots))
}

/// The part that both verifiers leave to rustls: the other end has the key of the certificate it shows.
macro_rules! usual_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, certificate, signed, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct KeyHolder;

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    usual_signatures!();
}

#[derive(Debug)]
struct PinnedAuthority(Digest);

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority =
            chain.iter().find(|each| Blobs::digest(each) == self.0).ok_or(CertificateError::UnknownIssuer)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(authority)?, provider()).build();
        verifier.map_err(|error| Error::General(error.to_string()))?.verify_server_cert(
            shown,
            &[],
            name,
            &[],
            now,
        )
    }

    usual_signatures!();
}
