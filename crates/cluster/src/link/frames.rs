//! What the link's streams carry: one JSON value a line.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::{Stream, StreamExt};
use model::cluster::NodeFacts;
use model::node::{AssignedPin, Assignment, Report, ToAgent, Upcoming};
use model::slot::Pin;
use model::spec::Launch;
use model::{RevisionNumber, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::peers::{Change, Edition, Editions};
use crate::http::root_cause;

const LINE_BYTES: usize = 64 << 20;
/// Both ends start afresh beyond this many, so launches that are no longer used do not pile up.
const KEPT_LAUNCHES: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Up {
    /// By the node's clock.
    pub sent_at: Timestamp,
    pub report: Option<Report>,
    pub facts: Option<NodeFacts>,
    pub wants_certificate: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Down {
    /// `launches` are numbered on from the `kept` that were sent before.
    Assign {
        kept: usize,
        launches: Vec<Arc<Launch>>,
        assignments: Vec<Packed>,
    },
    Peers(Change),
    Message(ToAgent),
}

/// An assignment with a number in place of each launch.
#[derive(Serialize, Deserialize)]
pub(super) struct Packed {
    rest: Assignment,
    pins: Vec<(Pin, usize)>,
    upcoming: Option<(RevisionNumber, usize)>,
}

/// Sends a launch once per link rather than once per slot.
pub(super) struct Packer {
    /// They are held so that no other launch can get one's address.
    launches: Vec<Arc<Launch>>,
    by_address: HashMap<usize, usize>,
    editions: Arc<Editions>,
    /// What the node has.
    peers: Option<Edition>,
}

/// It is kept from link to link, for the peers.
#[derive(Default)]
pub(super) struct Unpacker {
    launches: Vec<Arc<Launch>>,
    pub peers: Option<Edition>,
}

impl Packer {
    pub fn new(editions: Arc<Editions>, peers: Option<Edition>) -> Self {
        Self { launches: Vec::new(), by_address: HashMap::new(), editions, peers }
    }

    pub fn pack(&mut self, message: ToAgent) -> Down {
        match message {
            ToAgent::Assign(assignments) => {
                if self.launches.len() > KEPT_LAUNCHES {
                    self.launches.clear();
                    self.by_address.clear();
                }
                let kept = self.launches.len();
                let assignments = assignments.into_iter().map(|one| self.pack_assignment(one)).collect();
                Down::Assign { kept, launches: self.launches[kept..].to_vec(), assignments }
            }
            ToAgent::Peers(peers) => {
                let edition = self.editions.of(peers);
                Down::Peers(Change::between(self.peers.replace(edition.clone()).as_ref(), &edition))
            }
            other => Down::Message(other),
        }
    }

    fn pack_assignment(&mut self, mut rest: Assignment) -> Packed {
        let pins =
            rest.pins.drain(..).map(|AssignedPin { pin, launch }| (pin, self.number(launch))).collect();
        let upcoming =
            rest.upcoming.take().map(|Upcoming { revision, launch }| (revision, self.number(launch)));
        Packed { rest, pins, upcoming }
    }

    fn number(&mut self, launch: Arc<Launch>) -> usize {
        *self.by_address.entry(Arc::as_ptr(&launch).addr()).or_insert_with(|| {
            self.launches.push(launch);
            self.launches.len() - 1
        })
    }
}

impl Unpacker {
    /// `None` if it names something that was never sent.
    pub fn unpack(&mut self, frame: Down) -> Option<ToAgent> {
        match frame {
            Down::Assign { kept, launches, assignments } => {
                self.launches.truncate(kept);
                self.launches.extend(launches);
                let assignments = assignments.into_iter().map(|packed| self.unpack_assignment(packed));
                assignments.collect::<Option<_>>().map(ToAgent::Assign)
            }
            Down::Peers(change) => {
                self.peers = change.apply(self.peers.as_ref());
                Some(ToAgent::Peers(self.peers.as_ref()?.peers.clone()))
            }
            Down::Message(message) => Some(message),
        }
    }

    fn unpack_assignment(&self, Packed { mut rest, pins, upcoming }: Packed) -> Option<Assignment> {
        let launch = |number: usize| self.launches.get(number).cloned();
        for (pin, number) in pins {
            rest.pins.push(AssignedPin { pin, launch: launch(number)? });
        }
        if let Some((revision, number)) = upcoming {
            rest.upcoming = Some(Upcoming { revision, launch: launch(number)? });
        }
        Some(rest)
    }
}

/// A batch is asked for only when the other end has room. The body ends at a value that has no JSON form.
pub(super) fn body<T: Serialize>(batches: impl Stream<Item = Vec<T>> + Send + 'static) -> Body {
    let encode = |batch: Vec<T>| {
        let mut chunk = Vec::new();
        for value in batch {
            serde_json::to_writer(&mut chunk, &value)
                .inspect_err(|error| tracing::warn!("cannot send a message over the link: {error}"))
                .ok()?;
            chunk.push(b'\n');
        }
        Some(Ok::<_, Infallible>(chunk))
    };
    Body::from_stream(batches.scan((), move |(), batch| std::future::ready(encode(batch))))
}

pub(super) struct Lines {
    chunks: BodyDataStream,
    unread: Bytes,
}

impl Lines {
    pub fn new(body: Body) -> Self {
        Self { chunks: body.into_data_stream(), unread: Bytes::new() }
    }

    /// The error says why there will be no more. A call that is cancelled may lose a value.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let mut line = Vec::new();
        loop {
            let end = self.unread.iter().position(|&byte| byte == b'\n');
            line.extend_from_slice(&self.unread.split_to(end.map_or(self.unread.len(), |end| end + 1)));
            if line.len() > LINE_BYTES {
                return Err(format!("a message is larger than the limit of {} MiB", LINE_BYTES >> 20));
            }
            if end.is_some() {
                return serde_json::from_slice(&line).map_err(|cause| {
                    format!("a message cannot be read ({cause}); are the releases too far apart?")
                });
            }
            let chunk = self.chunks.next().await.ok_or("the other end closed it")?;
            self.unread = chunk.map_err(|error| root_cause(&error))?;
        }
    }
}
