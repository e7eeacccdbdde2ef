//! Every instance that the supervisor knows: starting each once, reaping, and taking over from before.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::rc::Rc;

use model::instance::Exit;
use model::{InstanceId, Millis, Timestamp};
use rustix::process::{WaitOptions, wait};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;

use super::context::Context;
use super::output::{self, Output, Unfinished};
use super::record::{self, Files, Record};
use super::workload::Workload;
use super::{program, upgrade};
use crate::logs::Writer;
use crate::os::pidfd::{Pidfd, exit_of};
use crate::os::procfs::{self, Identity, Stat};
use crate::os::tree::{self, Mark};
use crate::os::{child, describe};
use crate::wire::{Error, Notice, Process, Spawn, Started};

pub struct Workloads {
    context: Rc<Context>,
    known: RefCell<BTreeMap<InstanceId, Rc<Workload>>>,
    /// The main processes that we have yet to reap.
    children: RefCell<HashMap<u32, Rc<Workload>>>,
    daemon: Cell<Option<Identity>>,
}

/// An instance as it crosses an upgrade.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handed {
    record: Record,
    unfinished: Unfinished,
    /// A FIFO drops what it holds when nobody has it open, as it would if the workload exited just now.
    pub fifos: Vec<RawFd>,
}

pub type HandedWorkloads = BTreeMap<InstanceId, Handed>;

impl Workloads {
    pub fn recover(context: &Rc<Context>, handed: Option<HandedWorkloads>) -> io::Result<Rc<Self>> {
        let this = Rc::new(Self {
            context: context.clone(),
            known: RefCell::default(),
            children: RefCell::default(),
            daemon: Cell::new(None),
        });
        for (instance, handed) in handed.map_or_else(|| load(context), Ok)? {
            let _held_until_reopened: Vec<_> = handed.fifos.into_iter().map(upgrade::claim).collect();
            let workload = this.add(&instance, handed.record);
            if workload.is_live() {
                this.adopt(&workload)?;
                let output = this.open_output(&instance, handed.unfinished);
                let output =
                    output.inspect_err(|error| tracing::warn!("cannot read from {instance}: {error}"));
                if this.has_left_nothing(&workload) {
                    workload.output.replace(output.ok().map(Rc::new));
                    this.finish(&workload);
                } else {
                    this.watch(workload, output.ok());
                }
            }
        }
        Ok(this)
    }

    pub fn hand_over(&self) -> HandedWorkloads {
        let hand = |workload: &Workload| {
            let output = workload.output.borrow();
            Handed {
                record: workload.record.borrow().clone(),
                unfinished: output.as_ref().map(|output| output.unfinished()).unwrap_or_default(),
                fifos: output
                    .iter()
                    .flat_map(|output| output.descriptors())
                    .map(|fd| fd.as_raw_fd())
                    .collect(),
            }
        };
        self.known.borrow().iter().map(|(instance, workload)| (instance.clone(), hand(workload))).collect()
    }

    /// Drops the refusals that earlier daemons got. No call of theirs can still arrive, and no snapshot
    /// lists a refusal, so one that was never forgotten would block its name until a reboot.
    pub fn attach(&self, daemon: Option<Identity>) {
        self.daemon.set(daemon);
        self.known.borrow_mut().retain(|_, workload| {
            let record = workload.record.borrow();
            record.refusal.is_none() || record.refused_to == daemon || workload.files.remove().is_err()
        });
    }

    pub fn processes(&self) -> Vec<Process> {
        self.known.borrow().values().filter_map(|workload| workload.process()).collect()
    }

    pub fn find(&self, instance: &InstanceId) -> Option<Process> {
        self.get(instance)?.process()
    }

    pub fn is_idle(&self) -> bool {
        !self.known.borrow().values().any(|workload| workload.is_live())
    }

    pub fn flush_output(&self) {
        for workload in self.known.borrow().values() {
            workload.output.borrow().iter().for_each(|output| output.flush());
        }
    }

