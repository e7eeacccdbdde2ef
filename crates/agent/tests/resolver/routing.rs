use model::port::AppProtocol;
use rollwright_agent::resolver::routes;

use super::*;

fn table(scenes: &[&Scene]) -> Vec<String> {
    let line = |route: model::routes::Route| {
        let backends =
            route.backends.iter().map(|backend| format!(" {}@{}", backend.instance, backend.address));
        format!("{}{}", route.listen, backends.collect::<String>())
    };
    routes(scenes.iter().map(|scene| &scene.record)).into_iter().map(line).collect()
}

#[test]
fn a_route_lasts_from_its_pin_to_its_last_instance_and_has_only_ready_ones() {
    let mut scene = Scene::empty(1);
    scene.assign([pin(1, &web())]);
    scene.start(1);
    assert_eq!(table(&[&scene]), ["*:8080"]);
    scene.see(1, Observation::Ready);
    assert_eq!(table(&[&scene]), ["*:8080 shop.web.1.1@127.0.0.1:20001"]);
    scene.assign([]);
    assert_eq!(table(&[&scene]), ["*:8080"]);
    scene.exit(1, 0);
    assert!(table(&[&scene]).is_empty());
}

#[test]
fn an_instance_serves_only_the_ports_of_its_own_launch() {
    let mut moved = web();
    moved.ports.push(Port { transport: Transport::Udp, ..moved.ports[0].clone() });
    moved.ports[0].published = Some(PortRange { first: 9090, last: 9090 });
    let mut scene = Scene::running(&web());
    scene.assign([pin(2, &moved), pin(1, &web())]);
    scene.bring_up(2);
    assert_eq!(
        table(&[&scene]),
        ["*:8080 shop.web.1.1@127.0.0.1:20001", "*:9090 shop.web.1.2@127.0.0.1:20002"]
    );
}

#[test]
fn the_newest_pin_sets_the_protocol_and_the_latest_hold_counts() {
    let mut h2c = web();
    h2c.ports[0].app_protocol = Some(AppProtocol::H2c);
    let (mut old, mut new) = (Scene::empty(1), Scene::empty(2));
    old.apply(Assignment { hold_until: Some(Timestamp(900)), ..old.assignment([pin(1, &web())]) });
    new.apply(Assignment { hold_until: Some(Timestamp(300)), ..new.assignment([pin(2, &h2c)]) });
    for slots in [[&old.record, &new.record], [&new.record, &old.record]] {
        let [route] = &routes(slots)[..] else { panic!("expected one route") };
        assert_eq!((route.protocol, route.hold_until), (Some(AppProtocol::H2c), Some(Timestamp(900))));
    }
}
