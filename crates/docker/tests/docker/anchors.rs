//! A call blocks its test's thread, and may wait for a socket to be handed over. So the tasks get a thread of their own.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use model::container::{Attachment, Networking, Resource};
use model::port::AppProtocol;
use model::spec::Completion;
use serde_json::json;
use supervisor::Notice;

use crate::rig::*;
use crate::roles::{TCP_PORT, UDP_PORT};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn a_name_keeps_one_address_while_ports_aliases_and_networks_change() {
    let mut rig = Rig::new().await;
    let first = rig.launch(&[80]);
    let job = model::spec::Launch { completion: Completion::Required, ..rig.launch(&[]) };
    rig.up(&[("web", &first), ("migrate", &job)]).await;
    let (anchor, client, key) = (rig.anchor_id("web"), rig.serve("client", &[]), rig.listen("web", 80));
    let address = [key.ip.unwrap()];
    assert_eq!(client.resolve("web"), address);
    let (swarm_name, compose_name) = (format!("{}_web", rig.stack), format!("{}-web-1", rig.stack));
    assert_eq!([client.resolve(&swarm_name), client.resolve(&compose_name)], [address; 2]);
    assert_eq!(rig.anchor("migrate"), None);

    let mut second = rig.launch(&[8080]);
    let aliased = Attachment { aliases: vec!["shop".into()], ..attachment(rig.resource("default")) };
    container(&mut second).networking = Networking::Networks(vec![attachment(rig.resource("back")), aliased]);
    rig.up(&[("web", &second), ("web", &first)]).await;
    assert_eq!([client.resolve("web"), client.resolve("shop")], [address; 2]);
    assert_eq!(rig.anchor("web").unwrap()["NetworkSettings"]["Networks"].as_object().unwrap().len(), 2);
    rig.route(&[key, rig.listen("web", 8080)], AppProtocol::Tcp, client.tcp()).await;
    rig.open_ports("web", &[80, 8080], &client).await;
    assert_eq!([client.call("web:80"), client.call("shop:8080")], ["client"; 2]);

    rig.restart().await;
    assert_eq!(rig.listen("web", 80), key, "from the store, at once");
    rig.up(&[("web", &first)]).await;
    assert_eq!(client.resolve("web"), address);
    assert_eq!([client.call("web:80"), client.call("web:8080")], ["client", ""]);
    let networks = rig.anchor("web").unwrap()["NetworkSettings"]["Networks"].take();
    let aliases = networks[rig.resource("default").name]["Aliases"].as_array().unwrap();
    assert_eq!(aliases[..3], [&compose_name, &swarm_name, "web"]);
    until(|| inspect("network", &rig.resource("back").name).is_none()).await;

    rig.lose_store().await;
    rig.up(&[("web", &first)]).await;
    assert_eq!((rig.anchor_id("web"), rig.listen("web", 80)), (anchor, key));
    assert_eq!(rig.stacks().state().borrow().problem, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn a_name_that_the_file_gives_to_another_service_is_left_to_it() {
    let rig = Rig::new().await;
    let (name, mut other) = (format!("{}_web", rig.stack), rig.launch(&[80]));
    let aliased = Attachment { aliases: vec![name.clone()], ..attachment(rig.resource("default")) };
    container(&mut other).networking = Networking::Networks(vec![aliased]);
    rig.up(&[("web", &rig.launch(&[80])), ("other", &other)]).await;
    assert_eq!(rig.serve("client", &[]).resolve(&name), [rig.listen("other", 80).ip.unwrap()]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn other_ports_and_udp_go_to_the_chosen_instance_and_follow_it() {
    let rig = Rig::new().await;
    rig.up(&[("web", &rig.launch(&[80]))]).await;
    let (one, two) = (rig.serve("one", &[]), rig.serve("two", &[]));
    let (web, other_port) = (service("web"), format!("web:{TCP_PORT}"));
    rig.route(&[rig.listen("web", 80)], AppProtocol::Tcp, two.tcp()).await;
    rig.open_ports("web", &[80], &one).await;
    // One flow that never falls silent, so that only the anchor can make it move.
    let udp = UdpSocket::bind("0.0.0.0:0").unwrap();
    udp.connect((rig.listen("web", 80).ip.unwrap(), UDP_PORT)).unwrap();
    udp.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    let hears = |word: &str| {
        let mut answer = [0; 16];
        udp.send(b"?")
            .and_then(|_| udp.recv(&mut answer))
            .is_ok_and(|count| &answer[..count] == word.as_bytes())
    };
    assert!(!hears("one") && two.call(&other_port).is_empty());

    for (target, word) in [(&one, "one"), (&two, "two")] {
        rig.stacks().forward(&rig.stack, &web, Some(target.address));
        until(|| hears(word)).await;
        assert_eq!([one.call(&other_port), two.call(&other_port)], [word; 2]);
        assert_eq!(one.call("web:80"), "two", "a named port stays with the proxy");
    }
    let mut state = rig.stacks().state();
    assert_eq!(state.borrow().problem, None);
    rig.stacks().forward(&rig.stack, &web, Some("fd00::2".parse().unwrap()));
    let problem =
        soon(state.wait_for(|state| state.problem.is_some())).await.unwrap().problem.clone().unwrap();
    assert!(problem.contains("web reach only its declared TCP ports"), "{problem}");
    assert_eq!([one.call(&other_port), one.call("web:80")], ["", "two"]);
    rig.stacks().forward(&rig.stack, &web, None);
    soon(state.wait_for(|state| state.problem.is_none())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn a_named_port_refuses_calls_until_an_instance_listens_and_then_stays_with_the_proxy() {
    let rig = Rig::new().await;
    rig.up(&[("web", &rig.launch(&[80, 81]))]).await;
    let (instance, key) = (rig.serve("instance", &[]), rig.listen("web", 80));
    rig.route(&[key, rig.listen("web", 81)], AppProtocol::Tcp, instance.tcp()).await;
    let failure = |port| TcpStream::connect((key.ip.unwrap(), port)).err().map(|error| error.kind());
    let refused = Some(ErrorKind::ConnectionRefused);
    assert_eq!([failure(80), failure(81)], [refused; 2], "with no instance");

    rig.stacks().forward(&rig.stack, &service("web"), Some(instance.address));
    until(|| failure(TCP_PORT).is_none()).await;
    assert_eq!([failure(80), failure(81)], [refused; 2], "with one that does not listen yet");

    instance.listen(80);
    until(|| instance.call("web:80") == "instance").await;
    assert_eq!(failure(81), refused, "each port on its own");

    rig.stacks().forward(&rig.stack, &service("web"), None);
    until(|| failure(TCP_PORT) == refused).await;
    assert_eq!((instance.call("web:80").as_str(), failure(81)), ("instance", refused));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn a_call_by_name_gains_no_forwarding_headers() {
    let rig = Rig::new().await;
    rig.up(&[("web", &rig.launch(&[80]))]).await;
    let (key, backend) = (rig.listen("web", 80), TcpListener::bind("127.0.0.1:0").unwrap());
    let instance = rig.serve("instance", &[]);
    rig.route(&[key], AppProtocol::Tcp, instance.tcp()).await;
    rig.open_ports("web", &[80], &instance).await;
    rig.route(&[key], AppProtocol::Http, backend.local_addr().unwrap()).await;
    let mut client = TcpStream::connect((key.ip.unwrap(), 80)).unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: web\r\nX-Forwarded-For: 203.0.113.9\r\n\r\n").unwrap();
    let lines = BufReader::new(backend.accept().unwrap().0).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(head, ["GET / HTTP/1.1", "Host: web", "X-Forwarded-For: 203.0.113.9"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn an_anchor_that_is_killed_stopped_or_removed_returns_to_its_address() {
    let mut rig = Rig::new().await;
    rig.up(&[("web", &rig.launch(&[80]))]).await;
    let (server, key) = (rig.serve("server", &[]), rig.listen("web", 80));
    rig.route(&[key], AppProtocol::Tcp, server.tcp()).await;
    server.listen(80);
    rig.stacks().forward(&rig.stack, &service("web"), Some(server.address));
    let answers = |port| server.call(&format!("{}:{port}", key.ip.unwrap())) == "server";
    for verb in [&["kill"][..], &["stop", "-t", "600"], &["rm", "-f"]] {
        let old = rig.anchor_id("web");
        docker(&[verb, &[&old]].concat());
        until(|| {
            rig.anchor("web").is_some_and(|anchor| anchor["Id"] != old && anchor["State"]["Running"] == true)
        })
        .await;
        until(|| answers(80) && answers(TCP_PORT)).await;
        assert_eq!(server.resolve("web"), [key.ip.unwrap()]);
    }

    // Stopped first, so that the supervisor cannot replace the proxy.
    let helpers = rig.supervisor.helper_pids().await.unwrap();
    let supervisor = rustix::process::Pid::from_raw(helpers[0].cast_signed()).unwrap();
    rustix::process::kill_process(supervisor, rustix::process::Signal::STOP).unwrap();
    while rig.notices.try_recv().is_ok() {}
    helpers.into_iter().rev().for_each(kill);
    while !matches!(soon(rig.notices.recv()).await.unwrap(), Notice::Connected { .. }) {}
    rig.stacks().supervisor_connected();
    soon(rig.stacks().ready(&rig.stack, &rig.launch(&[80]))).await.unwrap();
    assert!(answers(80));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn an_anchor_makes_way_for_a_fixed_address_and_works_on_a_network_that_lets_none_be_chosen() {
    let rig = Rig::new().await;
    let web = rig.launch(&[80]);
    rig.up(&[("web", &web)]).await;
    let std::net::IpAddr::V4(held) = rig.listen("web", 80).ip.unwrap() else { panic!() };
    let mut fixed = rig.launch(&[]);
    let at_held = Attachment { ipv4_address: Some(held), ..attachment(rig.resource("default")) };
    container(&mut fixed).networking = Networking::Networks(vec![at_held]);
    let plain = Resource { external: true, ..rig.resource("plain") };
    docker(&["network", "create", &plain.name]);
    let (mut outside, mut both) = (rig.launch(&[80]), web.clone());
    container(&mut outside).networking = Networking::Networks(vec![attachment(plain.clone())]);
    container(&mut both).networking =
        Networking::Networks(vec![attachment(rig.resource("default")), attachment(plain.clone())]);
    rig.up(&[("web", &both), ("db", &fixed), ("outside", &outside)]).await;

    let db = rig.serve("db", &["--ip", &held.to_string()]);
    assert_eq!(rig.anchor("db"), None);
    docker(&["network", "connect", &plain.name, &db.name]);
    rig.route(&[rig.listen("web", 80), rig.listen("outside", 80)], AppProtocol::Tcp, db.tcp()).await;
    rig.open_ports("web", &[80], &db).await;
    let on_plain = inspect("container", &db.name).unwrap()["NetworkSettings"]["Networks"][&plain.name].take();
    rig.stacks().forward(
        &rig.stack,
        &service("outside"),
        on_plain["IPAddress"].as_str().unwrap().parse().ok(),
    );
    until(|| db.call("outside:80") == "db").await;
    assert_eq!([db.call("web:80"), db.call("outside:80")], ["db"; 2]);
    docker(&["rm", "-f", &db.name]);
    rig.down().await;
    assert!(inspect("network", &plain.name).is_some());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn a_network_that_the_engine_refuses_fails_only_the_launch_that_needs_it() {
    let rig = Rig::new().await;
    let (good, mut bad) = (rig.launch(&[80]), rig.launch(&[80]));
    let broken = Resource {
        settings: json!({"IPAM": {"Config": [{"Subnet": "nonsense"}]}}),
        ..rig.resource("broken")
    };
    container(&mut bad).networking = Networking::Networks(vec![attachment(broken.clone())]);
    rig.provide(&[("web", &bad), ("web", &good)]);
    let why = soon(rig.stacks().ready(&rig.stack, &bad)).await.unwrap_err();
    assert!(why.contains(&broken.name) && why.contains("nonsense"), "{why}");
    soon(rig.stacks().state().wait_for(|state| state.problem.as_ref() == Some(&why))).await.unwrap();

    rig.up(&[("web", &good), ("web", &bad)]).await;
    soon(rig.stacks().state().wait_for(|state| state.problem.is_none())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Docker"]
async fn an_engine_that_is_down_is_waited_for_and_nothing_is_taken_for_gone() {
    let mut rig = Rig::new().await;
    let (link, launch) = (rig.data_dir.root().join("engine.sock"), rig.launch(&[80]));
    std::os::unix::fs::symlink(SOCKET, &link).unwrap();
    let launches = vec![(service("web"), launch.clone().into())];
    rig.stacks().check(&rig.stack, Some(link.clone()), launches, false).await.unwrap();
    rig.up(&[("web", &launch)]).await;
    let (anchor, key) = (rig.anchor_id("web"), rig.listen("web", 80));

    std::fs::remove_file(&link).unwrap();
    rig.restart().await;
    let mut ready = Box::pin(rig.stacks().ready(&rig.stack, &launch));
    let mut state = rig.stacks().state();
    tokio::select! {
        result = &mut ready => panic!("it did not wait: {result:?}"),
        seen = soon(state.wait_for(|state| state.problem.is_some())) => {
            assert!(seen.unwrap().problem.as_ref().unwrap().contains("does not answer"));
        }
    }
    std::os::unix::fs::symlink(SOCKET, &link).unwrap();
    soon(ready).await.unwrap();
    assert_eq!((rig.anchor_id("web"), rig.listen("web", 80)), (anchor, key));
    soon(state.wait_for(|state| state.problem.is_none())).await.unwrap();
}
