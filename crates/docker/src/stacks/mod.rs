//! What stacks keep on the engine. This is the interface alone: it provides nothing yet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipc::DataDir;
use model::api::ApiError;
use model::container::Resource;
use model::node::Provision;
use model::port::Listen;
use model::spec::Launch;
use model::{ServiceName, StackName};
use store::{Store, StoreError};
use supervisor::Supervisor;
use tokio::sync::watch;

use crate::{Engine, EngineError};

const NOT_YET: &str = "containers are not provided for yet";

#[derive(Clone)]
pub struct Stacks {
    connection: watch::Sender<Option<Connection>>,
    state: watch::Sender<State>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub engine: Engine,
    pub owner: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub addresses: BTreeMap<(StackName, ServiceName), BTreeMap<u16, Listen>>,
    pub provisioned: BTreeSet<StackName>,
    pub problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StacksError {
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Stacks {
    pub fn open(_: DataDir, _: Box<dyn Store>, _: Supervisor) -> Result<Self, StacksError> {
        Ok(Self { connection: watch::Sender::default(), state: watch::Sender::default() })
    }

    pub fn connection(&self) -> watch::Receiver<Option<Connection>> {
        self.connection.subscribe()
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub async fn check(
        &self,
        _: &StackName,
        _: Option<PathBuf>,
        _: Vec<(ServiceName, Arc<Launch>)>,
        _: bool,
    ) -> Result<(), ApiError> {
        Err(ApiError::refused(NOT_YET))
    }

    pub fn provide(&self, _: Provision) {}

    pub async fn ready(&self, _: &StackName, _: &Launch) -> Result<(), String> {
        Err(NOT_YET.to_owned())
    }

    pub async fn ensure_volume(&self, _: &StackName, _: &str, _: &Resource) -> Result<(), EngineError> {
        Err(EngineError::Answered { status: 501, message: NOT_YET.to_owned() })
    }

    pub fn forward(&self, _: &StackName, _: &ServiceName, _: Option<IpAddr>) {}

    pub fn supervisor_connected(&self) {}

    pub async fn delete_volumes(&self, _: &StackName) -> Result<(), String> {
        Ok(())
    }
}
