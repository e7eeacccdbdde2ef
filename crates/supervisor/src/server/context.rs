//! What every part of the supervisor shares.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use ipc::DataDir;
use tokio::sync::{Notify, mpsc};

use crate::os::child::{self, Role};
use crate::os::is_same_file;
use crate::os::pidfd::Pidfd;
use crate::os::procfs::{self, Identity};
use crate::os::tree::Mark;
use crate::wire::{Message, Notice};

pub struct Context {
    pub data_dir: DataDir,
    /// A child shares it until its `exec`. So whoever gets the lock knows that no spawn is half done.
    pub lock: File,
    pub boot: String,
    pub identity: Identity,
    /// The soft limit on open files that we were started with, and that children get.
    pub file_limit: Option<u64>,
    /// The only strong sender to the attached daemon: dropping it ends that connection.
    pub outbox: RefCell<Option<mpsc::Sender<Message>>>,
    pub lost_a_reason_to_run: Notify,
    pub is_closing: Cell<bool>,
}

pub fn open_lock(data_dir: &DataDir) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(lock_path(data_dir))
}

fn lock_path(data_dir: &DataDir) -> PathBuf {
    data_dir.run().join("supervisor.lock")
}

impl Context {
    pub fn new(data_dir: DataDir, lock: File, file_limit: Option<u64>) -> io::Result<Self> {
        let stat =
            procfs::stat(std::process::id())?.ok_or_else(|| io::Error::other("/proc is not mounted"))?;
        Ok(Self {
            data_dir,
            lock,
            boot: ipc::boot_id()?,
            identity: stat.identity,
            file_limit,
            outbox: RefCell::default(),
            lost_a_reason_to_run: Notify::new(),
            is_closing: Cell::new(false),
        })
    }

    /// False once the data folder was deleted, even if it was made again: that one has its own supervisor.
    pub fn owns_folder(&self) -> bool {
        is_same_file(lock_path(&self.data_dir), format!("/proc/self/fd/{}", self.lock.as_raw_fd()))
    }

    pub fn is_connected(&self) -> bool {
        self.outbox.borrow().is_some()
    }

    /// A daemon that falls too far behind is cut off, and learns the rest from its next snapshot.
    pub fn notify(&self, notice: Notice) {
        self.outbox.borrow_mut().take_if(|outbox| outbox.try_send(Message::Notice(notice)).is_err());
    }

    pub fn start_own(&self, role: Role, mark: Option<Mark>) -> io::Result<Pidfd> {
        if !self.owns_folder() {
            return Err(io::Error::other("the data folder was deleted"));
        }
        let mut command = child::own_command(&self.data_dir, role);
        child::isolate(&mut command, self.file_limit, mark);
        let mut started = command.spawn()?;
        Pidfd::open(started.id()).inspect_err(|_| drop(started.kill()))
    }
}
