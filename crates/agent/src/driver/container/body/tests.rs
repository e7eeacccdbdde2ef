use model::RevisionNumber;
use model::container::Image;
use model::port::{Port, PortRange};
use model::spec::{Driver, Launch};

use super::*;

fn spec() -> ContainerSpec {
    ContainerSpec {
        image: Image { name: "app:1".into(), id: Some("sha256:1".into()), exposed: Vec::new() },
        name: None,
        settings: BTreeMap::new(),
        mounts: Vec::new(),
        files: Vec::new(),
        networking: Networking::Bridge,
        joins: BTreeMap::new(),
        is_joined: false,
    }
}

fn resource(name: &str) -> Resource {
    Resource { name: name.into(), key: name.into(), external: false, settings: json!({}) }
}

fn mount(target: &str, source: Source) -> Mount {
    Mount { target: target.into(), read_only: false, source }
}

fn launch(spec: ContainerSpec) -> Launch {
    Launch::new(Driver::Docker(spec.into()))
}

fn draw(instance: &str, launch: Launch) -> Blueprint {
    let (id, launch) = (instance.parse().unwrap(), launch.into());
    let target = Target { id, revision: RevisionNumber(3), launch, ports: BTreeMap::new(), address: None };
    let spec = target.launch.container().unwrap();
    Blueprint::draw(&Inputs {
        target: &target,
        spec,
        owner: "us",
        data_dir: Path::new("/data"),
        machine: &Machine { hostname: "box".into(), architecture: "x86_64".into() },
        joined: &spec
            .joins
            .iter()
            .map(|(namespace, service)| (*namespace, format!("id-{service}")))
            .collect(),
        files: &[],
        inherited: &BTreeMap::new(),
    })
}

#[test]
fn the_settings_merge_under_what_is_ours() {
    let settings = [
        ("cap_add", json!({"HostConfig": {"CapAdd": ["NET_ADMIN"]}})),
        ("hostname", json!({"Hostname": "db-{{.Task.Slot}}"})),
        ("labels", json!({"Labels": {"tier": "{{.Task.Slot}}"}})),
        ("tmpfs", json!({"HostConfig": {"Mounts": [{"Type": "tmpfs"}]}})),
    ];
    let settings = settings.map(|(key, part)| (key.to_owned(), part)).into();
    let mounts = vec![mount("/d", Source::Volume { volume: resource("shop_d"), no_copy: true })];
    let mut launch = launch(ContainerSpec { settings, mounts, ..spec() });
    let environment = [("NAME", "{{.Service.Name}}"), ("ROLLWRIGHT_SLOT", "9")];
    launch.environment = environment.map(|(name, value)| (name.into(), value.into())).into();
    (launch.stop_signal, launch.stop_grace) = (2, model::Millis(1500));

    let Blueprint { name, body, volumes, .. } = draw("shop.web.2.7", launch);
    assert_eq!(
        (&*name, &body["Image"], &body["Hostname"]),
        ("shop.web.2.7", &json!("sha256:1"), &json!("db-2"))
    );
    let ours = ["REVISION=3", "SERVICE=web", "SLOT=2", "STACK=shop"].map(|pair| format!("ROLLWRIGHT_{pair}"));
    assert_eq!(body["Env"], json!([&["NAME=shop_web".to_owned()][..], &ours].concat()));
    assert_eq!((&body["StopSignal"], &body["StopTimeout"]), (&json!("2"), &json!(2)));
    assert_eq!(body["Healthcheck"]["Test"], json!(["NONE"]));
    let labels = ["tier", labels::OWNER, labels::INSTANCE].map(|label| body["Labels"][label].clone());
    assert_eq!(labels, ["{{.Task.Slot}}", "us", "shop.web.2.7"]);
    let host = &body["HostConfig"];
    assert_eq!([&host["CapAdd"][0], &host["Mounts"][0]["Type"]], ["NET_ADMIN", "tmpfs"]);
    assert_eq!((&host["Mounts"][1]["VolumeOptions"], volumes.len()), (&json!({"NoCopy": true}), 0));
}

#[test]
fn names_are_links_beside_an_anchor_and_aliases_at_a_fixed_address() {
    let anchored = Attachment {
        network: resource("front"),
        aliases: vec!["www".into(), "web".into()],
        links: vec!["db:sql".into()],
        ipv4_address: None,
        ipv6_address: None,
    };
    let fixed = Attachment {
        network: resource("back"),
        ipv4_address: Some([10, 0, 0, 9].into()),
        ..anchored.clone()
    };
    let networking = Networking::Networks(vec![anchored, fixed]);
    let plan =
        draw("shop.web.1.1", launch(ContainerSpec { name: Some("mine".into()), networking, ..spec() }));
    assert_eq!(plan.body["HostConfig"]["NetworkMode"], "front");
    let tasks = ["tasks.web", "tasks.www", "tasks.shop_web"];
    let first = json!({"front": {"Links": ["db:sql", "mine:web", "mine:www"], "Aliases": tasks}});
    assert_eq!(plan.body["NetworkingConfig"]["EndpointsConfig"], first);
    let addresses = json!({"IPv4Address": "10.0.0.9", "IPv6Address": null});
    let aliases = [["web", "www", "shop_web"], tasks].concat();
    let second = json!({"Links": ["db:sql"], "Aliases": aliases, "IPAMConfig": addresses});
    assert_eq!(plan.networks, [("back".to_owned(), second)]);
}

