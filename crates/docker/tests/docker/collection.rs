use std::time::Duration;

use model::StackName;
use model::container::{Networking, Resource};
use model::node::Provision;
use model::spec::{Completion, Launch};
use rollwright_docker::labels;

use crate::rig::*;

fn short(id: &str) -> &str {
    &id["sha256:".len()..][..12]
}

/// With no network, so with no anchor.
fn running(rig: &Rig, image: &str) -> Launch {
    let mut launch = rig.launch(&[]);
    container(&mut launch).image.id = Some(image.to_owned());
    container(&mut launch).networking = Networking::None;
    launch
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn an_image_has_our_tag_for_as_long_as_it_is_provided_or_newly_checked() {
    let mut rig = Rig::new().await;
    let (first, second, third) = (rig.image.clone(), rig.import("second"), rig.import("third"));
    let [one, two, three] = [&first, &second, &third].map(|image| running(&rig, image));
    rig.check(&one, true).await.unwrap();
    assert_eq!(rig.tags(), [""; 0]);
    for launch in [&one, &two] {
        rig.check(launch, false).await.unwrap();
    }
    rig.up(&[("web", &two), ("web", &one)]).await;
    docker(&["rmi", &format!("{}:first", rig.stack)]);
    assert!(inspect("image", &first).is_some(), "our tag keeps it");

    rig.check(&three, false).await.unwrap();
    rig.up(&[("web", &two)]).await;
    until(|| inspect("image", &first).is_none()).await;
    rig.down().await;
    assert_eq!(rig.tags(), [short(&third)], "a revision may yet come of the last check");

    rig.reopen(Duration::from_millis(1)).await;
    until(|| rig.tags().is_empty()).await;
    assert!(inspect("image", &second).is_some() && inspect("image", &third).is_some());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn volumes_stay_until_they_are_deleted_and_external_ones_stay_even_then() {
    let mut rig = Rig::new().await;
    let [made, found, turned, slot] = ["made", "found", "turned", "slot"].map(|key| rig.resource(key));
    let outer = Resource { external: true, ..rig.resource("outer") };
    for volume in [&found, &outer] {
        docker(&["volume", "create", &volume.name]);
    }
    let mut first = running(&rig, &rig.image);
    container(&mut first).mounts =
        [&made, &found, &turned, &outer].map(|volume| mount(volume.clone())).into();
    rig.up(&[("web", &first)]).await;
    rig.stacks().ensure_volume(&rig.stack, &slot.name, &slot).await.unwrap();
    let labels = inspect("volume", &made.name).unwrap()["Labels"].take();
    assert_eq!(
        [&labels["com.docker.compose.project"], &labels["com.docker.compose.volume"]],
        [rig.stack.as_str(), "made"]
    );

    let mut second = first.clone();
    container(&mut second).mounts = vec![mount(Resource { external: true, ..turned.clone() })];
    rig.up(&[("web", &second), ("web", &first)]).await;
    rig.stacks().ready(&rig.stack, &first).await.unwrap();
    rig.down().await;
    let exist =
        || [&made, &found, &slot, &turned, &outer].map(|volume| inspect("volume", &volume.name).is_some());
    assert_eq!(exist(), [true; 5]);

    rig.restart().await;
    let user = format!("{}-user", rig.stack);
    docker(&["create", "--name", &user, "--volume", &format!("{}:/data", found.name), &rig.image, "/none"]);
    assert!(rig.stacks().delete_volumes(&rig.stack).await.unwrap_err().contains(&user));
    assert_eq!(exist(), [false, true, false, true, true]);
    docker(&["rm", &user]);
    rig.stacks().delete_volumes(&rig.stack).await.unwrap();
    assert_eq!(exist(), [false, false, false, true, true]);
}

fn left_by(rig: &Rig) -> String {
    let owner = rig.owner().unwrap();
    let filter = format!("--filter=label={}={owner}", labels::OWNER);
    let images = docker(&["images", "--format={{.Repository}}"]);
    let images: String = images.lines().filter(|name| name.contains(&owner)).collect();
    [docker(&["ps", "-aq", &filter]), docker(&["network", "ls", "-q", &filter]), images].concat()
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn an_empty_provision_leaves_nothing_once_our_own_containers_have_gone() {
    let rig = Rig::new().await;
    let launch = rig.launch(&[80]);
    rig.check(&launch, false).await.unwrap();
    rig.up(&[("web", &launch), ("db", &launch)]).await;
    let labels = inspect("network", &rig.resource("default").name).unwrap()["Labels"].take();
    assert_eq!(
        [&labels["com.docker.compose.project"], &labels["com.docker.compose.network"]],
        [rig.stack.as_str(), "default"]
    );
    let own = rig.serve("own", &rig.own_labels().each_ref().map(String::as_str));

    rig.provide(&[]);
    until(|| rig.anchor("web").is_none() && rig.anchor("db").is_none()).await;
    assert!(rig.stacks().state().borrow().provisioned.contains(&rig.stack));
    docker(&["rm", "-f", &own.name]);
    rig.down().await;
    assert_eq!(left_by(&rig), "");
    assert!(!rig.data_dir.root().join("anchors").exists());
    assert_eq!(*rig.stacks().state().borrow(), Default::default());
    let supervisor = rig.supervisor.helper_pids().await.unwrap()[0];
    rig.supervisor.detach().await.unwrap();
    assert!(std::fs::read_link(format!("/proc/{supervisor}/exe")).is_err(), "it holds nothing, so it ends");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_network_that_another_container_uses_is_left_to_it() {
    let rig = Rig::new().await;
    rig.up(&[("web", &rig.launch(&[]))]).await;
    rig.serve("guest", &[]);
    rig.down().await;
    assert!(inspect("network", &rig.resource("default").name).is_some());
    assert_eq!(rig.stacks().state().borrow().problem, None);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_network_that_another_stack_names_stays_though_no_container_is_on_it() {
    let rig = Rig::new().await;
    let mut job = Launch { completion: Completion::Required, ..rig.launch(&[]) };
    rig.up(&[("job", &job)]).await;
    let network = Resource { external: true, ..rig.resource("default") };
    container(&mut job).networking = Networking::Networks(vec![attachment(network.clone())]);
    let other: StackName = format!("{}-other", rig.stack).parse().unwrap();
    let services = [(service("job"), vec![job.clone().into()])].into();
    rig.stacks().provide(Provision { services, ..Provision::nothing(other.clone()) });
    soon(rig.stacks().ready(&other, &job)).await.unwrap();

    rig.provide(&[]);
    soon(rig.stacks().state().wait_for(|state| !state.provisioned.contains(&rig.stack))).await.unwrap();
    assert!(inspect("network", &network.name).is_some());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn work_that_is_cut_off_again_and_again_is_finished_all_the_same() {
    let mut rig = Rig::new().await;
    let launch = rig.launch(&[80]);
    for provision in [&[("web", &launch), ("db", &launch)][..], &[]] {
        // The pauses are not waits: they pick the moments at which the work is cut off.
        for milliseconds in [5, 10, 20, 40, 60, 80, 120, 160, 240, 320] {
            rig.provide(provision);
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            rig.restart().await;
        }
        if provision.is_empty() {
            rig.down().await;
        } else {
            rig.up(provision).await;
            let client = rig.serve("client", &[]);
            assert_eq!(client.resolve("db"), [rig.listen("db", 80).ip.unwrap()]);
            docker(&["rm", "-f", &client.name]);
        }
    }
    assert_eq!(left_by(&rig), "");
}
