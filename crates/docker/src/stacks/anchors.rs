//! The anchors' containers. One that runs is changed in place; one that has stopped is made anew.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use model::ServiceName;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::needs::Needs;
use super::networks::Network;
use super::pass::together;
use super::scope::{Labels, Scope};
use super::shared::Trouble;
use super::subnet::Subnet;
use crate::engine::{Method, Payload};
use crate::{EngineError, labels};

/// An anchor that runs this long without a socket is replaced.
const SOCKET_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_LOOK: Duration = Duration::from_millis(64);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Container {
    pub id: String,
    pub name: String,
    pub config: Config,
    state: RunState,
    network_settings: NetworkSettings,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    #[serde(default)]
    pub labels: Labels,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunState {
    running: bool,
    paused: bool,
    exit_code: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<BTreeMap<String, Endpoint>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    #[serde(rename = "NetworkID")]
    network: String,
    #[serde(rename = "Aliases")]
    aliases: Option<Vec<String>>,
    #[serde(rename = "IPAddress")]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address")]
    ipv6: String,
}

/// An anchor's place on one network.
struct Seat<'a> {
    network: &'a Network,
    names: &'a BTreeSet<String>,
    fixed: &'a BTreeSet<IpAddr>,
}

impl Container {
    fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.network_settings.networks.iter().flat_map(BTreeMap::values)
    }

    fn endpoint(&self, seat: &Seat<'_>) -> Option<&Endpoint> {
        self.endpoints().find(|endpoint| endpoint.network == seat.network.id)
    }
}

impl Endpoint {
    fn addresses(&self) -> Vec<IpAddr> {
        [&self.ipv4, &self.ipv6].into_iter().filter_map(|address| address.parse().ok()).collect()
    }
}

impl Seat<'_> {
    fn is_taken_by(&self, container: &Container) -> bool {
        container.endpoint(self).is_some_and(|endpoint| {
            // The engine adds the container's short id.
            let is_named = |alias: &&String| container.id.get(..12) != Some(alias.as_str());
            let names: BTreeSet<_> = endpoint.aliases.iter().flatten().filter(is_named).cloned().collect();
            names == *self.names && !endpoint.addresses().iter().any(|address| self.fixed.contains(address))
        })
    }

    /// With no addresses, the engine picks.
    fn settings(&self, addresses: &[IpAddr]) -> Value {
        let mut settings = json!({ "Aliases": self.names });
        for address in addresses {
            settings["IPAMConfig"][if address.is_ipv4() { "IPv4Address" } else { "IPv6Address" }] =
                json!(address);
        }
        settings
    }
}

impl Scope {
    fn anchor_name(&self, service: &ServiceName) -> String {
        format!("{}.{service}.anchor-{}", self.stack, self.shared.owner)
    }

    async fn inspect_anchor(&self, service: &ServiceName) -> Result<Option<Container>, Trouble> {
        let name = self.anchor_name(service);
        match self.engine.find::<Container>(&format!("/containers/{name}/json")).await? {
            Some(container) if !self.owns(&container.config.labels) => {
                Err(Trouble::Refused(format!("a container that is not ours has the name {name}")))
            }
            found => Ok(found),
        }
    }

    /// Returns once it runs and listens, on those of its networks that are there.
    pub async fn ensure_anchor(
        &self,
        service: &ServiceName,
        needs: &Needs,
        networks: &BTreeMap<String, Network>,
    ) -> Result<(), Trouble> {
        let names = needs.anchors.get(service).into_iter().flat_map(|anchor| &anchor.names);
        let seats: Vec<_> = names
            .filter_map(|(name, names)| {
                Some(Seat { network: networks.get(name)?, names, fixed: &needs.networks.get(name)?.fixed })
            })
            .collect();
        let Some(first) = seats.first() else { return Ok(()) };
        let container = match self.inspect_anchor(service).await? {
            // Without its folder, as after the data folder was deleted, it cannot be reached.
            Some(container) if container.state.running && self.has_socket_folder(service) => container,
            stopped => {
                if let Some(stopped) = stopped {
                    self.remove_container(&stopped.id).await?;
                }
                self.start_anchor(service, first).await?
            }
        };
        if container.state.paused {
            self.engine.act(&format!("/containers/{}/unpause", container.id)).await?;
        }
        let is_complete = needs.anchors.get(service).is_some_and(|anchor| anchor.names.len() == seats.len());
        self.wait_for_socket(service, &container.id).await?;
        self.seat_anchor(service, container, &seats, is_complete).await
    }

