use std::sync::Arc;

use model::SlotKey;
use model::cluster::{NodeFacts, NodeRecord};
use model::slot::Stay;
use serde_json::json;

use super::*;
use crate::Liveness::{self, Down, Silent};
use crate::fixture::{SECRET, process, slot, stack};
use crate::{Change, Nodes};

const HEARD: Liveness = Liveness::Heard;

/// Nodes count from 1. `ready` says of the first slots of `web` whether their instance is.
fn heard(state: &StackState, nodes: &[Liveness], ready: &[bool]) -> Heard {
    let record =
        |id| NodeRecord { id: NodeId(id), ..NodeRecord::alone("n".parse().unwrap(), NodeFacts::default()) };
    let nodes = Arc::new((1..).map(record).zip(nodes.iter().copied()).collect::<Nodes>());
    let mut heard = Heard { nodes, ..Heard::default() };
    for (slot, ready) in state.slots_of(&"web".parse().unwrap()).zip(ready) {
        let key = SlotKey { stack: state.stack.name.clone(), slot: slot.name.clone() };
        let instance = json!({
            "number": 1, "pin": 1, "attempt": 1, "revision": 1, "state": "running", "ready": ready, "ports": {},
            "created_at": model::Timestamp(0),
        });
        let report = json!({"key": key, "generation": 1, "pins": [], "instances": [instance]});
        heard.hear(slot.node, serde_json::from_value(report).unwrap());
    }
    heard
}

fn ready(state: &StackState, heard: &Heard) -> Vec<(u32, u32)> {
    let listing = &listings(state, heard)[&"web".parse().unwrap()];
    listing.nodes.iter().map(|(node, counts)| (node.0, counts[&RevisionNumber(1)])).collect()
}

#[test]
fn ready_instances_are_counted_by_node_and_only_ports_are_told() {
    let state = stack("shop", [("web", process(&[80]), &[1, 1, 2]), ("worker", process(&[]), &[3])]);
    let heard = heard(&state, &[HEARD; 3], &[true, true, false]);
    assert_eq!(ready(&state, &heard), [(1, 2), (2, 0)]);
    let told = serde_json::to_string(&listings(&state, &heard)).unwrap();
    assert!(told.contains(r#""80""#) && !told.contains("worker") && !told.contains(SECRET), "{told}");
}

#[test]
fn a_new_leader_keeps_the_nodes_that_it_has_yet_to_hear() {
    let state = stack("shop", [("web", process(&[80]), &[1, 2, 2])]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD, Silent], &[true])), [(1, 1), (2, 2)]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD, HEARD], &[true])), [(1, 1), (2, 0)]);
}

#[test]
fn a_down_node_is_listed_only_while_no_other_serves_and_a_removed_one_never() {
    let mut state = stack("shop", [("web", process(&[80]), &[1, 2])]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD, Down], &[true, true])), [(1, 1)]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD, Down], &[false, true])), [(1, 0), (2, 1)]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD], &[false, true])), [(1, 0)]);

    let stay = Stay {
        node: NodeId(2),
        arrived: Default::default(),
        ends_noted: 0,
        hooks_noted: Default::default(),
        revision: Some(RevisionNumber(1)),
        has_ended: false,
    };
    state.apply(Change::Slot(Slot { stays: vec![stay], ..slot("web", 2, 1) }));
    assert_eq!(ready(&state, &heard(&state, &[HEARD, Down], &[false, false])), [(1, 0), (2, 1)]);
    assert_eq!(ready(&state, &heard(&state, &[HEARD, Down], &[false, true])), [(1, 1)]);
}
