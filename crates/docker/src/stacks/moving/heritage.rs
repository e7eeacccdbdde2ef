//! What a stack has from Compose, and which volume a slot therefore mounts.

use std::collections::BTreeMap;

use model::adoption::ComposeContainer;
use model::{SlotKey, StackName};
use serde::{Deserialize, Serialize};

use crate::stacks::shared::short_hash;

/// It outlives `down`, `eject` and a failed adoption, as the data does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heritage {
    /// Stopped, with their restart policies off.
    pub retired: Vec<ComposeContainer>,
    /// The anonymous volumes that stand in for ours, by the name that ours would have.
    pub volumes: BTreeMap<String, String>,
}

impl Heritage {
    pub fn has_retired(&self, id: &str) -> bool {
        self.retired.iter().any(|container| container.id == id)
    }

    /// The volume that is mounted for one of [`anonymous_volume`].
    pub fn volume<'a>(&'a self, own: &'a str) -> &'a str {
        self.volumes.get(own).map_or(own, String::as_str)
    }

    /// Compose may have renumbered its replicas since an `eject`. A slot whose volume now goes to another
    /// gets a new one, or scaling up would start two databases on it.
    pub fn inherit(&mut self, stack: &StackName, found: BTreeMap<String, String>) {
        let ours = found.values().filter(|name| name.starts_with(&format!("{stack}_")));
        let has_lost =
            |own: &&String| !found.contains_key(*own) && found.values().any(|name| name == self.volume(own));
        let replace = |own: &String| {
            let slot = own.rsplit_once('_').map_or(own.as_str(), |(slot, _)| slot);
            let hash = short_hash(format!("{own}\0{}", self.volume(own)).as_bytes());
            (own.clone(), format!("{slot}_{hash}"))
        };
        let replaced: Vec<_> = self.volumes.keys().chain(ours).filter(has_lost).map(replace).collect();
        self.volumes.extend(replaced.into_iter().chain(found));
    }
}

/// Users' data lives under this name, so it must never change.
pub fn anonymous_volume(key: &SlotKey, target: &str) -> String {
    let hash = short_hash(format!("{key}\0{}", target.trim_end_matches('/')).as_bytes());
    format!("{}_{}_{}_{hash}", key.stack, key.slot.service, key.slot.number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_that_moves_to_another_slot_leaves_the_one_that_had_it() {
        let (stack, [first, second]) = ("shop".parse().unwrap(), ["shop_db_1_aaaa", "shop_db_2_bbbb"]);
        let adopted = Heritage { volumes: [(second.into(), "f00d".into())].into(), ..Heritage::default() };
        for mut heritage in [Heritage::default(), adopted] {
            let moved = heritage.volume(second).to_owned();
            let found = BTreeMap::from([(first.to_owned(), moved.clone())]);
            heritage.inherit(&stack, found.clone());
            assert_eq!(heritage.volume(first), moved);
            assert!(heritage.volume(second) != moved && heritage.volume(second).starts_with("shop_db_2_"));

            let once = heritage.clone();
            heritage.inherit(&stack, found);
            assert_eq!(heritage, once);
        }
    }

    #[test]
    fn a_volume_that_compose_shares_stays_with_both() {
        let found = ["shop_backup_1_aaaa", "shop_db_1_bbbb"].map(|own| (own.to_owned(), "f00d".to_owned()));
        let mut heritage = Heritage { volumes: found.clone().into(), ..Heritage::default() };
        heritage.inherit(&"shop".parse().unwrap(), found.clone().into());
        assert_eq!(heritage.volumes, found.into());
    }
}
