//! What happened to a set and its pods, as watches of the API server saw it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{quarks, text};
use crate::cluster::kubelet::{Pod, Record, tag_of, version_of};

pub struct History {
    pods: Vec<Pod>,
    sets: Vec<Moment>,
    /// Only what came after this version is told.
    mark: u64,
}

struct Moment {
    version: u64,
    state: String,
    partition: Option<i64>,
}

/// Empty for a set with none.
pub fn state_of(set: &Value) -> String {
    let annotations = &set["metadata"]["annotations"];
    let is_quarks = annotations["rollwright/enabled"].is_null()
        && !annotations[quarks("canary-rollout-enabled")].is_null();
    text(if is_quarks { &annotations[quarks("canary-rollout")] } else { &annotations["rollwright/state"] })
}

/// A set as one read found it.
pub struct Stage {
    pub state: String,
    pub reason: String,
    pub partition: Option<i64>,
}

impl Stage {
    /// `None` while the state may be that of an earlier spec: until both controllers have seen this one.
    pub fn of(set: &Value) -> Option<Self> {
        let (annotations, status, state) = (&set["metadata"]["annotations"], &set["status"], state_of(set));
        let progress: Value =
            serde_json::from_str(&text(&annotations["rollwright/progress"])).unwrap_or_default();
        let is_taken_in = state.is_empty() || progress["target"] == status["updateRevision"];
        (status["observedGeneration"] == set["metadata"]["generation"] && is_taken_in).then(|| Self {
            state,
            reason: text(&annotations["rollwright/reason"]),
            partition: partition_of(set),
        })
    }
}

pub fn partition_of(set: &Value) -> Option<i64> {
    set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64()
}

impl History {
    pub fn new<'a>(
        pods: impl Iterator<Item = &'a Pod>,
        sets: impl Iterator<Item = &'a Value>,
        mark: u64,
    ) -> Self {
        let moment =
            |set| Moment { version: version_of(set), state: state_of(set), partition: partition_of(set) };
        Self { pods: pods.cloned().collect(), sets: sets.map(moment).collect(), mark }
    }

    pub fn latest(&self) -> u64 {
        let (pod, set) = (self.pods.last().map(|pod| pod.version), self.sets.last().map(|set| set.version));
        pod.max(set).unwrap_or(0)
    }

    pub fn has_seen(&self, version: u64) -> bool {
        self.sets.last().is_some_and(|set| set.version >= version)
    }

    /// Whether it is no older than this list of the set's pods, which was made at `version`.
    pub fn has_seen_pods(&self, listed: &[Pod], version: u64) -> bool {
        let has_seen =
            |pod: &Pod| self.pods.iter().any(|seen| seen.uid == pod.uid && seen.version >= pod.version);
        let is_listed = |seen: &Pod| listed.iter().any(|pod| pod.uid == seen.uid);
        listed.iter().all(has_seen) && self.pods_now().all(|seen| seen.version > version || is_listed(&seen))
    }

    /// Its pods' tags by ordinal, with `!` before each that is not ready.
    pub fn pod_words(&self) -> String {
        let words = self.pods_now().map(|pod| format!("{}{}", if pod.is_ready { "" } else { "!" }, pod.tag));
        words.collect::<Vec<_>>().join(" ")
    }

    /// By ordinal.
    pub fn pods_now(&self) -> impl Iterator<Item = Pod> + use<> {
        let latest: BTreeMap<_, _> =
            self.pods.iter().map(|pod| ((pod.name.len(), pod.name.clone()), pod.clone())).collect();
        latest.into_values().filter(|pod| !pod.is_gone)
    }

    #[track_caller]
    pub fn name_of(&self, uid: &str) -> String {
        let pod = self.pods.iter().find(|pod| pod.uid == uid).expect("a pod with that UID");
        format!("{}={}", pod.name, pod.tag)
    }

    /// The pods that were created, in order, as `db-2=v2`.
    pub fn started(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let new = self.pods.iter().filter(|pod| seen.insert(&pod.uid) && pod.version > self.mark);
        new.map(|pod| format!("{}={}", pod.name, pod.tag)).collect()
    }

    /// The most pods that were missing or unready at once, of those that had been ready.
    pub fn most_down(&self) -> usize {
        let (mut is_ready, mut most) = (BTreeMap::new(), 0);
        for pod in &self.pods {
            if pod.is_ready || is_ready.contains_key(&pod.name) {
                is_ready.insert(&pod.name, pod.is_ready);
            }
            if pod.version > self.mark {
                most = most.max(is_ready.values().filter(|is_ready| !**is_ready).count());
            }
        }
        most
    }

    /// Each state that it entered.
    pub fn states(&self) -> Vec<String> {
        self.changes(|set| set.state.clone())
    }

    /// Each state and partition that it entered, as `Canary 3`.
    pub fn stages(&self) -> Vec<String> {
        self.changes(|set| format!("{} {}", set.state, set.partition.unwrap_or(0)))
    }

    fn changes(&self, of: impl Fn(&Moment) -> String) -> Vec<String> {
        let mut all: Vec<_> = self.sets.iter().map(|set| (set.version, of(set))).collect();
        all.dedup_by(|later, earlier| later.1 == earlier.1);
        all.into_iter().filter(|(version, _)| *version > self.mark).map(|(_, change)| change).collect()
    }
}

/// All that happened in a namespace, for a test that fails.
pub fn tell(record: &Record) -> String {
    let of_set = |set: &Value| {
        let (name, reason) =
            (text(&set["metadata"]["name"]), text(&set["metadata"]["annotations"]["rollwright/reason"]));
        let (tag, replicas) = (tag_of(&set["spec"]["template"]), &set["spec"]["replicas"]);
        let line = format!(
            "{name}: {replicas} of {tag}, partition {:?}, {} {reason}",
            partition_of(set),
            state_of(set)
        );
        (version_of(set), line)
    };
    let of_pod = |pod: &Pod| {
        let health = if pod.is_gone {
            "gone"
        } else if pod.is_ready {
            "ready"
        } else {
            "unready"
        };
        (pod.version, format!("    {}={} {health}", pod.name, pod.tag))
    };
    let (mut lines, mut pods): (Vec<_>, Vec<_>) =
        (record.sets.iter().map(of_set).collect(), record.pods.iter().map(of_pod).collect());
    lines.dedup_by(|later, earlier| later.1 == earlier.1);
    pods.dedup_by(|later, earlier| later.1 == earlier.1);
    lines.append(&mut pods);
    lines.sort();
    let last =
        record.sets.last().map(|set| format!("last: {} {}", set["metadata"]["annotations"], set["status"]));
    lines.into_iter().map(|(_, line)| line).chain(last).collect::<Vec<_>>().join("\n")
}
