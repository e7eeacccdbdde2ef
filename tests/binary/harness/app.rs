//! Builds the test app, and reads what it has recorded.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Sandbox, get, process, wait_for, wait_until};

pub static APP: LazyLock<PathBuf> = LazyLock::new(|| build("app", &[]));
/// For an image, which has no libraries.
pub static STATIC_APP: LazyLock<PathBuf> =
    LazyLock::new(|| build("static-app", &["-Ctarget-feature=+crt-static"]));

/// The name holds a hash of the sources, so that a stale build is never used.
fn build(name: &str, options: &[&str]) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/app");
    let mut files: Vec<_> = fs::read_dir(&sources).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| fs::read(file).unwrap().hash(&mut hasher));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let app = folder.join(format!("{name}-{:x}", hasher.finish()));
    fs::create_dir_all(folder).unwrap();
    let lock = File::create(folder.join("app.lock")).unwrap();
    lock.lock().unwrap();
    if !app.exists() {
        let draft = folder.join("app-draft");
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "-Copt-level=1", "-Cstrip=symbols", "-o"]).arg(&draft);
        let built = rustc.args(options).arg(sources.join("main.rs")).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        fs::rename(draft, &app).unwrap();
    }
    app
}

/// One start of the app, by its own account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub service: String,
    pub slot: u32,
    pub version: String,
    pub pid: u32,
    /// No earlier instance of its slot was alive.
    pub alone: bool,
    pub port: Option<u16>,
}

impl Start {
    fn parse(line: &str) -> Self {
        let words: Vec<_> = line.split(' ').collect();
        let [service, slot, version, pid, alone, port] = words[..] else { panic!("bad record: {line}") };
        Self {
            service: service.into(),
            // Only a start that Rollwright did not make has none.
            slot: slot.parse().unwrap_or(0),
            version: version.into(),
            pid: pid.parse().unwrap(),
            alone: alone.parse().unwrap(),
            port: port.parse().ok(),
        }
    }

    /// As in `web.1=v2`.
    pub fn label(&self) -> String {
        format!("{}.{}={}", self.service, self.slot, self.version)
    }

    /// Asks the instance itself, past the proxy.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        get(self.port.unwrap(), path)
    }

    /// Makes it exit, and waits until it has.
    #[track_caller]
    pub fn exit(&self, code: i32) {
        self.get(&format!("/exit/{code}"));
        wait_until("the app has exited", || !process::is_alive(self.pid));
    }
}

impl Sandbox {
    /// Its whole lines.
    pub(super) fn record(&self) -> Vec<String> {
        let record = fs::read_to_string(self.control().join("record")).unwrap_or_default();
        record.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.to_owned())).collect()
    }

    /// The rest of each line in the record that begins with `kind`.
    pub fn recorded(&self, kind: &str) -> Vec<String> {
        let rest = |line: &String| Some(line.strip_prefix(kind)?.strip_prefix(' ')?.to_owned());
        self.record().iter().filter_map(rest).collect()
    }

    /// Every start so far, in order.
    pub fn starts(&self) -> Vec<Start> {
        self.recorded("start").iter().map(|line| Start::parse(line)).collect()
    }

    /// The labels of the starts after the first `skipped`.
    pub fn starts_after(&self, skipped: usize) -> Vec<String> {
        self.starts().iter().skip(skipped).map(Start::label).collect()
    }

    /// Waits for a start with that label, and returns the latest.
    #[track_caller]
    pub fn started(&self, label: &str) -> Start {
        wait_for(label, || self.starts().into_iter().rfind(|start| start.label() == label))
    }

    /// The instances that are alive, by the kernel's account, in the order of their labels.
    pub fn alive(&self) -> Vec<Start> {
        let apps =
            self.processes().into_iter().filter(|&pid| process::binary(pid).as_ref() == Some(&self.app));
        // A pid may come round again, so only its latest start counts.
        let all = self.starts();
        let mut starts: Vec<_> =
            apps.filter_map(|pid| all.iter().rfind(|start| start.pid == pid).cloned()).collect();
        starts.sort_by_key(Start::label);
        starts
    }

    /// Waits until exactly these instances are alive, and returns them.
    #[track_caller]
    pub fn settles_on(&self, labels: &[impl AsRef<str>]) -> Vec<Start> {
        let wanted: Vec<_> = labels.iter().map(AsRef::as_ref).collect();
        wait_for(&format!("only {wanted:?} are alive"), || {
            Some(self.alive()).filter(|alive| alive.iter().map(Start::label).eq(wanted.iter().copied()))
        })
    }

    pub fn open_gate(&self, gate: &str) {
        fs::write(self.control().join(gate), "").unwrap();
    }
}
