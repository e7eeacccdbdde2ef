//! Restarts, stops, starts and reloads of containers, and why one has ended.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::harness::{SOCKET, Site, docker, web};
use crate::harness::{Load, Service, Setup, wait_until};

#[test]
#[ignore = "needs Docker"]
fn nginx_is_restarted_and_reloaded_in_place_with_no_failed_request() {
    let site = Site::new();
    let configure = |directive: &str| {
        let http = format!("access_log off; server {{ listen 80; location / {{ {directive}; }} }}");
        site.write("nginx.conf", &format!("error_log stderr;\nevents {{}}\nhttp {{ {http} }}\n"));
    };
    site.declare(json!({"configs": {"site": {"file": "nginx.conf"}}}));
    let nginx = Service::container("web", &site.nginx_image()).published(80).replicas(2);
    let nginx = nginx.set("configs", json!([{"source": "site", "target": "/etc/nginx/nginx.conf"}]));
    configure("return 200 'the first and longer page'");
    site.up([nginx.ours("hooks.config_changed", "nginx -s reload").ours("ready.http", "/")]).exits(0);
    let both = ["web.1=v1", "web.2=v1"];
    let (first, load) = (site.runs_only(&both), Load::of_gets(&site));
    let assert_serves = |page: &str| {
        for container in site.runs_only(&both) {
            assert!(container.shell("cat /etc/nginx/nginx.conf").ends_with(&format!("{page}; }} }} }}")));
            wait_until("nginx has taken it up", || container.shell("wget -qO- 127.0.0.1") == page);
        }
    };

    site.run("restart").exits(0).concludes("restarted and ready");
    let restarted = site.runs_only(&both);
    assert!(restarted.iter().all(|new| !first.contains(new)));

    configure("return 200 second");
    site.run("up").exits(0);
    assert_serves("second");
    assert_eq!(site.runs_only(&both), restarted);

    configure("retrun 200 third");
    site.run("up").exits(3).concludes("rolled back").says("config_changed").says("unknown directive");
    assert_serves("second");
    assert_eq!(site.runs_only(&both), restarted);
    assert_eq!(Vec::from_iter(load.finish().bodies), ["second", "the first and longer page"]);

    docker(&["kill", restarted[0].id()]);
    site.wait_for_true_status();
    site.watch("it is replaced", |status| (status.services[0].ready == 2).then_some(()));
    assert_serves("second");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_daemon_that_is_not_root_reloads_mounted_and_copied_files_in_place() {
    let group = Some(fs::metadata(SOCKET).unwrap().gid());
    let site = Site::with(Setup { unprivileged: true, group, ..Setup::default() });
    site.declare(json!({"secrets": {"token": {"file": "token.txt"}}}));
    let secrets =
        json!([{"source": "token", "uid": "70", "mode": 0o400}, {"source": "token", "target": "open"}]);
    let web = web(&site.app_image("v1")).set("user", "70").set("secrets", secrets);
    site.write("token.txt", "open sesame");
    site.up([web.ours("hooks.config_changed", "grep -q barley /run/secrets/token")]).exits(0);
    let container = site.container("web.1");
    let files = || container.shell("cd /run/secrets; ls -A; stat -c '%i %u %a' open token");
    // An open file keeps its number from being given to another.
    container.shell("setsid sleep 9000 < /run/secrets/token > /dev/null 2>&1 &");
    let before = files();

    site.write("token.txt", "barley");
    site.run("up").exits(0);
    assert_eq!(["token", "open"].map(|name| site.get(&format!("/file/run/secrets/{name}"))), ["barley"; 2]);
    assert_eq!((files(), site.container("web.1")), (before, container.clone()));
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_stopped_slot_has_no_container_and_starts_on_the_new_revision() {
    let site = Site::new();
    let v1 = site.app_image("v1");
    let web = |version| web(&v1).replicas(2).app("VERSION", version);
    site.up([web("v1")]).exits(0);
    let load = Load::start(&site);
    site.run("stop web --slots 2").exits(0).concludes("stopped");
    assert_eq!(site.running().len(), 1);
    site.run("status --all").exits(0).says("was stopped on request");
    site.up([web("v2")]).exits(0);
    let updated = site.runs_only(&["web.1=v2"]);
    site.run("start").exits(0);
    let started = site.runs_only(&["web.1=v2", "web.2=v2"]);
    site.run("restart web --slots 2").exits(0);
    let restarted = site.runs_only(&["web.1=v2", "web.2=v2"]);
    assert!(restarted[0] == updated[0] && restarted[1] != started[1], "{restarted:?}");
    load.finish();
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn running_out_of_memory_is_given_as_the_reason() {
    if docker(&["info", "--format", "{{.MemoryLimit}} {{.SwapLimit}}"]) != "true true" {
        return eprintln!("left out: this kernel cannot limit a container's memory");
    }
    let site = Site::new();
    let glutton = Service::container("glutton", &site.app_image("v1")).slow_to_restart();
    let glutton = glutton.set("mem_limit", "16m").set("memswap_limit", "16m").ours("job", true);
    site.up([glutton.set("command", ["tail", "/dev/zero"])]).exits(4).says("glutton.1 ran out of memory");
    let ended = site.instance("it has ended", |instance| instance.ended_at.is_some());
    assert!(ended.reason.as_ref().unwrap().starts_with("ran out of memory after "), "{ended:?}");
    assert_eq!(ended.signal, Some(9));
    site.run("events").exits(0).says("ran out of memory");
    site.finish();
}
