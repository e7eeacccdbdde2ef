//! The calls that a decision asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet};
use k8s_openapi::api::core::v1::{self as core, PodTemplateSpec};
use kube::api::{DeleteParams, GetParams, Preconditions};
use kube::core::Request;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::Context;
use super::call::{Failure, call};
use super::events::Recorder;
use super::lease::Term;
use super::pods::WirePod;
use super::watch::{Watched, slim};
use crate::client;
use crate::decide::{Decision, Pod, Write};

/// A pod whose status keeps changing under us is left for the next decision.
const DELETE_TRIES: usize = 3;

/// Those of ControllerRevisions, by name.
#[derive(Default)]
pub struct Templates {
    pub typed: BTreeMap<String, Option<PodTemplateSpec>>,
    /// With the fields that are newer than our types, which a rollback must not lose.
    whole: BTreeMap<String, Value>,
}

impl Templates {
    pub fn extend(&mut self, more: Self) {
        self.typed.extend(more.typed);
        self.whole.extend(more.whole);
    }

    /// A revision that was gone can be made again.
    pub fn forget_absent(&mut self) {
        self.typed.retain(|_, template| template.is_some());
    }

    pub fn whole(&self, template: &PodTemplateSpec) -> Option<Value> {
        let (name, _) = self.typed.iter().find(|(_, typed)| typed.as_ref() == Some(template))?;
        self.whole.get(name).cloned()
    }
}

/// What came of a decision. A write may have got through before a later call failed.
#[derive(Default)]
pub struct Outcome {
    pub fetched: Option<Templates>,
    pub written: Option<Box<StatefulSet>>,
    pub failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Actor {
    pub context: Arc<Context>,
    pub term: Term,
    pub recorder: Recorder,
}

impl Actor {
    /// `whole` stands in for the template of the write.
    pub async fn carry_out(&self, set: &StatefulSet, decision: Decision, whole: Option<Value>) -> Outcome {
        let mut outcome = Outcome::default();
        let calls = async {
            if !decision.needs.is_empty() {
                outcome.fetched = Some(self.fetch(set, decision.needs).await?);
                return Ok(());
            }
            match decision.write {
                Some(write) => outcome.written = Some(Box::new(self.write(set, write, whole).await?)),
                None => self.confirm(set).await?,
            }
            // They tell of the write, and no later decision brings them again.
            decision.events.into_iter().for_each(|event| self.recorder.record(set, event));
            for pod in &decision.delete {
                self.delete(set, pod).await?;
            }
            Ok(())
        };
        outcome.failure = calls.await.err();
        outcome
    }

    fn api<K>(&self, set: &StatefulSet) -> Api<K>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.context.client.clone(), &set.namespace().unwrap_or_default())
    }

    async fn fetch(&self, set: &StatefulSet, names: Vec<String>) -> Result<Templates, Failure> {
        let (revisions, mut templates) = (self.api::<ControllerRevision>(set), Templates::default());
        for name in names {
            // The name may come from an annotation, and goes into a URL.
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
            let revision = match name.starts_with(char::is_alphanumeric) && name.bytes().all(is_name) {
                true => call(revisions.get_opt(&name)).await?,
                false => None,
            };
            let mut data = revision.and_then(|revision| revision.data).map(|data| data.0).unwrap_or_default();
            let mut whole = data.pointer_mut("/spec/template").map(Value::take).unwrap_or_default();
            if let Some(fields) = whole.as_object_mut() {
                fields.remove("$patch");
            }
            templates.typed.insert(name.clone(), PodTemplateSpec::deserialize(&whole).ok());
            templates.whole.insert(name, whole);
        }
        Ok(templates)
    }

    async fn write(
        &self,
        set: &StatefulSet,
        write: Write,
        whole: Option<Value>,
    ) -> Result<StatefulSet, Failure> {
        let mut operations = client::operations(set, &write);
        operations.extend(whole.map(|template| client::add("/spec/template", template)));
        self.term.check()?;
        let written = call(client::patch(&self.context.client, set, operations)).await?;
        if written.version() == set.version() {
            return Err(Failure::Refused("the API server took a write and changed nothing".to_owned()));
        }
        self.context.metrics.writes.add();
        count_write();
        Ok(slim(written))
    }

    /// A deletion with no write before it has nothing else to show that the set is still as it was seen.
    async fn confirm(&self, set: &StatefulSet) -> Result<(), Failure> {
        let present = call(self.api::<StatefulSet>(set).get_metadata(&set.name_any())).await?;
        let is_same = present.metadata.resource_version == set.metadata.resource_version;
        if is_same { Ok(()) } else { Err(Failure::Conflict) }
    }

    async fn delete(&self, set: &StatefulSet, pod: &Pod) -> Result<(), Failure> {
        for _ in 0..DELETE_TRIES {
            match self.delete_if_unready(set, pod).await {
                Err(Failure::Conflict) => {}
                Err(Failure::NotFound(_)) => return Ok(()),
                result => return result,
            }
        }
        Err(Failure::Conflict)
    }

    async fn delete_if_unready(&self, set: &StatefulSet, pod: &Pod) -> Result<(), Failure> {
        let pods = self.api::<core::Pod>(set);
        let request = Request::new(pods.resource_url()).get(&pod.name, &GetParams::default());
        let found: WirePod =
            call(self.context.client.request(request.map_err(kube::Error::BuildRequest)?)).await?;
        let present = found.digest();
        if present.uid != pod.uid || present.is_ready || present.is_terminating {
            return Ok(());
        }
        // With the version too, it cannot turn ready between the look and the deletion.
        let resource_version = Some(found.metadata.resource_version);
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(present.uid), resource_version });
        self.term.check()?;
        call(pods.delete(&pod.name, &params)).await?;
        let namespace = set.namespace().unwrap_or_default();
        tracing::info!(namespace, set = set.name_any(), "{namespace}/{}: deleted, as it was stuck", pod.name);
        self.context.metrics.deletions.add();
        count_write();
        Ok(())
    }
}

/// Lets tests end a debug build after each of its writes in turn.
fn count_write() {
    #[cfg(debug_assertions)]
    {
        use std::sync::atomic::{AtomicU64, Ordering};

        use rustix::process::{Signal, getpid, kill_process};

        static WRITES: AtomicU64 = AtomicU64::new(0);
        let count = WRITES.fetch_add(1, Ordering::Relaxed) + 1;
        if std::env::var("ROLLWRIGHT_KUBE_KILL_AT_WRITE").is_ok_and(|last| last.parse() == Ok(count)) {
            kill_process(getpid(), Signal::KILL).ok();
        }
    }
}
