//! The pods of every StatefulSet, at a few hundred bytes each, so that a set that opts in finds its own.

use std::collections::HashMap;
use std::sync::Arc;

use super::watch::SeenPod;
use crate::decide::Pod;

#[derive(Default)]
pub struct Owned {
    /// By the set's UID, and sorted by name.
    pods: HashMap<Arc<str>, Vec<Pod>>,
    /// By the pod's UID. A pod can be orphaned or adopted.
    owners: HashMap<String, Arc<str>>,
}

impl Owned {
    pub fn of(&self, set: &str) -> &[Pod] {
        self.pods.get(set).map_or(&[], Vec::as_slice)
    }

    /// Returns the sets to which this is news.
    pub fn put(&mut self, SeenPod { owner, pod }: SeenPod) -> [Option<Arc<str>>; 2] {
        if owner.as_ref().is_some_and(|owner| self.of(owner).contains(&pod)) {
            return [None, None];
        }
        let former = self.remove(&pod.uid);
        let Some(owner) = owner else { return [former, None] };
        let entry = self.pods.entry(owner.into());
        let owner = entry.key().clone();
        self.owners.insert(pod.uid.clone(), owner.clone());
        let pods = entry.or_insert_with(|| Vec::with_capacity(1));
        pods.insert(pods.partition_point(|other| other.name < pod.name), pod);
        [former, Some(owner)]
    }

    /// Returns the set that had it.
    pub fn remove(&mut self, uid: &str) -> Option<Arc<str>> {
        let owner = self.owners.remove(uid)?;
        let pods = self.pods.get_mut(&owner)?;
        pods.retain(|pod| pod.uid != uid);
        if pods.is_empty() {
            self.pods.remove(&owner);
        }
        Some(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(owner: Option<&str>) -> SeenPod {
        SeenPod { owner: owner.map(str::to_owned), pod: Pod { uid: "p".to_owned(), ..Pod::default() } }
    }

    #[test]
    fn a_pod_follows_its_owner_and_leaves_nothing_behind() {
        let mut owned = Owned::default();
        assert_eq!(owned.put(seen(Some("a"))), [None, Some("a".into())]);
        assert_eq!(owned.put(seen(Some("a"))), [None, None]);
        assert_eq!(owned.put(seen(Some("b"))), [Some("a".into()), Some("b".into())]);
        assert_eq!((owned.of("a").len(), owned.of("b").len()), (0, 1));
        assert_eq!(owned.put(seen(None)), [Some("b".into()), None]);
        assert!(owned.pods.is_empty() && owned.owners.is_empty());
    }
}
