//! The life of a one-off. It has no slot and no route, so the resolver never hears of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::api::{ApiError, OneOff, OneOffRequest};
use model::spec::{Driver, Launch};
use model::{
    HookNumber, InstanceId, Millis, RevisionNumber, SlotKey, SlotName, SlotNumber, StackName, Timestamp,
};
use supervisor::Mark;
use tokio::task::JoinSet;

use super::one_off_records::Record;
use super::{Drivers, Target, one_off_log};
use crate::RETRY;

/// Holds its name, in place of `ONLY_FOR_INSTANCES`.
pub const VARIABLE: &str = "ROLLWRIGHT_ONE_OFF";
pub const ONLY_FOR_INSTANCES: [&str; 2] = ["ROLLWRIGHT_SLOT", "ROLLWRIGHT_REVISION"];
/// Twelve hexadecimal digits, as in Compose's names.
const ID_MASK: u64 = (1 << 48) - 1;
const NAME_BYTES: usize = 250;

impl Drivers {
    /// For a daemon that has just started.
    pub fn resume_one_offs(self: &Arc<Self>) {
        self.one_offs.all().into_iter().for_each(|record| self.watch_one_off(record));
    }

    pub async fn create_one_off(
        self: Arc<Self>,
        stack: StackName,
        request: OneOffRequest,
    ) -> Result<OneOff, ApiError> {
        let service = request.up.spec.services.get(&request.service);
        let service =
            service.ok_or_else(|| ApiError::refused(format!("there is no service {}", request.service)))?;
        let launch = Launch { hooks: Default::default(), ..(*service.launch).clone() };
        let record = record_for(stack, &request, &launch)?;
        let _turn = self.one_offs.turns.take(&record.id).await;
        if record.mark.is_some() {
            self.check_process(&record).await?;
        }
        let (drivers, stored) = (self.clone(), record.clone());
        let stored = tokio::task::spawn_blocking(move || drivers.one_offs.put(&stored)).await;
        let stored = stored.map_err(ApiError::internal)?;
        stored.map_err(|error| ApiError::internal(format!("cannot record the one-off: {error}")))?;
        let target = Target {
            id: record.id.clone(),
            revision: RevisionNumber(0),
            launch: launch.into(),
            ports: BTreeMap::new(),
            address: None,
        };
        let made = self.make_one_off(&record, target, &request).await;
        self.watch_one_off(record);
        made
    }

    async fn check_process(&self, record: &Record) -> Result<(), ApiError> {
        if !record.detach
            && !self.look_at(record).await.map_err(ApiError::internal)?.is_some_and(|seen| seen.running)
        {
            let service = &record.id.key.slot.service;
            return Err(ApiError::refused(format!(
                "{service} is a process, so it can only use your terminal on the daemon's machine and as its user"
            ))
            .hint("run this command there, or add --detach"));
        }
        for other in self.one_offs.of(&record.id.key.stack) {
            if other.name == record.name
                && other.id != record.id
                && matches!(self.look_at(&other).await, Ok(Some(_)))
            {
                return Err(ApiError::refused(format!("a one-off named {} is still there", other.name))
                    .hint("choose another --name"));
            }
        }
        Ok(())
    }

    async fn make_one_off(
        &self,
        record: &Record,
        target: Target,
        request: &OneOffRequest,
    ) -> Result<OneOff, ApiError> {
        let mut made = OneOff { running: record.detach, ..self.describe(record) };
        // Its copies need not be kept: they are read only now.
        let slot = &target.id.key;
        self.supplies().fetch_files(slot, target.launch.files()).await.map_err(ApiError::refused)?;
        match (&target.launch.driver, record.mark) {
            (Driver::Process(spec), Some(mark)) => {
                self.fetch(slot, &target.launch).await.map_err(ApiError::refused)?;
                let process = self
                    .process
                    .prepare_one_off(&target, spec, &record.name)
                    .await
                    .map_err(ApiError::refused)?;
                match made.log.clone() {
                    Some(log) => {
                        made.pid = self.process.detach(process, mark, log).await.map_err(ApiError::refused)?
                    }
                    None => made.process = Some(process),
                }
            }
            _ => {
                let files = self.containers.files.under(self.one_offs.folder(&record.id.key.stack));
                made.container_id =
                    Some(self.containers.create_one_off(record, target, request, files).await?);
            }
        }
        Ok(made)
    }

    /// Those that run, and the containers that have ended and are still there.
    pub async fn list_one_offs(&self, stack: &StackName) -> Result<Vec<OneOff>, ApiError> {
        let mut found = Vec::new();
        for record in self.one_offs.of(stack) {
            found.extend(self.release_if_gone(&record).await.map_err(ApiError::internal)?);
        }
        Ok(found)
    }

    pub async fn remove_one_offs(
        self: Arc<Self>,
        stack: StackName,
        grace: Option<Millis>,
    ) -> Result<(), ApiError> {
        let mut removals = JoinSet::new();
        for record in self.one_offs.of(&stack) {
            let drivers = self.clone();
            removals.spawn(async move {
                let removed = drivers.remove_one_off(&record, grace.unwrap_or(record.stop_grace)).await;
                removed.map_err(|cause| {
                    ApiError::internal(format!("cannot remove the one-off {}: {cause}", record.name))
                })
            });
        }
        removals.join_all().await.into_iter().collect::<Result<(), _>>()?;
        self.one_offs.remove_folder(&stack).map_err(|error| {
            ApiError::internal(format!("cannot remove {}: {error}", self.one_offs.folder(&stack).display()))
        })
    }

