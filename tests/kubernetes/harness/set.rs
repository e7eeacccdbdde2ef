//! One StatefulSet: changing it, playing its pods, and waiting for it.
//!
//! A state counts only once it is about the latest spec, and the watches' record only once it has caught up.
//! So no wait is satisfied by what was there before the test's last write.

use std::cell::Cell;

use serde_json::{Value, json};

use super::history::{History, Stage, partition_of};
use super::{Health, PARKED, Site, text, wait_for, wait_until};
use crate::cluster::kubelet::{Pod, tag_of, version_of};

pub struct Set<'a> {
    site: &'a Site,
    pub name: String,
    /// Where its history begins.
    mark: Cell<u64>,
}

impl<'a> Set<'a> {
    pub fn new(site: &'a Site, created: &Value) -> Self {
        Self { site, name: text(&created["metadata"]["name"]), mark: Cell::new(version_of(created) - 1) }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.site.sets_path(), self.name)
    }

    pub fn get(&self) -> Value {
        self.site.api.get(&self.path())
    }

    #[track_caller]
    pub fn patch(&self, patch: Value) -> Value {
        self.site.api.patch(&self.path(), &patch)
    }

    /// Changes the tag of its first image.
    #[track_caller]
    pub fn update(&self, tag: &str) -> Value {
        self.update_and(tag, &[])
    }

    /// Sets fields of `spec` in the same write.
    #[track_caller]
    pub fn update_and(&self, tag: &str, fields: &[(&str, Value)]) -> Value {
        let image = ("template/spec/containers/0/image", json!(format!("app:{tag}")));
        let add = |(path, value): &(&str, Value)| json!({"op": "add", "path": format!("/spec/{path}"), "value": value});
        self.patch(fields.iter().chain([&image]).map(add).collect())
    }

    pub fn scale(&self, replicas: usize) -> Value {
        self.patch(json!({"spec": {"replicas": replicas}}))
    }

    /// Null removes it.
    pub fn annotate(&self, key: &str, value: impl Into<Value>) -> Value {
        self.patch(json!({"metadata": {"annotations": {key: value.into()}}}))
    }

    pub fn annotation(&self, key: &str) -> String {
        text(&self.get()["metadata"]["annotations"][key])
    }

    /// Its state and its partition, as `Canary 3`.
    #[track_caller]
    pub fn stage(&self) -> String {
        let stage = self.comes_to("taken in", |_| true);
        format!("{} {}", stage.state, stage.partition.unwrap_or(0))
    }

    pub fn partition(&self) -> Option<i64> {
        partition_of(&self.get())
    }

    pub fn pod_path(&self, ordinal: usize) -> String {
        format!("/api/v1/namespaces/{}/pods/{}-{ordinal}", self.site.namespace, self.name)
    }

    /// From now on a new pod of this ordinal stays pending.
    pub fn hold(&self, ordinal: usize) {
        self.site.record.lock().unwrap().held.insert(format!("{}-{ordinal}", self.name));
    }

    /// Ends the hold, and makes the pod ready. One that takes its place from now on is not held.
    #[track_caller]
    pub fn release(&self, ordinal: usize) {
        self.site.record.lock().unwrap().held.remove(&format!("{}-{ordinal}", self.name));
        self.make_ready_if(ordinal, |_| true);
    }

    /// By its tag. A pod that has just been deleted is left at that.
    pub fn make_ready_if(&self, ordinal: usize, is_meant: impl Fn(&str) -> bool) {
        let (status, pod) = self.site.api.send("GET", &self.pod_path(ordinal), &Value::Null).unwrap();
        if status != 404 && is_meant(&tag_of(&pod)) {
            self.site.cluster.kubelet.report(&pod, Health::Ready);
        }
    }

    #[track_caller]
    pub fn make(&self, ordinal: usize, health: Health) {
        self.site.cluster.kubelet.report(&self.site.api.get(&self.pod_path(ordinal)), health);
    }

    /// Its pods' tags by ordinal, with `!` before each that is not ready.
    pub fn pods(&self) -> String {
        self.past().pod_words()
    }

    /// Asks the record first, which costs the API server nothing.
    fn has_pods(&self, pods: &str) -> bool {
        self.history().pod_words() == pods && self.pods() == pods
    }

    /// Waits until [`Self::pods`] is this.
    #[track_caller]
    pub fn runs(&self, pods: &str) {
        wait_until(&format!("{} runs `{pods}`", self.name), || self.has_pods(pods));
    }

    #[track_caller]
    pub fn reaches(&self, state: &str) -> Stage {
        self.comes_to(state, |stage| stage.state == state)
    }

    #[track_caller]
    pub fn comes_to(&self, what: &str, holds: impl Fn(&Stage) -> bool) -> Stage {
        wait_for(&format!("{} is {what}", self.name), || Stage::of(&self.get()).filter(&holds))
    }

    #[track_caller]
    pub fn is(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{} is {what}", self.name), || Some(self.get()).filter(&holds))
    }

    /// Waits until Kubernetes has acted on the latest change.
    #[track_caller]
    pub fn is_observed(&self) -> Value {
        self.is("observed", |set| set["status"]["observedGeneration"] == set["metadata"]["generation"])
    }

    /// Its stage if it is in that state and parked, with its template and all its pods at that tag and ready.
    pub fn ended(&self, state: &str, tag: &str) -> Option<Stage> {
        let set = self.get();
        let replicas = usize::try_from(set["spec"]["replicas"].as_u64().unwrap()).unwrap();
        Stage::of(&set).filter(|stage| {
            stage.state == state
                && tag_of(&set["spec"]["template"]) == tag
                && (state.is_empty() || stage.partition == Some(PARKED))
                && set["status"]["currentRevision"] == set["status"]["updateRevision"]
                && self.has_pods(&vec![tag; replicas].join(" "))
        })
    }

    /// Waits for [`Self::ended`], and returns the reason.
    #[track_caller]
    pub fn ends(&self, state: &str, tag: &str) -> String {
        wait_for(&format!("{} ends {state} at {tag}", self.name), || self.ended(state, tag)).reason
    }

    /// Begins its history anew.
    pub fn mark(&self) {
        self.mark.set(self.past().latest());
    }

    /// Up to now.
    pub fn past(&self) -> History {
        let (status, set) = self.site.api.send("GET", &self.path(), &Value::Null).unwrap();
        let list = self.site.api.get(&format!("/api/v1/namespaces/{}/pods", self.site.namespace));
        let pods = list["items"].as_array().unwrap().iter().map(|pod| Pod::of(pod, false));
        let pods: Vec<_> = pods.filter(|pod| self.owns(pod)).collect();
        let has_caught_up = |history: &History| {
            (status == 404 || history.has_seen(version_of(&set)))
                && history.has_seen_pods(&pods, version_of(&list))
        };
        wait_for("the watches have caught up", || Some(self.history()).filter(has_caught_up))
    }

    fn owns(&self, pod: &Pod) -> bool {
        pod.name.rsplit_once('-').unwrap().0 == self.name
    }

    fn history(&self) -> History {
        let record = self.site.record.lock().unwrap();
        let sets = record.sets.iter().filter(|set| set["metadata"]["name"] == self.name);
        History::new(record.pods.iter().filter(|pod| self.owns(pod)), sets, self.mark.get())
    }

    /// The messages of its Events of a type, `Normal` or `Warning`, that come from Rollwright.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let is_ours = |event: &Value| {
            event["involvedObject"]["name"] == self.name
                && event["type"] == kind
                && event["source"]["component"] != "statefulset-controller"
        };
        let repeated = |event: Value| {
            let count = event["series"]["count"].as_u64().or(event["count"].as_u64()).unwrap_or(1);
            (0..count).map(move |_| text(&event["message"]))
        };
        self.site.list("events").into_iter().filter(is_ours).flat_map(repeated).collect()
    }

    #[track_caller]
    pub fn warns(&self, words: &str) {
        wait_until(&format!("a Warning says {words:?}"), || {
            self.events("Warning").iter().any(|message| message.contains(words))
        });
    }

    /// The controller's attempts to change it.
    pub fn writes(&self) -> Vec<Value> {
        let mut requests = self.site.requests();
        requests.retain(|request| {
            let object = &request["objectRef"];
            request["verb"] == "patch" && object["resource"] == "statefulsets" && object["name"] == self.name
        });
        requests
    }

    /// The pods that the controller has deleted, as `db-2=v2`. Each must have been named by its UID.
    #[track_caller]
    pub fn deleted(&self) -> Vec<String> {
        let (requests, history) = (self.site.requests(), self.past());
        let is_deletion = |request: &Value| {
            request["verb"] == "delete"
                && request["responseStatus"]["code"] == 200
                && text(&request["objectRef"]["name"]).starts_with(&format!("{}-", self.name))
        };
        let name = |request: Value| history.name_of(&text(&request["requestObject"]["preconditions"]["uid"]));
        requests.into_iter().filter(is_deletion).map(name).collect()
    }
}
