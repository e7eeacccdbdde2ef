//! What a certificate says about its holder.

use model::{Digest, NodeId};
use rustls::pki_types::CertificateDer;
use sha2::{Digest as _, Sha256};

use crate::TlsError;

/// The DNS name that only a manager's certificate has.
pub const MANAGER_NAME: &str = "manager.rollwright";

/// The DNS name in a node's certificate.
pub fn node_name(node: NodeId) -> String {
    format!("node-{node}.rollwright")
}

/// The SHA-256 of a SubjectPublicKeyInfo in DER, as in `Contact::key`.
pub fn key_digest(public_key: &[u8]) -> Digest {
    <[u8; 32]>::from(Sha256::digest(public_key)).into()
}

/// It can be believed once a handshake has verified the certificate and `key` is the one on record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    pub node: NodeId,
    pub key: Digest,
    pub is_manager: bool,
}

impl PeerCertificate {
    pub fn parse(certificate: &CertificateDer<'_>) -> Result<Self, TlsError> {
        let parsed = webpki::EndEntityCert::try_from(certificate).map_err(|_| TlsError::Malformed)?;
        let number = |name: &str| name.strip_prefix("node-")?.strip_suffix(".rollwright")?.parse().ok();
        let node = parsed.valid_dns_names().find_map(number).map(NodeId).ok_or(TlsError::NoNode)?;
        let is_manager = parsed.valid_dns_names().any(|name| name == MANAGER_NAME);
        Ok(Self { node, key: key_digest(&parsed.subject_public_key_info()), is_manager })
    }

    /// Of the other end of a connection. `None` if it showed no node's certificate.
    pub fn of(connection: &rustls::CommonState) -> Option<Self> {
        Self::parse(connection.peer_certificates()?.first()?).ok()
    }
}
