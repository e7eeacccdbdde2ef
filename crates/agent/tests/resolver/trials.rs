//! A trial in the routes, and a canary's checks.

use std::sync::Arc;

use model::RolloutId;
use model::canary::{Preview, PreviewPort};
use model::hook::Hook;
use model::hook_run::ActionOrder;
use model::limits::{KEPT_ACTIONS, QUEUED_ACTIONS};
use model::port::Listen;
use model::trial::{Split, Trial, TrialId};
use rollwright_agent::resolver::{named_routes, routes};

use super::hook_scene::*;
use super::*;

/// Revision 2 is its canary.
pub fn trial(rollout: u64, edition: u32) -> Trial {
    let (stack, service) = ("shop".parse().unwrap(), "web".parse().unwrap());
    Trial {
        id: TrialId { stack, service, rollout: RolloutId(rollout), began_at: Timestamp(0) },
        edition,
        revisions: [RevisionNumber(2)].into(),
        split: Split::Even,
        capacity: 1,
        judge: Default::default(),
        preview: Preview::default(),
    }
}

fn definition() -> Hook {
    Hook::new(vec!["./smoke.sh".into()], Millis(500))
}

impl Scene {
    fn try_out<const N: usize>(&mut self, trial: &Trial, pins: [AssignedPin; N]) {
        self.apply(Assignment {
            trial: Some(trial.clone().into()),
            is_moving: true,
            ..self.assignment(pins)
        });
    }

    /// Instance 2 is the canary, beside instance 1.
    fn on_trial(launch: &Launch) -> Self {
        let mut scene = Self::settled(launch);
        scene.try_out(&trial(2, 1), [pin(2, launch), pin(1, launch)]);
        scene.settle();
        scene
    }

    fn check(&mut self, name: &str, request: &str) {
        let (action, definition) = (name.parse().unwrap(), Some(definition()));
        self.order(SlotOrder::Act(ActionOrder { action, definition, arguments: vec![], ..act(request) }));
    }
}

#[test]
fn routes_carry_the_latest_trial_of_their_own_service() {
    let mut scenes = [1, 2, 3, 4].map(Scene::empty);
    scenes[0].assign([pin(1, &web())]);
    for (scene, (rollout, edition)) in scenes[1..].iter_mut().zip([(2, 9), (3, 2), (3, 1)]) {
        scene.try_out(&trial(rollout, edition), []);
    }
    let mut api = SlotRecord::new("shop.api.1.1".parse::<InstanceId>().unwrap().key);
    let mut launch = web();
    launch.ports[0].published = Some(PortRange { first: 9090, last: 9090 });
    api.assign(scenes[0].assignment([pin(1, &launch)])).unwrap();

    let (slots, latest) = (scenes.each_ref().map(|scene| &scene.record), Some(Arc::new(trial(3, 2))));
    let table = routes(slots.into_iter().chain([&api]));
    assert_eq!(Vec::from_iter(table.into_iter().map(|route| route.trial)), [latest.clone(), None]);
    assert_eq!(named_routes(&slots, &[(80, Listen { ip: None, port: 80 })].into())[0].trial, latest);
}

#[test]
fn a_trial_comes_with_the_canarys_pin_and_goes_with_the_assignment() {
    let mut scene = Scene::running(&web());
    scene.try_out(&trial(2, 1), [pin(2, &web()), pin(1, &web())]);
    let route = routes([&scene.record]).remove(0);
    assert_eq!((route.trial.is_some(), route.backends.len()), (true, 1));
    scene.assign([pin(2, &web())]);
    assert_eq!(routes([&scene.record])[0].trial, None);

    let mut scene = Scene::running(&worker());
    let before = scene.record.clone();
    scene.try_out(&trial(2, 1), [pin(1, &worker())]);
    assert!(!before.is_routed_like(&scene.record), "a trial with no route is reported too");
}

