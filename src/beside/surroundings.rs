//! What a process runs in, for a command that is to run beside it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use model::SlotKey;
use model::api::ApiError;

pub struct Surroundings {
    environment: BTreeMap<OsString, OsString>,
    folder: PathBuf,
}

impl Surroundings {
    /// `user` is what the command has asked to run as.
    pub fn of(key: &SlotKey, pid: Option<u32>, user: Option<&str>) -> Result<Self, ApiError> {
        let name = &key.slot;
        if user.is_some() {
            return Err(ApiError::refused(format!("--user is for containers, and {name} is a process")));
        }
        let unread = |cause: &dyn std::fmt::Display| {
            ApiError::internal(format!("cannot read the environment of {name}: {cause}"))
        };
        let surroundings = Self::read(pid.ok_or_else(|| unread(&"it has no pid"))?);
        let surroundings = surroundings.map_err(|cause| unread(&cause))?;
        let expected = [
            ("ROLLWRIGHT_STACK", key.stack.to_string()),
            ("ROLLWRIGHT_SERVICE", key.slot.service.to_string()),
            ("ROLLWRIGHT_SLOT", key.slot.number.to_string()),
        ];
        let has = |(name, value): &(&str, String)| {
            surroundings.environment.get(OsStr::new(name)).is_some_and(|found| found == value.as_str())
        };
        if !expected.iter().all(has) {
            return Err(unread(&"it has ended, or has overwritten its environment"));
        }
        Ok(surroundings)
    }

    pub fn read(pid: u32) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/environ"))?;
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
        };
        let environment = bytes.split(|&byte| byte == 0).filter_map(variable).collect();
        Ok(Self { environment, folder: fs::read_link(format!("/proc/{pid}/cwd"))? })
    }

    /// `terminal` is the value for `TERM`, unless the process has its own.
    pub fn command(
        self,
        program: &OsStr,
        working_dir: Option<&str>,
        terminal: Option<OsString>,
    ) -> Result<Command, ApiError> {
        let folder = working_dir.map_or(self.folder.clone(), |given| self.folder.join(given));
        if !folder.is_dir() {
            return Err(ApiError::refused(format!(
                "cannot work in {}: it is not a folder",
                folder.display()
            )));
        }
        let mut command = Command::new(program);
        command.current_dir(folder).env_clear().envs(terminal.map(|kind| ("TERM", kind)));
        command.envs(self.environment);
        Ok(command)
    }
}
