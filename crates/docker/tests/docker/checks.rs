use model::Millis;
use model::api::{ApiError, ErrorKind};
use model::container::{Image, Networking, Resource};
use model::hook::{Hook, PreStart};
use model::spec::Launch;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

/// The message and the hint.
fn refusal(result: Result<(), ApiError>) -> String {
    let error = result.unwrap_err();
    assert_eq!((error.kind, error.subject.unwrap().service), (ErrorKind::Refused, service("web")));
    format!("{}; {}", error.message, error.hint.unwrap())
}

async fn assert_refused(rig: &Rig, launch: &Launch, words: &[&str]) {
    for dry_run in [true, false] {
        let text = refusal(rig.check(launch, dry_run).await);
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

fn on(rig: &Rig, network: Resource) -> Launch {
    let mut launch = rig.launch(&[]);
    container(&mut launch).networking = Networking::Networks(vec![attachment(network)]);
    launch
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn what_is_missing_is_refused_and_nothing_is_made() {
    let rig = Rig::new().await;
    assert!(rig.owner().is_none());
    let mut launch = rig.launch(&[]);
    container(&mut launch).image.id = Some(format!("sha256:{}", "0".repeat(64)));
    assert_refused(&rig, &launch, &[":first (000000000000) is not on"]).await;
    container(&mut launch).image.id = None;
    rig.check(&launch, true).await.unwrap();

    let outer = Resource { external: true, ..rig.resource("outer") };
    assert_refused(&rig, &on(&rig, outer.clone()), &[&format!("docker network create {}", outer.name)]).await;
    let mut launch = rig.launch(&[]);
    container(&mut launch).mounts = vec![mount(rig.resource("own")), mount(outer.clone())];
    assert_refused(&rig, &launch, &[&format!("docker volume create {}", outer.name)]).await;
    assert_eq!(rig.tags(), [""; 0]);

    docker(&["volume", "create", &outer.name]);
    rig.check(&launch, false).await.unwrap();
    assert_eq!(
        (inspect("volume", &rig.resource("own").name), inspect("network", &rig.resource("default").name)),
        (None, None)
    );
    assert!(rig.stacks().state().borrow().provisioned.is_empty());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_image_of_a_pre_start_step_is_kept_and_only_up_needs_it() {
    let mut rig = Rig::new().await;
    let tools = rig.import("tools");
    let with_step = |id: String| {
        let mut launch = rig.launch(&[]);
        let image = Some(Image { name: "tools".into(), id: Some(id), exposed: Vec::new() });
        launch.hooks.pre_start =
            vec![PreStart { hook: Hook::new(vec![], Millis(1)), image, per_replica: false }];
        launch
    };
    let gone = with_step(format!("sha256:{}", "0".repeat(64)));
    assert_refused(&rig, &gone, &["image tools (000000000000) is not on"]).await;
    rig.stacks().check(&rig.stack, None, vec![(service("web"), gone.into())], false).await.unwrap();
    assert_eq!(rig.tags().len(), 1);
    rig.check(&with_step(tools), false).await.unwrap();
    assert_eq!(rig.tags().len(), 2);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_containers_of_others_are_refused_and_left_alone() {
    let rig = Rig::new().await;
    let (stack, mut launch) = (&rig.stack, rig.launch(&[]));
    docker(&["network", "create", &rig.resource("default").name]);
    let compose = rig.serve("compose", &["--label", &format!("com.docker.compose.project={stack}")]);
    assert_refused(&rig, &launch, &[&compose.name, "docker stop"]).await;
    docker(&["kill", &compose.name]);
    rig.check(&launch, true).await.unwrap();
    container(&mut launch).name = Some(compose.name.clone());
    assert_refused(&rig, &launch, &["container_name", &compose.name]).await;

    let own = rig.serve("own", &rig.own_labels().each_ref().map(String::as_str));
    container(&mut launch).name = Some(own.name);
    rig.check(&launch, true).await.unwrap();

    rig.serve("swarm", &["--label", &format!("com.docker.stack.namespace={stack}")]);
    assert_refused(&rig, &launch, &[&format!("docker stack rm {stack}")]).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_container_of_compose_is_refused_even_when_stopped_unless_an_adoption_takes_it() {
    let rig = Rig::new().await;
    docker(&["network", "create", &rig.resource("default").name]);
    let labels = [format!("project={}", rig.stack), "service=db".into(), "config-hash=1".into()];
    let labels = labels.map(|label| format!("--label=com.docker.compose.{label}"));
    let db = rig.serve("db", &labels.each_ref().map(String::as_str));
    let mut launch = rig.launch(&[]);
    assert_refused(&rig, &launch, &["Docker Compose runs", &db.name, "--adopt"]).await;

    container(&mut launch).name = Some(db.name.clone());
    let found = rig.stacks().survey(&rig.stack, Some(SOCKET.into()), true).await.unwrap();
    let (leaving, launches) = ([found[0].id.clone()], vec![(service("db"), launch.clone().into())]);
    rig.stacks().check_after(&leaving, &rig.stack, Some(SOCKET.into()), launches, true).await.unwrap();
    docker(&["kill", &db.name]);
    assert_refused(&rig, &launch, &["Docker Compose has a stopped", &db.name, "--adopt"]).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_subnet_without_room_for_anchors_and_instances_is_refused_with_the_numbers() {
    let rig = Rig::new().await;
    let check = async |subnet: &str, names: &[&str]| {
        let settings = json!({"IPAM": {"Config": [{"Subnet": subnet}]}});
        let launch = on(&rig, Resource { settings, ..rig.resource("small") });
        let launches = names.iter().map(|name| (service(name), launch.clone().into())).collect();
        rig.stacks().check(&rig.stack, Some(SOCKET.into()), launches, true).await
    };
    check("192.0.2.0/29", &["web", "db"]).await.unwrap();
    let text = refusal(check("192.0.2.0/29", &["web", "db", "cache"]).await);
    assert!(
        text.contains("at least 6 IPv4 addresses, 3 for instances and 3") && text.contains("room for 5"),
        "{text}"
    );
    check("192.0.2.0/28", &["web", "db", "cache"]).await.unwrap();
    check("fd00::/126", &["web", "db", "cache"]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn another_daemon_is_named_by_its_data_folder() {
    let (rig, mut other) = (Rig::new().await, Rig::new().await);
    rig.up(&[("web", &rig.launch(&[]))]).await;
    let its_own = std::mem::replace(&mut other.stack, rig.stack.clone());
    let seen = other.check(&other.launch(&[]), false).await;
    other.stack = its_own;
    assert!(refusal(seen).contains(rig.data_dir.root().to_str().unwrap()));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_network_that_contradicts_the_file_is_refused_with_the_way_out() {
    let rig = Rig::new().await;
    let network = rig.resource("default");
    docker(&["network", "create", &network.name]);
    let way_out = format!("docker network rm {}", network.name);
    for (settings, words) in [
        (json!({"Driver": "macvlan"}), "its driver is bridge"),
        (json!({"Internal": true}), "is not internal"),
        (json!({"IPAM": {"Config": [{"Subnet": "192.0.2.0/24"}]}}), "the file says 192.0.2.0/24"),
    ] {
        assert_refused(&rig, &on(&rig, Resource { settings, ..network.clone() }), &[words, &way_out]).await;
    }
    let settings = json!({"Driver": "bridge", "IPAM": inspect("network", &network.name).unwrap()["IPAM"]});
    rig.check(&on(&rig, Resource { settings, ..network }), true).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn another_engine_is_refused_while_a_stack_is_provisioned_but_another_path_to_the_same_is_not() {
    let rig = Rig::new().await;
    let launch = rig.launch(&[]);
    let check = async |name: &str| {
        let launches = vec![(service("web"), launch.clone().into())];
        rig.stacks().check(&rig.stack, Some(rig.data_dir.root().join(name)), launches, false).await
    };
    assert!(refusal(check("absent.sock").await).contains("does not answer"));
    assert!(rig.owner().is_none());
    rig.check(&launch, false).await.unwrap();
    rig.up(&[("web", &launch)]).await;

    std::os::unix::fs::symlink(SOCKET, rig.data_dir.root().join("same.sock")).unwrap();
    check("same.sock").await.unwrap();
    let other = ipc::listen(&rig.data_dir.root().join("other.sock")).unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = other.accept().await {
            let _ = stream.read(&mut [0; 4096]).await;
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"ID\": \"other\"}").await;
        }
    });
    assert!(refusal(check("other.sock").await).contains("other.sock is another engine"));
    assert_eq!(rig.stacks().connection().borrow().as_ref().unwrap().engine.socket().as_os_str(), SOCKET);
}
