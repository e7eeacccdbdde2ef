//! A stack's networks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::container::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scope::{Labels, Listed, Removal, Scope};
use super::shared::Trouble;
use super::subnet::Subnet;
use crate::EngineError;
use crate::engine::{escape, label_filter};

/// How often another network may take the subnet that the engine has just offered.
const SUBNET_TRIES: usize = 3;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Network {
    pub id: String,
    pub name: String,
    pub driver: String,
    pub scope: String,
    pub internal: bool,
    pub attachable: bool,
    pub labels: Labels,
    #[serde(rename = "EnableIPv6")]
    has_ipv6: bool,
    #[serde(rename = "IPAM")]
    ipam: Ipam,
    containers: Option<BTreeMap<String, Endpoint>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Ipam {
    config: Option<Vec<Pool>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Pool {
    subnet: String,
    #[serde(rename = "IPRange")]
    range: String,
    gateway: String,
    auxiliary_addresses: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    #[serde(rename = "IPv4Address")]
    ipv4: String,
    #[serde(rename = "IPv6Address")]
    ipv6: String,
}

impl Network {
    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.ipam.config.iter().flatten()
    }

    pub fn subnets(&self) -> impl Iterator<Item = Subnet> {
        self.pools().filter_map(|pool| Subnet::parse(&pool.subnet))
    }

    /// Where addresses may be taken from: one range for each family that it has.
    pub fn ranges(&self) -> Vec<Subnet> {
        let range = |pool: &Pool| Subnet::parse(&pool.range).or_else(|| Subnet::parse(&pool.subnet));
        let first = |is_ipv4| self.pools().filter_map(range).find(|range| range.is_ipv4() == is_ipv4);
        first(true).into_iter().chain(first(false).filter(|_| self.has_ipv6)).collect()
    }

    pub fn used_addresses(&self) -> BTreeSet<IpAddr> {
        let endpoints = self.containers.iter().flat_map(BTreeMap::values);
        let auxiliary = self.pools().flat_map(|pool| &pool.auxiliary_addresses).flat_map(BTreeMap::values);
        let used = endpoints.flat_map(|endpoint| [&endpoint.ipv4, &endpoint.ipv6]).chain(auxiliary);
        let used = used.chain(self.pools().map(|pool| &pool.gateway));
        used.filter_map(|address| address.split('/').next()?.parse().ok()).collect()
    }
}

/// The subnets that the file gives a network.
pub fn declared_subnets(resource: &Resource) -> impl Iterator<Item = Subnet> {
    let pools = resource.settings["IPAM"]["Config"].as_array().into_iter().flatten();
    pools.filter_map(|pool| Subnet::parse(pool["Subnet"].as_str()?))
}

/// The most IPv4 addresses that containers can have on a network, if the file's subnets settle that.
pub fn declared_room(resource: &Resource) -> Option<u128> {
    let is_ours =
        resource.settings["IPAM"]["Driver"].as_str().is_none_or(|name| matches!(name, "" | "default"));
    let subnets =
        declared_subnets(resource).filter(|subnet| subnet.is_ipv4() && is_ours && !resource.external);
    // Less the network's, the gateway's and the broadcast address.
    subnets.map(|subnet| subnet.size().saturating_sub(3)).reduce(u128::saturating_add)
}

pub fn declared_driver(resource: &Resource) -> Option<&str> {
    resource.settings["Driver"].as_str().filter(|driver| !driver.is_empty())
}

impl Scope {
    pub async fn find_network(&self, name: &str) -> Result<Option<Network>, EngineError> {
        let found: Option<Network> = self.engine.find(&format!("/networks/{}", escape(name))).await?;
        // The engine also answers for the start of an id, which a name such as `db` can be.
        Ok(found.filter(|network| network.name == name || name.len() >= 12))
    }

    pub async fn ensure_network(&self, resource: &Resource) -> Result<Network, Trouble> {
        let name = &resource.name;
        let failed = |error| Trouble::of(format!("make network {name}"), &error);
        if let Some(network) = self.find_network(name).await.map_err(failed)? {
            return Ok(network);
        } else if resource.external {
            return Err(Trouble::Refused(format!("external network {name} does not exist")));
        }
        let _making = self.shared.networks.lock().await;
        if self.find_network(name).await.map_err(failed)?.is_none() {
            self.create_network(resource).await.map_err(failed)?;
        }
        let made = self.find_network(name).await.map_err(failed)?;
        made.ok_or_else(|| Trouble::Passing(format!("network {name} was removed as soon as it was made")))
    }

    /// The engine lets a container choose its address only in a subnet that was asked for by number.
    /// So that an anchor can always have its address back, we ask for the one that the engine would pick.
    async fn create_network(&self, resource: &Resource) -> Result<(), EngineError> {
        let mut body = self.creation("network", &resource.name, resource);
        body["CheckDuplicate"] = true.into();
        let ipam = &resource.settings["IPAM"];
        let is_plain = declared_driver(resource).is_none_or(|driver| driver == "bridge")
            && (ipam.is_null() || ipam.is_object())
            && ipam["Driver"].as_str().is_none_or(|driver| matches!(driver, "" | "default"))
            && ipam["Config"].as_array().is_none_or(Vec::is_empty);
        for _ in 0..if is_plain { SUBNET_TRIES } else { 0 } {
            let create = async {
                let mut numbered = body.clone();
                numbered["IPAM"]["Config"] = self.free_subnet().await?;
                self.engine.post::<Value>("/networks/create", &numbered).await
            };
            match create.await {
                Err(error) if !error.is_unknown() && !error.is_conflict() => {}
                result => return result.map(drop),
            }
        }
        self.engine.post::<Value>("/networks/create", &body).await.map(drop)
    }

    /// A trial network that a crash leaves behind goes like any other that is not named.
    async fn free_subnet(&self) -> Result<Value, EngineError> {
        let name = format!("rollwright-{}-trial", self.shared.owner);
        if let Some(left) = self.find_network(&name).await? {
            self.engine.delete(&format!("/networks/{}", left.id)).await?;
        }
        let body = json!({ "Name": name, "Internal": true, "Labels": self.labels() });
        let made: Network = self.engine.post("/networks/create", &body).await?;
        let path = format!("/networks/{}", made.id);
        let trial: Value = self.engine.get(&path).await?;
        self.engine.delete(&path).await?;
        Ok(trial["IPAM"]["Config"].clone())
    }

    /// Removes those that we made and that are no longer named.
    pub async fn collect_networks(&self) -> Result<Removal, Trouble> {
        let ours: Vec<Network> =
            self.engine.get(&format!("/networks?{}", label_filter(&self.selector()))).await?;
        let mut removal = Removal::Settled;
        for (index, network) in ours.iter().enumerate() {
            let _removing = self.shared.networks.lock().await;
            let path = format!("/networks/{}", network.id);
            let failed = |error| Trouble::of(format!("remove network {}", network.name), &error);
            let is_named = |stack| {
                self.shared
                    .ledger()
                    .stacks()
                    .get(stack)
                    .is_some_and(|record| record.needs.networks.contains_key(&network.name))
            };
            if is_named(&self.stack) {
                // A daemon that was killed in the middle of making it can have left a twin.
                if ours[..index].iter().any(|other| other.name == network.name) {
                    self.engine.delete(&path).await.map_err(failed)?;
                }
                continue;
            }
            // Another stack may have no container on it just now, and could not make an external one again.
            let is_shared = self
                .shared
                .ledger()
                .stacks()
                .values()
                .any(|record| record.needs.networks.contains_key(&network.name));
            let attached = self.containers(&json!({ "network": [network.name] })).await?;
            // Compose's containers cannot start again without it, as they must after a failed adoption.
            let heritage = self.shared.ledger().heritage(&self.stack);
            let is_user = |container: &Listed| container.is_running() || heritage.has_retired(&container.id);
            if attached.iter().any(|container| self.owns(&container.labels)) {
                removal = Removal::Waiting;
            } else if !is_shared && !attached.iter().any(is_user) {
                match self.engine.delete(&path).await {
                    // It has an endpoint that is no container's.
                    Err(EngineError::Answered { status: 403, .. }) => {}
                    result => result.map_err(failed)?,
                }
            }
        }
        Ok(removal)
    }
}
