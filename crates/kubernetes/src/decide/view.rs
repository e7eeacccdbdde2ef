//! Reads a set and its pods, with the API's defaults filled in.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{RollingUpdateStatefulSetStrategy, StatefulSet, StatefulSetUpdateStrategy};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use model::Millis;

use super::{Pod, quarks};

pub const ENABLED: &str = "rollwright/enabled";
pub const STATE: &str = "rollwright/state";
pub const REASON: &str = "rollwright/reason";
pub const PROGRESS: &str = "rollwright/progress";

/// Whose annotations a set follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Own,
    Quarks,
}

/// A misspelt `enabled` opts in, so that it is reported and no template gets by meanwhile.
pub fn mode(set: &StatefulSet) -> Option<Mode> {
    match annotation(set, ENABLED) {
        Some("false") => None,
        Some(_) => Some(Mode::Own),
        None => (annotation(set, quarks::ENABLED) == Some("true")).then_some(Mode::Quarks),
    }
}

pub fn annotation<'a>(set: &'a StatefulSet, key: &str) -> Option<&'a str> {
    set.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn template(set: &StatefulSet) -> Option<&PodTemplateSpec> {
    set.spec.as_ref().map(|spec| &spec.template)
}

pub fn count(number: i32) -> u32 {
    u32::try_from(number).unwrap_or(0)
}

pub fn replicas(set: &StatefulSet) -> u32 {
    count(set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1))
}

pub fn generation(set: &StatefulSet) -> i64 {
    set.metadata.generation.unwrap_or(0)
}

/// How many pods the native controller takes to be updated, and to be ready.
pub fn counts(set: &StatefulSet) -> (u32, u32) {
    let Some(status) = &set.status else { return (0, 0) };
    (status.updated_replicas.map_or(0, count), status.ready_replicas.map_or(0, count))
}

/// The current and the update revision, once the native controller has seen the latest spec.
pub fn revisions(set: &StatefulSet) -> Option<(&str, &str)> {
    let status = set.status.as_ref().filter(|status| status.observed_generation >= Some(generation(set)))?;
    let update = status.update_revision.as_deref().filter(|name| !name.is_empty())?;
    Some((status.current_revision.as_deref().filter(|name| !name.is_empty()).unwrap_or(update), update))
}

/// `spec.updateStrategy`.
#[derive(Clone, Debug, PartialEq)]
pub struct Strategy {
    /// `None` is `OnDelete`.
    pub partition: Option<u32>,
    pub max_unavailable: Option<IntOrString>,
}

impl Strategy {
    pub fn of(set: &StatefulSet) -> Self {
        let strategy = set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref());
        let is_on_delete = strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("OnDelete"));
        let rolling = strategy.and_then(|strategy| strategy.rolling_update.as_ref());
        Self {
            partition: (!is_on_delete)
                .then(|| rolling.and_then(|rolling| rolling.partition).map_or(0, count)),
            max_unavailable: rolling.and_then(|rolling| rolling.max_unavailable.clone()),
        }
    }

    /// What to write, unless the set has it already. `OnDelete` is never written.
    pub fn change(&self, set: &StatefulSet) -> Option<StatefulSetUpdateStrategy> {
        let partition = self.partition.filter(|_| *self != Self::of(set))?;
        Some(StatefulSetUpdateStrategy {
            type_: Some("RollingUpdate".to_owned()),
            rolling_update: Some(RollingUpdateStatefulSetStrategy {
                partition: Some(i32::try_from(partition).unwrap_or(i32::MAX)),
                max_unavailable: self.max_unavailable.clone(),
            }),
        })
    }
}