    async fn start_anchor(&self, service: &ServiceName, seat: &Seat<'_>) -> Result<Container, Trouble> {
        self.remove_socket_folder(service);
        let chosen = self.choose_addresses(service, seat).await?;
        let mut body = self.prepare_anchor(service).await?;
        body["HostConfig"]["NetworkMode"] = json!(seat.network.name);
        let start = async |addresses: Vec<IpAddr>| {
            let mut body = body.clone();
            body["NetworkingConfig"]["EndpointsConfig"][&seat.network.name] = seat.settings(&addresses);
            self.run_container(&self.anchor_name(service), &body).await
        };
        let started = match start(chosen.clone()).await {
            Err(error) if may_be_about(&chosen, &error) => start(Vec::new()).await,
            result => result,
        };
        started.map_err(|error| Trouble::of(format!("start the anchor of {service}"), &error))
    }

    async fn run_container(&self, name: &str, body: &Value) -> Result<Container, EngineError> {
        let created: Value = self.engine.post(&format!("/containers/create?name={name}"), body).await?;
        let id = created["Id"].as_str().ok_or_else(|| self.engine.unknown("it gave a container no id"))?;
        if let Err(error) = self.engine.act(&format!("/containers/{id}/start")).await {
            self.remove_container(id).await?;
            return Err(error);
        }
        self.engine.get(&format!("/containers/{id}/json")).await
    }

    async fn remove_container(&self, id: &str) -> Result<(), EngineError> {
        self.engine.delete(&format!("/containers/{id}?force=1")).await
    }

