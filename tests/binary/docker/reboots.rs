//! Containers after a reboot, and after a prune.

use model::api::{Level, Topic};
use serde_json::json;

use super::harness::{Relay, Site, docker, server, try_docker, web};
use crate::harness::{Service, wait_for, wait_until};

impl Site {
    fn label_filter(&self) -> String {
        format!("label={}={}", docker::labels::STACK, self.name())
    }

    /// Anchors too.
    fn kill_containers(&self) {
        let ids = docker(&["ps", "--quiet", "--filter", &self.label_filter()]);
        // One may end by itself meanwhile.
        let _ = try_docker(&[vec!["kill"], ids.lines().collect()].concat());
        wait_until("no container runs", || {
            docker(&["ps", "--quiet", "--filter", &self.label_filter()]).is_empty()
        });
    }

    /// Of only what is this site's.
    fn prune(&self, kind: &str) {
        docker(&[kind, "prune", "--force", "--filter", &self.label_filter()]);
    }
}

#[test]
#[ignore = "needs Docker"]
fn containers_return_in_order_behind_a_late_engine_and_a_rollout_goes_on() {
    let mut site = Site::new();
    let relay = Relay::start(site.root.join("engine.sock"));
    site.variables.insert("DOCKER_HOST", relay.address());
    let image = site.app_image("v1");
    let stack = |web: Service| {
        let db = server("db", &image).app("GATE", "db");
        [db, web.set("depends_on", json!(["db"]))].map(|service| service.set("restart", "no"))
    };
    site.open_gate("db");
    site.up(stack(web(&image))).exits(0);
    let address = site.get("/resolve/db");

    site.kill_everything();
    site.kill_containers();
    site.boot_in_order(|| ());
    site.runs_only(&["db.1=v1", "web.1=v1"]);
    site.wait_for_true_status();
    assert_eq!([site.get("/call/db:8080"), site.get("/resolve/db")], ["v1".to_owned(), address]);

    site.define(stack(web(&image).app("VERSION", "v2").app("GATE", "v2")));
    site.run("up --no-wait").exits(0);
    site.started("web.1=v2");
    site.power_off();
    site.kill_containers();
    ["container", "network"].into_iter().for_each(|kind| site.prune(kind));
    site.open_gate("v2");
    relay.cut();
    site.boot_in_order(|| {
        site.watch("the rollout waits for the engine", |status| {
            let mut waits = status.rollout?.services.into_iter().flat_map(|service| service.waits);
            waits.any(|wait| wait == model::wait::Wait::Engine).then_some(())
        });
        assert!(site.status().services.iter().all(|service| service.ready == 0));
        relay.mend();
    });
    site.run("wait").exits(0);
    site.runs_only(&["db.1=v1", "web.1=v2"]);
    assert_eq!([site.get("/"), site.get("/call/db:8080")], ["v2", "v1"]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn an_image_that_a_prune_takes_is_reported_if_anything_needs_it() {
    let site = Site::new();
    let [v1, v2, once] = ["v1", "v2", "once"].map(|version| site.app_image(version));
    let job = Service::container("migrate", &once).app("EXIT", 0).ours("job", true);
    site.up([web(&v1), job.clone()]).exits(0);
    site.up([web(&v2), job]).exits(0);
    site.run("status").exits(0).never_says("is gone");
    wait_until("the ended containers are removed", || site.containers().len() == 1);
    docker(&[
        "image",
        "prune",
        "--all",
        "--force",
        "--filter",
        &format!("label=rollwright-test={}", site.name()),
    ]);
    assert!(!try_docker(&["image", "inspect", &once]).status.success());

    // `status` does not wait for a slow engine.
    let warned = wait_for("status warns", || {
        Some(site.run("status")).filter(|outcome| outcome.contains("cannot go back to revision 1"))
    });
    warned.exits(0).says(&v1).never_says(&once);
    let found = site.doctor_finds(Level::Warning);
    assert_eq!(found.iter().filter(|found| found.topic == Topic::Images).count(), 1, "{found:?}");
    site.run("rollback").exits(2).says(&v1);
    site.run("scale web=2").exits(0);
    site.runs_only(&["web.1=v2", "web.2=v2"]);

    // The prune may have left v2 only our tag, and there is no registry. Going back does not run the job.
    site.up([web(&v2), Service::container("migrate", &v2).app("EXIT", 0).ours("job", true)]).exits(0);
    site.run("rollback").exits(0).says("back on revision 2");
    site.finish();
}
