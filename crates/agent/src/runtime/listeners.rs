//! The addresses that each stack listens on, kept so that they can be bound again after a reboot.

#[cfg(test)]
mod format_1;

use std::collections::BTreeMap;

use model::StackName;
use model::port::{BindCause, BindError, Listen};
use store::Op;
use supervisor::Supervisor;
use tokio::sync::Mutex;

use super::AgentError;
use super::records::{SharedStore, decode, unreadable};

const PREFIX: &str = "listen/";
/// The supervisor holds every port for a stack, and those of the node itself for this one.
const OWN: &str = "rollwright-itself";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bind(BindError),
    #[error("{0}")]
    Other(String),
}

type Stacks = BTreeMap<StackName, Vec<Listen>>;

pub struct Listeners {
    store: SharedStore,
    supervisor: Supervisor,
    /// As stored. Locked for a whole change, so that the store and the supervisor see the same order.
    stacks: Mutex<Stacks>,
}

impl Listeners {
    pub fn load(store: SharedStore, supervisor: Supervisor) -> Result<Self, AgentError> {
        let mut stacks = Stacks::new();
        for entry in store.range(PREFIX)? {
            let stack = entry.key[PREFIX.len()..].parse().map_err(|error| unreadable(&entry.key, &error))?;
            stacks.insert(stack, decode(&entry.key, &entry.value)?);
        }
        Ok(Self { store, supervisor, stacks: Mutex::new(stacks) })
    }

    pub async fn set(&self, stack: &StackName, listens: Vec<Listen>) -> Result<Vec<Listen>, ListenError> {
        if stack.as_str() == OWN {
            let reserved = || other(format!("the name {OWN} is reserved; give the stack another"));
            return if listens.is_empty() { Ok(listens) } else { Err(reserved()) };
        }
        let mut stacks = self.stacks.lock().await;
        let is_new = !stacks.contains_key(stack);
        if is_new && !listens.is_empty() {
            // If we die after binding, this entry makes the next daemon close the ports.
            self.save(&mut stacks, stack, Some(Vec::new())).await?;
        }
        let bound = match self.supervisor.listen(stack, listens).await {
            Ok(bound) => bound,
            Err(supervisor::Error::Bind(mut error)) => {
                if matches!(&error.cause, BindCause::OtherStack(holder) if holder.as_str() == OWN) {
                    error.cause = BindCause::InUse;
                }
                if is_new {
                    let _ = self.save(&mut stacks, stack, None).await;
                }
                return Err(ListenError::Bind(error));
            }
            Err(error) => return Err(ListenError::Other(error.to_string())),
        };
        let saved = self.save(&mut stacks, stack, (!bound.is_empty()).then(|| bound.clone())).await;
        if saved.is_err()
            && let Err(error) =
                self.supervisor.listen(stack, stacks.get(stack).cloned().unwrap_or_default()).await
        {
            tracing::warn!("cannot restore the ports of {stack}: {error}");
        }
        saved.map(|()| bound)
    }

    /// Has the supervisor hold what is stored. The error names the first stack for which it does not.
    pub async fn restore(&self) -> Result<(), String> {
        let mut result = Ok(());
        for (stack, listens) in self.stacks.lock().await.iter() {
            if let Err(error) = self.hold_most(stack, listens.clone()).await {
                result = result.and(Err(format!("not all ports of {stack} are open: {error}")));
                if error.is_transient() {
                    break;
                }
            }
        }
        result
    }

    /// They are not stored here: the loop works them out at each start.
    pub async fn hold_own(&self, listens: Vec<Listen>) -> Result<(), String> {
        let own = OWN.parse::<StackName>().map_err(|error| error.to_string())?;
        let held = self.hold_most(&own, listens).await;
        held.map_err(|error| format!("not all calls between services or nodes get through: {error}"))
    }

    /// An address that has yet to appear after a boot must not keep the others closed. Returns the first error.
    async fn hold_most(&self, stack: &StackName, mut listens: Vec<Listen>) -> Result<(), supervisor::Error> {
        let mut result = Ok(());
        while let Err(error) = self.supervisor.listen(stack, listens.clone()).await {
            let before = listens.len();
            if let supervisor::Error::Bind(error) = &error {
                listens.retain(|listen| *listen != error.listen);
            }
            result = result.and(Err(error));
            if listens.len() == before {
                break;
            }
        }
        result
    }

    async fn save(
        &self,
        stacks: &mut Stacks,
        stack: &StackName,
        listens: Option<Vec<Listen>>,
    ) -> Result<(), ListenError> {
        if stacks.get(stack) == listens.as_ref() {
            return Ok(());
        }
        let key = format!("{PREFIX}{stack}");
        let op = match &listens {
            Some(listens) => Op::Put { key, value: serde_json::to_vec(listens).map_err(other)? },
            None => Op::Delete { key },
        };
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || store.write(vec![op])).await.map_err(other)?.map_err(other)?;
        match listens {
            Some(listens) => stacks.insert(stack.clone(), listens),
            None => stacks.remove(stack),
        };
        Ok(())
    }
}

fn other(error: impl ToString) -> ListenError {
    ListenError::Other(error.to_string())
}
