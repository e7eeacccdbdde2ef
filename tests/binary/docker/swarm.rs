//! The steps that docs/moving.md gives for Swarm, run as they are written on an engine of the test's own.

use super::harness::{Site, docker};
use crate::harness::{Outcome, PrivateEngine, Running, network, wait_until};
use crate::manual::marks::Stage;
use crate::manual::page::Page;
use crate::manual::scene::{Act, Scene};

const FILE: &str = r#"
version: "3.8"
services:
  db:
    image: ${IMAGE}
    volumes: ["rows:/rows", "${CONTROL}:/control:ro"]
    secrets: [db_password]
    configs: [site]
    networks: [back]
    deploy:
      endpoint_mode: dnsrr
      update_config: {monitor: 100ms}
networks:
  back: {driver: overlay}
volumes:
  rows:
secrets:
  db_password: {external: true}
configs:
  site: {external: true}
"#;

#[track_caller]
fn shell(site: &Site, script: &str) -> Outcome {
    let folders = [site.binary.parent().unwrap().to_owned()].into_iter();
    let path = std::env::join_paths(folders.chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())));
    Running::start(site.command_of("sh", &["-ec", script]).env("PATH", path.unwrap())).finish()
}

/// The page's blocks that are marked as this suite's.
fn steps() -> Vec<String> {
    let page = Page::read("docs/moving.md");
    let scene = Scene::all_of(&page).unwrap().into_iter().find(|scene| scene.stage == Stage::Swarm).unwrap();
    let is_run =
        |line| scene.steps.iter().any(|step| step.place.line == line && matches!(step.act, Act::Run(_)));
    let blocks = page.blocks().filter(|block| block.lines().any(|(place, _)| is_run(place.line)));
    blocks.map(|block| block.text.clone()).collect()
}

#[test]
#[ignore = "needs root and dockerd"]
fn a_stack_leaves_swarm_with_its_volume_its_secret_and_its_config() {
    let steps = steps();
    let [copy, check, switch] = &steps[..] else { panic!("{steps:?}") };

    network::isolate();
    let mut engine = PrivateEngine::start();
    let mut site = Site::new();
    let (image, archive) = (site.app_image("v1"), site.project.join("image.tar"));
    docker(&["save", "--output", archive.to_str().unwrap(), &image]);
    site.variables.insert("DOCKER_HOST", engine.address());
    site.variables.insert("IMAGE", image);
    site.write("compose.yaml", FILE);
    engine.wait_until_up();
    let deploy = r#"docker load --input image.tar
        docker swarm init --advertise-addr 127.0.0.1 --listen-addr 127.0.0.1
        printf 'pass word\n\377' | docker secret create db_password -
        printf 'no newline' | docker config create site -
        docker stack deploy --resolve-image never --compose-file compose.yaml shop"#;
    shell(&site, deploy).exits(0);
    let read = "sh -c 'cat /rows/kept /run/secrets/db_password /site | od -c'";
    let task = "docker exec $(docker ps --quiet --filter label=com.docker.swarm.service.name=shop_db)";
    wait_until("the task runs", || {
        shell(&site, &format!("{task} sh -c 'echo row > /rows/kept'")).status.success()
    });
    let before = shell(&site, &format!("{task} {read}")).exits(0).stdout.clone();
    assert!(before.contains("377"), "{before}");

    site.run("-p shop up").exits(2).says("Swarm runs a stack named shop").says("docker stack rm shop");
    shell(&site, copy).exits(0);
    shell(&site, check).exits(0);
    site.run("-p shop up --adopt").exits(2).says("with service shop_db");
    shell(&site, switch).exits(0).concludes("succeeded");
    assert_eq!(shell(&site, &format!("rollwright -p shop exec db {read}")).exits(0).stdout, before);
    site.run("-p shop eject").exits(2).says("external secret db_password");
    site.run("-p shop down --volumes").exits(0);
}
