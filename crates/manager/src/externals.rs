//! The daemon's own secrets and configs. Each is a key that names an encrypted blob. An `up` copies that name
//! into its revision, which from then on depends on the blob alone.

#[cfg(test)]
mod format_1;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{ApiError, ErrorKind};
use model::external::{Consumer, CreateRequest, External, ExternalSummary, Kind, unfilled};
use model::spec::{ServiceSpec, StackSpec};
use model::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use store::{BlobError, Compare, Op, Store, Txn, Version};

use crate::Manager;
use crate::control::Control;
use crate::preflight;
use crate::records::{RecordError, decode, unreadable};

#[derive(Serialize, Deserialize)]
struct Record {
    content: Digest,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// The command that wrote it, so that one sent twice acts once.
    request: Option<String>,
}

type Stored = BTreeMap<External, (Record, Version)>;

fn key(external: &External) -> String {
    format!("{}/{}", external.kind.plural(), external.name)
}

/// They are read anew for each command, so a write that failed halfway leaves nothing stale in memory.
fn read(store: &mut dyn Store) -> Result<Stored, RecordError> {
    let mut stored = Stored::new();
    for kind in Kind::ALL {
        let prefix = format!("{}/", kind.plural());
        for entry in store.range(&prefix)? {
            let name = entry.key.strip_prefix(&prefix).unwrap_or_default();
            let name = name.parse().map_err(|cause| unreadable(&entry, cause))?;
            stored.insert(External { kind, name }, (decode(&entry, &entry.value)?, entry.version));
        }
    }
    Ok(stored)
}

/// What the blob collector must spare.
pub(crate) fn blobs(store: &mut dyn Store) -> Result<impl Iterator<Item = Digest> + use<>, RecordError> {
    Ok(read(store)?.into_values().map(|(record, _)| record.content))
}

/// The bytes that a service has for each of its externals.
fn contents(service: &ServiceSpec) -> impl Iterator<Item = (&External, &Digest)> {
    service.externals.iter().filter_map(|external| {
        let file = service.launch.files().iter().find(|file| external.is_mounted_by(file))?;
        Some((&external.source, &file.content))
    })
}

/// Refuses a revision that would use one which the daemon does not have.
pub(crate) fn require(spec: &StackSpec) -> Result<(), ApiError> {
    let lacking = spec.services.values().flat_map(contents).filter(|(_, content)| **content == unfilled());
    let missing: BTreeSet<_> = lacking.map(|(external, _)| external.clone()).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    let error = ApiError::refused(format!("there is no external {first}"))
        .hint(format!("create it with: rollwright {}", first.creation()));
    Err(ApiError { missing: missing.into_iter().collect(), ..error })
}

impl Manager {
    /// Has a request's external files name the blobs that they stand for now. A missing one is left to
    /// [`require`], since its service may be one that this `up` does not take from the file.
    pub(crate) async fn fill_externals(&self, spec: &mut StackSpec) -> Result<(), ApiError> {
        if spec.services.values().all(|service| service.externals.is_empty()) {
            return Ok(());
        }
        let mut stored = self.edit(Control::externals).await?;
        let used = spec.services.values().flat_map(contents).map(|(external, _)| external);
        let used: BTreeSet<_> = used.collect();
        stored.retain(|external, _| used.contains(external));
        let manager = self.clone();
        let check = move || {
            stored.iter().try_for_each(|(external, (record, _))| manager.check_blob(external, record))?;
            Ok::<_, ApiError>(stored)
        };
        let stored = tokio::task::spawn_blocking(check).await.map_err(ApiError::internal)??;
        for service in spec.services.values_mut() {
            for external in &service.externals {
                let content =
                    stored.get(&external.source).map_or_else(unfilled, |(record, _)| record.content.clone());
                let files = Arc::make_mut(&mut service.launch).files_mut().iter_mut();
                files
                    .filter(|file| external.is_mounted_by(file))
                    .for_each(|file| file.content = content.clone());
            }
        }
        Ok(())
    }

    /// Finds a restore that left out `blobs/` or the key before an instance does. The touch keeps the blob
    /// from the collector until the revision names it.
    fn check_blob(&self, external: &External, record: &Record) -> Result<(), ApiError> {
        let cause = match self.blobs.touch(&record.content).and_then(|_| self.blobs.get(&record.content)) {
            Ok(sealed) => match self.vault.unseal(&sealed) {
                Ok(_) => return Ok(()),
                Err(cause) => cause.to_string(),
            },
            Err(cause @ (BlobError::Missing { .. } | BlobError::Damaged { .. })) => cause.to_string(),
            Err(cause) => return Err(ApiError::internal(cause)),
        };
        let hint = format!("put that file back from a backup, or run `{} --replace`", external.creation());
        Err(ApiError::refused(format!("the external {external} cannot be read: {cause}")).hint(hint))
    }

