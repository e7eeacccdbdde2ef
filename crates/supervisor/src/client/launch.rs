//! Reaches the supervisor, starting one if none runs.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use ipc::DataDir;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

use crate::os::child::{self, Role};

const COMPLAINT_BYTES: u64 = 4096;

pub async fn connect_or_start(data_dir: &DataDir) -> io::Result<UnixStream> {
    let socket = data_dir.supervisor_socket();
    match ipc::connect(&socket).await {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {}
        result => return result,
    }
    if !data_dir.run().is_dir() {
        return Err(io::Error::other(format!("{} is gone", data_dir.run().display())));
    }
    let complaint = start(data_dir).await?;
    ipc::connect(&socket).await.map_err(|error| match complaint.trim() {
        "" => io::Error::other(format!("{error}; see {}", data_dir.own_log("supervisor").display())),
        complaint => io::Error::other(complaint.to_owned()),
    })
}

/// The supervisor closes its standard output once it listens, or writes there why it cannot.
async fn start(data_dir: &DataDir) -> io::Result<String> {
    let mut command = child::own_command(data_dir, Role::Supervisor);
    command.stdout(Stdio::piped());
    child::orphan(&mut command);
    let spawned = tokio::task::spawn_blocking(move || {
        let mut go_between = command.spawn()?;
        // It fails only if children are reaped automatically.
        let _ = go_between.wait();
        go_between.stdout.take().map(OwnedFd::from).ok_or_else(|| io::Error::other("it has no output"))
    });
    let mut complaint = Vec::new();
    pipe::Receiver::from_owned_fd(spawned.await??)?.take(COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
    Ok(String::from_utf8_lossy(&complaint).into_owned())
}
