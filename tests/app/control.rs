//! The app's settings, its record and its gates.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, process, thread};

pub struct App {
    folder: PathBuf,
    settings: BTreeMap<String, String>,
    pub sick: AtomicBool,
    config: Mutex<String>,
}

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

impl App {
    pub fn load(folder: PathBuf) -> Self {
        let text = fs::read_to_string("settings").unwrap_or_default();
        let in_file = text.lines().filter_map(|line| line.split_once('=')).map(|(k, v)| (k.into(), v.into()));
        let in_environment = env::vars().filter_map(|(k, v)| Some((k.strip_prefix("APP_")?.to_owned(), v)));
        let settings = in_file.chain(in_environment).collect();
        let app = Self { folder, settings, sick: false.into(), config: Mutex::default() };
        // Most have no config.
        let _ = app.reload();
        app.sick.fetch_or(app.setting("SICK").is_some(), Relaxed);
        app
    }

    /// A config that says `invalid` is rejected, and one that says `sick` makes it so.
    pub fn reload(&self) -> io::Result<()> {
        let config = fs::read_to_string(format!("{}/site", variable("ROLLWRIGHT_CONFIGS_DIR")))?;
        if config == "invalid" {
            return Err(io::Error::other("the config is invalid"));
        }
        self.sick.store(config == "sick", Relaxed);
        *self.config.lock().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(())
    }

    pub fn config(&self) -> String {
        self.config.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        let for_slot = format!("{name}@{}", variable("ROLLWRIGHT_SLOT"));
        self.settings.get(&for_slot).or(self.settings.get(name)).cloned()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.setting(name)?.parse().ok()
    }

    pub fn version(&self) -> String {
        self.setting("VERSION").unwrap_or_else(|| "unversioned".into())
    }

    /// One write per line, so that the lines of several processes never mix.
    pub fn record(&self, line: &str) -> io::Result<()> {
        if let Ok(mut recorder) = UnixStream::connect(self.folder.join("record.sock")) {
            recorder.write_all(format!("{line}\n").as_bytes())?;
            // It answers once the line is written.
            return recorder.read_exact(&mut [0]);
        }
        let mut file = File::options().append(true).create(true).open(self.folder.join("record"))?;
        file.write_all(format!("{line}\n").as_bytes())
    }

    /// Returns a lock on the slot. Whether it was free tells if an earlier instance was still alive.
    /// In a read-only folder there is a lock only if the test has made the file.
    pub fn record_start(&self) -> io::Result<Option<File>> {
        let [stack, service, slot] =
            ["STACK", "SERVICE", "SLOT"].map(|name| variable(&format!("ROLLWRIGHT_{name}")));
        let path = self.folder.join(format!("{stack}.{service}.{slot}.lock"));
        let lock = File::create(&path).or_else(|_| File::open(&path)).ok();
        let alone = lock.as_ref().is_some_and(|lock| lock.try_lock().is_ok());
        let (version, pid, port) = (self.version(), process::id(), variable("PORT"));
        self.record(&format!("start {service} {slot} {version} {pid} {alone} {port}"))?;
        Ok(lock)
    }

    pub fn wait_for(&self, gate: &str) {
        while !self.folder.join(gate).exists() {
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn exit(&self, code: i32) -> ! {
        eprintln!("{} is leaving with code {code}", self.version());
        process::exit(code)
    }
}
