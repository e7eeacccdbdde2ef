//! What is remembered, and its keys in the store: `site`, `stacks/STACK`, `adopted/STACK` and `volumes/STACK/NAME`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use model::port::Listen;
use model::{ServiceName, StackName, Timestamp};
use serde::{Deserialize, Serialize};
use store::{Op, Store};

use super::StacksError;
use super::moving::Heritage;
use super::needs::Needs;

/// Changes are made here at once, and stored before anything is done about them.
#[derive(Default)]
pub struct Ledger {
    site: Option<Site>,
    stacks: BTreeMap<StackName, Record>,
    volumes: BTreeMap<StackName, BTreeMap<String, Volume>>,
    heritages: BTreeMap<StackName, Heritage>,
    pub unstored: BTreeSet<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Site,
    Stack(StackName),
    Volume(StackName, String),
    Heritage(StackName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub owner: String,
    pub socket: PathBuf,
    /// What the engine calls itself, to know it behind another socket.
    pub engine_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub needs: Needs,
    /// From a provision with anything in it, until an empty one has been carried out.
    pub is_provisioned: bool,
    pub places: BTreeMap<ServiceName, Place>,
    /// Images that a check has tagged for a revision which may yet be stored, and when.
    pub checked: BTreeMap<String, Timestamp>,
    /// Whether the engine may have a tag of ours for the stack.
    pub has_tags: bool,
}

/// Where an anchor is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// By network. A new container for the anchor asks for the same.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    /// Its first address. It stays even if the anchor moves, since open connections find their route by it.
    pub key: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// Its name in the file.
    pub key: String,
    pub external: bool,
    /// Of its engine: volumes outlive the provisions that tie us to one.
    pub socket: PathBuf,
}

impl Ledger {
    pub fn load(store: &mut dyn Store) -> Result<Self, StacksError> {
        let mut ledger = Self::default();
        for entry in store.range("")? {
            let read = ledger.read(&entry.key, &entry.value);
            read.map_err(|cause| StacksError::Unreadable { key: entry.key, cause: cause.to_string() })?;
        }
        Ok(ledger)
    }

    fn read(&mut self, key: &str, value: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        match key.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["site"] => self.site = Some(serde_json::from_slice(value)?),
            ["stacks", stack] => drop(self.stacks.insert(stack.parse()?, serde_json::from_slice(value)?)),
            ["adopted", stack] => drop(self.heritages.insert(stack.parse()?, serde_json::from_slice(value)?)),
            ["volumes", stack, name] => {
                self.volumes
                    .entry(stack.parse()?)
                    .or_default()
                    .insert(name.into(), serde_json::from_slice(value)?);
            }
            // A later release's.
            _ => {}
        }
        Ok(())
    }

    /// What brings the store up to date on one key.
    pub fn operation(&self, key: &Key) -> serde_json::Result<Op> {
        let (key, value) = match key {
            Key::Site => ("site".to_owned(), self.site.as_ref().map(serde_json::to_vec)),
            Key::Stack(stack) => (format!("stacks/{stack}"), self.stacks.get(stack).map(serde_json::to_vec)),
            Key::Heritage(stack) => {
                (format!("adopted/{stack}"), self.heritages.get(stack).map(serde_json::to_vec))
            }
            Key::Volume(stack, name) => {
                (format!("volumes/{stack}/{name}"), self.volume(stack, name).map(serde_json::to_vec))
            }
        };
        Ok(match value.transpose()? {
            Some(value) => Op::Put { key, value },
            None => Op::Delete { key },
        })
    }

    pub fn site(&self) -> Option<&Site> {
        self.site.as_ref()
    }

    pub fn set_site(&mut self, site: Site) {
        if self.site.as_ref() != Some(&site) {
            self.site = Some(site);
            self.unstored.insert(Key::Site);
        }
    }

    pub fn stacks(&self) -> &BTreeMap<StackName, Record> {
        &self.stacks
    }

    /// A record that is left empty goes.
    pub fn edit<T>(&mut self, stack: &StackName, edit: impl FnOnce(&mut Record) -> T) -> T {
        let before = self.stacks.remove(stack).unwrap_or_default();
        let mut record = before.clone();
        let result = edit(&mut record);
        if record != before {
            self.unstored.insert(Key::Stack(stack.clone()));
        }
        if record != Record::default() {
            self.stacks.insert(stack.clone(), record);
        }
        result
    }

    pub fn heritage(&self, stack: &StackName) -> Heritage {
        self.heritages.get(stack).cloned().unwrap_or_default()
    }

    pub fn edit_heritage(&mut self, stack: &StackName, edit: impl FnOnce(&mut Heritage)) {
        let before = self.heritages.remove(stack).unwrap_or_default();
        let mut heritage = before.clone();
        edit(&mut heritage);
        if heritage != before {
            self.unstored.insert(Key::Heritage(stack.clone()));
        }
        if heritage != Heritage::default() {
            self.heritages.insert(stack.clone(), heritage);
        }
    }

    pub fn places(&self) -> impl Iterator<Item = (&StackName, &ServiceName, &Place)> {
        self.stacks.iter().flat_map(|(stack, record)| {
            record.places.iter().map(move |(service, place)| (stack, service, place))
        })
    }

    pub fn volume(&self, stack: &StackName, name: &str) -> Option<&Volume> {
        self.volumes.get(stack)?.get(name)
    }

    pub fn volumes(&self, stack: &StackName) -> BTreeMap<String, Volume> {
        self.volumes.get(stack).cloned().unwrap_or_default()
    }

    pub fn set_volume(&mut self, stack: &StackName, name: &str, volume: Option<Volume>) {
        if self.volume(stack, name) == volume.as_ref() {
            return;
        }
        let volumes = self.volumes.entry(stack.clone()).or_default();
        match volume {
            Some(volume) => volumes.insert(name.to_owned(), volume),
            None => volumes.remove(name),
        };
        self.unstored.insert(Key::Volume(stack.clone(), name.to_owned()));
    }

    /// For an engine that has moved to another socket.
    pub fn move_volumes(&mut self, from: &PathBuf, to: &PathBuf) {
        for (stack, volumes) in &mut self.volumes {
            for (name, volume) in volumes.iter_mut().filter(|(_, volume)| volume.socket == *from) {
                volume.socket.clone_from(to);
                self.unstored.insert(Key::Volume(stack.clone(), name.clone()));
            }
        }
    }
}

impl Record {
    /// The keys under which the proxy has a service's named ports.
    pub fn listens(&self, service: &ServiceName) -> Option<BTreeMap<u16, Listen>> {
        let ip = Some(self.places.get(service)?.key?);
        Some(self.needs.anchors.get(service)?.ports.iter().map(|&port| (port, Listen { ip, port })).collect())
    }

    /// Whether the provision differs from the one before.
    pub fn provide(&mut self, needs: Needs) -> bool {
        if self.needs == needs {
            return false;
        }
        // A check is settled by the provision that names its image, or by the end of the stack that had it.
        let settled = if needs.is_empty() { &self.needs.images } else { &needs.images };
        self.checked.retain(|image, _| !settled.contains(image));
        self.is_provisioned |= !needs.is_empty();
        self.has_tags |= !needs.images.is_empty();
        self.needs = needs;
        true
    }
}
