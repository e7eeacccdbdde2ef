//! Containers over `--server ssh://`.

use std::fs;

use serde_json::json;

use super::harness::Site;
use crate::harness::sshd::Sshd;
use crate::harness::{Running, Service};

#[test]
#[ignore = "needs Docker and sshd"]
fn an_image_is_built_on_the_server_s_engine_from_the_caller_s_files() {
    let mut site = Site::new();
    let sshd = Sshd::start(&mut site);
    // The caller has no engine.
    let nowhere = format!("unix://{}/none.sock", site.root.display());
    site.variables.insert("DOCKER_HOST", nowhere);
    site.write("web/Dockerfile", &format!("FROM {}\nCOPY built /built\n", site.app_image("v1")));
    site.write("web/built", "context\n");
    site.write("token", "secret\n");
    site.write("conf/motd", "the caller's\n");
    site.declare(json!({"secrets": {"token": {"file": "./token"}}}));
    let web = Service::container("web", &site.image_name("built:v1")).published(8080);
    site.define([web.set("build", "./web").set("secrets", ["token"]).mount("./conf/motd:/motd:ro")]);
    sshd.run(&site, "up").exits(2).says("a bind mount is a path on the server").says("--server-directory");

    let there = site.root.join("srv");
    fs::create_dir_all(there.join("conf")).unwrap();
    fs::write(there.join("conf/motd"), "the server's\n").unwrap();
    site.variables.insert("ROLLWRIGHT_SERVER_DIRECTORY", there.display().to_string());
    sshd.run(&site, "up").exits(0).says("building");
    assert_eq!(site.get("/"), "v1");
    assert_eq!(site.daemon().engine.unwrap().to_str(), Some("/var/run/docker.sock"));
    let read = sshd.run(&site, "exec web cat /built /run/secrets/token /motd");
    assert_eq!(read.exits(0).stdout, "context\nsecret\nthe server's\n");
    let mut one_off =
        site.command(&["--server", &sshd.url, "run", "--rm", "web", "sh", "-c", "cat - /motd; exit 7"]);
    assert_eq!(
        Running::with_input(&mut one_off, "typed\n").finish().exits(7).stdout,
        "typed\nthe server's\n"
    );
    sshd.run(&site, "cp web:/built fetched").exits(0);
    assert_eq!(fs::read_to_string(site.project.join("fetched")).unwrap(), "context\n");

    fs::write(there.join("conf/motd"), "edited\n").unwrap();
    sshd.run(&site, "plan --exit-code").exits(0).says("drift");
    site.finish();
}
