//! Who is in the cluster: nodes come, change, link and go. None of it waits for a node to be heard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::api::{ApiError, ErrorKind};
use model::cluster::{Availability, Contact, NodeFacts, NodeRecord, Peer, Role, Settings};
use model::limits::{LABEL_BYTES, LABELS_PER_NODE, NODES};
use model::node::{Report, ToAgent};
use model::{NodeId, NodeName};
use store::Store;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::control::Control;
use crate::link::{Link, LinkId};
use crate::nodes::{Member, Nodes};
use crate::roster::{self, Entry};
use crate::{Manager, Node, node_views};

/// Telling all nodes of all nodes takes time in the square of their number, and so does the rest after it.
const REST_PER_PAIR: Duration = Duration::from_micros(10);

/// A node chooses them, and its record must always fit a transaction.
const FACTS_BYTES: usize = 64 << 10;

/// What every node is told of the others.
pub(crate) struct PeerList {
    pub list: watch::Sender<Arc<[Peer]>>,
    is_untold: bool,
    rests_until: Instant,
}

impl PeerList {
    pub fn new(nodes: &Nodes) -> Self {
        Self { list: watch::Sender::new(Self::of(nodes)), is_untold: false, rests_until: Instant::now() }
    }

    fn of(nodes: &Nodes) -> Arc<[Peer]> {
        nodes.all().filter_map(|member| member.record.peer()).collect()
    }

    /// Call it when a record has changed, before that is answered.
    fn update(&mut self, nodes: &Nodes) {
        let list = Self::of(nodes);
        self.is_untold |= self.list.send_if_modified(|old| std::mem::replace(old, list.clone()) != list);
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.is_untold.then_some(self.rests_until)
    }

    /// A node that has been removed is locked out at once.
    pub fn follow(&mut self, changed: &BTreeSet<NodeId>, nodes: &Nodes) {
        let is_due = |at| at <= Instant::now() || changed.iter().any(|&id| nodes.get(id).is_none());
        if self.due_at().is_some_and(is_due) {
            nodes.all().filter_map(|member| member.link.as_ref()).for_each(|link| self.tell(&*link.node));
            let pairs = u32::try_from(nodes.all().len().pow(2)).unwrap_or(u32::MAX);
            (self.is_untold, self.rests_until) = (false, Instant::now() + REST_PER_PAIR * pairs);
        }
    }

    fn tell(&self, node: &dyn Node) {
        let list = self.list.borrow().clone();
        if !list.is_empty() {
            node.send(ToAgent::Peers(list));
        }
    }
}

impl Manager {
    /// Gives a node its link, in place of any earlier one. Either side ends it by closing `reports`.
    pub async fn attach(
        &self,
        id: NodeId,
        node: Arc<dyn Node>,
        reports: mpsc::Receiver<Report>,
    ) -> Result<(), ApiError> {
        self.edit(move |control| {
            control.member(id)?;
            control.peers.tell(&*node);
            control.nodes.links += 1;
            let link = Link::new(
                LinkId { node: id, number: control.nodes.links },
                node,
                reports,
                control.arrivals.clone(),
            );
            control.nodes.set_link(id, Some(link));
            Ok(())
        })
        .await
    }

    /// Adds a node. One that comes again with its name and key gets the record that it has.
    pub async fn enroll(
        &self,
        name: NodeName,
        role: Role,
        labels: BTreeMap<String, String>,
        facts: NodeFacts,
        contact: Contact,
    ) -> Result<NodeRecord, ApiError> {
        let record = NodeRecord { role, labels, contact: Some(contact), ..NodeRecord::alone(name, facts) };
        self.edit(move |control| control.enroll(record)).await
    }

    pub async fn node(&self, id: NodeId) -> Result<NodeRecord, ApiError> {
        self.edit(move |control| Ok(control.member(id)?.record.clone())).await
    }

    pub async fn nodes(&self) -> Result<Vec<NodeRecord>, ApiError> {
        self.edit(|control| Ok(control.nodes.all().map(|member| member.record.clone()).collect())).await
    }

    /// Every node that has a contact. It changes before the call that changes it returns.
    pub fn peers(&self) -> watch::Receiver<Arc<[Peer]>> {
        self.peers.clone()
    }

    pub async fn set_contact(&self, id: NodeId, contact: Contact) -> Result<(), ApiError> {
        self.edit(move |control| control.change_node(id, |record| record.contact = Some(contact))).await
    }

    pub async fn set_name(&self, id: NodeId, name: NodeName) -> Result<(), ApiError> {
        self.edit(move |control| control.change_node(id, |record| record.name = name)).await
    }

    pub async fn set_facts(&self, id: NodeId, facts: NodeFacts) -> Result<(), ApiError> {
        self.edit(move |control| {
            let mut entry = control.member(id)?.entry();
            // A machine that is alone tells them at each start, so they need no storing.
            if entry.record.contact.is_none() && entry.record.facts != facts {
                entry.record.facts = facts;
                control.nodes.insert(entry);
                return Ok(());
            }
            control.change_node(id, |record| record.facts = facts)
        })
        .await
    }

    /// `force` is a person's word that its slots may start elsewhere at once, stateful ones without their data.
    pub async fn remove_node(&self, id: NodeId, force: bool) -> Result<(), ApiError> {
        // Whether it is heard is known only once it has had the time to link.
        self.look(|_| Ok(())).await?;
        self.edit(move |control| control.remove_node(id, force)).await
    }

    pub async fn settings(&self) -> Result<Settings, ApiError> {
        self.edit(|control| Ok(control.nodes.settings.clone())).await
    }

