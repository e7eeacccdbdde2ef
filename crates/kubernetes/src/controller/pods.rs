//! Reads what matters of a pod. The rest of it, its spec above all, is skipped unparsed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use model::Timestamp;
use serde::Deserialize;

use crate::decide::Pod;

/// Every pod of a StatefulSet has this label, so the API server can keep all others from us.
pub const LABEL: &str = "statefulset.kubernetes.io/pod-name";

const MESSAGE_BYTES: usize = 512;

#[derive(Clone, Deserialize)]
pub struct WirePod {
    pub metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    uid: String,
    pub resource_version: String,
    deletion_timestamp: Option<Time>,
    labels: Labels,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Default, Deserialize)]
struct Labels {
    #[serde(default, rename = "controller-revision-hash")]
    revision: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    uid: String,
    controller: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: u32,
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
struct ContainerState {
    waiting: Option<Waiting>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

impl WirePod {
    /// The UID of its StatefulSet.
    pub fn owner(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter();
        let owner = owners.find(|owner| owner.controller == Some(true) && owner.kind == "StatefulSet")?;
        Some(&owner.uid)
    }

    pub fn digest(&self) -> Pod {
        let Self { metadata, status } = self;
        let ready = status.condition("Ready");
        let changed_at = ready.and_then(|ready| ready.last_transition_time.as_ref());
        // A set's pods are meant to run for good, so one that succeeded has ended too.
        let has_failed = matches!(status.phase.as_str(), "Failed" | "Succeeded");
        Pod {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            revision: metadata.labels.revision.clone(),
            is_ready: !has_failed && ready.is_some_and(|ready| ready.status == "True"),
            ready_changed_at: changed_at.and_then(|at| at.0.as_millisecond().try_into().ok()).map(Timestamp),
            is_terminating: metadata.deletion_timestamp.is_some(),
            has_failed,
            restarts: status.containers().map(|one| one.restart_count).fold(0, u32::saturating_add),
            trouble: status.trouble().map(|(reason, message)| (short(reason), short(message))),
        }
    }
}

impl Status {
    fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    fn trouble(&self) -> Option<(&String, &String)> {
        let waits = self.containers().filter_map(|container| container.state.waiting.as_ref());
        let stuck = waits
            .filter(|wait| !matches!(wait.reason.as_str(), "" | "ContainerCreating" | "PodInitializing"))
            .min_by_key(|wait| wait.reason != "CrashLoopBackOff")
            .map(|wait| (&wait.reason, &wait.message));
        let unscheduled = self.condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        let unscheduled = unscheduled.map(|scheduled| (&scheduled.reason, &scheduled.message));
        let evicted = Some((&self.reason, &self.message));
        [stuck, unscheduled, evicted].into_iter().flatten().find(|(reason, _)| !reason.is_empty())
    }
}

fn short(text: &str) -> String {
    text[..text.floor_char_boundary(MESSAGE_BYTES)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn digest(status: Value) -> Pod {
        serde_json::from_value::<WirePod>(json!({"metadata": {}, "status": status})).unwrap().digest()
    }

    #[test]
    fn a_crash_loop_is_named_before_other_waits_and_all_restarts_count() {
        let waiting = |reason| json!({"restartCount": 2, "state": {"waiting": {"reason": reason}}});
        let pod = digest(json!({
            "initContainerStatuses": [waiting("ImagePullBackOff")],
            "containerStatuses": [waiting("PodInitializing"), waiting("CrashLoopBackOff")],
        }));
        assert_eq!((pod.restarts, pod.trouble.unwrap().0.as_str()), (6, "CrashLoopBackOff"));
        assert_eq!(digest(json!({"containerStatuses": [waiting("ContainerCreating")]})).trouble, None);
    }

    #[test]
    fn an_evicted_pod_is_not_ready_whatever_its_condition_says() {
        let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": null}]);
        assert!(digest(json!({"phase": "Running", "conditions": conditions})).is_ready);
        let pod = digest(json!({"phase": "Failed", "reason": "Evicted", "conditions": conditions}));
        assert!(pod.has_failed && !pod.is_ready);
        assert_eq!(pod.trouble.unwrap().0, "Evicted");
    }
}
