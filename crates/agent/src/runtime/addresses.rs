//! The loopback ports by which a stack's processes call its services. Each is picked once, and kept until `down`.

#[cfg(test)]
mod format_1;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use model::limits::PORTS_PER_STACK;
use model::port::Listen;
use model::{ServiceName, StackName};
use serde::{Deserialize, Serialize};
use store::Op;

use super::AgentError;
use super::records::{SaveError, SharedStore, decode, unreadable};
use crate::driver::Drivers;

const PREFIX: &str = "addresses/";

/// Each service's ports, with the first one first.
pub type Called = BTreeMap<ServiceName, Vec<u16>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Book {
    called: Called,
    /// By target. Those that are no longer called stay, as a rollback brings them back to processes that ran on.
    ports: BTreeMap<ServiceName, BTreeMap<u16, u16>>,
}

pub struct Addresses {
    store: SharedStore,
    books: BTreeMap<StackName, Book>,
    unsaved: BTreeSet<StackName>,
}

impl Addresses {
    pub fn load(store: SharedStore, drivers: &Drivers) -> Result<Self, AgentError> {
        let mut books = BTreeMap::new();
        for entry in store.range(PREFIX)? {
            let stack = entry.key[PREFIX.len()..].parse().map_err(|error| unreadable(&entry.key, &error))?;
            let book: Book = decode(&entry.key, &entry.value)?;
            drivers.set_addresses(&stack, book.numbers().collect(), book.variables());
            books.insert(stack, book);
        }
        Ok(Self { store, books, unsaved: BTreeSet::new() })
    }

    pub fn stacks(&self) -> impl Iterator<Item = &StackName> {
        self.books.keys()
    }

    /// Each service's listener for each target.
    pub fn listens(&self) -> impl Iterator<Item = (&StackName, &ServiceName, BTreeMap<u16, Listen>)> {
        self.books.iter().flat_map(|(stack, book)| {
            book.called.keys().map(move |service| (stack, service, book.listens(service).collect()))
        })
    }

    /// Returns whether that is news.
    pub fn set(&mut self, stack: &StackName, called: Called, drivers: &Drivers) -> bool {
        if self.books.get(stack).map_or(called.is_empty(), |book| book.called == called) {
            return false;
        }
        let mut book = Book { called, ports: self.books.remove(stack).unwrap_or_default().ports };
        if book.called.is_empty() || book.numbers().count() > PORTS_PER_STACK {
            book.drop_uncalled();
        }
        for (service, targets) in &book.called {
            let ports = book.ports.entry(service.clone()).or_default();
            for target in targets {
                if !ports.contains_key(target) {
                    let warn = |error: &_| {
                        tracing::warn!("no address for port {target} of {stack}.{service}: {error}")
                    };
                    ports.extend(drivers.pick_address().inspect_err(warn).map(|port| (*target, port)));
                }
            }
        }
        drivers.set_addresses(stack, book.numbers().collect(), book.variables());
        self.books.extend((!book.called.is_empty()).then(|| (stack.clone(), book)));
        self.unsaved.insert(stack.clone());
        true
    }

    pub fn save(&mut self) -> Result<(), SaveError> {
        while let Some(stack) = self.unsaved.first() {
            let key = format!("{PREFIX}{stack}");
            self.store.write(vec![match self.books.get(stack) {
                Some(book) => Op::Put { key, value: serde_json::to_vec(book)? },
                None => Op::Delete { key },
            }])?;
            self.unsaved.pop_first();
        }
        Ok(())
    }
}

impl Book {
    fn numbers(&self) -> impl Iterator<Item = u16> {
        self.ports.values().flat_map(BTreeMap::values).copied()
    }

    fn drop_uncalled(&mut self) {
        self.ports.retain(|service, ports| {
            ports.retain(|target, _| self.called.get(service).is_some_and(|called| called.contains(target)));
            !ports.is_empty()
        });
    }

    /// The first port first.
    fn listens(&self, service: &ServiceName) -> impl Iterator<Item = (u16, Listen)> {
        let (targets, ports) = (self.called.get(service), self.ports.get(service));
        let ip = Some(Ipv4Addr::LOCALHOST.into());
        targets
            .into_iter()
            .flatten()
            .filter_map(move |&at| Some((at, Listen { ip, port: *ports?.get(&at)? })))
    }

    /// Where two come to one name, it goes to the service that is first in order.
    fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for service in self.called.keys() {
            let word = service.as_str().to_ascii_uppercase().replace(['.', '-'], "_");
            for (index, (target, listen)) in self.listens(service).enumerate() {
                let short = (index == 0).then(|| format!("ROLLWRIGHT_ADDRESS_{word}"));
                for name in short.into_iter().chain([format!("ROLLWRIGHT_ADDRESS_{word}_{target}")]) {
                    variables.entry(name).or_insert_with(|| listen.to_string());
                }
            }
        }
        variables
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_called_port_has_a_variable_and_the_first_has_two() {
        let mut book: Book = serde_json::from_value(json!({
            "called": {"my-db.eu": [5432, 80]},
            "ports": {"my-db.eu": {"80": 61001, "81": 61002, "5432": 61003}, "gone": {"80": 61004}},
        }))
        .unwrap();
        let expected = [("", 61003), ("_5432", 61003), ("_80", 61001)]
            .map(|(end, port)| (format!("ROLLWRIGHT_ADDRESS_MY_DB_EU{end}"), format!("127.0.0.1:{port}")));
        assert_eq!(book.variables(), expected.into());
        book.drop_uncalled();
        assert_eq!(Vec::from_iter(book.numbers()), [61001, 61003]);
    }
}
