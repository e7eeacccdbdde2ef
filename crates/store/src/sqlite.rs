//! The embedded store.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};
use sha2::{Digest, Sha256};

use crate::blobs::is_full;
use crate::mark::{Mark, sibling};
use crate::{Entry, Op, Store, StoreError, Txn, Version};

/// The format that this release reads and writes, kept in `PRAGMA user_version`.
pub const FORMAT: u32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Roll");
/// SQLite takes 512 bytes, with symbolic links resolved, and that includes the suffixes of its other files.
const PATH_BYTES: usize = 500;

/// Holds its file exclusively until it is dropped.
pub struct SqliteStore {
    connection: Connection,
    path: PathBuf,
    version: Version,
    mark: Mark,
}

/// A failure that does not yet name its file.
enum Fault {
    Sqlite(rusqlite::Error),
    Damaged(String),
    Named(StoreError),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl SqliteStore {
    /// Checks the whole file, or creates it. One that is refused is not changed.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        check_length(path)?;
        match fs::metadata(path) {
            // SQLite would take this for a new database, and delete its log.
            Ok(file) if file.len() < 512 => {
                let cause = format!("it is cut short at {} bytes", file.len());
                return Err(StoreError::Damaged { path: path.into(), cause });
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => create(path)?,
            Err(error) => return Err(io_error(path, &error)),
        }
        let connection = connect(path)?;
        let mark = Mark::beside(path);
        let version =
            verify(&connection, path, &mark).map_err(|fault| fault.name(path, Some(&connection)))?;
        Ok(Self { connection, path: path.into(), version, mark })
    }

    fn read(&self, prefix: &str) -> Result<Vec<Entry>, Fault> {
        let sql = "SELECT key, value, version, checksum FROM entry WHERE key >= ?1 AND key < ?2 ORDER BY key";
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then(params![prefix.as_bytes(), end_of(prefix)], entry)?.collect()
    }

    fn write(&mut self, txn: &Txn) -> Result<Version, Fault> {
        let sql = self.connection.transaction()?;
        for compare in &txn.compares {
            let mut select = sql.prepare_cached("SELECT version FROM entry WHERE key = ?1")?;
            let found = select.query_row([compare.key.as_bytes()], |row| row.get(0)).optional()?;
            if found.map(Version) != compare.version {
                return Err(Fault::Named(StoreError::Conflict { key: compare.key.clone() }));
            }
        }
        if txn.ops.is_empty() {
            return Ok(self.version);
        }
        let version = Version(self.version.0 + 1);
        for op in &txn.ops {
            match op {
                Op::Put { key, value } => sql
                    .prepare_cached(
                        "REPLACE INTO entry (key, version, checksum, value) VALUES (?1, ?2, ?3, ?4)",
                    )?
                    .execute(params![key.as_bytes(), version.0, checksum(key, value, version), value])?,
                Op::Delete { key } => {
                    sql.prepare_cached("DELETE FROM entry WHERE key = ?1")?.execute([key.as_bytes()])?
                }
                Op::DeletePrefix { prefix } => sql
                    .prepare_cached("DELETE FROM entry WHERE key >= ?1 AND key < ?2")?
                    .execute(params![prefix.as_bytes(), end_of(prefix)])?,
            };
        }
        sql.prepare_cached("UPDATE head SET version = ?1, checksum = ?2")?
            .execute(params![version.0, checksum("", &[], version)])?;
        sql.commit()?;
        self.version = version;
        self.mark.write(version);
        Ok(version)
    }
}

impl Store for SqliteStore {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.read(prefix).map_err(|fault| fault.name(&self.path, Some(&self.connection)))
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        txn.check()?;
        self.write(txn).map_err(|fault| fault.name(&self.path, Some(&self.connection)))
    }
}

impl Drop for SqliteStore {
    fn drop(&mut self) {
        // Closing folds the log into the file, which a backup may then replace.
        self.mark.remove();
    }
}

fn check_length(path: &Path) -> Result<(), StoreError> {
    let resolved = path.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(path.file_name()?)));
    match resolved.as_deref().unwrap_or(path).as_os_str().len() {
        ..=PATH_BYTES => Ok(()),
        bytes => Err(StoreError::Io {
            path: path.into(),
            cause: format!("its path has {bytes} bytes and the limit is {PATH_BYTES}; use a shorter one"),
        }),
    }
}

/// Builds the store under another name, so that a file at `path` was always complete once.
fn create(path: &Path) -> Result<(), StoreError> {
    let draft = sibling(path, "-new");
    for suffix in ["-new", "-wal", "-mark"] {
        let _ = fs::remove_file(sibling(path, suffix));
    }
    let schema = format!(
        "PRAGMA locking_mode = EXCLUSIVE;
         PRAGMA journal_mode = OFF;
         PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT};
         CREATE TABLE head (version INTEGER NOT NULL, checksum INTEGER NOT NULL) STRICT;
         INSERT INTO head VALUES (0, {});
         CREATE TABLE entry (key BLOB PRIMARY KEY, version INTEGER NOT NULL, checksum INTEGER NOT NULL,
                             value BLOB NOT NULL) STRICT, WITHOUT ROWID;
         PRAGMA journal_mode = WAL;",
        checksum("", &[], Version(0))
    );
    let failed = |error| io_error(path, &error);
    let build = || {
        // SQLite gives the log the mode of the database.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft).map_err(failed)?;
        let connection = connect(&draft)?;
        connection
            .execute_batch(&schema)
            .map_err(|error| Fault::from(error).name(path, Some(&connection)))?;
        drop(connection);
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        file.sync_all()
            .and_then(|()| fs::rename(&draft, path))
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(failed)
    };
    build().inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn connect(path: &Path) -> Result<Connection, StoreError> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
        .map_err(|error| Fault::from(error).name(path, None))
}

