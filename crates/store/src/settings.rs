//! Where several managers keep their state. Certificates and passwords are inline, so that the whole
//! can be handed to a manager that joins.

use std::fmt;

use model::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::net::Address;

/// With it, a full transaction still fits etcd's limit.
const PREFIX_BYTES: usize = 128;
/// etcd counts leases in whole seconds, and lengthens one that is shorter than this.
const SHORTEST_LEASE: Millis = Millis::seconds(2);
const LONGEST_LEASE: Millis = Millis::seconds(3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SharedSettings {
    pub etcd: EtcdSettings,
    pub s3: S3Settings,
    /// How long a leader that has died keeps its place.
    pub lease: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EtcdSettings {
    /// Each is `http://HOST:PORT` or `https://HOST:PORT`.
    pub endpoints: Vec<String>,
    /// A `/` is added if it ends in none.
    pub prefix: String,
    /// PEM. Without it, the machine's roots are trusted.
    pub ca: Option<String>,
    /// The client's certificate and its key, as PEM.
    pub identity: Option<Hidden>,
    pub user: Option<String>,
    pub password: Hidden,
    /// How much history a compaction leaves.
    pub history: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct S3Settings {
    /// `http[s]://HOST[:PORT]/BUCKET[/PREFIX]`
    pub url: String,
    pub region: String,
    pub access_key: String,
    pub secret_key: Hidden,
}

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Hidden(pub String);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Default for EtcdSettings {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            prefix: "/rollwright/".into(),
            ca: None,
            identity: None,
            user: None,
            password: Hidden::default(),
            history: Millis::seconds(300),
        }
    }
}

impl SharedSettings {
    /// Finds what is wrong without asking a server.
    pub fn check(&self) -> Result<(), StoreError> {
        if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&self.lease) || !self.lease.0.is_multiple_of(1000) {
            return Err(StoreError::refused(format!(
                "the lease must be whole seconds, from {SHORTEST_LEASE} to {LONGEST_LEASE}"
            )));
        }
        crate::etcd::Client::new(&self.etcd)?;
        crate::s3::Client::new(&self.s3).map(drop).map_err(StoreError::refused)
    }
}

impl EtcdSettings {
    pub(crate) fn addresses(&self) -> Result<Vec<Address>, String> {
        let parse = |url: &String| match Address::parse(url, Some(2379)) {
            Ok((address, path)) if path.is_empty() => Ok(address),
            Ok(_) => Err("an etcd endpoint has no path; a prefix for the keys is given apart".to_owned()),
            Err(fault) => Err(format!("an etcd endpoint is not valid: {fault}")),
        };
        let addresses: Vec<Address> = self.endpoints.iter().map(parse).collect::<Result<_, _>>()?;
        if addresses.is_empty() {
            return Err("no etcd endpoint is given".into());
        }
        let has_certificates = self.ca.is_some() || self.identity.is_some();
        match addresses.iter().find(|address| has_certificates && !address.is_secure) {
            Some(plain) => Err(format!("certificates are given for etcd, but {plain} is not https")),
            None => Ok(addresses),
        }
    }

    /// It ends in `/`, so that `a` does not hold the keys of `ab`.
    pub(crate) fn root(&self) -> Result<String, String> {
        match self.prefix.trim_end_matches('/') {
            root if (1..PREFIX_BYTES).contains(&root.len()) => Ok(format!("{root}/")),
            _ => Err(format!("the etcd prefix must be a name of 1 to {} bytes", PREFIX_BYTES - 1)),
        }
    }
}
