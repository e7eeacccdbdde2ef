//! The table of node 1, with what the directory says of the others.

use std::collections::BTreeMap;

use model::NodeId;
use model::canary::{Preview, PreviewPort};
use model::directory::{Directory, Listing, Offer, Terms};
use model::port::Listen;
use model::routes::Route;
use model::trial::Trial;
use rollwright_agent::resolver::Outlook;

use super::containers::inner;
use super::trials::trial;
use super::*;

/// Revisions count from 1, and `ready` has a node, a revision and a count.
fn directory(launches: &[Launch], ready: &[(u32, u64, u32)], trial: Option<Trial>) -> Directory {
    let offers = (1..).map(RevisionNumber).zip(launches.iter().map(Offer::of)).collect();
    let terms = Terms { offers, trial: trial.map(Into::into) };
    let mut listing = Listing { terms: terms.into(), ..Listing::default() };
    for &(node, revision, count) in ready {
        listing.nodes.entry(NodeId(node)).or_default().insert(RevisionNumber(revision), count);
    }
    Directory {
        stacks: [("shop".parse().unwrap(), [("web".parse().unwrap(), listing.into())].into())].into(),
    }
}

fn lines(routes: &[Route]) -> Vec<String> {
    let line = |route: &Route| {
        let own = route.backends.iter().map(|backend| format!(" {}", backend.address));
        let far = route.remotes.iter().map(|far| {
            let rising = if far.takes_rising { "?" } else { "" };
            format!(" {}x{}@{}:{}{rising}", far.ready, far.revision, far.node, far.port.target)
        });
        format!("{}{}", route.listen, own.chain(far).collect::<String>())
    };
    routes.iter().map(line).collect()
}

fn port_80() -> BTreeMap<u16, Listen> {
    [(80, Listen { ip: None, port: 61_000 })].into()
}

#[test]
fn a_published_port_leads_to_the_other_nodes_that_have_a_revision_with_it() {
    let mut moved = web();
    moved.ports[0].published = Some(PortRange { first: 9090, last: 9090 });
    let directory = directory(&[web(), moved], &[(1, 1, 1), (2, 1, 3), (2, 2, 0), (3, 2, 1)], None);
    let scene = Scene::running(&web());
    let outlook = Outlook::new(NodeId(1), &directory, [&scene.record]);
    assert_eq!(lines(&outlook.published()), ["*:8080 127.0.0.1:20001 3x1@2:80", "*:9090 0x2@2:80 1x2@3:80"]);
    let [entrance] = &outlook.entrances()[..] else { panic!("expected one entrance") };
    assert_eq!((entrance.port.target, entrance.backends[0].address.port()), (80, 20_001));
}

#[test]
fn a_node_with_no_slot_splits_previews_and_holds_like_the_others() {
    let port = Some(PreviewPort { listen: Listen { ip: None, port: 8081 }, target: 80 });
    let trial = Trial { preview: Preview { port, ..Preview::default() }, ..trial(2, 1) };
    let mut directory = directory(&[web(), web()], &[(2, 1, 4), (3, 2, 1)], Some(trial.clone()));
    for listing in directory.stacks.values_mut().flat_map(BTreeMap::values_mut) {
        std::sync::Arc::make_mut(listing).hold_until = Some(Timestamp(900));
    }
    let outlook = Outlook::new(NodeId(1), &directory, []);
    let routes = outlook.published();
    assert_eq!(lines(&routes), ["*:8080 1x2@3:80 4x1@2:80", "*:8081 1x2@3:80"]);
    for (route, is_preview) in routes.iter().zip([false, true]) {
        assert_eq!((route.is_preview, route.hold_until), (is_preview, Some(Timestamp(900))));
        assert_eq!(route.trial.as_deref(), Some(&trial));
    }
    assert_eq!(outlook.trials(), [trial.into()]);
}

#[test]
fn the_later_trial_holds_and_none_from_a_slot_that_has_left() {
    let editions = |scene: &Scene, listed| {
        let directory = directory(&[web()], &[], listed);
        let trials = Outlook::new(NodeId(1), &directory, [&scene.record]).trials();
        trials.iter().map(|trial| trial.edition).collect::<Vec<_>>()
    };
    let (mut here, mut left) = (Scene::empty(1), Scene::empty(2));
    here.apply(Assignment { trial: Some(trial(2, 5).into()), ..here.assignment([pin(1, &web())]) });
    left.apply(Assignment { trial: Some(trial(2, 5).into()), ..left.assignment([]) });
    assert_eq!([editions(&here, Some(trial(2, 4))), editions(&here, Some(trial(2, 6)))], [[5], [6]]);
    assert!(editions(&left, None).is_empty());
}

#[test]
fn a_name_leads_to_instances_that_are_not_ready_only_while_no_node_has_a_ready_one() {
    let scene = Scene::started(1, &inner());
    let (stack, service) = (&scene.record.key().stack, &scene.record.key().slot.service);
    for (ready, expected) in [(0, "*:61000 10.0.1.1:80 0x1@2:80?"), (1, "*:61000 1x1@2:80")] {
        let directory = directory(&[inner()], &[(1, 1, 0), (2, 1, ready)], None);
        let outlook = Outlook::new(NodeId(1), &directory, [&scene.record]);
        assert_eq!(lines(&outlook.named((stack, service), &port_80())), [expected]);
        assert_eq!(outlook.is_served_elsewhere((stack, service)), ready > 0);
        let entrance = outlook.entrances().remove(0);
        assert_eq!((entrance.backends.len(), entrance.rising.len()), (0, 1));
    }
}

#[test]
fn a_port_that_is_only_exposed_has_an_address_and_is_drained() {
    let (alone, mut scene) = (Directory::default(), Scene::running(&Launch { expose: vec![80], ..worker() }));
    let table = |record: &SlotRecord| {
        let service = (&record.key().stack, &record.key().slot.service);
        lines(&Outlook::new(NodeId(1), &alone, [record]).addressed(service, &port_80()))
    };
    let before = scene.record.clone();
    assert_eq!(table(&before), ["*:61000 127.0.0.1:20001"]);
    scene.assign([]);
    assert_eq!(table(&scene.record), ["*:61000"]);
    assert!(!scene.record.is_routed_like(&before));
    assert!(matches!(scene.operation(1), Some(Operation::Drain { .. })));
}
