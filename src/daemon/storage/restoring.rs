//! Unpacks a backup into a data folder of its own, whose files then take the place of the real ones.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use ipc::DataDir;
use manager::Manager;
use model::{StackName, Timestamp};
use store::archive::{self, Kind, Record};
use store::{Blobs, Import, MAX_TXN_BYTES, SharedSettings, SqliteStore, Store, Vault, write_durably};

use super::{move_file, moving, owner, store_files};
use crate::daemon::Membership;

type Place = fn(&DataDir) -> PathBuf;

const DRAFT: &str = "unpacking-";
pub const MEMBERSHIP: &str = "membership.json";
/// The node's own files, by their names in a backup. A machine that is alone has only the first.
pub const FILES: [(&str, Place); 3] = [
    ("secrets.key", DataDir::secrets_key),
    ("identity.pem", DataDir::node_identity),
    (MEMBERSHIP, DataDir::membership),
];

/// A backup that has been unpacked and checked. Dropping it leaves the data folder as it was.
pub struct Unpacked {
    draft: tempfile::TempDir,
    folder: DataDir,
    pub membership: Option<Membership>,
    pub stacks: Vec<StackName>,
    pub warnings: Vec<String>,
}

fn pending(folder: &DataDir) -> PathBuf {
    folder.root().join("restoring")
}

pub fn is_pending(folder: &DataDir) -> bool {
    pending(folder).exists()
}

impl Unpacked {
    pub fn new(backup: &File, target: &DataDir) -> Result<Self, Box<dyn Error>> {
        target.create()?;
        // What a restore that was killed has left holds keys.
        for entry in fs::read_dir(target.root())?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(target.root())?;
        let folder = DataDir::new(draft.path())?;
        folder.create()?;
        let (blobs, mut entries, mut warnings) = (Blobs::open(&folder.blobs())?, Vec::new(), Vec::new());
        archive::read(backup, |Record { kind, name, body, .. }| {
            let mut content = Vec::new();
            if kind == Kind::Blob {
                return blobs
                    .put_from(&name.parse().map_err(io::Error::other)?, body)
                    .map_err(io::Error::other);
            }
            body.take(MAX_TXN_BYTES as u64 + 1).read_to_end(&mut content)?;
            match (kind, FILES.iter().find(|(known, _)| *known == name)) {
                (Kind::Entry, _) => entries.push((name, content)),
                (Kind::File, Some((_, place))) => write_durably(&place(&folder), &content)?,
                (Kind::File, None) => {
                    return Err(io::Error::other(format!("it holds the unknown file {name:?}")));
                }
                _ => warnings.push(name),
            }
            Ok(())
        })?;
        let membership = Membership::load(&folder)?;
        if !folder.secrets_key().exists() || membership.is_some() != folder.node_identity().exists() {
            return Err("it lacks the node's keys".into());
        }
        Vault::open(&folder.secrets_key())?;
        let mut store = SqliteStore::open(&folder.manager_store())?;
        store.put_all(entries)?;
        let holdings = Manager::load(Box::new(store), blobs)?.holdings();
        let stacks = holdings.into_iter().map(|holdings| holdings.stack).collect();
        Ok(Self { draft, folder, membership, stacks, warnings })
    }

    /// Puts the store into etcd instead of the data folder.
    pub fn share(&self, membership: &Membership, settings: SharedSettings) -> Result<(), Box<dyn Error>> {
        let folder = &self.folder;
        let (vault, blobs) = (Vault::open(&folder.secrets_key())?, Blobs::open(&folder.blobs())?);
        let entries = SqliteStore::open(&folder.manager_store())?.range("")?;
        Import::begin(&settings, &owner(&vault), &blobs)?.finish(entries)?;
        Membership { shared: Some(settings), ..membership.clone() }.save(folder)?;
        Ok(fs::remove_file(folder.manager_store())?)
    }

    /// From here on, the next daemon that starts in `target` runs on the backup.
    pub fn commit(mut self, target: &DataDir) -> io::Result<()> {
        File::open(self.draft.path())?.sync_all()?;
        move_file(self.draft.path(), &pending(target))?;
        self.draft.disable_cleanup(true);
        Ok(())
    }
}

/// What it replaces is kept in `replaced-TIME/`.
pub(super) fn finish(folder: &DataDir) -> io::Result<()> {
    if !is_pending(folder) {
        return Ok(());
    }
    let staged = DataDir::new(&pending(folder))?;
    let (gathering, gathered) = (staged.root().join("gathering"), staged.root().join("replaced"));
    // Until the old files are all out of the way, no new one is brought in.
    if staged.secrets_key().exists() && !gathered.exists() {
        fs::create_dir_all(&gathering)?;
        let own = FILES.map(|(_, place)| place(folder));
        for path in store_files(folder).into_iter().chain(own).chain([moving::pending(folder)]) {
            move_file(&path, &gathering.join(path.file_name().unwrap_or_default()))?;
        }
        move_file(&gathering, &gathered)?;
    }
    if gathered.exists() {
        for blob in fs::read_dir(staged.blobs())? {
            let blob = blob?;
            fs::rename(blob.path(), folder.blobs().join(blob.file_name()))?;
        }
        File::open(folder.blobs())?.sync_all()?;
        let places = FILES.map(|(_, place)| place).into_iter().chain([DataDir::manager_store as Place]);
        places.into_iter().try_for_each(|place| move_file(&place(&staged), &place(folder)))?;
        if fs::remove_dir(&gathered).is_err() {
            let time = Timestamp::now().to_jiff().strftime("%Y%m%dT%H%M%S%.3fZ");
            move_file(&gathered, &folder.root().join(format!("replaced-{time}")))?;
        }
    }
    tracing::info!("the store has been restored from a backup");
    fs::remove_dir_all(staged.root())
}
