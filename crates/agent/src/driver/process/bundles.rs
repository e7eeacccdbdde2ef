//! Unpacked bundles. A folder that is named by a digest is complete and on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use model::Digest;
use model::limits::{BUNDLE_BYTES, BUNDLE_FILES};
use store::Blobs;
use tar::EntryType;
use tokio::sync::watch;

use super::create_durably;
use super::trash::{Trash, remove_tree};

/// Up to this many entries are synced one by one, which does not wait for other programs' writes.
const FEW: usize = 64;

type Unpacking = BTreeMap<Digest, watch::Receiver<Option<Result<(), String>>>>;

#[derive(Clone)]
pub struct Bundles {
    folder: PathBuf,
    blobs: Blobs,
    unpacking: Arc<Mutex<Unpacking>>,
}

impl Bundles {
    pub fn new(folder: PathBuf, blobs: Blobs) -> Self {
        Self { folder, blobs, unpacking: Arc::default() }
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.as_str())
    }

    pub fn has(&self, digest: &Digest) -> bool {
        self.path(digest).is_dir()
    }

    /// Callers share one attempt, which goes on when they are dropped.
    pub async fn unpack(&self, digest: &Digest) -> Result<(), String> {
        let begin = || {
            let (done, outcome) = watch::channel(None);
            let (bundles, digest) = (self.clone(), digest.clone());
            tokio::task::spawn_blocking(move || {
                let result = bundles.unpack_now(&digest);
                bundles.unpacking().remove(&digest);
                done.send_replace(Some(result.map_err(|error| format!("cannot unpack the bundle: {error}"))));
            });
            outcome
        };
        let mut outcome = self.unpacking().entry(digest.clone()).or_insert_with(begin).clone();
        let result = outcome.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        match result {
            Some(result) => result,
            // The daemon is stopping, and that is no failure of the instance.
            None => std::future::pending().await,
        }
    }

    fn unpack_now(&self, digest: &Digest) -> io::Result<()> {
        if self.has(digest) {
            return Ok(());
        }
        let archive = self.blobs.verified_file(digest).map_err(io::Error::other)?;
        let draft = self.path(digest).with_added_extension("draft");
        create_durably(&self.folder)?;
        remove_tree(&draft)?;
        extract(BufReader::with_capacity(64 << 10, archive), &draft)
            .and_then(|()| fs::rename(&draft, self.path(digest)))
            .inspect_err(|_| drop(remove_tree(&draft)))?;
        File::open(&self.folder)?.sync_all()
    }

    /// Sets aside the bundles that are not in `used`, and abandoned drafts.
    pub fn sweep(&self, used: &BTreeSet<&Digest>) -> Trash {
        let unpacking = self.unpacking();
        let mut trash = Trash::left_in(&self.folder, "");
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let draft = name.strip_suffix(".draft");
            if let Ok(digest) = draft.unwrap_or(&name).parse::<Digest>()
                && !unpacking.contains_key(&digest)
                && (draft.is_some() || !used.contains(&digest))
                && let Err(error) = trash.add(&entry.path())
            {
                tracing::warn!("cannot remove {}: {error}", entry.path().display());
            }
        }
        trash
    }

    fn unpacking(&self) -> MutexGuard<'_, Unpacking> {
        self.unpacking.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Nothing escapes `root`: every parent is a folder that was made here, and nothing is overwritten.
fn extract(archive: impl Read, root: &Path) -> io::Result<()> {
    fs::create_dir(root)?;
    let mut folders = BTreeSet::from([root.to_owned()]);
    let (mut files, mut bytes) = (Vec::new(), 0);
    for (count, entry) in (1..).zip(tar::Archive::new(archive).entries()?) {
        let mut entry = entry?;
        bytes = entry.size().saturating_add(bytes);
        // Folders do not count as files, but they are bounded too.
        if count > 2 * BUNDLE_FILES || bytes > BUNDLE_BYTES {
            return Err(invalid("it is larger than a bundle may be"));
        }
        let name = entry.path()?.into_owned();
        let file = extract_entry(&mut entry, &name, root, &mut folders)
            .map_err(|error| io::Error::new(error.kind(), format!("{name:?}: {error}")))?;
        files.extend(file.filter(|_| files.len() <= FEW));
    }
    for folder in &folders {
        fs::set_permissions(folder, Permissions::from_mode(0o555))?;
    }
    if files.len() + folders.len() > FEW {
        return Ok(rustix::fs::syncfs(File::open(root)?)?);
    }
    files.iter().try_for_each(File::sync_all)?;
    folders.iter().try_for_each(|folder| File::open(folder)?.sync_all())
}

