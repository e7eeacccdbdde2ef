//! The daemon's own files, and the names that it derives, as the first release made them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use ipc::DataDir;
use model::InstanceId;
use store::SharedSettings;

use super::{Membership, settings};
use crate::bundle::Bundles;
use crate::frozen::{self, assert_whole};
use crate::systemd::{Scope, Unit};

#[test]
fn the_membership_the_settings_and_a_move_open_whole() {
    let root = tempfile::tempdir().unwrap();
    frozen::lay(root.path());
    let folder = DataDir::new(root.path()).unwrap();
    let membership = Membership::load(&folder).unwrap().unwrap().encode().unwrap();
    let membership: serde_json::Value = serde_json::from_slice(&membership).unwrap();
    assert_whole(&frozen::json("store/membership.json"), membership);
    assert_whole(&frozen::json("settings.json"), settings::load(&folder).unwrap());
    frozen::assert_reads_as::<SharedSettings>(&frozen::json("store/move.json"));
}

/// Under another path, each would be made anew and empty.
#[test]
fn the_data_folder_keeps_its_layout() {
    let folder = DataDir::new(Path::new("/d")).unwrap();
    let slot = "shop.web.1.7".parse::<InstanceId>().unwrap().key;
    for (path, name) in [
        (folder.manager_store(), "store/manager.db"),
        (folder.agent_store(), "store/agent.db"),
        (folder.docker_store(), "store/docker.db"),
        (folder.secrets_key(), "store/secrets.key"),
        (folder.supplies_key(), "store/supplies.key"),
        (folder.node_identity(), "store/identity.pem"),
        (folder.blobs(), "blobs"),
        (folder.supplies(), "supplies"),
        (folder.bundles(), "bundles"),
        (folder.slot_data(&slot), "data/shop/web.1"),
    ] {
        assert_eq!(path, folder.root().join(name));
    }
}

/// Else an installed unit would not be found.
#[test]
fn a_unit_keeps_its_name() {
    let unit = Unit::of(&DataDir::new(Path::new("/no/such/rollwright")).unwrap(), Scope::System).unwrap();
    assert_whole(&frozen::json("names.json")["unit"], unit.name);
}

/// Else the first `up` after an upgrade would replace every process.
#[test]
fn a_bundle_keeps_its_digest() {
    let root = tempfile::tempdir().unwrap();
    let (script, long) = (root.path().join("run"), root.path().join("long".repeat(30)));
    fs::create_dir(&long).unwrap();
    fs::write(long.join("page"), "hello").unwrap();
    fs::write(&script, "#!/bin/sh\n").unwrap();
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    symlink("run", root.path().join("link")).unwrap();
    assert_whole(
        &frozen::json("names.json")["bundle"],
        Bundles::digests_only(None).pack(root.path()).unwrap(),
    );
}
