//! Runs an instance as a process on the host.

mod bundles;
mod check;
mod command;
mod files;
mod hook;
mod one_off;
mod ports;
mod trash;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ipc::DataDir;
use model::spec::ProcessSpec;
use supervisor::Spawn;

pub use check::run_check;
pub use trash::Trash;

use self::bundles::Bundles;
use self::files::ProcessFiles;
use self::ports::Ports;
use super::Target;
use super::addresses::Addresses;
use super::files::Files;

pub struct ProcessDriver {
    data_dir: DataDir,
    base_environment: BTreeMap<String, String>,
    pub bundles: Bundles,
    pub files: ProcessFiles,
    pub ports: Ports,
    pub addresses: Addresses,
}

impl ProcessDriver {
    pub fn new(data_dir: DataDir, contents: &Files) -> Self {
        Self {
            base_environment: command::base_environment(|name| std::env::var(name).ok()),
            bundles: Bundles::new(data_dir.bundles(), contents.supplies.blobs.clone()),
            files: ProcessFiles::open(&data_dir, contents),
            ports: Ports::new(),
            addresses: Addresses::default(),
            data_dir,
        }
    }

    pub fn prepare(&self, target: &Target) -> Result<BTreeMap<u16, u16>, String> {
        self.create_data_folder(target)?;
        self.ports.assign(&target.id, &target.launch).inspect_err(|_| self.ports.release(&target.id))
    }

    fn create_data_folder(&self, target: &Target) -> Result<(), String> {
        if !target.launch.data {
            return Ok(());
        }
        let folder = self.data_dir.slot_data(&target.id.key);
        create_durably(&folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))
    }

    /// `words` in the instance's environment and working folder.
    pub fn spawn(&self, target: &Target, spec: &ProcessSpec, words: &[String]) -> Spawn {
        let mut expanded = command::port_variables(&target.launch, &target.ports);
        expanded.extend(self.files.variables(&target.id, &spec.files));
        let key = &target.id.key;
        expanded.extend(self.addresses.variables(&key.stack));
        let mut environment = self.base_environment.clone();
        environment.extend(target.launch.environment.clone());
        environment.extend(expanded.clone());
        let mut set = |name: &str, value: String| environment.insert(format!("ROLLWRIGHT_{name}"), value);
        set("STACK", key.stack.to_string());
        set("SERVICE", key.slot.service.to_string());
        set("SLOT", key.slot.number.to_string());
        set("REVISION", target.revision.to_string());
        if target.launch.data {
            set("SLOT_DIR", self.data_dir.slot_data(key).to_string_lossy().into_owned());
        }
        Spawn {
            instance: target.id.clone(),
            command: words.iter().map(|word| command::expand(word, &expanded)).collect(),
            environment,
            working_dir: match &spec.bundle {
                Some(digest) => self.bundles.path(digest).join(&spec.working_dir),
                None => spec.working_dir.clone(),
            },
        }
    }
}

/// Creates a private folder and its parents, so that they survive a power cut with what is synced in them.
fn create_durably(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use model::RevisionNumber;
    use model::spec::{Driver, Launch};

    use super::*;

    #[test]
    fn an_instance_gets_its_ports_its_names_and_its_data_folder() {
        let root = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(root.path()).unwrap();
        let blobs = store::Blobs::open(&data_dir.blobs()).unwrap();
        let vault = store::Vault::open(&root.path().join("key")).unwrap();
        let contents = Files::new(root.path().into(), crate::Supplies::at_hand(blobs, vault));
        let driver = ProcessDriver::new(data_dir.clone(), &contents);
        let spec = ProcessSpec {
            files: Vec::new(),
            command: vec!["app".into(), "-p$PORT".into()],
            bundle: None,
            working_dir: "/".into(),
        };
        let mut launch = Launch::new(Driver::Process(spec.clone()));
        (launch.expose, launch.data) = (vec![90, 80], true);
        launch.environment = [("PORT", "1"), ("LANG", "de")].map(|(k, v)| (k.into(), v.into())).into();
        let id = "shop.web.2.7".parse().unwrap();
        let mut target = Target {
            id,
            revision: RevisionNumber(3),
            launch: launch.into(),
            ports: BTreeMap::new(),
            address: None,
        };
        target.ports = driver.prepare(&target).unwrap();

        let spawn = driver.spawn(&target, &spec, &spec.command);
        let (first, second) = (target.ports[&90].to_string(), target.ports[&80].to_string());
        assert_eq!(spawn.command, ["app".into(), format!("-p{first}")]);
        let folder = root.path().join("data/shop/web.2");
        let mut environment: BTreeMap<_, _> = spawn.environment.iter().map(|(k, v)| (&**k, &**v)).collect();
        assert!(environment.remove("PATH").is_some() && environment.remove("HOME").is_some());
        let expected = BTreeMap::from([
            ("LANG", "de"),
            ("PORT", &first),
            ("PORT_80", &second),
            ("PORT_90", &first),
            ("ROLLWRIGHT_REVISION", "3"),
            ("ROLLWRIGHT_SERVICE", "web"),
            ("ROLLWRIGHT_SLOT", "2"),
            ("ROLLWRIGHT_SLOT_DIR", folder.to_str().unwrap()),
            ("ROLLWRIGHT_STACK", "shop"),
        ]);
        assert_eq!(environment, expected);
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