    pub fn start(self: &Rc<Self>, spawn: &Spawn) -> Result<Started, Error> {
        let workload = match self.get(&spawn.instance) {
            Some(known) => known,
            None => match self.launch(spawn) {
                Ok(launched) => launched,
                Err(Error::CouldNotStart(why)) => self.refuse(&spawn.instance, why),
                Err(transient) => {
                    let _ = self.files(&spawn.instance).remove();
                    return Err(transient);
                }
            },
        };
        let refusal = || Error::CouldNotStart(workload.record.borrow().refusal.clone().unwrap_or_default());
        workload.process().map(|process| process.started).ok_or_else(refusal)
    }

    pub fn stop(&self, instance: &InstanceId, signal: i32, grace: Millis) -> Result<bool, Error> {
        if !(1..=libc::SIGRTMAX()).contains(&signal) {
            return Err(Error::Refused(format!("{signal} is not a signal")));
        }
        let refuse = || self.refuse(instance, "it was stopped before it started".to_owned());
        let workload = self.get(instance).unwrap_or_else(refuse);
        if workload.is_live() {
            workload.stop(signal, grace);
        }
        Ok(workload.process().is_some())
    }

    pub fn forget(&self, instance: &InstanceId) -> Result<(), Error> {
        if self.get(instance).is_some_and(|workload| workload.is_live()) {
            return Err(Error::Refused(format!("{instance} has not ended")));
        }
        self.files(instance).remove().map_err(|error| self.unrecorded(instance, &error))?;
        self.known.borrow_mut().remove(instance);
        Ok(())
    }

