//! What a data folder is to its cluster. A machine that is alone has no such file.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use agent::Seat;
use cluster::Listing;
use ipc::DataDir;
use model::NodeName;
use model::cluster::{NodeId, Role};
use model::port::Listen;
use serde::{Deserialize, Serialize};
use store::SharedSettings;

const FORMAT: u32 = 1;

/// Held for a write, so that news of the managers cannot undo a change of role.
static WRITING: Mutex<()> = Mutex::new(());

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub node: NodeId,
    pub name: NodeName,
    pub role: Role,
    /// As advertised.
    pub host: String,
    pub listen: IpAddr,
    pub control_port: u16,
    pub traffic_port: u16,
    /// As last heard, each `HOST:PORT`.
    pub managers: Vec<String>,
    /// For a manager on etcd. It holds passwords.
    pub shared: Option<SharedSettings>,
    /// The next daemon removes what is left of the cluster here, and this file last.
    #[serde(default)]
    pub has_left: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Unread {}

impl Membership {
    pub fn load(folder: &DataDir) -> io::Result<Option<Self>> {
        let path = folder.membership();
        let unusable = |why: String| io::Error::other(format!("{} {why}", path.display()));
        let json = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|cause| unusable(format!("cannot be read: {cause}")))?,
        };
        // The parser's own words could quote a password.
        let damaged = |cause: serde_json::Error| {
            unusable(format!("is damaged at line {}, column {}", cause.line(), cause.column()))
        };
        let Stored::<Unread> { format, .. } = serde_json::from_slice(&json).map_err(damaged)?;
        if format > FORMAT {
            return Err(unusable(format!("was written by a newer release, in format {format}")));
        }
        Ok(Some(serde_json::from_slice::<Stored<Self>>(&json).map_err(damaged)?.content))
    }

    /// Returns once it is on the disk.
    pub fn save(&self, folder: &DataDir) -> io::Result<()> {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        self.write(folder)
    }

    pub fn save_managers(folder: &DataDir, managers: Vec<String>) -> io::Result<()> {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        match Self::load(folder)? {
            Some(stored) if stored.managers != managers => Self { managers, ..stored }.write(folder),
            _ => Ok(()),
        }
    }

    fn write(&self, folder: &DataDir) -> io::Result<()> {
        store::write_durably(&folder.membership(), &self.encode()?)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(&Stored { format: FORMAT, content: self })?)
    }

    /// Whether the cluster's store is the SQLite file in this folder.
    pub fn holds_the_store(&self) -> bool {
        self.role == Role::Manager && self.shared.is_none()
    }

    /// Where others reach its control port.
    pub fn address(&self) -> String {
        cluster::address(&self.host, self.control_port)
    }

    pub fn control_socket(&self) -> SocketAddr {
        (self.listen, self.control_port).into()
    }

    pub fn seat(&self) -> Seat {
        Seat { node: self.node, traffic: Listen { ip: Some(self.listen), port: self.traffic_port } }
    }

    pub fn listing(&self) -> Listing {
        Listing { host: self.host.clone(), control_port: self.control_port, traffic_port: self.traffic_port }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn it_is_private_and_a_damaged_or_newer_file_is_refused_without_quoting_it() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataDir::new(root.path()).unwrap();
        folder.create().unwrap();
        Membership::save_managers(&folder, vec!["a:1".into()]).unwrap();
        assert_eq!(Membership::load(&folder).unwrap(), None);
        let membership = Membership {
            node: NodeId(2),
            name: "b".parse().unwrap(),
            role: Role::Agent,
            host: "::1".into(),
            listen: "::".parse().unwrap(),
            control_port: 1,
            traffic_port: 2,
            managers: Vec::new(),
            shared: None,
            has_left: false,
        };
        membership.save(&folder).unwrap();
        Membership::save_managers(&folder, vec!["a:1".into()]).unwrap();
        let expected = Membership { managers: vec!["a:1".into()], ..membership };
        assert_eq!(Membership::load(&folder).unwrap(), Some(expected));
        assert_eq!(folder.membership().metadata().unwrap().permissions().mode() & 0o777, 0o600);

        for (text, why) in
            [(r#"{"format": 2}"#, "newer release"), (r#"{"format": 1, "node": "hunter2"}"#, "damaged")]
        {
            fs::write(folder.membership(), text).unwrap();
            let error = Membership::load(&folder).unwrap_err().to_string();
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
    }
}
