//! What an anchor runs: an empty image, with our binary and its libraries mounted into it.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use model::ServiceName;
use serde_json::{Value, json};

use super::scope::Scope;
use super::shared::{Shared, Trouble, short_hash};
use super::tags::Image;
use crate::engine::{Method, Payload, escape, label_filter};
use crate::labels;

const OWN_BINARY: &str = "/proc/self/exe";
const BINARY_INSIDE: &str = "/rollwright";
const FOLDER_INSIDE: &str = "/anchor";
const SOCKET: &str = "control.sock";
const EMPTY_TAR: &[u8] = &[0; 1024];
/// On the image alone. Containers inherit an image's labels, so it is not one of theirs.
const IMAGE_OWNER: &str = "rollwright.anchor-image";

impl Shared {
    fn anchors_folder(&self) -> PathBuf {
        self.data_dir.root().join("anchors")
    }

    fn anchor_image(&self) -> String {
        format!("rollwright-{}:anchor", self.owner)
    }
}

impl Scope {
    fn socket_folder(&self, service: &ServiceName) -> PathBuf {
        self.shared.anchors_folder().join("sockets").join(format!("{}.{service}", self.stack))
    }

    pub fn anchor_socket(&self, service: &ServiceName) -> PathBuf {
        self.socket_folder(service).join(SOCKET)
    }

    pub fn has_socket_folder(&self, service: &ServiceName) -> bool {
        self.socket_folder(service).is_dir()
    }

    pub fn remove_socket_folder(&self, service: &ServiceName) {
        let _ = fs::remove_dir_all(self.socket_folder(service));
    }

    /// Puts in place all that a new anchor needs, and returns the body that creates it, less its network.
    pub async fn prepare_anchor(&self, service: &ServiceName) -> Result<Value, Trouble> {
        let _preparing = self.shared.program.lock().await;
        let (root, folder) = (self.shared.anchors_folder(), self.socket_folder(service));
        let files = tokio::task::spawn_blocking({
            let (root, folder) = (root.clone(), folder.clone());
            move || make_socket_folder(&folder).and_then(|()| copy_binary(&root.join("bin")))
        });
        let (binary, image) = tokio::join!(files, self.ensure_image());
        let binary = binary.map_err(io::Error::other).flatten();
        let binary = binary
            .map_err(|error| Trouble::Passing(format!("cannot write in {}: {error}", root.display())))?;
        image?;
        Ok(self.anchor_body(service, &binary, &folder))
    }

    fn anchor_body(&self, service: &ServiceName, binary: &Path, folder: &Path) -> Value {
        let mount = |source: &Path, target: &str, read_only: bool| json!({ "Type": "bind", "Source": source.to_string_lossy(), "Target": target, "ReadOnly": read_only });
        let libraries = loaded_libraries();
        let mut mounts = vec![mount(binary, BINARY_INSIDE, true), mount(folder, FOLDER_INSIDE, false)];
        mounts.extend(libraries.iter().map(|library| mount(Path::new(library), library, true)));
        let search: BTreeSet<_> =
            libraries.iter().filter_map(|library| Some(library.rsplit_once('/')?.0)).collect();
        let mut labels = self.labels();
        labels[labels::SERVICE] = json!(service);
        labels[labels::ANCHOR] = json!(service);
        labels[model::traefik::ENABLE] = json!("false");
        json!({
            "Image": self.shared.anchor_image(),
            "Cmd": [BINARY_INSIDE, "helper", "anchor", format!("{FOLDER_INSIDE}/{SOCKET}")],
            "Env": [format!("LD_LIBRARY_PATH={}", Vec::from_iter(search).join(":"))],
            "Labels": labels,
            "HostConfig": {
                "Mounts": mounts,
                "ReadonlyRootfs": true,
                "CapDrop": ["ALL"],
                "CapAdd": ["NET_ADMIN"],
                // SELinux would need the host's libraries relabelled, and a remapped root could not reach the mounts.
                "SecurityOpt": ["no-new-privileges", "label=disable"],
                "UsernsMode": "host",
                "Sysctls": { "net.ipv4.ip_forward": "1", "net.ipv4.ip_unprivileged_port_start": "0" },
                "Init": false,
                "IpcMode": "none",
                "LogConfig": { "Type": "json-file", "Config": { "max-size": "16k" } },
            },
        })
    }

