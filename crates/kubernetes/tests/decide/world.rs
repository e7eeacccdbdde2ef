//! One set, with what the API server, the native controller and a kubelet would do to it.
//!
//! A template is only a tag, which is also its revision's name. A pod gets ready at once, unless it is
//! held or its tag starts with `never` or `crash`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetStatus};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use model::trial::CheckResult;
use model::{Millis, Timestamp};
use rollwright_kubernetes::decide::{self, Decision, Event, Pod, Report, Request, Situation, Verb, Write};
use serde_json::{Value, json};

pub const POLICIES: [&str; 2] = ["OrderedReady", "Parallel"];

#[derive(Default)]
pub struct World {
    pub set: StatefulSet,
    pub pods: BTreeMap<i32, Pod>,
    pub held: BTreeSet<i32>,
    pub now: Timestamp,
    pub has_gate: bool,
    pub has_webhook: bool,
    pub is_down: bool,
    /// What every check comes to.
    pub answer: Option<CheckResult>,
    pub queries: Vec<String>,
    /// As `2=v2`.
    pub started: Vec<String>,
    pub deleted: Vec<String>,
    /// Each state that was written, with its partition.
    pub stages: Vec<String>,
    pub events: Vec<Event>,
    pub writes: usize,
    pub most_down: usize,
    revisions: BTreeSet<String>,
    results: BTreeMap<String, CheckResult>,
    wake_at: Option<Timestamp>,
    serial: u32,
}

fn template(tag: &str) -> PodTemplateSpec {
    serde_json::from_value(json!({"metadata": {"labels": {"tag": tag}}})).unwrap()
}

impl World {
    /// A plain set at `v1`, whose pods have yet to be made.
    pub fn new(policy: &str, replicas: i32) -> Self {
        let spec = json!({"replicas": replicas, "podManagementPolicy": policy, "selector": {}, "template": template("v1")});
        let set = json!({"metadata": {"name": "db", "namespace": "shop", "generation": 1}, "spec": spec});
        Self { set: serde_json::from_value(set).unwrap(), now: Timestamp(1_000_000), ..Self::default() }
    }

    /// An idle set with no monitor period, and with these annotations.
    pub fn settled(policy: &str, replicas: i32, annotations: &[(&str, &str)]) -> Self {
        let mut world = Self::new(policy, replicas);
        world.settle();
        for (key, value) in [("enabled", "true"), ("monitor", "0s")].iter().chain(annotations) {
            world.annotate(&format!("rollwright/{key}"), value);
        }
        world.settle().forget();
        world
    }

    pub fn forget(&mut self) {
        (self.started, self.deleted, self.stages, self.events) = Default::default();
        (self.writes, self.most_down) = (0, 0);
    }

    /// A write, as it passes through the API server.
    pub fn edit(&mut self, change: impl FnOnce(&mut StatefulSet)) -> &mut Self {
        let old = self.set.clone();
        change(&mut self.set);
        if let Some(write) = decide::admit(Some(&old), &self.set, self.now).filter(|_| self.has_webhook) {
            apply(&mut self.set, write);
        }
        let strategy = self.set.spec.as_mut().unwrap().update_strategy.as_mut();
        if let Some(rolling) = strategy.and_then(|it| it.rolling_update.as_mut()).filter(|_| !self.has_gate) {
            rolling.max_unavailable = None;
        }
        *self.set.metadata.generation.as_mut().unwrap() += i64::from(self.set.spec != old.spec);
        self
    }

    pub fn edit_spec(&mut self, change: impl FnOnce(&mut StatefulSetSpec)) -> &mut Self {
        self.edit(|set| change(set.spec.as_mut().unwrap()))
    }

    pub fn update(&mut self, tag: &str) -> &mut Self {
        self.edit_spec(|spec| spec.template = template(tag))
    }

    pub fn scale(&mut self, replicas: i32) -> &mut Self {
        self.edit_spec(|spec| spec.replicas = Some(replicas))
    }

    pub fn strategy(&mut self, strategy: Value) -> &mut Self {
        self.edit_spec(|spec| spec.update_strategy = serde_json::from_value(strategy).unwrap())
    }