    pub async fn set_settings(&self, settings: Settings) -> Result<(), ApiError> {
        self.edit(move |control| {
            roster::save_settings(&mut control.records.store, &settings)?;
            control.nodes.settings = settings;
            control.nodes.review_all();
            Ok(())
        })
        .await
    }

    /// For the keys under `cluster/`. It holds the control loop up, so it must not wait for anything else.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.edit(move |control| work(control.records.store())).await
    }
}

impl Control {
    fn member(&self, id: NodeId) -> Result<&Member, ApiError> {
        let unknown =
            || ApiError::new(ErrorKind::NotFound, format!("the cluster has no node with the id {id}"));
        self.nodes.get(id).ok_or_else(unknown)
    }

    fn enroll(&mut self, mut record: NodeRecord) -> Result<NodeRecord, ApiError> {
        let key = |record: &NodeRecord| record.contact.as_ref().map(|contact| contact.key.clone());
        if let Some(known) = self.nodes.named(&record.name).filter(|known| key(&known.record) == key(&record))
        {
            return Ok(known.record.clone());
        }
        if self.nodes.all().len() >= NODES {
            return Err(ApiError::refused(format!("a cluster may have {NODES} nodes at most")));
        }
        if let Some(name) = self
            .stacks
            .iter()
            .find_map(|(name, tracked)| tracked.state.stack.adoption.as_ref().and(Some(name)))
            && !self.nodes.are_several()
        {
            let error = ApiError::refused(format!(
                "no node can join while {name} is being adopted from Docker Compose"
            ));
            return Err(error.hint(format!("finish that, or run `rollwright -p {name} down`")));
        }
        record.id = NodeId(
            self.nodes
                .last_id
                .0
                .checked_add(1)
                .ok_or_else(|| ApiError::refused("the cluster has used up its ids"))?,
        );
        self.store_node(Entry { record: record.clone(), offset: Default::default() })?;
        tracing::info!("node {} has joined", record.name);
        Ok(record)
    }

    pub fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut NodeRecord)) -> Result<(), ApiError> {
        let member = self.member(id)?;
        let mut entry = member.entry();
        change(&mut entry.record);
        if entry.record == member.record { Ok(()) } else { self.store_node(entry) }
    }

    fn store_node(&mut self, entry: Entry) -> Result<(), ApiError> {
        let NodeRecord { id, name, labels, facts, .. } = &entry.record;
        check_labels(labels)?;
        if serde_json::to_vec(facts).map_err(ApiError::internal)?.len() > FACTS_BYTES {
            let limit = FACTS_BYTES >> 10;
            return Err(ApiError::refused(format!(
                "what a node says of itself, with its engine's labels, may have {limit} KiB at most"
            )));
        }
        // Constraints take no notice of case.
        let is_same = |other: &&Member| {
            other.record.id != *id && other.record.name.as_str().eq_ignore_ascii_case(name.as_str())
        };
        if let Some(other) = self.nodes.all().find(is_same) {
            let other = &other.record.name;
            return Err(ApiError::refused(format!("the cluster already has a node named {other}")).hint(
                format!("choose another with --name, or run `rollwright node rm {other}` on a manager"),
            ));
        }
        let last_id = self.nodes.last_id.max(*id);
        // The record of a machine that was alone may never have been stored.
        let first = self.nodes.only().filter(|only| only.record.id != *id).map(Member::entry);
        roster::save(
            &mut self.records.store,
            &first.into_iter().chain([entry.clone()]).collect::<Vec<_>>(),
            last_id,
        )?;
        self.nodes.last_id = last_id;
        self.nodes.insert(entry);
        self.peers.update(&self.nodes);
        Ok(())
    }

    pub fn remove_node(&mut self, id: NodeId, force: bool) -> Result<(), ApiError> {
        let member = self.member(id)?;
        let name = member.record.name.clone();
        if id == self.nodes.own {
            return Err(ApiError::refused(format!("node {name} leads the cluster, so it cannot be removed"))
                .hint("stop its daemon, and remove it once another manager leads"));
        }
        let remaining = node_views::remaining(self, id);
        if member.is_heard() && !remaining.is_empty() && !force {
            let is_drained = member.record.availability == Availability::Drain;
            let error =
                ApiError::refused(format!("node {name} is heard, and has {}", node_views::list(&remaining)));
            return Err(error.hint(match is_drained {
                true => format!("`rollwright node drain {name}` says why they are still there"),
                false => format!("run `rollwright node drain {name}` first"),
            }));
        }
        let stateful: Vec<_> = remaining.into_iter().filter(|slot| slot.is_stateful).collect();
        if !stateful.is_empty() && !force {
            return Err(ApiError::refused(format!("node {name} has the data of {}", node_views::list(&stateful)))
                .hint("with --force they start elsewhere, without that data; make sure first that the machine is off"));
        }
        roster::delete(&mut self.records.store, id)?;
        self.nodes.remove(id);
        self.peers.update(&self.nodes);
        tracing::info!("node {name} has been removed");
        Ok(())
    }
}

fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), ApiError> {
    if labels.len() > LABELS_PER_NODE {
        return Err(ApiError::refused(format!("a node may have {LABELS_PER_NODE} labels at most")));
    }
    for (key, value) in labels {
        if key.len().max(value.len()) > LABEL_BYTES {
            return Err(ApiError::refused(format!(
                "a label's key and value may each have {LABEL_BYTES} bytes at most"
            )));
        }
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_/".contains(&byte))
        {
            return Err(ApiError::refused(format!("{key:?} cannot be a label's key"))
                .hint("use letters, digits, '.', '-', '_' and '/'"));
        }
        if value.contains(char::is_control) {
            return Err(ApiError::refused(format!("the value of the label {key} holds a control character")));
        }
    }
    Ok(())
}