    pub(crate) async fn list_externals(&self, kind: Kind) -> Result<Vec<ExternalSummary>, ApiError> {
        self.edit(move |control| {
            let stored = control.externals()?;
            let of_kind = stored.iter().filter(|(external, _)| external.kind == kind);
            Ok(of_kind.map(|(external, (record, _))| control.summary(external, record)).collect())
        })
        .await
    }

    pub(crate) async fn create_external(
        &self,
        external: External,
        CreateRequest { request, content, replace }: CreateRequest,
    ) -> Result<ExternalSummary, ApiError> {
        if content.is_empty() {
            return Err(ApiError::refused(format!("the content of the {external} is empty")));
        }
        let (vault, blobs) = (self.vault.clone(), self.blobs.clone());
        let store = move || blobs.put(&preflight::sealed(&vault, &content)?).map_err(ApiError::internal);
        let content = tokio::task::spawn_blocking(store).await.map_err(ApiError::internal)??;
        self.edit(move |control| {
            let (before, version) = control.externals()?.remove(&external).unzip();
            match &before {
                Some(record) if request.is_some() && record.request == request => {
                    return Ok(control.summary(&external, record));
                }
                Some(_) if !replace => {
                    let hint = "`--replace` gives it new content, which each stack takes at its next `up`";
                    return Err(ApiError::refused(format!("the {external} exists already")).hint(hint));
                }
                _ => {}
            }
            let updated_at = Timestamp::now();
            let created_at = before.map_or(updated_at, |record| record.created_at);
            let record = Record { content, created_at, updated_at, request };
            let value = serde_json::to_vec(&record).map_err(ApiError::internal)?;
            control.write(&external, version, Op::Put { key: key(&external), value })?;
            Ok(control.summary(&external, &record))
        })
        .await
    }

    pub(crate) async fn remove_external(
        &self,
        external: External,
        force: bool,
    ) -> Result<ExternalSummary, ApiError> {
        self.edit(move |control| {
            let Some((record, version)) = control.externals()?.remove(&external) else {
                return Err(ApiError::new(ErrorKind::NotFound, format!("there is no {external}")));
            };
            let summary = control.summary(&external, &record);
            if !summary.used_by.is_empty() && !force {
                let consumers: Vec<_> = summary.used_by.iter().map(Consumer::to_string).collect();
                let error = ApiError::refused(format!("the {external} is in use by {}", consumers.join(", ")));
                return Err(error.hint(
                    "`create --replace` changes it; `rm --force` removes it, and their next `up` is then refused",
                ));
            }
            control.write(&external, Some(version), Op::Delete { key: key(&external) })?;
            Ok(summary)
        })
        .await
    }
}

impl Control {
    fn externals(&mut self) -> Result<Stored, ApiError> {
        Ok(read(self.records.store())?)
    }

    fn write(&mut self, external: &External, version: Option<Version>, op: Op) -> Result<(), ApiError> {
        let txn = Txn { compares: vec![Compare { key: key(external), version }], ops: vec![op] };
        self.records.store().commit(&txn).map(drop).map_err(crate::store_error)
    }

    fn summary(&self, external: &External, record: &Record) -> ExternalSummary {
        let mut used_by = Vec::new();
        for (stack, tracked) in &self.stacks {
            for service in tracked.state.stack.targets.keys() {
                let Some(spec) = tracked.state.current_service(service) else { continue };
                if let Some((_, content)) = contents(spec).find(|(source, _)| *source == external) {
                    let outdated = *content != record.content;
                    used_by.push(Consumer { stack: stack.clone(), service: service.clone(), outdated });
                }
            }
        }
        let Record { created_at, updated_at, .. } = *record;
        ExternalSummary { name: external.name.clone(), created_at, updated_at, used_by }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use store::{Blobs, SqliteStore};

    use super::*;
    use crate::records::Records;

    #[test]
    fn the_collector_spares_one_that_no_stack_uses_until_it_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(&folder.path().join("manager.db")).unwrap();
        let blobs = Blobs::open(&folder.path().join("blobs")).unwrap();
        let mut records = Records::new(Box::new(store), blobs.clone());
        for kind in Kind::ALL {
            let (content, now) = (blobs.put(kind.verb().as_bytes()).unwrap(), Timestamp(1));
            let record = Record { content: content.clone(), created_at: now, updated_at: now, request: None };
            let key = key(&External { kind, name: "a".parse().unwrap() });
            let put = Op::Put { key: key.clone(), value: serde_json::to_vec(&record).unwrap() };
            for (op, is_kept) in [(put, true), (Op::Delete { key }, false)] {
                records.store().commit(&Txn { ops: vec![op], ..Txn::default() }).unwrap();
                records.collect(std::iter::empty(), Duration::ZERO).unwrap();
                assert_eq!(blobs.get(&content).is_ok(), is_kept);
            }
        }
    }
}
