//! A node's own key, and the little that is read out of a certificate beyond what `tls` reads.

use std::path::Path;

use model::Timestamp;
use model::api::ApiError;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm};
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use tls::{Identity, IdentityFile};
use yasna::{ASN1Result, BERReader};

/// An uncompressed point of P-256.
const POINT_BYTES: usize = 65;

/// That of a certificate which a handshake has shown, so its holder has the private key.
pub(crate) struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn of(certificate: &CertificateDer<'_>) -> Result<Self, ApiError> {
        let info =
            ParsedCertificate::try_from(certificate).map_err(ApiError::refused)?.subject_public_key_info();
        let key = Self(info[info.len().saturating_sub(POINT_BYTES)..].to_vec());
        match key.subject_public_key_info() == *info {
            true => Ok(key),
            false => Err(ApiError::refused("a node's key must be ECDSA on the curve P-256")),
        }
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

/// From when to when it is valid.
pub(crate) fn dates(certificate: &CertificateDer<'_>) -> Result<(Timestamp, Timestamp), ApiError> {
    let fields = |der: &[u8]| yasna::parse_der(der, |all| all.collect_sequence_of(|field| field.read_der()));
    let read = || {
        let signed = fields(certificate).ok()?;
        // After the version, the serial number, the algorithm and the issuer.
        let validity = fields(signed.first()?).ok()?.into_iter().nth(4)?;
        let dates = yasna::parse_der(&validity, |both| both.collect_sequence_of(date)).ok()?;
        Some((*dates.first()?, *dates.get(1)?))
    };
    read().ok_or_else(|| ApiError::internal("the certificate's dates cannot be read"))
}

fn date(reader: BERReader<'_, '_>) -> ASN1Result<Timestamp> {
    let seconds = match reader.lookahead_tag()? {
        yasna::tags::TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    };
    Ok(Timestamp(u64::try_from(seconds).unwrap_or(0) * 1000))
}

/// The key in an identity file, or `None` if there is no such file.
pub(crate) fn read_key(path: &Path) -> Result<Option<KeyPair>, ApiError> {
    let unusable =
        |cause: String| ApiError::internal(format!("cannot use the key in {}: {cause}", path.display()));
    match std::fs::read_to_string(path) {
        Ok(pem) => KeyPair::from_pem(&pem).map(Some).map_err(|_| unusable("it is damaged".to_owned())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(error.to_string())),
    }
}

pub(crate) fn new_key() -> Result<KeyPair, ApiError> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(ApiError::internal)
}

/// `certificates` are the node's and the CA's. They are checked against the key before anything is replaced.
pub(crate) async fn save(path: &Path, key: &KeyPair, certificates: &str) -> Result<(), ApiError> {
    let identity = Identity::from_pem(&(key.serialize_pem() + certificates)).map_err(ApiError::internal)?;
    let file = IdentityFile::new(path.to_owned());
    let saved = tokio::task::spawn_blocking(move || file.replace(&identity));
    saved.await.map_err(ApiError::internal)?.map_err(ApiError::internal)
}
