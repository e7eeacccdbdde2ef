//! A node's identity, the TLS set-up that all connections share, and a client for users' own servers.

mod file;
pub mod http;
mod identity;
mod peer;
mod plain;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use file::IdentityFile;
pub use identity::Identity;
pub use peer::{MANAGER_NAME, PeerCertificate, key_digest, node_name};
pub use plain::client_config;

/// No message quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {source}", file.display())]
    Read { file: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", file.display())]
    Write { file: PathBuf, source: io::Error },
    #[error("cannot use {}: {source}", file.display())]
    Content { file: PathBuf, source: Box<TlsError> },
    #[error("{0} is missing, or is not valid PEM")]
    Missing(&'static str),
    #[error("the certificate is malformed")]
    Malformed,
    #[error("the certificate names no node")]
    NoNode,
    #[error("this machine has no root certificate to trust it by")]
    NoRoots,
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // The default starts with P-384, which would be most of the work when all nodes dial a new leader.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}
