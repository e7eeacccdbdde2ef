//! What the scenarios on several nodes share.

use model::{SlotName, SlotNumber};
use rollwright_simulator::name;

pub use model::cluster::Availability;
pub use model::policy::Order;
pub use rollwright_simulator::cluster::{Cluster, Fault, NODE_TIMEOUT};

pub(crate) use super::{CRASHES, GOOD, assert_says};
pub use model::Millis;
pub use rollwright_simulator::{Behaviour, Service, server};

/// Seconds to hours apart.
const SKEWS: [i64; 4] = [0, 7_200_000, -9_000, 600_000];
pub const PAST_THE_TIMEOUT: Millis = Millis(2 * NODE_TIMEOUT.0);

/// So many nodes, on which the file is revision 1, and good.
pub fn deployed(nodes: usize, file: &[&Service]) -> Cluster {
    let mut cluster = Cluster::new(&SKEWS[..nodes], true);
    assert_eq!(cluster.up(file), 0, "{}", cluster.summary());
    cluster
}

pub fn capped(service: &Service, most: u32) -> Service {
    service.with(|spec| spec.placement.max_per_node = Some(most))
}

pub fn start_first(service: &Service) -> Service {
    service.with(|spec| spec.update.order = Some(Order::StartFirst))
}

/// Of a slot of `web`.
pub fn exit_of(number: u32) -> Fault {
    Fault::Exit(SlotName { service: name("web"), number: SlotNumber(number) })
}
