//! The manifest of a StatefulSet.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    OrderedReady,
    Parallel,
}

#[derive(Clone)]
pub struct Spec(pub Value);

/// The full name of a Quarks annotation.
pub fn quarks(key: &str) -> String {
    format!("quarks.cloudfoundry.org/{key}")
}

impl Spec {
    /// A set `db` at `v1` that has not opted in.
    pub fn plain(policy: Policy, replicas: usize) -> Self {
        let set = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet",
            "spec": {
                "replicas": replicas, "podManagementPolicy": format!("{policy:?}"),
                "template": {"spec": {"containers": [{"name": "app", "image": "app:v1"}]}},
            },
        });
        Self(set).named("db")
    }

    /// One that has opted in, with no monitor period.
    pub fn new(policy: Policy, replicas: usize) -> Self {
        Self::plain(policy, replicas).with("enabled", "true").with("monitor", "0s")
    }

    pub fn quarks(policy: Policy, replicas: usize) -> Self {
        Self::plain(policy, replicas).annotated(&quarks("canary-rollout-enabled"), "true")
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = name.into();
        self.0["spec"]["serviceName"] = name.into();
        self.0["spec"]["selector"] = json!({"matchLabels": {"app": name}});
        self.0["spec"]["template"]["metadata"] = json!({"labels": {"app": name}});
        self
    }

    /// Sets an annotation under `rollwright/`.
    pub fn with(self, key: &str, value: &str) -> Self {
        self.annotated(&format!("rollwright/{key}"), value)
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// With the shortest monitor period, so that the partition never runs ahead.
    pub fn pod_by_pod(self) -> Self {
        self.with("monitor", "1ms")
    }

    /// Holds each rollout after its first pod.
    pub fn holding(self) -> Self {
        self.with("steps", "[{slots: 1, hold: true}]")
    }

    /// Sets a field of `spec`.
    pub fn field(mut self, key: &str, value: Value) -> Self {
        self.0["spec"][key] = value;
        self
    }

    pub fn at(mut self, tag: &str) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0]["image"] = format!("app:{tag}").into();
        self
    }

    pub fn with_volume(self) -> Self {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        self.field("volumeClaimTemplates", json!([{"metadata": {"name": "data"}, "spec": claim}]))
    }
}