fn extract_entry(
    entry: &mut tar::Entry<'_, impl Read>,
    name: &Path,
    root: &Path,
    folders: &mut BTreeSet<PathBuf>,
) -> io::Result<Option<File>> {
    let mut make_folder =
        |path: &Path| if folders.insert(path.into()) { fs::create_dir(path) } else { Ok(()) };
    let mut path = root.to_owned();
    for component in name.components().filter(|component| *component != Component::CurDir) {
        let Component::Normal(step) = component else { return Err(invalid("it leads out of the bundle")) };
        make_folder(&path)?;
        path.push(step);
    }
    match entry.header().entry_type() {
        EntryType::Directory => make_folder(&path)?,
        EntryType::Symlink => {
            symlink(entry.link_name()?.ok_or_else(|| invalid("it links to nothing"))?, path)?
        }
        EntryType::Regular => {
            let mode = if entry.header().mode()? & 0o111 == 0 { 0o444 } else { 0o555 };
            let mut file = File::create_new(path)?;
            if io::copy(entry, &mut file)? != entry.size() {
                return Err(invalid("it is cut short"));
            }
            file.set_permissions(Permissions::from_mode(mode))?;
            return Ok(Some(file));
        }
        EntryType::XGlobalHeader => {}
        _ => return Err(invalid("it is not a file, a folder or a symbolic link")),
    }
    Ok(None)
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use tar::EntryType::{Directory, Link, Regular, Symlink};

    use super::*;

    struct Fixture {
        root: tempfile::TempDir,
        bundles: Bundles,
    }

    impl Fixture {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let bundles =
                Bundles::new(root.path().join("bundles"), Blobs::open(&root.path().join("blobs")).unwrap());
            Self { root, bundles }
        }

        /// The text is a file's content or a link's target.
        fn put(&self, entries: &[(&str, EntryType, u32, &str)]) -> Digest {
            let mut archive = tar::Builder::new(Vec::new());
            for &(name, kind, mode, text) in entries {
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_entry_type(kind);
                header.set_mode(mode);
                let (content, link) = if kind == Regular { (text, "") } else { ("", text) };
                header.set_link_name_literal(link).unwrap();
                header.set_size(content.len() as u64);
                header.set_cksum();
                archive.append(&header, content.as_bytes()).unwrap();
            }
            self.bundles.blobs.put(&archive.into_inner().unwrap()).unwrap()
        }
    }

    impl Drop for Fixture {
        fn drop(&mut self) {
            let _ = remove_tree(self.root.path());
        }
    }

    #[tokio::test]
    async fn a_bundle_is_read_only_keeps_exec_bits_and_links_and_comes_back() {
        let fixture = Fixture::new();
        let digest = fixture.put(&[
            ("./", Directory, 0o755, ""),
            ("bin/run", Regular, 0o4755, "code"),
            ("empty/", Directory, 0o755, ""),
            ("data", Regular, 0o666, ""),
            ("link", Symlink, 0o777, "bin/run"),
        ]);
        let (bundles, path) = (&fixture.bundles, fixture.bundles.path(&digest));
        for _ in 0..2 {
            assert_eq!(tokio::join!(bundles.unpack(&digest), bundles.unpack(&digest)), (Ok(()), Ok(())));
            let mode = |name| path.join(name).metadata().unwrap().permissions().mode() & 0o7777;
            assert_eq!([".", "bin/run", "empty", "data"].map(mode), [0o555, 0o555, 0o555, 0o444]);
            assert!(path.join("link").is_symlink());
            assert_eq!(fs::read_to_string(path.join("link")).unwrap(), "code");
            remove_tree(&path).unwrap();
        }
    }

    #[tokio::test]
    async fn an_archive_that_reaches_outside_is_refused_and_leaves_nothing() {
        let fixture = Fixture::new();
        let outside = fixture.root.path().join("outside");
        for entries in [
            &[("../../outside", Regular, 0o644, "x")][..],
            &[(outside.to_str().unwrap(), Regular, 0o644, "x")],
            &[("up", Symlink, 0o777, "../.."), ("up/outside", Regular, 0o644, "x")],
            &[("file", Symlink, 0o777, "../../outside"), ("file", Regular, 0o644, "x")],
            &[("up", Symlink, 0o777, "../.."), ("up", Directory, 0o755, "")],
            &[("hard", Link, 0o644, "../../outside")],
        ] {
            assert!(fixture.bundles.unpack(&fixture.put(entries)).await.is_err(), "{entries:?}");
            assert!(!outside.exists());
            assert_eq!(fs::read_dir(&fixture.bundles.folder).unwrap().count(), 0);
        }
    }

    #[tokio::test]
    async fn a_missing_blob_is_named() {
        assert!(Fixture::new().bundles.unpack(&[0; 32].into()).await.unwrap_err().contains("is missing"));
    }

    #[tokio::test]
    async fn a_sweep_keeps_only_what_is_used() {
        let fixture = Fixture::new();
        let [used, unused] = ["1", "2"].map(|text| fixture.put(&[("a/b", Regular, 0o644, text)]));
        fixture.bundles.unpack(&used).await.unwrap();
        fixture.bundles.unpack(&unused).await.unwrap();
        fs::create_dir(fixture.bundles.path(&used).with_added_extension("draft")).unwrap();
        // The first sweep is cut short, and the second finishes its work.
        drop(fixture.bundles.sweep(&[&used].into()));
        fixture.bundles.sweep(&[&used].into()).empty().unwrap();
        assert!(fixture.bundles.has(&used));
        assert_eq!(fs::read_dir(&fixture.bundles.folder).unwrap().count(), 1);
    }
}
