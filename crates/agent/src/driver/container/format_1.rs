//! What the first release kept beside its containers and one-offs, and what it labelled them with.

use std::collections::BTreeMap;
use std::path::Path;

use docker::labels;
use ipc::DataDir;
use model::container::Namespace;
use model::{RevisionNumber, Timestamp};
use serde_json::json;
use store::{Blobs, Vault};

use super::body::{Blueprint, FINGERPRINT, Inputs, fields_of};
use super::template::Machine;
use crate::Supplies;
use crate::driver::files::Files;
use crate::driver::{Target, one_off_records};
use crate::frozen::{self, assert_whole};

#[test]
fn the_time_to_kill_and_the_records_of_one_offs_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    frozen::lay(root);
    let (blobs, vault) = (Blobs::open(&root.join("blobs")).unwrap(), Vault::open(&root.join("key")).unwrap());
    let files = Files::new(root.join("containers"), Supplies::at_hand(blobs, vault));
    assert_eq!(files.kill_at(&"shop.db.1.2".parse().unwrap()), Some(Timestamp(1_798_624_809_250)));

    let one_offs = one_off_records::Records::open(&DataDir::new(root).unwrap()).all();
    assert_whole(&json!([frozen::json("one-offs/shop/shop.web.1.h99.json")]), one_offs);
}

#[test]
fn a_container_keeps_its_name_its_labels_and_the_ids_of_its_templates() {
    let (names, launch) = (frozen::json("names.json"), &frozen::json("store/agent.json")["launch/1/0000"]);
    let (id, launch) = ("shop.db.1.2".parse().unwrap(), frozen::read(launch));
    let target = Target { id, revision: RevisionNumber(2), launch, ports: BTreeMap::new(), address: None };
    let mut spec = target.launch.container().unwrap().clone();
    spec.name = None;
    let (owner, machine) = ("0a1b2c3d4e5f", &Machine { hostname: "b".into(), architecture: "arm64".into() });
    let plan = Blueprint::draw(&Inputs {
        target: &target,
        spec: &spec,
        owner,
        data_dir: Path::new("/var/lib/rollwright"),
        machine,
        joined: &[(Namespace::Pid, "c0ffee".to_owned())].into(),
        files: &[],
        inherited: &BTreeMap::new(),
    });
    assert_eq!(plan.name, "shop.db.1.2");
    assert_whole(&names["labels"], &plan.body["Labels"]);
    assert_whole(&names["other_labels"], [labels::ANCHOR, labels::ONE_OFF, FINGERPRINT]);
    assert_whole(&names["stable_id"], fields_of(&target.id, &spec, owner, machine).expand("{{.Service.ID}}"));
}
