//! What the planner decides only for containers. The simulated machine runs processes, so these set up
//! the node's reports themselves.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::collections::BTreeMap;
use std::sync::Arc;

use model::api::{Action, Plan, UpRequest};
use model::container::{ContainerSpec, Image, Mount, Networking, Source};
use model::hook::{Hook, PreStart};
use model::instance::{End, EndCause, Exit, Instance, InstanceState};
use model::node::{PinReport, PinState, SlotReport};
use model::rollout::RolloutState;
use model::slot::MoveState;
use model::spec::{Condition, Driver, Launch, ServiceSpec, StackSpec};
use model::{Digest, Millis, Timestamp};
use planner::{Command, Heard, StackState};
use rollwright_simulator::name;

const BROKEN: &str = "broken";

fn service(image: &str, change: impl FnOnce(&mut ServiceSpec, &mut ContainerSpec)) -> ServiceSpec {
    let mut container = ContainerSpec {
        image: Image { name: "app".into(), id: Some(image.into()), exposed: Vec::new() },
        name: None,
        settings: BTreeMap::new(),
        mounts: Vec::new(),
        files: Vec::new(),
        networking: Networking::Bridge,
        joins: BTreeMap::new(),
        is_joined: false,
    };
    let mut spec = ServiceSpec::new(Launch::new(Driver::Docker(Box::new(container.clone()))));
    (spec.update.monitor, spec.rollback.monitor) = (Millis(1), Millis(1));
    change(&mut spec, &mut container);
    Arc::make_mut(&mut spec.launch).driver = Driver::Docker(Box::new(container));
    spec
}

fn after(other: &'static str) -> impl FnOnce(&mut ServiceSpec, &mut ContainerSpec) {
    move |spec, _| spec.depends_on = [(name(other), Condition::ServiceStarted)].into()
}

fn database(image: &str) -> ServiceSpec {
    service(image, |spec, container| {
        after("cache")(spec, container);
        let source = Source::Anonymous { owner: None, no_copy: false };
        container.mounts.push(Mount { target: "/data".into(), read_only: false, source });
    })
}

/// A node on which every instance is ready at once, or exits at once if its image is `BROKEN`.
struct Stack {
    state: StackState,
    heard: Heard,
    /// Each slot that was announced as next in line, in order.
    announced: Vec<String>,
}

impl Stack {
    fn new() -> Self {
        Self { state: StackState::new(name("shop")), heard: Heard::default(), announced: Vec::new() }
    }

    fn propose(&self, services: &[(&str, ServiceSpec)]) -> planner::Proposal {
        let services = services.iter().map(|(service, spec)| (name(service), spec.clone())).collect();
        let request = UpRequest {
            request: None,
            spec: StackSpec { services, stop_first_parallelism: 1 },
            services: Vec::new(),
            no_deps: false,
            force_recreate: false,
            remove_orphans: false,
            paused: false,
            stop_grace: None,
            inactive: Vec::new(),
            files: BTreeMap::new(),
            engine: None,
            adopt: false,
            composed: Vec::new(),
        };
        planner::propose(&self.state, &self.heard, &Command::Up(request)).unwrap()
    }

    fn up(&mut self, services: &[(&str, ServiceSpec)]) -> (Plan, RolloutState) {
        let proposal = self.propose(services);
        let plan = proposal.plan.clone();
        planner::accept(&mut self.state, &self.heard, proposal, self.heard.as_of);
        for _ in 0..100 {
            let steps = planner::pass(&mut self.state, &self.heard, self.heard.as_of).steps;
            planner::assignments(&self.state, &steps)
                .iter()
                .for_each(|(_, assignment)| self.obey(assignment));
            self.heard.as_of = self.heard.as_of + Millis(10);
        }
        (plan, self.state.latest_rollout().unwrap().state)
    }

    fn obey(&mut self, assignment: &model::node::Assignment) {
        let (slot, now) = (&assignment.key.slot, self.heard.as_of);
        if assignment.upcoming.is_some() && !self.announced.contains(&slot.to_string()) {
            self.announced.push(slot.to_string());
        }
        let is_open =
            |own: &model::slot::Move| !matches!(own.state, MoveState::Complete { .. } | MoveState::Failed(_));
        let own =
            self.state.slots[slot].last_move.as_ref().filter(|_| self.state.unfinished_rollout().is_some());
        assert!(assignment.is_judged || !own.is_some_and(is_open), "the checks of {slot} could be put off");
        let earlier = self.heard.slots.remove(slot).map(|report| report.instances).unwrap_or_default();
        let instance = |assigned: &model::node::AssignedPin| {
            let is_broken = assigned.launch.container().unwrap().image.id.as_deref() == Some(BROKEN);
            let known = earlier.iter().find(|instance| instance.pin == assigned.pin.id);
            known.cloned().unwrap_or_else(|| started(assigned.pin, now, is_broken))
        };
        let pins = assignment.pins.iter().map(|assigned| PinReport {
            id: assigned.pin.id,
            state: PinState::Active,
            is_pre_started: true,
        });
        let report = SlotReport {
            resumed_at: None,
            activity: Default::default(),
            hooks: Default::default(),
            key: assignment.key.clone(),
            generation: assignment.generation,
            pins: pins.collect(),
            instances: assignment.pins.iter().map(instance).collect(),
        };
        self.heard.slots.insert(slot.clone(), report);
    }

