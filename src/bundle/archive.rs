//! A folder as a tar archive whose bytes depend only on names, contents and exec bits.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use model::{Digest, limits};
use rustix::fs::{Mode, OFlags};
use sha2::{Digest as _, Sha256};
use tar::{EntryType, Header};

pub const CHUNK_BYTES: usize = 64 << 10;
const BLOCK_BYTES: usize = 512;
/// The size of a header's fields for the name and the link's target.
const NAME_BYTES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is {kind}, and a bundle holds only files, folders and symbolic links", path.display())]
    Special { path: PathBuf, kind: &'static str },
    #[error("{} changed while it was being packed; try again", .0.display())]
    Changed(PathBuf),
    #[error("the bundle is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("the bundle has more than the limit of {0} files and folders")]
    TooMany(u64),
    #[error("the bundle is Rollwright's own data folder")]
    IsDataDir,
    #[error("cannot write the archive: {0}")]
    Write(io::Error),
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of the archive, headers included.
    pub bytes: u64,
    pub entries: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: limits::BUNDLE_BYTES, entries: limits::BUNDLE_FILES }
    }
}

/// Archives `root` without `.git` and `data_dir`. Both paths must be canonical.
pub fn write(
    root: &Path,
    data_dir: Option<&Path>,
    limits: Limits,
    sink: impl Write,
) -> Result<Digest, PackError> {
    if data_dir == Some(root) {
        return Err(PackError::IsDataDir);
    }
    let mut archive = Archive { sink, hash: Sha256::new(), bytes: 0, limits };
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut entries = 0;
    // Relative paths, with the next in order last.
    let mut pending: Vec<PathBuf> = Vec::new();
    let mut folder = Some(PathBuf::new());
    loop {
        if let Some(folder) = folder.take() {
            let names = list(&root.join(&folder), data_dir, &mut entries, limits)?;
            pending.extend(names.iter().rev().map(|name| folder.join(name)));
        }
        let Some(name) = pending.pop() else { break };
        if archive.add(&root.join(&name), &name, &mut chunk)? == EntryType::Directory {
            folder = Some(name);
        }
    }
    archive.put(&[0; 2 * BLOCK_BYTES])?;
    Ok(<[u8; 32]>::from(archive.hash.finalize()).into())
}

/// The sorted names in a folder, counted as they are read so that a huge folder costs bounded memory.
fn list(
    folder: &Path,
    data_dir: Option<&Path>,
    entries: &mut u64,
    limits: Limits,
) -> Result<Vec<OsString>, PackError> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable(folder))? {
        let entry = entry.map_err(unreadable(folder))?;
        if entry.file_name() == ".git" || data_dir.is_some_and(|data| holds_only(&entry.path(), data)) {
            continue;
        }
        *entries += 1;
        if *entries > limits.entries {
            return Err(PackError::TooMany(limits.entries));
        }
        names.push(entry.file_name());
    }
    names.sort();
    Ok(names)
}

/// Whether `path` is the data folder or a parent made just for it. The first `up` makes those,
/// and the second must not see them as a change.
fn holds_only(path: &Path, data_dir: &Path) -> bool {
    let only_that = |mut entries: fs::ReadDir| {
        entries.all(|entry| entry.is_ok_and(|entry| holds_only(&entry.path(), data_dir)))
    };
    path == data_dir || (data_dir.starts_with(path) && fs::read_dir(path).is_ok_and(only_that))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> PackError {
    move |cause| PackError::Read { path: path.to_owned(), cause }
}

struct Archive<W> {
    sink: W,
    hash: Sha256,
    bytes: u64,
    limits: Limits,
}

impl<W: Write> Archive<W> {
    fn add(&mut self, path: &Path, name: &Path, chunk: &mut [u8]) -> Result<EntryType, PackError> {
        let name = name.as_os_str().as_bytes();
        let kind = fs::symlink_metadata(path).map_err(unreadable(path))?.file_type();
        if kind.is_dir() {
            self.entry(EntryType::Directory, 0o755, 0, &[name, b"/"].concat(), b"")?;
            Ok(EntryType::Directory)
        } else if kind.is_symlink() {
            let link = fs::read_link(path).map_err(unreadable(path))?;
            self.entry(EntryType::Symlink, 0o777, 0, name, link.as_os_str().as_bytes())?;
            Ok(EntryType::Symlink)
        } else if kind.is_file() {
            self.file(path, name, chunk)?;
            Ok(EntryType::Regular)
        } else {
            let kind = match kind {
                kind if kind.is_socket() => "a socket",
                kind if kind.is_fifo() => "a named pipe",
                _ => "a device",
            };
            Err(PackError::Special { path: path.to_owned(), kind })
        }
    }

    fn file(&mut self, path: &Path, name: &[u8], chunk: &mut [u8]) -> Result<(), PackError> {
        // The flags matter if something else has taken the file's place since it was listed.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
        let mut file = File::from(opened.map_err(unreadable(path))?);
        let metadata = file.metadata().map_err(unreadable(path))?;
        if !metadata.is_file() {
            return Err(PackError::Changed(path.to_owned()));
        }
        let mut left = metadata.len();
        self.check_room(left)?;
        let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
        self.entry(EntryType::Regular, mode, left, name, b"")?;
        while left > 0 {
            let length = usize::try_from(left).unwrap_or(usize::MAX).min(chunk.len());
            file.read_exact(&mut chunk[..length]).map_err(|cause| match cause.kind() {
                io::ErrorKind::UnexpectedEof => PackError::Changed(path.to_owned()),
                _ => unreadable(path)(cause),
            })?;
            self.put(&chunk[..length])?;
            left -= length as u64;
        }
        self.pad()
    }

    /// Names are copied as bytes, since the tar crate's setters tidy a link's target and
    /// refuse some long names that are not UTF-8.
    fn entry(
        &mut self,
        kind: EntryType,
        mode: u32,
        size: u64,
        name: &[u8],
        link: &[u8],
    ) -> Result<(), PackError> {
        for (extension, text) in [(EntryType::GNULongName, name), (EntryType::GNULongLink, link)] {
            if text.len() > NAME_BYTES {
                self.entry(extension, 0o644, text.len() as u64 + 1, b"././@LongLink", b"")?;
                self.put(text)?;
                self.put(&[0])?;
                self.pad()?;
            }
        }
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, link)] {
            let length = text.len().min(NAME_BYTES);
            field[..length].copy_from_slice(&text[..length]);
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_cksum();
        self.put(header.as_bytes())
    }

    fn pad(&mut self) -> Result<(), PackError> {
        let missing = self.bytes.next_multiple_of(BLOCK_BYTES as u64) - self.bytes;
        self.put(&[0; BLOCK_BYTES][..missing as usize])
    }

    fn check_room(&self, more: u64) -> Result<(), PackError> {
        if more > self.limits.bytes - self.bytes {
            Err(PackError::TooLarge(self.limits.bytes))
        } else {
            Ok(())
        }
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), PackError> {
        self.check_room(bytes.len() as u64)?;
        self.bytes += bytes.len() as u64;
        self.hash.update(bytes);
        self.sink.write_all(bytes).map_err(PackError::Write)
    }
}
