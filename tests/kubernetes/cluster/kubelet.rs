//! Plays the kubelet by writing pods' status, and records every change to pods and StatefulSets.
//!
//! No pod is bound to a node, so a deleted one is gone at once unless it has a finalizer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::Api;

/// Tags of a pod's first image that say how it behaves. With any other it is ready at once.
pub const NEVER_READY: &str = "never-ready";
pub const CRASH_LOOPING: &str = "crash-looping";
pub const CRASHES_ONCE_READY: &str = "crashes-once-ready";

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Ready,
    Unready,
    /// Ready again, after a crash that nobody saw.
    Restarted,
    CrashLooping,
}

/// A pod as it was at one moment.
#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// The tag of its first image.
    pub tag: String,
    pub is_ready: bool,
    pub is_gone: bool,
    /// All objects are in one etcd, so this orders changes to pods and to sets.
    pub version: u64,
}

/// What has happened in one namespace.
#[derive(Default)]
pub struct Record {
    pub pods: Vec<Pod>,
    pub sets: Vec<Value>,
    /// New pods of these names stay pending.
    pub held: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Kubelet {
    api: Api,
    records: Arc<Mutex<BTreeMap<String, Arc<Mutex<Record>>>>>,
}

impl Kubelet {
    /// Its threads end with the API server.
    pub fn start(api: &Api) -> Self {
        let kubelet = Self { api: api.clone(), records: Arc::default() };
        let this = kubelet.clone();
        thread::spawn(move || this.api.watch("/api/v1/pods", |pod, is_gone| this.tend(&pod, is_gone)));
        let this = kubelet.clone();
        thread::spawn(move || {
            this.api.watch("/apis/apps/v1/statefulsets", |set, _| {
                this.record(&text(&set["metadata"]["namespace"])).lock().unwrap().sets.push(set);
            })
        });
        kubelet
    }

    pub fn record(&self, namespace: &str) -> Arc<Mutex<Record>> {
        self.records.lock().unwrap().entry(namespace.to_owned()).or_default().clone()
    }

    fn tend(&self, object: &Value, is_gone: bool) {
        let pod = Pod::of(object, is_gone);
        let record = self.record(&text(&object["metadata"]["namespace"]));
        let is_held = {
            let mut record = record.lock().unwrap();
            record.pods.push(pod.clone());
            record.held.contains(&pod.name)
        };
        let is_new = object["status"]["phase"] == "Pending" && !is_held && !is_gone;
        let health = match pod.tag.as_str() {
            CRASHES_ONCE_READY if pod.is_ready => Health::CrashLooping,
            _ if !is_new => return,
            NEVER_READY => Health::Unready,
            CRASH_LOOPING => Health::CrashLooping,
            _ => Health::Ready,
        };
        self.report(object, health);
    }

    /// Does nothing to a pod that has been replaced.
    pub fn report(&self, pod: &Value, health: Health) {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let is_ready = matches!(health, Health::Ready | Health::Restarted);
        let state = match health {
            Health::CrashLooping => {
                json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}})
            }
            _ => json!({"running": {"startedAt": now}}),
        };
        let status_of = |container: &Value| {
            json!({
                "name": container["name"], "image": container["image"], "imageID": "", "ready": is_ready,
                "state": state, "restartCount": u8::from(matches!(health, Health::Restarted | Health::CrashLooping)),
            })
        };
        let containers: Vec<_> =
            pod["spec"]["containers"].as_array().unwrap().iter().map(status_of).collect();
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now});
        let metadata = &pod["metadata"];
        let patch = json!({
            "metadata": {"uid": metadata["uid"]},
            "status": {"phase": "Running", "conditions": [ready], "containerStatuses": containers},
        });
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/status",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        );
        let _ = self.api.send("PATCH", &path, &patch);
    }
}

impl Pod {
    pub fn of(object: &Value, is_gone: bool) -> Self {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready =
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        Self {
            name: text(&object["metadata"]["name"]),
            uid: text(&object["metadata"]["uid"]),
            tag: tag_of(object),
            is_ready: is_ready && !is_gone && object["metadata"]["deletionTimestamp"].is_null(),
            is_gone,
            version: version_of(object),
        }
    }
}

/// Of a pod or a template.
pub fn tag_of(pod: &Value) -> String {
    text(&pod["spec"]["containers"][0]["image"]).rsplit(':').next().unwrap().to_owned()
}

pub fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
