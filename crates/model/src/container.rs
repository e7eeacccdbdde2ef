//! What the Docker driver needs to run an instance.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Digest, ServiceName};

/// Swarm templates such as `{{.Task.Slot}}` may stand in the hostname, in environment values, and in
/// the names and sources of mounts. The driver expands them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub image: Image,
    /// `container_name`.
    pub name: Option<String>,
    /// For each Compose key that only the engine has to understand, its part of the body of
    /// `POST /containers/create` in API 1.41: `cap_add` is `{"HostConfig": {"CapAdd": [..]}}`.
    /// The driver merges the parts, and `plan` names the keys that differ.
    pub settings: BTreeMap<String, Value>,
    /// Each of the image's own `VOLUME`s that nothing else covers is here, as anonymous.
    pub mounts: Vec<Mount>,
    /// Configs and secrets.
    pub files: Vec<FileMount>,
    pub networking: Networking,
    /// The services whose namespaces it enters. Each has one replica.
    pub joins: BTreeMap<Namespace, ServiceName>,
    /// Another service enters one of its namespaces, and may be what listens on its ports.
    pub is_joined: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// As the file names it.
    pub name: String,
    /// `sha256:..`. Only a plan may lack it, for an image that `up` has yet to pull or build.
    pub id: Option<String>,
    /// The TCP ports of its `EXPOSE`.
    pub exposed: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub target: String,
    pub read_only: bool,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Volume {
        volume: Resource,
        no_copy: bool,
    },
    /// It belongs to the slot, or with `volumes_from` to slot 1 of `owner`.
    Anonymous {
        owner: Option<ServiceName>,
        no_copy: bool,
    },
    Bind {
        path: PathBuf,
        /// Whether a missing path is made, as a folder.
        create: bool,
        /// Such as `z` and `rshared`.
        options: Vec<String>,
        is_socket: bool,
    },
}

/// A volume or a network on the engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// On the engine: the name that Compose would give it.
    pub name: String,
    /// In the file.
    pub key: String,
    /// It must exist already, and is never removed.
    pub external: bool,
    /// The body that creates it, less its name and the labels that say whose it is.
    pub settings: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMount {
    /// The config's or the secret's name in the file.
    pub name: String,
    pub is_secret: bool,
    /// An absolute path in the container, or a relative one for a process.
    pub target: String,
    /// In a request, a key of its `files`. In a revision, the blob that holds those bytes encrypted.
    pub content: Digest,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Networking {
    /// Never empty, and by priority.
    Networks(Vec<Attachment>),
    /// The engine's default bridge, which has no names.
    Bridge,
    Host,
    None,
    /// `network_mode: service:`; see `joins`.
    Joined,
    /// `network_mode: container:`, which is no container of ours.
    Container(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub network: Resource,
    /// Beside the service's own name.
    pub aliases: Vec<String>,
    /// `NAME:ALIAS`, from `links` and `external_links`.
    pub links: Vec<String>,
    pub ipv4_address: Option<Ipv4Addr>,
    pub ipv6_address: Option<Ipv6Addr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    Network,
    Pid,
    Ipc,
}

impl Attachment {
    /// The instance then holds the service's names on this network itself, as its address never changes.
    pub fn has_fixed_address(&self) -> bool {
        self.ipv4_address.is_some() || self.ipv6_address.is_some()
    }
}

impl ContainerSpec {
    pub fn attachments(&self) -> &[Attachment] {
        if let Networking::Networks(attachments) = &self.networking { attachments } else { &[] }
    }

    /// The networks on which an anchor holds the service's names and address.
    pub fn anchored(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments().iter().filter(|attachment| !attachment.has_fixed_address())
    }

    pub fn is_stateful(&self) -> bool {
        self.data_mounts().next().is_some()
    }

    pub fn data_mounts(&self) -> impl Iterator<Item = &Mount> {
        let is_socket = |mount: &Mount| matches!(mount.source, Source::Bind { is_socket: true, .. });
        self.mounts.iter().filter(move |mount| !mount.read_only && !is_socket(mount))
    }

    pub fn exclusive_because(&self) -> Option<&'static str> {
        if self.name.is_some() {
            Some("only one container at a time can have its container_name")
        } else if self.attachments().iter().any(Attachment::has_fixed_address) {
            Some("only one container at a time can have its fixed address")
        } else if self.networking == Networking::Host {
            Some("it uses the host's network")
        } else if self.is_joined || matches!(self.networking, Networking::Joined | Networking::Container(_)) {
            Some("it shares a namespace with another container")
        } else {
            None
        }
    }
}