    /// The engine cannot change an endpoint, so other names or another address mean leaving and joining again.
    async fn seat_anchor(
        &self,
        service: &ServiceName,
        mut container: Container,
        seats: &[Seat<'_>],
        is_complete: bool,
    ) -> Result<(), Trouble> {
        let id = container.id.clone();
        let failed = |error| Trouble::of(format!("change the networks of the anchor of {service}"), &error);
        let change = async |network: &str, verb: &str, settings: Value| {
            let body = json!({ "Container": id, "EndpointConfig": settings });
            self.engine.post::<Value>(&format!("/networks/{network}/{verb}"), &body).await.map(drop)
        };
        self.note_addresses(service, &container, seats);
        let open: Vec<_> = seats.iter().filter(|seat| !seat.is_taken_by(&container)).collect();
        for seat in &open {
            let chosen = self.choose_addresses(service, seat).await?;
            if container.endpoint(seat).is_some() {
                change(&seat.network.id, "disconnect", Value::Null).await.map_err(failed)?;
            }
            let joined = match change(&seat.network.id, "connect", seat.settings(&chosen)).await {
                Err(error) if may_be_about(&chosen, &error) => {
                    change(&seat.network.id, "connect", seat.settings(&[])).await
                }
                result => result,
            };
            joined.map_err(failed)?;
        }
        // A network that could not be looked up this time may well be one that it is on.
        for endpoint in container.endpoints().filter(|_| is_complete) {
            if !seats.iter().any(|seat| seat.network.id == endpoint.network) {
                change(&endpoint.network, "disconnect", Value::Null).await.map_err(failed)?;
            }
        }
        if !open.is_empty() {
            container = self.engine.get(&format!("/containers/{id}/json")).await.map_err(failed)?;
            self.note_addresses(service, &container, seats);
        }
        match seats.iter().find(|seat| !seat.is_taken_by(&container)) {
            Some(seat) => Err(Trouble::Refused(format!(
                "the anchor of {service} got no address of its own on network {}",
                seat.network.name
            ))),
            None => Ok(()),
        }
    }

    /// Those that it had, where they can be had again, or else free ones.
    async fn choose_addresses(&self, service: &ServiceName, seat: &Seat<'_>) -> Result<Vec<IpAddr>, Trouble> {
        let network = seat.network;
        let chosen = {
            let mut ledger = self.shared.ledger();
            let (mut had, mut taken) = (Vec::new(), seat.fixed.clone());
            for (stack, holder, place) in ledger.places() {
                let addresses = place.addresses.get(&network.name).into_iter().flatten();
                if (stack, holder) == (&self.stack, service) {
                    had.extend(addresses)
                } else {
                    taken.extend(addresses)
                }
            }
            had.retain(|address| !taken.contains(address));
            taken.extend(network.used_addresses());
            // Other drivers may share their addresses with machines that the engine does not know.
            let may_pick = network.driver == "bridge" || !seat.fixed.is_empty();
            let choose = |range: Subnet| {
                let kept = had.iter().copied().find(|&address| range.contains(address));
                kept.or_else(|| range.highest_free(&taken).filter(|_| may_pick))
            };
            let chosen: Vec<_> = network.ranges().into_iter().filter_map(choose).collect();
            ledger.edit(&self.stack, |record| {
                record
                    .places
                    .entry(service.clone())
                    .or_default()
                    .addresses
                    .insert(network.name.clone(), chosen.clone())
            });
            chosen
        };
        self.shared.store().await?;
        Ok(chosen)
    }

    fn note_addresses(&self, service: &ServiceName, container: &Container, seats: &[Seat<'_>]) {
        let held = seats
            .iter()
            .filter_map(|seat| Some((seat.network.name.clone(), container.endpoint(seat)?.addresses())));
        let held: BTreeMap<_, _> = held.filter(|(_, addresses)| !addresses.is_empty()).collect();
        let mut ledger = self.shared.ledger();
        let keys: BTreeSet<_> = ledger.places().filter_map(|(.., place)| place.key).collect();
        // An anchor that has moved may still go by this one's address. The prefix 100::/64 is nobody's.
        let spare = (1..).map(|number: u128| IpAddr::from(Ipv6Addr::from_bits(0x100 << 112 | number)));
        let key = held.values().flatten().copied().chain(spare).find(|address| !keys.contains(address));
        ledger.edit(&self.stack, |record| {
            let place = record.places.entry(service.clone()).or_default();
            place.key = place.key.or(key);
            place.addresses.extend(held);
            let anchor = record.needs.anchors.get(service);
            place.addresses.retain(|name, _| {
                anchor.is_some_and(|anchor| anchor.names.contains_key(name))
                    || seats.iter().any(|seat| seat.network.name == *name)
            });
        });
    }

    /// It has usually bound its socket by the time the engine says that it has started.
    async fn wait_for_socket(&self, service: &ServiceName, id: &str) -> Result<(), Trouble> {
        let (deadline, mut pause) = (Instant::now() + SOCKET_PATIENCE, Duration::from_millis(1));
        loop {
            let error = match ipc::connect(&self.anchor_socket(service)).await {
                Ok(_) => return Ok(()),
                Err(error) => error,
            };
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) {
                return Err(Trouble::Passing(format!("cannot reach the anchor of {service}: {error}")));
            } else if Instant::now() > deadline {
                self.remove_container(id).await?;
                return Err(Trouble::Refused(format!(
                    "the anchor of {service} runs, but its socket does not appear in the data folder"
                )));
            } else if pause == LONGEST_LOOK {
                let state = self.engine.get::<Container>(&format!("/containers/{id}/json")).await?.state;
                if !state.running {
                    let (code, words) = (state.exit_code, self.last_words(id).await);
                    return Err(Trouble::Refused(format!(
                        "the anchor of {service} exited with code {code}{words}"
                    )));
                }
            }
            sleep(pause).await;
            pause = LONGEST_LOOK.min(pause * 2);
        }
    }

    async fn last_words(&self, id: &str) -> String {
        let path = format!("/containers/{id}/logs?stderr=1&tail=1");
        let frame = self.engine.bytes(Method::GET, &path, Payload::Empty).await.unwrap_or_default();
        frame.get(8..).map_or_else(String::new, |line| format!(": {}", String::from_utf8_lossy(line).trim()))
    }

    /// Removes the anchors of services that need none.
    pub async fn collect_anchors(&self, needs: &Needs) -> Result<(), Trouble> {
        let selector = [self.selector(), vec![labels::ANCHOR.to_owned()]].concat();
        let listed = self.containers(&json!({ "label": selector })).await?;
        let mut gone: BTreeSet<_> = self.shared.record(&self.stack).places.into_keys().collect();
        let mut removals = Vec::new();
        for anchor in &listed {
            let service =
                anchor.labels.get(labels::SERVICE).and_then(|name| name.parse::<ServiceName>().ok());
            if service.as_ref().is_none_or(|service| !needs.anchors.contains_key(service)) {
                removals.push(self.remove_container(&anchor.id));
                gone.extend(service);
            }
        }
        let removed: Result<(), _> = together(removals).await.into_iter().collect();
        removed.map_err(|error| Trouble::of("remove an anchor", &error))?;
        for service in gone.iter().filter(|service| !needs.anchors.contains_key(service)) {
            self.remove_socket_folder(service);
            self.shared.set_problem(&self.stack, Some(service), None);
            self.shared.ledger().edit(&self.stack, |record| record.places.remove(service));
        }
        Ok(())
    }
}

/// The engine has no way to ask whether a network lets addresses be chosen, and no one code for saying no.
fn may_be_about(chosen: &[IpAddr], error: &EngineError) -> bool {
    let text = error.to_string().to_lowercase();
    !chosen.is_empty() && !error.is_unknown() && (text.contains("address") || text.contains("subnet"))
}