    fn images(&self) -> Vec<String> {
        let image = |slot: &model::slot::Slot| {
            let spec = self.state.service(slot.current?.revision, &slot.name.service)?;
            Some(format!("{}={}", slot.name, spec.launch.container()?.image.id.as_ref()?))
        };
        self.state.slots.values().filter_map(image).collect()
    }
}

fn started(pin: model::slot::Pin, now: Timestamp, is_broken: bool) -> Instance {
    Instance {
        node: pin.node,
        state: if is_broken { InstanceState::Ended } else { InstanceState::Running },
        ready: !is_broken,
        pid: Some(1),
        started_at: Some(now),
        ready_at: (!is_broken).then_some(now),
        end: is_broken.then_some(End { sequence: pin.id.0, at: now, cause: EndCause::Exited(Exit::Code(1)) }),
        ..Instance::new(pin.id.0, pin.id, 1, pin.revision, now)
    }
}

#[test]
fn a_database_that_ran_on_a_new_image_stays_there_with_what_it_depends_on() {
    let file = |cache, db: ServiceSpec, web| {
        [("cache", service(cache, |_, _| {})), ("db", db), ("web", service(web, after("db")))]
    };
    let mut stack = Stack::new();
    stack.up(&file("1", database("1"), "1"));
    let (plan, state) = stack.up(&file("2", database("2"), BROKEN));
    assert_eq!(
        (state, stack.images()),
        (RolloutState::Failed, ["cache.1=2", "db.1=2", "web.1=1"].map(String::from).into())
    );
    let kept: Vec<_> = plan.warnings.iter().filter(|warning| warning.contains("keep_on_rollback")).collect();
    assert!(kept[0].ends_with("as db depends on it") && kept[1].ends_with("has a new image"), "{kept:?}");

    let opted_out = ServiceSpec { keep_on_rollback: Some(false), ..database("3") };
    assert_eq!(stack.up(&file("3", opted_out, BROKEN)).1, RolloutState::RolledBack);
    assert_eq!(stack.images(), ["cache.1=2", "db.1=2", "web.1=1"]);
}

#[test]
fn a_database_whose_image_stays_goes_back_with_the_rest() {
    let mut stack = Stack::new();
    stack.up(&[("db", database("1")), ("web", service("1", after("db")))]);
    let mut tuned = database("1");
    Arc::make_mut(&mut tuned.launch).environment.insert("BUFFERS".into(), "2".into());
    assert_eq!(stack.up(&[("db", tuned), ("web", service(BROKEN, after("db")))]).1, RolloutState::RolledBack);
}

#[test]
fn a_service_that_restarts_with_another_is_replaced_exactly_when_that_one_is() {
    let follower = |spec: &mut ServiceSpec, container: &mut ContainerSpec| {
        after("vpn")(spec, container);
        spec.restarts_with = [name("vpn")].into();
    };
    let file = |vpn, other| {
        [
            ("vpn", service(vpn, |_, _| {})),
            ("app", service("1", follower)),
            ("other", service(other, |_, _| {})),
        ]
    };
    let replaced = |plan: Plan| {
        plan.services
            .iter()
            .filter(|s| s.slots_to_replace > 0)
            .map(|s| s.name.to_string())
            .collect::<Vec<_>>()
    };
    let mut stack = Stack::new();
    stack.up(&file("1", "0"));
    assert_eq!(replaced(stack.up(&file("2", "0")).0), ["vpn", "app"]);
    assert!(!stack.propose(&file("2", "0")).plan.changes);
    // Far enough for the revision that brought the launch to be pruned.
    for other in ["a", "b"].repeat(15) {
        assert_eq!(replaced(stack.up(&file("2", other)).0), ["other"]);
    }
    assert_eq!(replaced(stack.up(&file("1", "b")).0), ["vpn", "app"]);
}

