//! The routing table that slots call for.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use model::Generation;
use model::port::Listen;
use model::routes::{Backend, Route};

use super::SlotRecord;

/// Sorted by address, with the backends in the order of `slots`.
pub fn routes<'a>(slots: impl IntoIterator<Item = &'a SlotRecord>) -> Vec<Route> {
    let mut table: BTreeMap<Listen, (Generation, Route)> = BTreeMap::new();
    for slot in slots {
        for (&pin, launch) in &slot.launches {
            for port in &launch.ports {
                let Some(listen) = port.listen() else { continue };
                let (newest, route) = table.entry(listen).or_insert_with(|| {
                    (
                        pin,
                        Route { listen, protocol: port.app_protocol, hold_until: None, backends: Vec::new() },
                    )
                });
                if pin > *newest {
                    (*newest, route.protocol) = (pin, port.app_protocol);
                }
                route.hold_until = route.hold_until.max(slot.hold_until);
                let ready = slot.instances().filter(|instance| instance.pin == pin && instance.ready);
                route.backends.extend(ready.filter_map(|instance| {
                    Some(Backend {
                        instance: slot.id(instance.number),
                        revision: instance.revision,
                        address: (Ipv4Addr::LOCALHOST, *instance.ports.get(&port.target)?).into(),
                    })
                }));
            }
        }
    }
    table.into_values().map(|(_, route)| route).collect()
}
