use model::container::{Attachment, ContainerSpec, Image, Networking, Resource};
use model::policy::RestartCondition;
use model::port::Listen;
use rollwright_agent::resolver::{named_routes, routes};

use super::*;

fn spec() -> ContainerSpec {
    let network = Resource { name: "net".into(), key: "net".into(), external: false, settings: ().into() };
    let attachment =
        Attachment { network, aliases: vec![], links: vec![], ipv4_address: None, ipv6_address: None };
    ContainerSpec {
        image: Image { name: "app".into(), id: None, exposed: vec![] },
        name: None,
        settings: Default::default(),
        mounts: vec![],
        files: vec![],
        networking: Networking::Networks(vec![attachment]),
        joins: Default::default(),
        is_joined: false,
    }
}

/// Exposes port 80, and publishes nothing.
pub fn inner() -> Launch {
    Launch { expose: vec![80], ..Launch::new(Driver::Docker(spec().into())) }
}

impl Scene {
    /// At 10.0.SLOT.NUMBER, if it can be reached.
    fn start_container(&mut self, number: u64, is_reached: bool) {
        let address = [10, 0, self.record.key().slot.number.0 as u8, number as u8].into();
        self.see(number, Observation::Prepared { ports: Default::default() });
        self.see(
            number,
            Observation::Located { container_id: "c".into(), address: is_reached.then_some(address) },
        );
        self.see(number, Observation::Started { pid: 100, at: Timestamp(self.now) });
    }

    pub fn started(slot: u32, launch: &Launch) -> Self {
        let mut scene = Self::empty(slot);
        scene.assign([pin(1, launch)]);
        scene.start_container(1, true);
        scene
    }
}

/// Where calls to the service's name on this port go.
fn called(scenes: &[&Scene], port: u16) -> Vec<String> {
    let slots: Vec<_> = scenes.iter().map(|scene| &scene.record).collect();
    let [route] = &named_routes(&slots, &[(port, Listen { ip: None, port })].into())[..] else { panic!() };
    route.backends.iter().map(|backend| backend.address.to_string()).collect()
}

#[test]
fn a_published_port_goes_to_the_containers_own_address_and_target() {
    let mut scene = Scene::started(1, &Launch { ports: web().ports, ..inner() });
    assert_eq!(routes([&scene.record])[0].backends, []);
    scene.see(1, Observation::Ready);
    assert_eq!(routes([&scene.record])[0].backends[0].address.to_string(), "10.0.1.1:80");
}

#[test]
fn a_name_goes_to_running_instances_until_one_is_ready() {
    let (mut first, second) = (Scene::started(1, &inner()), Scene::started(2, &inner()));
    assert_eq!(called(&[&first, &second], 80), ["10.0.1.1:80", "10.0.2.1:80"]);
    first.see(1, Observation::Ready);
    assert_eq!(called(&[&first, &second], 80), ["10.0.1.1:80"]);
    first.see(1, Observation::NotReady { output: "sick".into() });
    assert_eq!(called(&[&first, &second], 80), ["10.0.2.1:80"]);
}

#[test]
fn calls_wait_for_a_planned_replacement_to_be_ready() {
    let mut scene = Scene::empty(1);
    scene.apply(Assignment { hold_until: Some(Timestamp(900)), ..scene.assignment([pin(1, &inner())]) });
    scene.start_container(1, true);
    assert!(called(&[&scene], 80).is_empty());
    let before = scene.record.clone();
    scene.assign([pin(1, &inner())]);
    assert!(!before.is_routed_like(&scene.record));
}

#[test]
fn a_port_goes_to_those_that_declare_it_and_else_to_all() {
    let (old, new) =
        (Scene::started(1, &inner()), Scene::started(2, &Launch { expose: vec![81], ..inner() }));
    assert_eq!(called(&[&old, &new], 80), ["10.0.1.1:80"]);
    assert_eq!(called(&[&new], 80), ["10.0.2.1:80"]);
}

#[test]
fn an_instance_that_had_calls_before_it_was_ready_is_drained() {
    let mut scene = Scene::started(1, &inner());
    scene.assign([]);
    assert!(matches!(scene.operation(1), Some(Operation::Drain { .. })));
    assert!(called(&[&scene], 80).is_empty());
}

#[test]
fn no_connection_is_awaited_from_a_joined_container_or_one_out_of_reach() {
    assert_eq!(Scene::started(1, &inner()).operation(1), Some(Operation::Watch));
    let joined =
        Launch { driver: Driver::Docker(ContainerSpec { is_joined: true, ..spec() }.into()), ..inner() };
    assert!(Scene::started(1, &joined).instance(1).ready);

    let mut scene = Scene::empty(1);
    scene.assign([pin(1, &Launch { ports: web().ports, ..inner() })]);
    scene.start_container(1, false);
    assert!(scene.instance(1).ready);
    assert_eq!(routes([&scene.record])[0].backends, []);
}

#[test]
fn a_paused_container_gets_no_traffic_and_no_probes_until_it_resumes() {
    for (launch, is_probed) in [(inner(), true), (Launch { expose: vec![], ..inner() }, false)] {
        let mut scene = Scene::started(1, &launch);
        scene.see(1, Observation::Ready);
        scene.see(1, Observation::Paused(true));
        scene.see(1, Observation::Ready);
        assert_eq!((scene.instance(1).ready, scene.operation(1)), (false, None));
        assert_eq!(scene.instance(1).probe_output.as_deref(), Some("its container is paused"));
        scene.see(1, Observation::Paused(false));
        assert_eq!((scene.instance(1).ready, scene.operation(1).is_some()), (!is_probed, is_probed));
    }
}

#[test]
fn a_sharer_whose_owner_ended_is_stopped_and_comes_back_whatever_its_policy() {
    let mut launch = inner();
    launch.restart.condition = RestartCondition::None;
    let mut scene = Scene::started(1, &launch);
    scene.see(1, Observation::Orphaned);
    scene.see(1, Observation::Drained);
    assert!(matches!(scene.operation(1), Some(Operation::Stop { .. })));
    scene.exit(1, 143);
    assert_eq!((scene.cause(1), scene.live()), (EndCause::Lost, vec![2]));
}

#[test]
fn a_pin_that_waits_for_its_predecessor_says_what_comes_next() {
    let mut scene = Scene::started(1, &inner());
    assert_eq!(scene.record.held(), None);
    scene.assign([exclusive(2, &inner())]);
    let revision = scene.record.held().map(|next| next.revision);
    assert_eq!((revision, scene.record.next_number()), (Some(RevisionNumber(2)), 2));
}
