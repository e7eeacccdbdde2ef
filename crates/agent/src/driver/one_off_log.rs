//! Bounds the log of a detached process. The process writes to it directly, so it is copied and cut, not renamed.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::one_off_records::unless_missing;

/// As for an instance.
const FILE_BYTES: u64 = 5 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn keep_short(log: Option<PathBuf>) -> Infallible {
    let Some(log) = log else { return std::future::pending().await };
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let path = log.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || rotate(&path)).await {
            tracing::debug!("cannot rotate {}: {error}", log.display());
        }
    }
}

pub fn remove(log: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(older(log))).and(unless_missing(fs::remove_file(log)))
}

fn older(log: &Path) -> PathBuf {
    log.with_added_extension("1")
}

fn rotate(log: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(log)?;
    let Some(excess @ 1..) = file.metadata()?.len().checked_sub(FILE_BYTES) else { return Ok(()) };
    file.seek(SeekFrom::Start(excess))?;
    let kept = File::options().write(true).create(true).truncate(true).mode(0o600).open(older(log));
    // A little more, for what is written meanwhile. On a full disk it is cut all the same.
    let copied =
        kept.and_then(|mut kept| io::copy(&mut (&file).take(FILE_BYTES + FILE_BYTES / 4), &mut kept));
    file.set_len(0).and(copied.map(drop))
}