    pub fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.edit(|set| {
            drop(set.metadata.annotations.get_or_insert_default().insert(key.into(), value.into()))
        })
    }

    /// Returns the refusal.
    pub fn ask(&mut self, verb: Verb) -> Option<String> {
        self.serial += 1;
        let request = Request { id: self.serial.to_string(), verb };
        self.annotate(decide::REQUEST, &serde_json::to_string(&request).unwrap()).settle();
        self.report().answer.filter(|answer| answer.id == request.id).unwrap().refusal
    }

    pub fn set_ready(&mut self, ordinal: i32, is_ready: bool) -> &mut Self {
        let pod = self.pods.get_mut(&ordinal).unwrap();
        (pod.is_ready, pod.ready_changed_at) = (is_ready, Some(Timestamp(self.now.0 / 1000 * 1000)));
        let _ = if is_ready { self.held.remove(&ordinal) } else { self.held.insert(ordinal) };
        self
    }

    pub fn report(&self) -> Report {
        decide::report(&self.set).unwrap()
    }

    fn spec(&self) -> &StatefulSetSpec {
        self.set.spec.as_ref().unwrap()
    }

    /// Of its template.
    pub fn tag(&self) -> String {
        self.spec().template.metadata.as_ref().unwrap().labels.as_ref().unwrap()["tag"].clone()
    }

    /// The revision that the stored state is about.
    pub fn target(&self) -> Value {
        let progress = &self.set.metadata.annotations.as_ref().unwrap()["rollwright/progress"];
        serde_json::from_str::<Value>(progress).unwrap()["target"].take()
    }

    pub fn partition(&self) -> i32 {
        self.spec().update_strategy.as_ref().and_then(|it| it.rolling_update.as_ref()?.partition).unwrap_or(0)
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.events.iter().filter(|event| event.is_warning).map(|event| event.reason).collect()
    }

    /// Asserts the state, and the pods' tags with `!` before each that is not ready. Returns the reason.
    #[track_caller]
    pub fn is(&mut self, state: &str, pods: &str) -> String {
        self.settle();
        let word = |pod: &Pod| format!("{}{}", if pod.is_ready { "" } else { "!" }, pod.revision);
        let (report, found) = (self.report(), self.pods.values().map(word).collect::<Vec<_>>().join(" "));
        assert_eq!((report.state.as_str(), found.as_str()), (state, pods), "{}", report.summary);
        report.reason.unwrap()
    }

    /// The controller decides only when it has asked to be woken.
    pub fn pass(&mut self, seconds: f64) -> &mut Self {
        let end = self.settle().now + Millis((seconds * 1000.0) as u64);
        while let Some(at) = self.wake_at.filter(|&at| at <= end && !self.is_down) {
            self.now = at;
            self.settle();
        }
        self.now = end;
        self
    }

    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..1000 {
            let pods: Vec<_> = self.pods.values().cloned().collect();
            if !(self.control(&pods) | self.native()) && !self.kubelet() {
                return self;
            }
        }
        panic!("it never comes to rest: {:?}", self.set.metadata.annotations);
    }

    pub fn decide(&self, pods: &[Pod]) -> Decision {
        let mut templates = BTreeMap::new();
        loop {
            let (set, results, prometheus_url) = (&self.set, &self.results, Some("http://127.0.0.1:9"));
            let decision = decide::decide(&Situation {
                set,
                pods,
                templates: &templates,
                results,
                prometheus_url,
                now: self.now,
            });
            let Some(name) = decision.needs.first() else { return decision };
            assert!(
                templates.insert(name.clone(), self.revisions.get(name).map(|tag| template(tag))).is_none()
            );
        }
    }

    /// Carries out one decision on this view of the pods. Returns whether anything happened.
    pub fn control(&mut self, pods: &[Pod]) -> bool {
        if self.is_down {
            return false;
        }
        let decision = self.decide(pods);
        assert!(decision.write.is_some() || decision.events.is_empty());
        let mut has_acted = decision.write.is_some() || decision.wake_at.is_some_and(|at| at <= self.now);
        if let Some(write) = decision.write {
            self.edit(|set| apply(set, write)).writes += 1;
            let annotations = self.set.metadata.annotations.iter().flatten();
            let states =
                annotations.filter(|(key, _)| key.ends_with("/state") || key.ends_with("/canary-rollout"));
            let partition = if self.partition() == decide::PARKED {
                String::new()
            } else {
                format!(" {}", self.partition())
            };
            self.stages.extend(states.map(|(_, state)| format!("{state}{partition}")));
            self.stages.dedup();
        }
        for pod in decision.delete {
            assert!(!pod.is_ready);
            for (ordinal, _) in self.pods.extract_if(.., |_, found| found.uid == pod.uid && !found.is_ready) {
                self.deleted.push(format!("{ordinal}={}", pod.revision));
                has_acted = true;
            }
        }
        for (order, answer) in decision.checks.into_iter().zip(self.answer.iter().cycle()) {
            self.queries.push(order.query.query);
            has_acted |= self.results.insert(order.id, answer.clone()).is_none();
        }
        self.events.extend(decision.events);
        self.wake_at = decision.wake_at;
        has_acted
    }

    /// One sync, which makes or deletes one pod at most.
    pub fn native(&mut self) -> bool {
        let (spec, before) = (self.spec().clone(), (self.set.status.clone(), self.pods.clone()));
        let update = self.tag();
        let mut current =
            before.0.clone().and_then(|status| status.current_revision).unwrap_or(update.clone());
        let (start, replicas) = (spec.ordinals.and_then(|it| it.start).unwrap_or(0), spec.replicas.unwrap());
        let (wanted, edge) = (start..start + replicas, start.saturating_add(self.partition()));
        self.pods.retain(|ordinal, _| wanted.contains(ordinal));
        let down: Vec<_> =
            wanted.clone().filter(|at| !self.pods.get(at).is_some_and(|pod| pod.is_ready)).collect();
        self.most_down = self.most_down.max(down.len());
        let is_ordered = spec.pod_management_policy.as_deref() != Some("Parallel");
        let reach = if is_ordered { 1 } else { down.len() };
        if let Some(&ordinal) = down.iter().take(reach).find(|at| !self.pods.contains_key(at)) {
            let revision = if ordinal >= edge { &update } else { &current }.clone();
            self.started.push(format!("{ordinal}={revision}"));
            self.serial += 1;
            let pod = Pod {
                name: format!("db-{ordinal}"),
                uid: self.serial.to_string(),
                revision,
                ..Pod::default()
            };
            self.pods.insert(ordinal, pod);
        } else if (!is_ordered || down.is_empty())
            && spec.update_strategy.and_then(|it| it.type_).is_none_or(|it| it != "OnDelete")
        {
            let next = self.pods.range(edge..).rev().find(|(_, pod)| pod.revision != update || !pod.is_ready);
            if let Some((&ordinal, _)) = next.filter(|(_, pod)| pod.revision != update) {
                self.pods.remove(&ordinal);
            }
        }
        let count = |holds: &dyn Fn(&Pod) -> bool| self.pods.values().filter(|pod| holds(pod)).count() as i32;
        let (updated, ready) = (count(&|pod| pod.revision == update), count(&|pod| pod.is_ready));
        if updated.min(ready) == replicas {
            current.clone_from(&update);
        }
        self.revisions.insert(update.clone());
        if spec.revision_history_limit == Some(0) {
            self.revisions.retain(|name| {
                [&current, &update].contains(&name) || self.pods.values().any(|pod| pod.revision == *name)
            });
        }
        self.set.status = Some(StatefulSetStatus {
            observed_generation: self.set.metadata.generation,
            current_revision: Some(current),
            update_revision: Some(update),
            replicas: count(&|_| true),
            updated_replicas: Some(updated),
            ready_replicas: Some(ready),
            ..StatefulSetStatus::default()
        });
        (&self.set.status, &self.pods) != (&before.0, &before.1)
    }

    pub fn kubelet(&mut self) -> bool {
        let is_due = |(ordinal, pod): &(&i32, &mut Pod)| {
            !pod.is_ready
                && pod.trouble.is_none()
                && !self.held.contains(ordinal)
                && !pod.revision.starts_with("never")
        };
        let Some((&ordinal, pod)) = self.pods.iter_mut().find(is_due) else { return false };
        if pod.revision.starts_with("crash") {
            pod.trouble = Some(("CrashLoopBackOff".to_owned(), "back-off 10s".to_owned()));
        } else {
            self.set_ready(ordinal, true);
        }
        true
    }
}

pub fn apply(set: &mut StatefulSet, write: Write) {
    let (annotations, spec) = (set.metadata.annotations.get_or_insert_default(), set.spec.as_mut().unwrap());
    for (key, value) in write.annotations {
        match value {
            Some(value) => annotations.insert(key, value),
            None => annotations.remove(&key),
        };
    }
    spec.update_strategy = write.strategy.or(spec.update_strategy.take());
    spec.template = write.template.unwrap_or(spec.template.clone());
}
