use model::placement::{Constraint, Placement, Resources};

use crate::Folder;

fn in_cluster(mut folder: Folder) -> Folder {
    folder.options.is_for_cluster = true;
    folder
}

#[test]
fn containers_and_processes_get_their_placement() {
    let deploy = "deploy: {mode: global, resources: {reservations: {cpus: '0.25', memory: 64M}}, placement: {
        constraints: [node.labels.Disk==SSD], preferences: [{spread: node.labels.zone}], max_replicas_per_node: 2}}";
    let expected = Placement {
        is_global: true,
        constraints: vec![Constraint { key: "node.labels.Disk".into(), equal: true, value: "SSD".into() }],
        spread: vec!["node.labels.zone".into()],
        max_per_node: Some(2),
        reserved: Resources { cpu_millis: 250, memory_bytes: 64 << 20 },
    };
    for folder in [Folder::service(deploy), Folder::process(deploy, "")] {
        folder.assert_warned("runs here regardless");
        assert_eq!(folder.web().placement, expected);
        assert_eq!(in_cluster(folder).warnings(), [""; 0]);
    }
    assert!(Folder::service("deploy: {placement: {max_replicas_per_node: 0}}").web().placement.is_default());
}

#[test]
fn a_cluster_has_room_for_replicas_of_a_host_port() {
    assert_eq!(in_cluster(Folder::service("ports: [{target: 80, mode: host}], scale: 2")).web().replicas, 2);
}

#[test]
fn what_no_node_could_give_is_refused() {
    in_cluster(Folder::service("deploy: {placement: {constraints: [node.rol != a]}}"))
        .assert_refused("key is unknown");
    Folder::service("deploy: {resources: {reservations: {cpus: -1}}}")
        .assert_refused("a reservation cannot be");
}
