//! The way to the nodes for work outside the control loop.

use std::sync::Arc;

use axum::body::Body;
use axum::http::Request;
use axum::response::Response;
use model::api::ApiError;
use model::clock::Offset;
use model::{NodeId, NodeName, StackName, Timestamp};

use crate::nodes::{Member, Nodes};
use crate::{Manager, Node};

const ERROR_BYTES: usize = 64 << 10;

/// A node that was linked when it was looked up. Its calls fail once that link breaks.
#[derive(Clone)]
pub struct Reached {
    pub id: NodeId,
    pub name: NodeName,
    pub node: Arc<dyn Node>,
    /// Of its clock, against the cluster's.
    pub offset: Offset,
}

#[derive(Clone, Default)]
pub struct Reach {
    pub heard: Vec<Reached>,
    pub silent: Vec<NodeName>,
    /// Whether the cluster has more than one node, so that a message has to say which is meant.
    pub are_several: bool,
}

impl Reached {
    /// One of the calls under `/v1/node/`, whose bodies stream.
    pub(crate) async fn call(&self, path: &str, body: Body) -> Result<Response, ApiError> {
        let request = Request::post(format!("/v1/node/{path}")).body(body).map_err(ApiError::refused)?;
        let answer = self.node.call(request).await?;
        if answer.status().is_success() {
            return Ok(answer);
        }
        let error =
            axum::body::to_bytes(answer.into_body(), ERROR_BYTES).await.map_err(ApiError::internal)?;
        Err(serde_json::from_slice(&error).unwrap_or_else(ApiError::internal))
    }
}

impl Reach {
    /// Says where something holds, unless there is only one node.
    pub fn about(&self, node: &Reached, what: &str) -> String {
        if self.are_several { about(&node.name, what) } else { what.to_owned() }
    }

    pub fn blame(&self, node: &Reached, error: ApiError) -> ApiError {
        ApiError { message: self.about(node, &error.message), ..error }
    }
}

pub(crate) fn about(node: &NodeName, what: impl std::fmt::Display) -> String {
    format!("on node {node}: {what}")
}

impl Nodes {
    /// Says where something holds, unless there is only one node.
    pub fn about(&self, id: NodeId, what: impl std::fmt::Display) -> String {
        match self.get(id).filter(|_| self.are_several()) {
            Some(member) => about(&member.record.name, what),
            None => what.to_string(),
        }
    }

    /// The only node is tried whatever has been heard of it.
    fn reached(&self, member: &Member) -> Option<Reached> {
        let link = member.link.as_ref().filter(|_| member.is_heard() || !self.are_several())?;
        let (id, name) = (member.record.id, member.record.name.clone());
        Some(Reached { id, name, node: link.node.clone(), offset: member.offset })
    }

    pub fn reach(&self, ids: impl IntoIterator<Item = NodeId>) -> Reach {
        let mut reach = Reach { are_several: self.are_several(), ..Reach::default() };
        for member in ids.into_iter().filter_map(|id| self.get(id)) {
            match self.reached(member) {
                Some(reached) => reach.heard.push(reached),
                None => reach.silent.push(member.record.name.clone()),
            }
        }
        reach
    }

    pub fn reach_all(&self) -> Reach {
        self.reach(self.all().map(|member| member.record.id))
    }

    pub fn reach_one(&self, id: NodeId) -> Result<Reached, ApiError> {
        self.get(id).and_then(|member| self.reached(member)).ok_or_else(|| self.unheard(id))
    }

    pub fn unheard(&self, id: NodeId) -> ApiError {
        let why = match self.get(id) {
            None => "it has been removed",
            Some(Member { problem: Some(problem), .. }) => problem,
            Some(member) if member.is_down() => "it is down",
            Some(_) => "its agent does not answer",
        };
        ApiError::internal(format!("node {} cannot take commands: {why}", self.name(id)))
    }

    /// For what Docker Compose has a part in, which knows one machine.
    pub fn reach_only(&self, verb: &str) -> Result<Reached, ApiError> {
        let several = || {
            let message =
                format!("{verb} works on one machine, and this cluster has {} nodes", self.all().len());
            ApiError::refused(message).hint("`rollwright node ls` lists them")
        };
        self.reach_one(self.only().ok_or_else(several)?.record.id)
    }
}

impl Manager {
    /// The cluster's time.
    pub fn now(&self) -> Timestamp {
        self.own_offset.reversed().apply(Timestamp::now())
    }

    pub async fn reach(&self, id: NodeId) -> Result<Reached, ApiError> {
        self.look(move |control| control.nodes.reach_one(id)).await
    }

    /// The node that this manager runs on.
    pub async fn local(&self) -> Result<Reached, ApiError> {
        self.look(|control| control.nodes.reach_one(control.nodes.own)).await
    }

    pub async fn reach_all(&self) -> Result<Reach, ApiError> {
        self.look(|control| Ok(control.nodes.reach_all())).await
    }

    /// The nodes that have a slot of the stack, or the record of one. The only node counts in any case.
    pub async fn reach_stack(&self, stack: &StackName) -> Result<Reach, ApiError> {
        let stack = stack.clone();
        self.look(move |control| {
            Ok(match control.stacks.get(&stack).filter(|_| control.nodes.are_several()) {
                Some(tracked) => control.nodes.reach(tracked.hosts()),
                None if control.nodes.are_several() => control.nodes.reach([]),
                None => control.nodes.reach_all(),
            })
        })
        .await
    }
}