/// Sets the connection up, and reads everything once.
fn verify(connection: &Connection, path: &Path, mark: &Mark) -> Result<Version, Fault> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_timeout(Duration::from_secs(1))?;
    // With an exclusive lock the log's index lives in memory, so opening needs no room on the disk.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    if number("application_id")? != APPLICATION_ID {
        return Err(Fault::Damaged("it is not a Rollwright store".into()));
    }
    match number("user_version")?.cast_unsigned() {
        FORMAT => {}
        0 => return Err(Fault::Damaged("it has no format version".into())),
        found => return Err(Fault::Named(StoreError::NewerFormat { path: path.into(), found })),
    }
    connection.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA cache_size = -512;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 256;
         PRAGMA journal_size_limit = 4194304;",
    )?;
    let finding: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if finding != "ok" {
        return Err(Fault::Damaged(finding.lines().last().unwrap_or_default().into()));
    }
    let mut all = connection.prepare("SELECT key, value, version, checksum FROM entry")?;
    all.query_and_then([], entry)?.try_for_each(|entry| entry.map(drop))?;
    let (version, sum): (Version, i64) =
        connection.query_row("SELECT version, checksum FROM head", [], |row| {
            Ok((Version(row.get(0)?), row.get(1)?))
        })?;
    if sum != checksum("", &[], version) {
        return Err(Fault::Damaged("its version does not match its checksum".into()));
    }
    if let Some(acknowledged) = mark.read().filter(|mark| *mark > version) {
        let lost = acknowledged.0 - version.0;
        return Err(Fault::Damaged(format!("its write-ahead log has lost the last {lost} commits")));
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(version)
}

fn entry(row: &Row<'_>) -> Result<Entry, Fault> {
    let key = String::from_utf8_lossy(&row.get::<_, Vec<u8>>(0)?).into_owned();
    let entry = Entry { key, value: row.get(1)?, version: Version(row.get(2)?) };
    if row.get::<_, i64>(3)? != checksum(&entry.key, &entry.value, entry.version) {
        return Err(Fault::Damaged(format!("the entry {:?} does not match its checksum", entry.key)));
    }
    Ok(entry)
}

/// SQLite checks its own structure, but not what the rows hold.
fn checksum(key: &str, value: &[u8], version: Version) -> i64 {
    let hash = Sha256::new()
        .chain_update(version.0.to_le_bytes())
        .chain_update((key.len() as u64).to_le_bytes())
        .chain_update(key)
        .chain_update(value)
        .finalize();
    hash.iter().take(8).fold(0, |sum, byte| sum << 8 | i64::from(*byte))
}

/// Sorts after every key with the prefix, since UTF-8 has no byte 0xff.
fn end_of(prefix: &str) -> Vec<u8> {
    [prefix.as_bytes(), &[0xff]].concat()
}

fn io_error(path: &Path, error: &io::Error) -> StoreError {
    if is_full(error) {
        StoreError::Full { path: path.into() }
    } else {
        StoreError::Io { path: path.into(), cause: error.to_string() }
    }
}

impl Fault {
    fn name(self, path: &Path, connection: Option<&Connection>) -> StoreError {
        let error = match self {
            Self::Named(error) => return error,
            Self::Damaged(cause) => return StoreError::Damaged { path: path.into(), cause },
            Self::Sqlite(error) => error,
        };
        let (file, cause) = (path.to_owned(), error.to_string());
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::Full { path: file },
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreError::InUse { path: file },
            // Our statements are fixed, so a missing table or a wrong type is the file's fault.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                StoreError::Damaged { path: file, cause }
            }
            // A quota, or a disk that fills during a sync, shows only in the system's error.
            Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => match connection.map(system_errno) {
                None | Some(0) => StoreError::Io { path: file, cause },
                Some(errno) => io_error(path, &io::Error::from_raw_os_error(errno)),
            },
            Some(_) => StoreError::Io { path: file, cause },
        }
    }
}

fn system_errno(connection: &Connection) -> i32 {
    // SAFETY: the borrow keeps the handle open and on this thread, and the call only reads a field.
    unsafe { rusqlite::ffi::sqlite3_system_errno(connection.handle()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_store_loses_nothing_and_works_again_once_there_is_room() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = SqliteStore::open(&folder.path().join("a.db")).unwrap();
        let put = |key: &str, bytes| Txn {
            compares: vec![],
            ops: vec![Op::Delete { key: "a".into() }, Op::Put { key: key.into(), value: vec![7; bytes] }],
        };
        store.commit(&put("a", 10)).unwrap();
        let before = store.range("").unwrap();

        store.connection.pragma_update(None, "max_page_count", 4).unwrap();
        assert!(matches!(store.commit(&put("b", 100_000)), Err(StoreError::Full { .. })));
        assert_eq!(store.range("").unwrap(), before);

        store.connection.pragma_update(None, "max_page_count", 1000).unwrap();
        assert_eq!(store.commit(&put("b", 100_000)), Ok(Version(2)));
    }
}
