//! What the daemon's routes and tasks share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock, PoisonError};

use agent::Agent;
use cluster::Member;
use ipc::DataDir;
use manager::Manager;
use model::Timestamp;
use model::api::{ApiError, ErrorKind};
use store::{Election, Vault};
use supervisor::Supervisor;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use super::settings::Settings;
use super::{Membership, metrics};

pub type Reply = oneshot::Sender<Result<(), ApiError>>;

/// Carried out by the daemon's main task, so that a client which leaves cannot stop one halfway.
pub enum Instruction {
    Stop(Reply),
    Upgrade(PathBuf, Reply),
    /// To take up what the data folder now says.
    Restart(Reply),
}

pub struct Daemon {
    pub data_dir: DataDir,
    pub binary: PathBuf,
    pub started_at: Timestamp,
    /// As it was when the daemon started. `None` on a machine that is alone, like `member`.
    pub membership: Option<Membership>,
    pub member: Option<Member>,
    /// For a manager on etcd.
    pub election: Option<Election>,
    pub agent: Agent,
    pub supervisor: Supervisor,
    pub stacks: docker::Stacks,
    pub vault: Vault,
    /// This daemon's manager, while it leads.
    pub leading: watch::Sender<Option<Manager>>,
    /// Whether the control port is open. A leader that no node could reach would stop the cluster.
    pub is_listening: watch::Sender<bool>,
    /// Asks a leader to let another manager take over.
    pub step_down: Notify,
    /// Ends the task that links this node to the leader.
    pub link: OnceLock<AbortHandle>,
    pub troubles: Troubles,
    pub settings: Settings,
    pub scraped: metrics::Latest,
    /// Held through a change of role.
    pub changing: tokio::sync::Mutex<()>,
    pub is_ending: AtomicBool,
    pub instruct: mpsc::Sender<Instruction>,
}

/// What the daemon's own tasks cannot do just now, by task.
#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<&'static str, String>>);

impl Troubles {
    pub fn set(&self, task: &'static str, trouble: Option<String>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(trouble) = trouble else { return drop(all.remove(task)) };
        if all.insert(task, trouble.clone()).as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
        }
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }
}

impl Daemon {
    pub fn manager(&self) -> Result<Manager, ApiError> {
        self.leading.borrow().clone().ok_or_else(|| match self.membership {
            Some(_) => ApiError::refused("this node does not lead its cluster")
                .hint("run this on the leader, which `rollwright cluster status` names"),
            None => stopping(),
        })
    }

    /// Returns once the manager is closed. The process then starts again, with its workloads untouched.
    pub async fn restart(&self) -> Result<(), ApiError> {
        self.instruct(Instruction::Restart).await
    }

    pub async fn instruct(&self, instruction: impl FnOnce(Reply) -> Instruction) -> Result<(), ApiError> {
        let (reply, answer) = oneshot::channel();
        self.instruct.send(instruction(reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}

pub fn stopping() -> ApiError {
    ApiError::new(ErrorKind::Unavailable, "the daemon is stopping")
}
