//! The log of one of our own processes, capped in size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ipc::DataDir;
use model::api::LogFormat;

use super::settings;
use crate::logging;

const FILE_BYTES: u64 = 2 << 20;

struct Log {
    path: PathBuf,
    file: Option<File>,
    /// For a daemon in the foreground, or under a service manager.
    echo: bool,
}

/// Never fails: a process that cannot write its log still has its work to do.
pub fn init(data_dir: &DataDir, process: &'static str) {
    let path = data_dir.own_log(process);
    let file = File::options().append(true).create(true).mode(0o600).open(&path).ok();
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    let of_file = file.as_ref().and_then(|file| rustix::fs::fstat(file).ok()).map(identity);
    let echo = of_file != rustix::fs::fstat(io::stderr()).ok().map(identity);
    let chosen = Mutex::new(Chosen { data_dir: data_dir.clone(), version: None, format: LogFormat::Text });
    let format = move || chosen.lock().unwrap_or_else(PoisonError::into_inner).format();
    logging::init(process, format, Mutex::new(Log { path, file, echo }));
}

/// Follows the file of settings, so that the helpers need not be told of a change.
struct Chosen {
    data_dir: DataDir,
    /// Of the file that `format` was read from.
    version: Option<(u64, u64, SystemTime)>,
    format: LogFormat,
}

impl Chosen {
    /// A process that is out of descriptors cannot read the file, and keeps the format that it has.
    fn format(&mut self) -> LogFormat {
        let file = fs::metadata(settings::path(&self.data_dir)).ok();
        let version = file.and_then(|file| Some((file.ino(), file.len(), file.modified().ok()?)));
        if version != self.version
            && let Ok(settings) = settings::load(&self.data_dir)
        {
            (self.version, self.format) = (version, settings.log_format);
        }
        self.format
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(file) = &mut self.file {
            // Copied and not renamed, since the file may also be our standard error.
            if file.metadata().is_ok_and(|metadata| metadata.len() >= FILE_BYTES) {
                let _ = fs::copy(&self.path, self.path.with_added_extension("1"));
                let _ = file.set_len(0);
            }
            let _ = file.write_all(line);
        }
        if self.echo {
            let _ = io::stderr().write_all(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_moves_aside_and_loses_no_line_of_the_last_two_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("daemon.log");
        let file = File::options().append(true).create(true).open(&path).ok();
        let mut log = Log { path: path.clone(), file, echo: false };
        let full = vec![b'x'; FILE_BYTES as usize];
        log.write_all(&full).unwrap();
        log.write_all(b"next\n").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"next\n");
        assert_eq!(fs::read(folder.path().join("daemon.log.1")).unwrap(), full);
    }
}
