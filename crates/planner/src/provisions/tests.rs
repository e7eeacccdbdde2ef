use super::*;
use crate::Change;
use crate::fixture::{SECRET, container, process, slot, stack};

/// A star marks a service of which the node gets more than an outline.
fn lines(news: Vec<(NodeId, Provision)>) -> Vec<String> {
    let line = |(node, provision): (NodeId, Provision)| {
        let mut words = vec![format!("{node} {}:", provision.stack)];
        for (service, launches) in &provision.services {
            assert_eq!(launches[0].named_ports(), [80].into());
            let star = if serde_json::to_string(launches).unwrap().contains(SECRET) { "*" } else { "" };
            words.push(format!(
                "{service}{star}@{}",
                networks(launches).cloned().collect::<Vec<_>>().join("+")
            ));
        }
        words.extend(provision.images);
        words.extend(provision.called.iter().map(|(service, ports)| format!("{service}{ports:?}")));
        words.join(" ")
    };
    news.into_iter().map(line).collect()
}

fn shop() -> StackState {
    stack(
        "shop",
        [
            ("api", container("python", &["back", "front"]), &[2]),
            ("cron", process(&[9, 7]), &[4]),
            ("db", container("postgres", &["back"]), &[3]),
            ("web", container("nginx", &["front"]), &[1]),
        ],
    )
}

#[test]
fn a_node_gets_what_it_runs_and_only_the_names_of_what_shares_a_network_with_that() {
    let (mut provisions, mut state) = (Provisions::default(), shop());
    assert_eq!(
        lines(provisions.update(&state, None)),
        [
            "1 shop: api@front web*@front nginx",
            "2 shop: api*@back+front db@back web@front python",
            "3 shop: api@back db*@back postgres",
            "4 shop: api[80] cron[9, 7] db[80] web[80]",
        ]
    );
    assert_eq!(provisions.update(&state, None), []);

    state.apply(Change::Slot(slot("web", 1, 5)));
    assert_eq!(lines(provisions.update(&state, None)), ["1 shop:", "5 shop: api@front web*@front nginx"]);
    assert_eq!(provisions.of(&state.stack.name, NodeId(1)), None);
    assert_eq!(provisions.of(&state.stack.name, NodeId(5)).unwrap().services.len(), 2);
}

#[test]
fn names_follow_another_stack_on_a_shared_network() {
    let mut provisions = Provisions::default();
    provisions.update(&shop(), None);
    let mut edge = stack("edge", [("router", container("traefik", &["front"]), &[5])]);
    assert_eq!(
        lines(provisions.update(&edge, None)),
        [
            "5 shop: api@front web@front",
            "1 edge: router@front",
            "2 edge: router@front",
            "5 edge: router*@front traefik"
        ]
    );
    edge.slots = Default::default();
    edge.stack.removal = Some(Default::default());
    assert_eq!(lines(provisions.update(&edge, None)), ["5 shop:", "1 edge:", "2 edge:", "5 edge:"]);
}

#[test]
fn the_only_node_gets_everything() {
    let (state, only) = (shop(), NodeId(7));
    assert_eq!(Provisions::default().update(&state, Some(only)), [(only, provision(&state))]);
}