#[test]
fn only_ports_that_bypass_the_proxy_are_bound_and_only_on_its_own_network() {
    let proxied = Port {
        target: 53,
        host_ip: Some([127, 0, 0, 1].into()),
        published: Some(PortRange { first: 5300, last: 5309 }),
        chosen: Some(5301),
        transport: Transport::Tcp,
        host_mode: false,
        app_protocol: None,
    };
    let udp = Port { transport: Transport::Udp, ..proxied.clone() };
    let direct = Port { target: 80, host_ip: None, chosen: None, host_mode: true, ..proxied.clone() };
    let ports = vec![proxied, udp, direct];
    let own = draw("s.a.1.1", Launch { ports: ports.clone(), ..launch(spec()) }).body;
    let bindings = json!({
        "53/udp": [{"HostIp": "127.0.0.1", "HostPort": "5301"}],
        "80/tcp": [{"HostIp": "", "HostPort": "5300-5309"}],
    });
    assert_eq!(own["HostConfig"]["PortBindings"], bindings);

    let joins =
        [Namespace::Network, Namespace::Pid].map(|namespace| (namespace, "vpn".parse().unwrap())).into();
    let joined = launch(ContainerSpec { networking: Networking::Joined, joins, ..spec() });
    let body = draw("s.a.1.1", Launch { ports, ..joined }).body;
    assert_eq!(body["HostConfig"], json!({"NetworkMode": "container:id-vpn", "PidMode": "container:id-vpn"}));
    assert!(body.get("ExposedPorts").is_none());
}

#[test]
fn an_anonymous_volume_belongs_to_its_slot_or_to_its_owners_first() {
    let name = |instance, owner: Option<&str>| {
        let source = Source::Anonymous { owner: owner.map(|name| name.parse().unwrap()), no_copy: false };
        let plan = draw(instance, launch(ContainerSpec { mounts: vec![mount("/data", source)], ..spec() }));
        assert_eq!(plan.body["HostConfig"]["Mounts"][0]["Source"], plan.volumes[0].name);
        plan.volumes[0].name.clone()
    };
    assert_eq!(name("shop.db.1.1", None), "shop_db_1_f6d4ae3fe6dd");
    assert_eq!(name("shop.db.1.9", None), name("shop.backup.2.1", Some("db")));
    assert_eq!(name("shop.db.1.9", None), name("shop.db.1.1", None));
    assert_ne!(name("shop.db.2.1", None), name("shop.db.1.1", None));
}

#[test]
fn a_bind_goes_by_the_field_that_can_express_it() {
    let bind = |path: &str, create, option: &str| {
        let options = option.split_terminator(',').map(Into::into).collect();
        mount("/in", Source::Bind { path: path.into(), create, options, is_socket: false })
    };
    let templated = Source::Volume { volume: resource("v{{.Task.Slot}}"), no_copy: false };
    let mounts = vec![
        bind("/s{{.Task.Slot}}", true, ""),
        bind("/labelled", false, "z,rshared"),
        bind("/plain", false, "rslave"),
        bind("/a:b", true, ""),
        mount("/v", templated),
    ];
    let plan = draw("s.a.4.1", launch(ContainerSpec { mounts, ..spec() }));
    let host = &plan.body["HostConfig"];
    assert_eq!(host["Binds"], json!(["/s4:/in:rw", "/labelled:/in:rw,z,rshared"]));
    assert_eq!([0, 1, 2].map(|index| host["Mounts"][index]["Source"].clone()), ["/plain", "/a:b", "v4"]);
    assert_eq!(host["Mounts"][0]["BindOptions"]["Propagation"], "rslave");
    assert_eq!([plan.must_exist, plan.to_create], [["/labelled"], ["/a:b"]]);
    assert_eq!(plan.volumes[0].name, "v4");
}

#[test]
fn the_fingerprint_changes_with_the_launch_and_not_otherwise() {
    let print = |stop_signal| draw("s.a.1.1", Launch { stop_signal, ..launch(spec()) }).fingerprint;
    assert_eq!(print(15), print(15));
    assert_ne!(print(15), print(2));
}

#[test]
fn a_hook_has_none_of_the_names_addresses_and_labels_of_its_service() {
    let attachment = Attachment {
        network: resource("front"),
        aliases: vec!["www".into()],
        links: vec!["db:sql".into()],
        ipv4_address: Some([10, 0, 0, 9].into()),
        ipv6_address: None,
    };
    let settings = [("labels".to_owned(), json!({"Labels": {"route": "here"}}))].into();
    let mut launch =
        launch(ContainerSpec { settings, networking: Networking::Networks(vec![attachment]), ..spec() });
    launch.environment.insert("ROUTE".into(), r#"{{index .Service.Labels "route"}}"#.into());
    let Blueprint { name, body, .. } = draw("shop.web.2.h7", launch);
    assert_eq!(body["NetworkingConfig"]["EndpointsConfig"], json!({"front": {"Links": ["db:sql"]}}));
    assert_eq!((&*name, &body["Labels"]["route"]), ("shop.web.2.h7", &Value::Null));
    assert_eq!(body["Labels"]["traefik.enable"], "false");
    assert!(body["Env"].as_array().unwrap().contains(&"ROUTE=here".into()));
}