#[test]
fn an_edited_bound_file_is_drift_until_the_service_is_replaced() {
    let file = |image, content: u8| {
        [(
            "web",
            service(image, |spec, _| {
                spec.bound_files = [("/etc/site.conf".into(), Digest::from([content; 32]))].into()
            }),
        )]
    };
    let drifts = |plan: &Plan| plan.warnings.iter().any(|warning| warning.contains("drift: /etc/site.conf"));
    let mut stack = Stack::new();
    stack.up(&file("1", 1));
    for _ in 0..2 {
        let (plan, _) = stack.up(&file("1", 2));
        assert!(drifts(&plan) && !plan.changes);
    }
    assert!(drifts(&stack.up(&file("2", 2)).0));
    assert!(!drifts(&stack.propose(&file("2", 2)).plan));
}

#[test]
fn a_plan_warns_of_traefiks_own_requests_and_of_labels_that_would_clash() {
    let web = |image: &str, rule: &str| {
        let change = |spec: &mut ServiceSpec, container: &mut ContainerSpec| {
            let labels = format!(r#"{{"Labels": {{"traefik.http.routers.web.rule": "{rule}"}}}}"#);
            spec.replicas = 2;
            container.settings.insert("labels".into(), labels.parse().unwrap());
        };
        [("web", service(image, change))]
    };
    let warns = |stack: &Stack, file: [_; 1]| {
        let warnings = stack.propose(&file).plan.warnings.join("\n");
        ["not drained, held or judged", "labels change"].map(|text| warnings.contains(text))
    };
    let mut stack = Stack::new();
    assert_eq!(warns(&stack, web("1", "a")), [true, false]);
    stack.up(&web("1", "a"));
    assert_eq!(warns(&stack, web("1", "a")), [false, false]);
    assert_eq!(warns(&stack, web("2", "a")), [true, false]);
    assert_eq!(warns(&stack, web("1", "b")), [true, true]);
}

#[test]
fn each_slot_but_the_first_is_announced_ahead_and_every_kept_image_is_provided() {
    let web = |image| [("web", service(image, |spec, _| spec.replicas = 3))];
    let mut stack = Stack::new();
    stack.up(&web("1"));
    stack.up(&web("2"));
    assert_eq!(stack.announced, ["web.2", "web.3"]);
    let provision = planner::provision(&stack.state);
    assert_eq!(provision.images, ["1", "2"].map(String::from).into());
    assert_eq!(provision.services[&name("web")], [web("2")[0].1.launch.clone()]);
}

#[test]
fn no_container_is_made_ahead_for_a_reload_and_the_images_of_steps_are_provided() {
    let hook = || Hook::new(vec!["true".into()], Millis::seconds(1));
    let web = |action: &str| {
        let spec = service("1", |spec, _| {
            spec.replicas = 3;
            let hooks = &mut Arc::make_mut(&mut spec.launch).hooks;
            let image = Image { name: "tools".into(), id: Some("tools".into()), exposed: Vec::new() };
            hooks.pre_start.push(PreStart { hook: hook(), image: Some(image), per_replica: false });
            hooks.actions.insert(name(action), hook());
        });
        [("web", spec)]
    };
    let mut stack = Stack::new();
    stack.up(&web("backup"));
    let (plan, state) = stack.up(&web("dump"));
    assert_eq!((plan.services[0].action, state), (Action::Reload, RolloutState::Succeeded));
    assert_eq!(stack.announced, [""; 0]);
    assert_eq!(planner::provision(&stack.state).images, ["1", "tools"].map(String::from).into());
}

#[test]
fn a_service_that_a_superseded_rollout_added_is_provided_for_until_its_remove_hook_can_have_run() {
    let extra = service("1", |spec, _| {
        Arc::make_mut(&mut spec.launch).hooks.remove = Some(Hook::new(vec!["true".into()], Millis(1)));
        spec.update.monitor = Millis::seconds(60);
    });
    let web = |image| service(image, |spec, _| spec.update.monitor = Millis(1));
    let mut stack = Stack::new();
    stack.up(&[("web", web("1"))]);
    assert_eq!(stack.up(&[("web", web("1")), ("extra", extra)]).1, RolloutState::Running);
    let proposal = stack.propose(&[("web", web("1"))]);
    planner::accept(&mut stack.state, &stack.heard, proposal, stack.heard.as_of);
    planner::pass(&mut stack.state, &stack.heard, stack.heard.as_of);
    assert_eq!(stack.images(), ["web.1=1"]);
    assert!(planner::provision(&stack.state).services.contains_key(&name("extra")));
}