    async fn remove_one_off(&self, record: &Record, grace: Millis) -> Result<(), String> {
        // One that is being made is waited for. The turn is not kept, so that a shorter grace can overtake.
        drop(self.one_offs.turns.take(&record.id).await);
        match record.mark {
            Some(mark) => {
                mark.stop(record.stop_signal, grace.into()).await.map_err(|error| error.to_string())?
            }
            None => self.containers.remove_one_off(record, grace).await.map_err(|error| error.to_string())?,
        }
        self.release_if_gone(record).await.map(drop)
    }

    /// A container that is kept is not waited for, as there may be any number. A list finds it gone.
    fn watch_one_off(self: &Arc<Self>, record: Record) {
        let drivers = self.clone();
        tokio::spawn(async move {
            let mut backoff = RETRY;
            loop {
                let waited = match (drivers.release_if_gone(&record).await, record.mark) {
                    (Ok(None), _) => return,
                    (Ok(Some(_)), Some(mark)) => tokio::select! {
                        ended = mark.ended() => ended.map_err(|error| error.to_string()),
                        never = one_off_log::keep_short(drivers.one_offs.log(&record)) => match never {},
                    },
                    (Ok(Some(_)), None) if record.remove => drivers
                        .containers
                        .outlast_one_off(&record.id)
                        .await
                        .map_err(|error| error.to_string()),
                    (Ok(Some(_)), None) => return,
                    (Err(error), _) => Err(error),
                };
                if let Err(error) = waited {
                    tracing::debug!("cannot follow the one-off {}: {error}", record.name);
                    tokio::time::sleep(backoff.after_failure()).await;
                }
            }
        });
    }

    /// Returns it if it is still there.
    async fn release_if_gone(&self, record: &Record) -> Result<Option<OneOff>, String> {
        let (id, stack) = (&record.id, &record.id.key.stack);
        let _turn = self.one_offs.turns.take(id).await;
        let records = self.one_offs.of(stack);
        if records.iter().all(|known| known.id != *id) {
            return Ok(None);
        } else if let Some(seen) = self.look_at(record).await? {
            return Ok(Some(seen));
        }
        if record.mark.is_some() {
            self.process.files.remove(id).await;
            self.process.ports.release(id);
        } else {
            self.containers.files.under(self.one_offs.folder(stack)).remove(id);
            self.containers.stacks.clear_room(stack).await?;
        }
        let log = self.one_offs.log(record).filter(|_| record.remove);
        let removed = log.map_or(Ok(()), |log| one_off_log::remove(&log));
        removed.and_then(|()| self.one_offs.remove(id)).map(|()| None).map_err(|error| error.to_string())
    }

    async fn look_at(&self, record: &Record) -> Result<Option<OneOff>, String> {
        let known = self.describe(record);
        Ok(match record.mark {
            Some(mark) => {
                let pid = mark.leader().await.map_err(|error| error.to_string())?;
                pid.map(|_| OneOff { running: true, pid, ..known })
            }
            None => {
                let found =
                    self.containers.find_one_off(&record.id).await.map_err(|error| error.to_string())?;
                found.map(|found| OneOff {
                    running: found.is_running(),
                    container_id: Some(found.id),
                    ..known
                })
            }
        })
    }

    fn describe(&self, record: &Record) -> OneOff {
        OneOff {
            name: record.name.clone(),
            service: record.id.key.slot.service.clone(),
            created_at: record.created_at,
            running: false,
            pid: None,
            container_id: None,
            process: None,
            log: self.one_offs.log(record),
        }
    }
}

fn record_for(stack: StackName, request: &OneOffRequest, launch: &Launch) -> Result<Record, ApiError> {
    let (OneOffRequest { service, options, .. }, number) = (request, request.id & ID_MASK);
    let name = options.name.clone().unwrap_or_else(|| format!("{stack}-{service}-run-{number:012x}"));
    // The engine's rule. It also makes a safe file name.
    if !(2..=NAME_BYTES).contains(&name.len())
        || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    {
        return Err(ApiError::refused(format!("{name:?} cannot be the name of a one-off")).hint(format!(
            "use 2 to {NAME_BYTES} letters, digits, `_`, `.` and `-`, and begin with a letter or a digit"
        )));
    }
    if let Some(label) = options.labels.keys().find(|label| label.starts_with("rollwright.")) {
        return Err(ApiError::refused(format!("the label {label} is kept for Rollwright's own use")));
    }
    let mark = match (&launch.driver, options.mark) {
        (Driver::Docker(_), _) => None,
        (Driver::Process(_), Some(mark)) if !options.detach => Some(Mark(mark)),
        (Driver::Process(_), _) => Some(Mark::random()),
    };
    let slot = SlotName { service: service.clone(), number: SlotNumber(1) };
    Ok(Record {
        id: InstanceId::of_hook(SlotKey { stack, slot }, HookNumber(number)),
        name,
        created_at: Timestamp::now(),
        mark,
        bundle: launch.bundle().cloned(),
        detach: options.detach,
        remove: options.remove,
        stop_signal: launch.stop_signal,
        stop_grace: launch.stop_grace,
    })
}
