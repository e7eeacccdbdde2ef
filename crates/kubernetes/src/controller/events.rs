//! Records Events, in order, and off the path of a rollout.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::call::{Complaint, Failure, RETRY, call};
use super::health::Metrics;
use crate::decide::Event;

const QUEUE: usize = 2048;
const TRIES: usize = 5;
const MESSAGE_BYTES: usize = 1024;
const COMPONENT: &str = "rollwright";

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Box<core::Event>>,
    metrics: Arc<Metrics>,
}

impl Recorder {
    /// The task ends when every recorder is dropped and all is sent.
    pub fn start(client: Client, metrics: Arc<Metrics>) -> (Self, JoinHandle<()>) {
        let (queue, queued) = mpsc::channel(QUEUE);
        (Self { queue, metrics: metrics.clone() }, tokio::spawn(send(client, queued, metrics)))
    }

    pub fn record(&self, set: &StatefulSet, Event { is_warning, reason, message }: Event) {
        let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].replace(char::is_control, " ");
        let (name, now) = (set.name_any(), jiff::Timestamp::now());
        let namespace = set.namespace().unwrap_or_default();
        tracing::info!(namespace, set = name, %reason, "{namespace}/{name}: {reason}: {message}");
        let event = core::Event {
            metadata: ObjectMeta {
                // Its times have whole seconds, so the name is what keeps the order.
                name: Some(format!("{name}.{:x}", now.as_nanosecond())),
                namespace: set.namespace(),
                ..ObjectMeta::default()
            },
            involved_object: set.object_ref(&()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            source: Some(core::EventSource { component: Some(COMPONENT.to_owned()), host: None }),
            reporting_component: Some(COMPONENT.to_owned()),
            ..core::Event::default()
        };
        if self.queue.try_send(Box::new(event)).is_err() {
            self.metrics.lost_events.add();
        }
    }
}

async fn send(client: Client, mut queued: mpsc::Receiver<Box<core::Event>>, metrics: Arc<Metrics>) {
    let mut complaint = Complaint::default();
    while let Some(event) = queued.recv().await {
        if let Err(failure) = create(&client, &event).await {
            metrics.lost_events.add();
            complaint.make(format!("cannot record an Event: {failure}"));
        }
    }
}

async fn create(client: &Client, event: &core::Event) -> Result<(), Failure> {
    let events = Api::<core::Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
    let (mut backoff, params) = (RETRY, PostParams::default());
    for _ in 1..TRIES {
        match call(events.create(&params, event)).await {
            // An earlier try got through.
            Ok(_) | Err(Failure::Conflict) => return Ok(()),
            Err(failure @ (Failure::NotFound(_) | Failure::Refused(_))) => return Err(failure),
            Err(Failure::Other(_)) => tokio::time::sleep(backoff.after_failure()).await,
        }
    }
    call(events.create(&params, event)).await.map(drop)
}
