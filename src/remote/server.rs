//! What the command line says about the server.

use std::path::PathBuf;

use super::Errand;
use super::address::Address;
use crate::args::Common;
use crate::error::Error;
use crate::output::words::shell_word;
use crate::target::{self, variable};

const DEFAULT_BINARY: &str = "rollwright";

#[derive(Clone)]
pub struct Server {
    pub address: Address,
    pub binary: String,
    /// Where the project is there.
    pub directory: Option<PathBuf>,
    data_dir: Option<PathBuf>,
}

impl Server {
    pub fn named(common: &Common) -> Result<Option<Self>, Error> {
        let url = target::server(common).unwrap_or_default();
        let url = url.to_string_lossy();
        let Some(address) = url.strip_prefix("ssh://") else { return Ok(None) };
        let address = Address::parse(address).map_err(|why| {
            Error::refused(format!("cannot use the server's URL: {why}"))
                .hint("write ssh://[USER@]HOST[:PORT]; keys and jump hosts go in ~/.ssh/config")
        })?;
        let path = |flag: &Option<PathBuf>, name| {
            let given = flag.clone().or_else(|| variable(name).map(PathBuf::from));
            let text = given.map(|path| path.into_os_string().into_string()).transpose();
            let text =
                text.map_err(|path| Error::refused(format!("the server's path {path:?} is not UTF-8")))?;
            // A command over ssh starts in the home folder.
            Ok::<_, Error>(
                text.map(|text| text.strip_prefix("~/").map_or(text.clone(), |rest| format!("./{rest}"))),
            )
        };
        let binary = match path(&common.server_binary, "ROLLWRIGHT_SERVER_BINARY")? {
            // The shell would take it for an option or an assignment otherwise.
            Some(path)
                if !path.starts_with(['/', '.']) && (path.starts_with(['-', '+']) || path.contains('=')) =>
            {
                format!("./{path}")
            }
            path => path.unwrap_or_else(|| DEFAULT_BINARY.to_owned()),
        };
        let directory = path(&common.server_directory, "ROLLWRIGHT_SERVER_DIRECTORY")?.map(PathBuf::from);
        let data_dir = path(&common.data_dir, "ROLLWRIGHT_DATA_DIR")?.map(PathBuf::from);
        Ok(Some(Self { address, binary, directory, data_dir }))
    }

    /// What another command needs to reach the same daemon, each word after a space.
    pub fn flags(&self) -> String {
        let flags = [
            ("server", Some(self.address.to_string())),
            ("server-binary", Some(self.binary.clone()).filter(|binary| binary != DEFAULT_BINARY)),
            ("data-dir", self.data_dir.as_ref().map(|folder| folder.display().to_string())),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_word(&value?))))
            .collect()
    }

    pub fn errand(&self, words: Vec<std::ffi::OsString>) -> Errand {
        Errand { words, flags: self.flags(), data_dir: self.data_dir.clone(), ..Errand::default() }
    }
}
