//! A node's key, its certificate and the cluster's CA.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::{PeerCertificate, TlsError, provider};

const ALPN_H2: &[u8] = b"h2";

/// It has no `Debug`, as it holds the key.
pub struct Identity {
    pem: String,
    certificate: CertificateDer<'static>,
    authority: CertificateDer<'static>,
    own: PeerCertificate,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Identity {
    /// From the key, the certificate and the CA's certificate, in this order.
    pub fn from_pem(pem: &str) -> Result<Self, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| TlsError::Missing("the key"))?;
        let mut certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
        let mut next = |what| certificates.next().and_then(Result::ok).ok_or(TlsError::Missing(what));
        let (certificate, authority) = (next("the certificate")?, next("the CA's certificate")?);
        let own = PeerCertificate::parse(&certificate)?;

        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;
        let roots = Arc::new(roots);
        // The CA's certificate is sent too, for those who know only its digest.
        let chain = vec![certificate.clone(), authority.clone()];
        let shown = Arc::new(SingleCertAndKey::from(CertifiedKey::from_der(chain, key, &provider())?));

        // No session is resumed, since that would skip the check of a certificate's dates.
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots.clone())
            .with_client_cert_resolver(shown.clone());
        (client.resumption, client.alpn_protocols) = (Resumption::disabled(), vec![ALPN_H2.to_vec()]);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(shown);
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        server.alpn_protocols = vec![ALPN_H2.to_vec(), b"http/1.1".to_vec()];
        let (client, server) = (Arc::new(client), Arc::new(server));
        Ok(Self { pem: pem.to_owned(), certificate, authority, own, client, server })
    }

    /// With the key.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    /// The CA's certificate.
    pub fn authority(&self) -> &CertificateDer<'static> {
        &self.authority
    }

    /// What others see of this node.
    pub fn own(&self) -> &PeerCertificate {
        &self.own
    }

    /// Shows the certificate, trusts only the CA, and offers h2.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.client.clone()
    }

    /// Asks for a certificate of the CA, and offers h2 and HTTP/1.1.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        self.server.clone()
    }
}