    /// Reaps every child that has ended: main processes, orphans, proxies and daemons.
    pub fn reap(&self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let main = self.children.borrow_mut().remove(&pid.as_raw_pid().cast_unsigned());
            if let Some(workload) = main {
                workload.note_end(exit_of(status.as_raw()));
            }
        }
    }

    fn launch(self: &Rc<Self>, spawn: &Spawn) -> Result<Rc<Workload>, Error> {
        let mut command = program::command(spawn)?;
        let (instance, files) = (&spawn.instance, self.files(&spawn.instance));
        let record = Record {
            boot: self.context.boot.clone(),
            mark: Some(Mark::random()),
            parent: Some(self.context.identity),
            started_at: Timestamp::now(),
            ..Record::default()
        };
        let unrecorded = |error| self.unrecorded(instance, &error);
        let record_file = files.append(&record).map_err(unrecorded)?;
        let [stdout, stderr] = output::create_fifos(&files).map_err(unrecorded)?;
        let output = self.open_output(instance, Unfinished::default()).map_err(unrecorded)?;
        child::isolate(command.stdout(stdout).stderr(stderr), self.context.file_limit, record.mark);
        // SAFETY: `append_own_pid` neither allocates nor locks.
        unsafe { command.pre_exec(move || record::append_own_pid(&record_file)) };
        let pid = command.spawn().map_err(|error| program::explain(spawn, &error))?.id();

        let start_ticks = procfs::stat(pid).ok().flatten().map(|stat| stat.identity.start_ticks);
        let workload = self.add(instance, record);
        workload.update(|record| (record.pid, record.start_ticks) = (Some(pid), start_ticks));
        self.children.borrow_mut().insert(pid, workload.clone());
        self.watch(workload.clone(), Some(output));
        Ok(workload)
    }

    fn refuse(&self, instance: &InstanceId, why: String) -> Rc<Workload> {
        let workload = self.add(instance, Record { boot: self.context.boot.clone(), ..Record::default() });
        workload.update(|record| (record.refusal, record.refused_to) = (Some(why), self.daemon.get()));
        let _ = workload.files.remove_fifos();
        workload
    }

    /// Finds the main process of an instance that an earlier supervisor, or image of this one, started.
    fn adopt(&self, workload: &Rc<Workload>) -> io::Result<()> {
        let record = workload.record.borrow().clone();
        let (Some(pid), None) = (record.pid, record.end) else { return Ok(()) };
        if record.parent == Some(self.context.identity) {
            self.children.borrow_mut().insert(pid, workload.clone());
            return Ok(());
        }
        let identity = match record.start_ticks {
            Some(start_ticks) => Some(Identity { pid, start_ticks }),
            // Its parent was killed in the middle of the start, so only the mark can vouch for it.
            None => match procfs::stat(pid)? {
                Some(stat) if Mark::of(pid)? == record.mark => Some(stat.identity),
                _ => None,
            },
        };
        let zombie = procfs::stat(pid)?.filter(|stat| Some(stat.identity) == identity);
        if let Some(status) = zombie.and_then(|stat| stat.status) {
            workload.note_end(exit_of(status));
            return Ok(());
        }
        match identity.map(Pidfd::find).transpose()?.flatten() {
            Some(main) => drop(workload.adopted.replace(Some(Rc::new(main)))),
            None => workload.note_end(Exit::Unknown),
        }
        Ok(())
    }

    /// Whether it ended under an earlier supervisor, with all its tree. The first snapshot must not list it as running.
    fn has_left_nothing(&self, workload: &Workload) -> bool {
        let record = workload.record.borrow();
        record.end.is_some()
            && record.parent != Some(self.context.identity)
            && record.mark.is_some_and(|mark| tree::anywhere(mark).is_ok_and(|rest| rest.is_empty()))
    }

    fn watch(self: &Rc<Self>, workload: Rc<Workload>, output: Option<Output>) {
        let (this, output) = (self.clone(), output.map(Rc::new));
        workload.output.replace(output.clone());
        spawn_local(async move {
            let outlive = async {
                workload.outlive_main().await;
                workload.clear_tree(|| this.rest_of(&workload)).await;
            };
            tokio::select! {
                () = outlive => {}
                Some(()) = async { output?.carry().await; None } => {}
            }
            this.finish(&workload);
        });
    }

    fn rest_of(&self, workload: &Workload) -> io::Result<Vec<Stat>> {
        self.reap();
        let record = workload.record.borrow();
        let (Some(mark), Some(session)) = (record.mark, record.pid) else { return Ok(Vec::new()) };
        if record.parent != Some(self.context.identity) || !procfs::lists_children() {
            return tree::anywhere(mark);
        }
        let mut orphans = procfs::children(self.context.identity.pid)?;
        orphans.retain(|pid| !self.children.borrow().contains_key(pid));
        tree::among_orphans(&orphans, mark, session)
    }

    fn finish(&self, workload: &Workload) {
        if let Some(output) = workload.output.take() {
            output.flush();
        }
        workload.update(|record| record.is_gone = true);
        let _ = workload.files.remove_fifos();
        if let Some(Process { instance, exit: Some((exit, at)), .. }) = workload.process() {
            self.context.notify(Notice::Exited { instance, exit, at });
        }
        self.context.lost_a_reason_to_run.notify_one();
    }

    fn get(&self, instance: &InstanceId) -> Option<Rc<Workload>> {
        self.known.borrow().get(instance).cloned()
    }

    fn add(&self, instance: &InstanceId, record: Record) -> Rc<Workload> {
        let workload = Rc::new(Workload::new(instance.clone(), self.files(instance), record));
        self.known.borrow_mut().insert(instance.clone(), workload.clone());
        workload
    }

    fn files(&self, instance: &InstanceId) -> Files {
        Files::new(&self.context.data_dir, instance)
    }

    fn open_output(&self, instance: &InstanceId, unfinished: Unfinished) -> io::Result<Output> {
        Output::open(&self.files(instance), Writer::new(&self.context.data_dir, instance), unfinished)
    }

    fn unrecorded(&self, instance: &InstanceId, error: &io::Error) -> Error {
        let folder = self.context.data_dir.run();
        Error::Unavailable(format!("cannot record {instance} in {}: {}", folder.display(), describe(error)))
    }
}

/// Reads the records, and removes those of another boot and those of a start that never got to `exec`.
fn load(context: &Context) -> io::Result<HandedWorkloads> {
    let mut loaded = BTreeMap::new();
    for instance in record::list(&context.data_dir)? {
        let files = Files::new(&context.data_dir, &instance);
        match files.load()? {
            Some(record)
                if record.boot == context.boot && (record.pid.is_some() || record.refusal.is_some()) =>
            {
                loaded.insert(instance, Handed { record, ..Handed::default() });
            }
            _ => files.remove()?,
        }
    }
    Ok(loaded)
}
