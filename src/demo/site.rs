//! The demo's temporary folder: a project, a data folder, and the processes that run from it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use compose::Options;
use ipc::DataDir;
use model::StackName;

use super::app::SETTINGS_FILE;
use crate::error::Error;
use crate::launch::presence;
use crate::output::Output;
use crate::target::Target;
use crate::verbs::{daemon, down};

pub const COMPOSE_FILE: &str = r#"name: demo
services:
  web:
    command: ["${ROLLWRIGHT}", "helper", "demo-app"]
    ports: ["127.0.0.1::8080"]   # on any free port
    deploy:
      replicas: 3
      update_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./app
      ready: {http: /health}
"#;

/// An `up` that was cut short may reach the daemon after the first removal.
const REMOVAL_TRIES: u32 = 3;

pub struct Site {
    pub target: Target,
    pub options: Options,
    data_dir: DataDir,
    stack: StackName,
    root: PathBuf,
}

impl Site {
    /// Follow it with [`Self::remove`], whatever happens.
    pub fn create() -> Result<Self, Error> {
        let binary = std::env::current_exe().map_err(Error::unknown)?.into_os_string().into_string();
        let binary =
            binary.map_err(|path| Error::unknown(format!("the binary's path {path:?} is not UTF-8")))?;
        let stack = "demo".parse().map_err(Error::unknown)?;
        let prepare = || {
            let private = Permissions::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("rollwright-demo-").permissions(private).tempdir()?;
            fs::write(folder.path().join("compose.yaml"), COMPOSE_FILE)?;
            fs::create_dir(folder.path().join("app"))?;
            Ok((DataDir::new(&folder.path().join("data"))?, folder.keep()))
        };
        let (data_dir, root) = prepare().map_err(|cause: io::Error| {
            Error::unknown(format!("cannot make a folder in {}: {cause}", std::env::temp_dir().display()))
        })?;
        let options = Options {
            files: vec![root.join("compose.yaml")],
            working_dir: root.clone(),
            environment: BTreeMap::from([("ROLLWRIGHT".to_owned(), binary)]),
            ..Options::default()
        };
        Ok(Self { target: Target::local(data_dir.clone()), options, data_dir, stack, root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Overwrites the app's source, as an edit would.
    pub fn write_settings(&self, settings: &str) -> Result<(), Error> {
        let path = self.root.join("app").join(SETTINGS_FILE);
        fs::write(&path, settings).map_err(|cause| Error::unknown(format!("{}: {cause}", path.display())))
    }

    /// The folder stays only if processes do, since they cannot be stopped without it.
    pub async fn remove(self, out: &Output) -> Result<(), Error> {
        let mut cause = "its helpers keep running".to_owned();
        for _ in 0..REMOVAL_TRIES {
            let removed = down::remove(&self.stack, true, None, &self.target, out).await.map(drop);
            if let Err(error) = removed.and(daemon::shut_down(&self.target).await) {
                cause = error.message;
            }
            if !presence::daemon_holds_lock(&self.data_dir)
                && !presence::any_helper_lives(&self.data_dir).await
            {
                let removed = make_writable(&self.root).and_then(|()| fs::remove_dir_all(&self.root));
                return removed.map_err(|cause| {
                    Error::unknown(format!("cannot remove {}: {cause}", self.root.display()))
                });
            }
        }
        let (down, stop) =
            (self.target.command(Some(&self.stack), "down"), self.target.command(None, "daemon stop"));
        Err(Error::unknown(format!("cannot stop the demo: {cause}")).hint(format!("try: {down} && {stop}")))
    }
}

/// Bundles are unpacked read-only.
fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_writable(&entry.path())?;
        }
    }
    Ok(())
}
