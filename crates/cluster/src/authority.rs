//! The cluster's CA. Its key is in the store, sealed by the vault, so any manager that leads can issue.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use manager::Manager;
use model::api::ApiError;
use model::cluster::Role;
use model::{Millis, NodeId, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use store::{Compare, Txn, Vault};

use crate::{Listing, certificate, stored};

const KEY: &str = "cluster/authority";
const DEFAULT_LIFETIME: Millis = Millis::seconds(90 * 86_400);
const SHORTEST_LIFETIME: Millis = Millis::seconds(2);
const LONGEST_LIFETIME: Millis = Millis::seconds(3650 * 86_400);
/// A new certificate is valid also on a machine whose clock is this far behind.
pub(crate) const BACKDATED: Millis = Millis::seconds(86_400);

#[derive(Serialize, Deserialize)]
struct Record {
    /// In PEM.
    certificate: String,
    /// In base64.
    sealed_key: String,
    /// Of the certificates that it issues.
    lifetime: Millis,
}

pub(crate) struct Authority {
    record: Record,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub async fn load(manager: &Manager, vault: &Vault) -> Result<Option<Self>, ApiError> {
        let Some(record) = stored::read::<Record>(manager, KEY.to_owned()).await?.pop() else {
            return Ok(None);
        };
        let unusable = |cause: String| ApiError::internal(format!("cannot use the CA's key: {cause}"));
        let sealed =
            BASE64_STANDARD.decode(&record.sealed_key).map_err(|cause| unusable(cause.to_string()))?;
        let der = vault.unseal(&sealed).map_err(|cause| unusable(cause.to_string()))?;
        let key = KeyPair::try_from(der).map_err(|cause| unusable(cause.to_string()))?;
        Ok(Some(Self { record, issuer: Issuer::new(own_params(), key) }))
    }

    async fn create(manager: &Manager, vault: &Vault, lifetime: Millis) -> Result<Self, ApiError> {
        let key = certificate::new_key()?;
        let record = Record {
            certificate: own_params().self_signed(&key).map_err(ApiError::internal)?.pem(),
            sealed_key: BASE64_STANDARD.encode(vault.seal(key.serialized_der()).map_err(ApiError::internal)?),
            lifetime,
        };
        let compares = vec![Compare { key: KEY.to_owned(), version: None }];
        stored::commit(manager, Txn { compares, ops: vec![stored::put(KEY.to_owned(), &record)?] }).await?;
        Ok(Self { record, issuer: Issuer::new(own_params(), key) })
    }

    /// The node's certificate and the CA's, in PEM.
    pub fn issue(&self, node: NodeId, role: Role, key: &impl PublicKeyData) -> Result<String, ApiError> {
        let mut names = vec![tls::node_name(node)];
        names.extend((role == Role::Manager).then(|| tls::MANAGER_NAME.to_owned()));
        let mut params = CertificateParams::new(names).map_err(ApiError::internal)?;
        params.distinguished_name.push(DnType::CommonName, tls::node_name(node));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        // The default follows from the key, which a renewal keeps.
        params.serial_number = Some(fastrand::u64(1..).into());
        // Dates are in whole seconds, and rounding must not shorten a short life.
        let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(Timestamp::now().0.div_ceil(1000));
        params.not_before = now - Duration::from(BACKDATED);
        params.not_after = now + Duration::from(self.record.lifetime);
        let issued = params.signed_by(key, &self.issuer).map_err(ApiError::internal)?;
        Ok(issued.pem() + &self.record.certificate)
    }
}

/// What is issued must name its issuer exactly as the stored certificate does, so these never change.
fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Rollwright cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

pub fn check_lifetime(wanted: Millis) -> Result<(), ApiError> {
    if (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&wanted) {
        return Ok(());
    }
    Err(ApiError::refused(format!(
        "a certificate's lifetime must be from {SHORTEST_LIFETIME} to {LONGEST_LIFETIME}"
    )))
}

/// Makes `node`, on which `manager` runs, a cluster's manager: with a new CA, or with the one that the store
/// has, as after a restore. It writes the node's identity, keeps a key that is there, and may be repeated.
/// Returns whether it has changed the lifetime, which holds from the next term on.
pub async fn found(
    manager: &Manager,
    vault: &Vault,
    node: NodeId,
    identity: &Path,
    listing: Listing,
    certificate_lifetime: Option<Millis>,
) -> Result<bool, ApiError> {
    certificate_lifetime.map(check_lifetime).transpose()?;
    let key = certificate::read_key(identity)?.map_or_else(certificate::new_key, Ok)?;
    let contact = listing.contact(&key)?;
    let mut authority = match Authority::load(manager, vault).await? {
        Some(authority) => authority,
        None => Authority::create(manager, vault, certificate_lifetime.unwrap_or(DEFAULT_LIFETIME)).await?,
    };
    let new_lifetime = certificate_lifetime.filter(|&wanted| wanted != authority.record.lifetime);
    if let Some(lifetime) = new_lifetime {
        authority.record.lifetime = lifetime;
        stored::write(manager, vec![stored::put(KEY.to_owned(), &authority.record)?]).await?;
    }
    certificate::save(identity, &key, &authority.issue(node, Role::Manager, &key)?).await?;
    manager.set_contact(node, contact).await?;
    Ok(new_lifetime.is_some())
}