#[test]
fn the_preview_port_has_only_ready_canaries_even_of_a_port_that_is_not_published() {
    let (mut trial, listen) = (trial(2, 1), Listen { ip: None, port: 8081 });
    trial.preview.port = Some(PreviewPort { listen, target: 80 });
    let inner = Launch { expose: vec![80], ..worker() };
    let previewed = |scene: &Scene| {
        let [route] = &routes([&scene.record])[..] else { panic!("expected one route") };
        assert!(route.is_preview && route.listen == listen && route.trial.is_some());
        Vec::from_iter(route.backends.iter().map(|backend| backend.address.port()))
    };
    let mut scene = Scene::running(&inner);
    scene.try_out(&trial, [pin(2, &inner), pin(1, &inner)]);
    scene.start(2);
    assert!(previewed(&scene).is_empty());
    scene.see(2, Observation::Ready);
    assert_eq!(previewed(&scene), [20_002]);
    scene.assign([pin(2, &inner)]);
    assert_eq!(routes([&scene.record]), []);
}

#[test]
fn a_check_runs_in_the_canary_by_its_own_definition() {
    let mut scene = Scene::on_trial(&with(1, &[backup()]));
    scene.check("backup", "a");
    scene.ask("b");
    assert_eq!(scene.wake_up, Some(Timestamp(500)));
    let order = scene.fail(backup());
    assert_eq!((order.definition(), &order.instance), (Some(&definition()), &Some(scene.record.id(2))));
    assert_eq!(scene.pass(backup()).check, None);
    let seen = scene.hooks().actions.into_iter().map(|action| (action.is_check, action.line));
    assert_eq!(Vec::from_iter(seen), [(true, Some("at 0".into())), (false, None)]);
    assert_eq!((scene.hooks().failed, scene.instance(2).ready), (None, true));
}

#[test]
fn a_check_never_runs_in_the_baseline() {
    let mut scene = Scene::running(&web());
    scene.try_out(&trial(2, 1), [pin(1, &web())]);
    scene.check("smoke", "a");
    scene.try_out(&trial(2, 1), [pin(2, &web()), pin(1, &web())]);
    scene.check("other", "b");
    for request in ["a", "b"] {
        assert_eq!(scene.action(request), refused("it has no running instance of the canary"));
    }
}

#[test]
fn a_check_delays_no_stop() {
    let mut scene = Scene::on_trial(&web());
    scene.check("smoke", "a");
    scene.try_out(&trial(2, 2), [pin(1, &web())]);
    assert!(scene.is_halting() && !scene.hooks().is_busy);
    scene.see(2, Observation::Drained);
    assert_eq!(scene.operation(2), STOP);

    let launch = with(1, &[PreStop(0)]);
    let mut scene = Scene::on_trial(&launch);
    scene.check("smoke", "a");
    scene.try_out(&trial(2, 2), [pin(2, &launch)]);
    assert!(!scene.is_halting());
    scene.see(1, Observation::Drained);
    assert!(scene.is_halting(), "the old instance's pre_stop waits");
    scene.end_hook(Exit::Signal(9));
    assert!(matches!(scene.action("a"), ActionState::Ended(_, HookResult::Cancelled)));
    scene.run(PreStop(0));
}

#[test]
fn checks_keep_their_last_results_and_crowd_out_no_action() {
    let launch = with(1, &[backup()]);
    let mut scene = Scene::on_trial(&launch);
    let checks = 2 * KEPT_ACTIONS.max(QUEUED_ACTIONS);
    for round in 0..3 {
        (0..checks).for_each(|check| scene.check(&format!("check{check}"), &format!("{round}.{check}")));
        scene.ask(&round.to_string());
        assert_eq!(scene.settle().len(), checks + 1);
    }
    assert_eq!(scene.hooks().actions.len(), checks + 3);
    scene.try_out(&trial(3, 1), [pin(2, &launch), pin(1, &launch)]);
    assert_eq!(scene.hooks().actions.len(), 3);
}
