//! Fenced transactions that apply at most once, however often they are sent.

use std::sync::Arc;

use tokio::sync::watch;

use super::client::Client;
use super::keys;
use super::proto::{self, Compare, TxnAnswer};
use crate::net::{block, unique};
use crate::{Entry, Op, Store, StoreError, Txn, Version};

/// The right to write, which lasts while a key has a value that it never has again.
#[derive(Clone)]
pub struct Fence {
    pub client: Arc<Client>,
    pub key: &'static str,
    pub value: Vec<u8>,
    pub is_over: watch::Sender<bool>,
}

pub struct Writer {
    fence: Fence,
    /// The revision of `keys::COMMIT`.
    head: i64,
    /// A write that has failed may still be on its way.
    is_unsettled: bool,
}

enum Outcome {
    Applied,
    /// Nothing was written.
    Conflict,
    /// An earlier write has arrived, and this one never can.
    Overtaken,
}

impl Fence {
    pub fn check(&self) -> Result<(), StoreError> {
        block(self.client.runtime, self.guard(self.read(Vec::new()))).map(drop)
    }

    /// Reads the fence and then the other keys, all at one revision.
    async fn read(&self, others: Vec<Vec<u8>>) -> Result<TxnAnswer, StoreError> {
        let success = [self.client.key(self.key)].into_iter().chain(others).map(proto::Op::get).collect();
        let answer = self.client.call(&proto::Txn { success, ..proto::Txn::default() }).await?;
        self.recognise(&answer)?;
        Ok(answer)
    }

    fn recognise(&self, answer: &TxnAnswer) -> Result<(), StoreError> {
        if answer.got(0).is_some_and(|found| found.value == self.value) {
            return Ok(());
        }
        self.is_over.send_replace(true);
        Err(StoreError::Fenced)
    }

    /// Gives the work up once the term is known to be over.
    async fn guard<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let mut is_over = self.is_over.subscribe();
        tokio::select! {
            biased;
            _ = is_over.wait_for(|is_over| *is_over) => Err(StoreError::Fenced),
            done = work => done,
        }
    }
}

impl Writer {
    pub fn new(fence: Fence, head: i64) -> Self {
        Self { fence, head, is_unsettled: false }
    }

    /// For keys outside `keys::DATA`.
    pub fn apply(&mut self, ops: Vec<proto::Op>) -> Result<(), StoreError> {
        let fence = self.fence.clone();
        let work = async {
            self.settle().await?;
            match self.write(Vec::new(), ops).await? {
                Outcome::Applied => Ok(()),
                Outcome::Conflict | Outcome::Overtaken => Err(intruder()),
            }
        };
        block(fence.client.runtime, fence.guard(work))
    }

    async fn write(&mut self, compares: Vec<Compare>, ops: Vec<proto::Op>) -> Result<Outcome, StoreError> {
        let (client, name) = (&self.fence.client, unique());
        let (fence, commit) = (client.key(self.fence.key), client.key(keys::COMMIT));
        let mut txn = proto::Txn {
            compare: compares,
            success: ops,
            failure: vec![proto::Op::get(fence.clone()), proto::Op::get(commit.clone())],
        };
        txn.compare.push(Compare::holds(fence, self.fence.value.clone()));
        txn.compare.push(Compare::revision(commit.clone(), self.head));
        txn.success.push(proto::Op::put(commit, name.clone()));

        // Even a refusal proves nothing: etcd applies the write that first exceeds its quota.
        let was_unsettled = std::mem::replace(&mut self.is_unsettled, true);
        let answer = client.call(&txn).await?;
        let (head, outcome) = if answer.succeeded {
            (answer.header.revision, Outcome::Applied)
        } else {
            self.fence.recognise(&answer)?;
            match answer.got(1) {
                // An earlier try got through, and its answer did not.
                Some(last) if last.value == name.as_bytes() => (last.mod_revision, Outcome::Applied),
                Some(last) if last.mod_revision == self.head => (self.head, Outcome::Conflict),
                last => (last.map_or(0, |last| last.mod_revision), Outcome::Overtaken),
            }
        };
        // Whatever compares the old head is dead once the head has moved.
        (self.is_unsettled, self.head) = (was_unsettled && head == self.head, head);
        Ok(outcome)
    }

    /// Afterwards, every earlier write has either been applied or never will be.
    async fn settle(&mut self) -> Result<(), StoreError> {
        if self.is_unsettled {
            self.write(Vec::new(), Vec::new()).await?;
        }
        Ok(())
    }

    fn key(&self, key: &str) -> Vec<u8> {
        self.fence.client.key(&[keys::DATA, key].concat())
    }

    async fn commit_now(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        self.settle().await?;
        if txn.ops.is_empty() {
            return self.compare(txn).await.map(|()| version(self.head));
        }
        let compares = txn.compares.iter().map(|compare| {
            Compare::revision(self.key(&compare.key), compare.version.unwrap_or_default().0.cast_signed())
        });
        match self.write(compares.collect(), self.lower(&txn.ops)).await? {
            Outcome::Applied => Ok(version(self.head)),
            Outcome::Conflict => Err(self.compare(txn).await.err().unwrap_or_else(intruder)),
            Outcome::Overtaken => Err(intruder()),
        }
    }

    /// Names the first compare that does not hold.
    async fn compare(&self, txn: &Txn) -> Result<(), StoreError> {
        let found = self.fence.read(txn.compares.iter().map(|one| self.key(&one.key)).collect()).await?;
        for (place, compare) in txn.compares.iter().enumerate() {
            if found.got(place + 1).map(|found| version(found.mod_revision)) != compare.version {
                return Err(StoreError::Conflict { key: compare.key.clone() });
            }
        }
        Ok(())
    }

    /// etcd refuses to put and delete one key in one transaction, so only the last word on a key is sent.
    fn lower(&self, ops: &[Op]) -> Vec<proto::Op> {
        let lowered = ops.iter().enumerate().filter_map(|(place, op)| {
            let is_outdone = |key| ops[place + 1..].iter().any(|later| later.touches(key));
            match op {
                Op::Put { key, .. } | Op::Delete { key } if is_outdone(key) => None,
                Op::Put { key, value } => Some(proto::Op::put(self.key(key), value.clone())),
                Op::Delete { key } => Some(proto::Op::delete(self.key(key))),
                Op::DeletePrefix { prefix } => Some(proto::Op::delete_prefix(self.key(prefix))),
            }
        });
        lowered.collect()
    }
}

impl Store for Writer {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        let (fence, start, hidden) = (self.fence.clone(), self.key(prefix), self.key("").len());
        let work = async {
            self.settle().await?;
            Ok(fence.client.range(start).await?)
        };
        let entries = block(fence.client.runtime, fence.guard(work))?.into_iter().map(|found| Entry {
            key: String::from_utf8_lossy(found.key.get(hidden..).unwrap_or_default()).into_owned(),
            value: found.value,
            version: version(found.mod_revision),
        });
        Ok(entries.collect())
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        txn.check()?;
        let fence = self.fence.clone();
        block(fence.client.runtime, fence.guard(self.commit_now(txn)))
    }
}

fn version(revision: i64) -> Version {
    Version(revision.cast_unsigned())
}

fn intruder() -> StoreError {
    StoreError::Conflict { key: keys::COMMIT.into() }
}