/// How many pods a `maxUnavailable` comes to. Like the native controller, it rounds down, to 1 at least.
pub fn allowance(value: Option<&IntOrString>, replicas: u32) -> u32 {
    let pods = match value {
        None => 1,
        Some(IntOrString::Int(pods)) => count(*pods),
        Some(IntOrString::String(text)) => {
            let percent = text.trim_end_matches('%').parse::<u64>().unwrap_or(0).min(100);
            u32::try_from(percent * u64::from(replicas) / 100).unwrap_or(replicas)
        }
    };
    pods.max(1)
}

/// The pods that a set wants, by their place. Like the partition, a place counts from `spec.ordinals.start`.
pub struct Places<'a> {
    set_name: &'a str,
    pub start: u32,
    pub replicas: u32,
    pub is_ordered: bool,
    pub min_ready: Millis,
    pods: BTreeMap<u32, &'a Pod>,
}

impl<'a> Places<'a> {
    pub fn new(set: &'a StatefulSet, pods: &'a [Pod]) -> Self {
        let spec = set.spec.as_ref();
        let set_name = set.metadata.name.as_deref().unwrap_or_default();
        let start = spec.and_then(|spec| spec.ordinals.as_ref()?.start).map_or(0, count);
        let replicas = replicas(set);
        let place = |pod: &Pod| {
            let ordinal: u32 = pod.name.strip_prefix(set_name)?.strip_prefix('-')?.parse().ok()?;
            ordinal.checked_sub(start).filter(|&place| place < replicas)
        };
        Self {
            set_name,
            start,
            replicas,
            is_ordered: spec.and_then(|spec| spec.pod_management_policy.as_deref()) != Some("Parallel"),
            min_ready: Millis::seconds(spec.and_then(|spec| spec.min_ready_seconds).map_or(0, count).into()),
            pods: pods.iter().filter_map(|pod| Some((place(pod)?, pod))).collect(),
        }
    }

    pub fn name(&self, place: u32) -> String {
        format!("{}-{}", self.set_name, u64::from(self.start) + u64::from(place))
    }

    /// The pod that is there and is not on its way out.
    pub fn pod(&self, place: u32) -> Option<&'a Pod> {
        self.pods.get(&place).copied().filter(|pod| !pod.is_terminating)
    }

    pub fn pods(&self) -> impl Iterator<Item = (u32, &'a Pod)> {
        self.pods.iter().filter(|(_, pod)| !pod.is_terminating).map(|(&place, &pod)| (place, pod))
    }

    /// One more than the highest place that has a pod, even a terminating one.
    pub fn extent(&self) -> u32 {
        self.pods.last_key_value().map_or(0, |(place, _)| place + 1)
    }

    pub fn at(&self, place: u32, revision: &str) -> Option<&'a Pod> {
        self.pod(place).filter(|pod| pod.revision == revision)
    }

    pub fn is_ready(&self, place: u32) -> bool {
        self.pod(place).is_some_and(|pod| pod.is_ready)
    }

    pub fn is_ready_at(&self, place: u32, revision: &str) -> bool {
        self.at(place, revision).is_some_and(|pod| pod.is_ready)
    }

    /// The lowest place with no ready pod.
    pub fn first_down(&self) -> Option<u32> {
        (0..self.replicas).find(|&place| !self.is_ready(place))
    }

    /// The place that the native controller waits for before it replaces or creates this one's pod.
    pub fn blocker(&self, place: u32, target: &str) -> Option<u32> {
        let mut down = (0..self.replicas).filter(|&other| other != place && !self.is_ready(other));
        match self.pods.get(&place) {
            Some(pod) if pod.is_terminating || pod.revision == target => None,
            Some(_) => down.next(),
            None if self.is_ordered => down.next().filter(|&other| other < place),
            None => None,
        }
    }

    /// "web-2 to be ready (ImagePullBackOff)"
    pub fn awaited(&self, place: u32) -> String {
        let trouble = self.pod(place).and_then(|pod| pod.trouble.as_ref());
        let trouble = trouble.map(|(reason, _)| format!(" ({reason})")).unwrap_or_default();
        format!("{} to be ready{trouble}", self.name(place))
    }
}
