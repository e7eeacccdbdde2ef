//! The files of the `docker` command's configuration folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use model::Digest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::target::variable;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub current_context: Option<String>,
    pub creds_store: Option<String>,
    pub cred_helpers: Option<BTreeMap<String, String>>,
    pub auths: Option<BTreeMap<String, Value>>,
}

pub fn folder() -> Option<PathBuf> {
    variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))
}

impl Config {
    pub fn read(folder: Option<&Path>) -> Result<Self, String> {
        let Some(folder) = folder else { return Ok(Self::default()) };
        Ok(read(&folder.join("config.json"))?.unwrap_or_default())
    }
}

pub fn context_file(folder: &Path, name: &str) -> PathBuf {
    let hash = Digest::from(<[u8; 32]>::from(Sha256::digest(name)));
    folder.join("contexts/meta").join(hash.as_str()).join("meta.json")
}

pub fn context_host(folder: Option<&Path>, name: &str) -> Result<String, String> {
    let found = folder.map(|folder| read::<Value>(&context_file(folder, name))).transpose()?;
    let context = found.flatten().ok_or("there is no such context")?;
    Ok(context["Endpoints"]["docker"]["Host"].as_str().ok_or("it names no engine")?.to_owned())
}

/// `None` for a file that is missing or empty.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, String> {
    let bytes = match fs::read(path) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        result => result.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
    };
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    // The parser's own message may quote a credential.
    serde_json::from_slice(&bytes).map_err(|cause| {
        format!("{} is not valid at line {}, column {}", path.display(), cause.line(), cause.column())
    })
}
