//! Unix sockets at paths of any length.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// Listens at `path`, for its owner only. Whatever was there is replaced, so hold the right lock.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    // Renaming a socket that already listens means that a refused connection proves its owner dead.
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let (_folder, short) = shorten(&draft)?;
    let listener = UnixListener::bind(short)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o600))?;
    fs::rename(&draft, path)?;
    Ok(listener)
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_folder, short) = shorten(path)?;
    UnixStream::connect(short).await
}

/// A socket's address holds 107 bytes, so reach it through a descriptor of its folder.
fn shorten(path: &Path) -> io::Result<(File, PathBuf)> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a socket's path"));
    };
    let folder = File::open(folder)?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
    Ok((folder, short))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_works_in_a_deep_folder_and_is_private() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("x".repeat(200)).join("a.sock");
        fs::create_dir(path.parent().unwrap()).unwrap();
        let listener = listen(&path).unwrap();
        connect(&path).await.unwrap();
        listener.accept().await.unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