    async fn ensure_image(&self) -> Result<(), Trouble> {
        let name = escape(&self.shared.anchor_image());
        if self.engine.find::<Value>(&format!("/images/{name}/json")).await?.is_some() {
            return Ok(());
        }
        let label = escape(&format!("LABEL {IMAGE_OWNER}={}", self.shared.owner));
        let path = format!("/images/create?fromSrc=-&repo={name}&changes={label}");
        let progress =
            self.engine.bytes(Method::POST, &path, Payload::Tar(Bytes::from_static(EMPTY_TAR))).await;
        let progress = progress.map_err(|error| Trouble::of("make the anchors' image", &error))?;
        let mut lines =
            serde_json::Deserializer::from_slice(&progress).into_iter::<Value>().map_while(Result::ok);
        match lines.find_map(|line| line["error"].as_str().map(str::to_owned)) {
            Some(error) => Err(Trouble::Refused(format!("cannot make the anchors' image: {error}"))),
            None => Ok(()),
        }
    }

    /// Removes the image and the binary, if no stack has or needs an anchor.
    pub async fn collect_program(&self) -> Result<(), Trouble> {
        let _removing = self.shared.program.lock().await;
        let is_needed = self
            .shared
            .ledger()
            .stacks()
            .values()
            .any(|record| !record.needs.anchors.is_empty() || !record.places.is_empty());
        if is_needed {
            return Ok(());
        }
        let ours = label_filter(&[format!("{IMAGE_OWNER}={}", self.shared.owner)]);
        for image in self.engine.get::<Vec<Image>>(&format!("/images/json?{ours}")).await? {
            match self.engine.delete(&format!("/images/{}", image.id)).await {
                // An anchor of a stack that a lost store knew, and that has not been provided since.
                Err(error) if error.is_conflict() => return Ok(()),
                result => result.map_err(|error| Trouble::of("remove the anchors' image", &error))?,
            }
        }
        let _ = fs::remove_dir_all(self.shared.anchors_folder());
        Ok(())
    }
}

/// An anchor is root without the right to pass over modes, so its folder is open to all. Those above are not.
fn make_socket_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o777))
}

/// A copy, since the original may be replaced or deleted. Anchors that run an earlier copy keep it open.
fn copy_binary(folder: &Path) -> io::Result<PathBuf> {
    let own = fs::metadata(OWN_BINARY)?;
    // With the boot in its name, a copy that a power cut has left incomplete is never used.
    let identity = (ipc::boot_id()?, own.dev(), own.ino(), own.len(), own.mtime(), own.mtime_nsec());
    let copy = folder.join(short_hash(format!("{identity:?}").as_bytes()));
    if !copy.is_file() {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir(folder)?;
        let draft = copy.with_added_extension("new");
        fs::copy(OWN_BINARY, &draft).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::set_permissions(&draft, Permissions::from_mode(0o555))?;
        fs::rename(&draft, &copy)?;
    }
    Ok(copy)
}

/// The loader and the libraries, by the paths under which they were found. A static binary has none.
fn loaded_libraries() -> BTreeSet<String> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid record, whose name is null or a C string, and our own set.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let name = CStr::from_ptr((*info).dlpi_name).to_string_lossy().into_owned();
                (*found.cast::<BTreeSet<String>>()).insert(name);
            }
        }
        0
    }
    let mut found = BTreeSet::<String>::new();
    // SAFETY: `note` runs only during the call, while nothing else uses the set.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found.retain(|name| name.starts_with('/') && !name.starts_with("/proc/") && Path::new(name).is_file());
    found
}
