//! The private folder of a tunnel's sockets.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::question::Socket;

const PREFIX: &str = "rollwright-ssh-";
/// Leaves room for our names in the 107 bytes of a socket's address, which `docker` cannot get round.
const BASE_BYTES: usize = 64;

pub fn make_folder() -> io::Result<TempDir> {
    let base =
        std::path::absolute(std::env::temp_dir()).ok().filter(|base| base.as_os_str().len() <= BASE_BYTES);
    let base = base.unwrap_or_else(|| "/tmp".into());
    sweep(&base);
    tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(base)
}

pub fn path(folder: &Path, socket: Socket) -> PathBuf {
    folder.join(format!("{}.sock", socket.name()))
}

/// Removes those of commands that a signal ended, as Ctrl-C does to `logs -f`.
fn sweep(base: &Path) {
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry
                .metadata()
                .is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
    };
    for folder in fs::read_dir(base).into_iter().flatten().flatten().filter(is_ours).map(|entry| entry.path())
    {
        // A socket gets its name only once it listens, so a refusal proves its owner dead.
        if UnixStream::connect(path(&folder, Socket::Api))
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            Socket::ALL.into_iter().for_each(|socket| drop(fs::remove_file(path(&folder, socket))));
            let _ = fs::remove_dir(folder);
        }
    }
}
