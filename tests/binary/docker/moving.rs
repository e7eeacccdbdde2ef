//! `up --adopt` and `eject`, with the real Docker Compose on the other side.

use jiff::Timestamp;
use model::api::{Ejection, Plan};
use serde_json::json;

use super::harness::{Container, Site, docker, try_docker, web};
use crate::harness::{Connection, FOR_EVER, Port, Service, wait_until};

/// Holds its volume as a database does, and notes it if another has it. It lets go only on its own stop
/// signal, and not while the file `hold` is in the control folder.
const KEEPER: &str = "trap 'touch /tmp/stopping; while [ -e /control/hold ]; do sleep 0.1; done; rm -r /data/held /tmp/up /tmp/stopping; exit 0' USR1
mkdir /data/held || touch /data/clash
touch /tmp/up
sleep 86400 & wait";

/// Compose's anonymous volumes do not bear the site's name. Make it before the site, so that it is dropped after.
#[derive(Default)]
struct Anonymous(Vec<String>);

impl Drop for Anonymous {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| drop(try_docker(&["volume", "rm", "--force", name])));
    }
}

fn keeper(image: &str) -> Service {
    let check =
        json!({"test": ["CMD", "test", "-e", "/tmp/up"], "interval": "500ms", "start_period": FOR_EVER});
    let service = Service::container("keeper", image).set("command", ["sh", "-c", KEEPER]).mount("/data");
    service.set("stop_signal", "SIGUSR1").set("stop_grace_period", FOR_EVER).set("healthcheck", check)
}

fn after(service: Service, dependency: &str) -> Service {
    service.set(&format!("depends_on.{dependency}.condition"), "service_healthy")
}

#[track_caller]
fn serves(site: &Site, version: &str) {
    wait_until(&format!("{version} answers"), || {
        let answer = Connection::open(site.port()).and_then(|mut open| open.request("GET", "/", ""));
        answer.is_ok_and(|answer| answer.body == version)
    });
}

/// All that an adoption changes about a container.
fn condition(containers: &[Container]) -> Vec<String> {
    let paths = ["Id", "Name", "State.Running", "HostConfig.RestartPolicy"];
    containers.iter().map(|container| paths.map(|path| container.at(path).to_string()).join(" ")).collect()
}

#[track_caller]
fn sql(postgres: &Container, query: &str) -> String {
    postgres.shell(&format!("psql --tuples-only --no-align --command \"{query}\""))
}

#[test]
#[ignore = "needs Docker"]
fn a_project_is_adopted_updated_ejected_and_started_by_compose_with_every_row() {
    let mut anonymous = Anonymous::default();
    let site = Site::new();
    let (stack, app) = (site.name(), site.app_image("v1"));
    let db_name = format!("{stack}-postgres");
    let ready = json!({"test": "pg_isready -h 127.0.0.1", "interval": "500ms", "start_period": FOR_EVER});
    let db = Service::container("db", &site.postgres_image("v1")).set("healthcheck", ready);
    let db = db.set("container_name", db_name.as_str()).set("restart", "always");
    let services = |version| {
        let web = after(web(&app), "db").mount("files:/files");
        [db.clone(), keeper(&app).replicas(2), web].map(|service| service.app("VERSION", version))
    };
    site.declare(json!({"volumes": {"files": null}}));
    site.define(services("v1"));
    site.compose("up --detach --wait").exits(0);
    let old = site.composed();
    anonymous.0.extend(old.iter().flat_map(Container::volumes));
    let [old_db, first, second, old_web] = &old[..] else { panic!("{old:?}") };
    sql(old_db, "create table kept as select generate_series(1, 1000) n");
    first.shell("echo first > /data/mark");
    second.shell("echo second > /data/mark");
    old_web.shell("echo upload > /files/mark");

    // None of these changes anything, or leaves a daemon.
    site.run("up").exits(2).says("Docker Compose runs").says("up --adopt");
    site.run("up --adopt db").exits(2).says("keeper is not among those named");
    site.run("up --adopt --paused").exits(2);
    let other = Port::reserve();
    let taken = other.occupy();
    let mut with_taken_port = services("v1");
    with_taken_port[0] = db.clone().set("ports", [format!("127.0.0.1:{}:5432", other.number)]);
    site.define(with_taken_port);
    site.run("up --adopt").exits(2).says(&format!("{}: the port is already in use", other.number));
    drop(taken);
    // As if the file that has the database's volume had been left out, or the volume renamed.
    let mut with_other_data = services("v1");
    with_other_data[1] = Service::container("keeper", &app).replicas(2).mount("files:/data");
    site.define(with_other_data);
    site.run("up --adopt").exits(2).says(&format!("at /data, where keeper would have volume {stack}_files"));
    site.define(services("v1"));
    let planned = site.run("plan --adopt");
    planned
        .exits(0)
        .says(&format!("then {db_name}"))
        .says(&format!("volume {stack}_files, at /files in web"));
    planned.says(&format!("{}, at /data in keeper.2", second.volumes()[0])).never_says("another image");
    assert!(!site.data.root().exists());
    assert_eq!((site.composed(), condition(&site.composed())), (old.clone(), condition(&old)));

    let adopted = site.run("up --adopt");
    adopted.exits(0).concludes("succeeded");
    let stopped = site.composed();
    for container in &stopped {
        let state = ["State.Running", "State.ExitCode", "HostConfig.RestartPolicy.Name"]
            .map(|path| container.at(path));
        assert!(
            state[0] == false && state[1] != 137 && state[2] != "always",
            "{}: {state:?}",
            container.replica()
        );
        adopted.says(&container.text("Name")[1..]);
    }
    let ended = |index: usize| stopped[index].text("State.FinishedAt").parse::<Timestamp>().unwrap();
    assert!(stopped.len() == 4 && ended(3) < ended(0), "web stops before the database");
    let assert_data = |containers: Vec<Container>, rows: &str| {
        let [db, first, second, web] = &containers[..] else { panic!("{containers:?}") };
        assert_eq!(
            (sql(db, "select count(*) from kept"), &db.text("Name")[1..]),
            (rows.into(), db_name.as_str())
        );
        let marks = [first, second].map(|keeper| keeper.shell("cat /data/mark; ls /data"));
        assert_eq!(marks, ["first\nheld\nmark", "second\nheld\nmark"]);
        assert_eq!(web.shell("cat /files/mark; nc -z db 5432 || nc db 5432 </dev/null"), "upload");
    };
    assert_data(site.running(), "1000");
    assert_eq!(site.get("/"), "v1");
    site.run("up --adopt").exits(0).concludes("nothing to do");

    sql(&site.container("db.1"), "insert into kept select generate_series(1, 500)");
    site.up(services("v2")).exits(0);
    assert_eq!(site.get("/"), "v2");
    assert_data(site.running(), "1500");

    site.run("eject").exits(0).concludes(&format!("docker compose -p {stack} up -d"));
    assert_eq!(site.containers(), []);
    site.compose("up --detach --wait").exits(0);
    serves(&site, "v2");
    assert_data(site.composed(), "1500");
    assert_eq!(site.composed()[0].at("HostConfig.RestartPolicy.Name"), "always");
    site.run("down --volumes").exits(1).says("every volume is kept");
    assert_data(site.composed(), "1500");
    site.compose("down").exits(0);
    site.finish();
    for name in &anonymous.0 {
        try_docker(&["volume", "inspect", name]).exits(1);
    }
}

#[cfg(debug_assertions)]
#[test]
#[ignore = "needs Docker"]
fn an_adoption_that_fails_or_is_ended_leaves_compose_serving_whenever_the_daemon_is_killed() {
    use crate::harness::Kills;

    let mut anonymous = Anonymous::default();
    let site = Site::new();
    let (stack, app) = (site.name(), site.app_image("v1"));
    let front =
        after(web(&app), "keeper").set("container_name", format!("{stack}-front")).set("restart", "always");
    let [idle, orphan] = ["idle", "orphan"].map(|name| Service::container(name, &app));
    // The data is Compose's again, so no hook may clear it away.
    let store = keeper(&app).ours("hooks.remove", json!(["rm", "/data/mark"]));
    site.define([store.clone(), front.clone(), idle, orphan.set("restart", "on-failure:3")]);
    site.compose("up --detach --wait").exits(0);
    site.compose("kill idle").exits(0);
    wait_until("idle has stopped", || !site.composed()[0].is_running());
    let old = site.composed();
    anonymous.0.extend(old.iter().flat_map(Container::volumes));
    let old_keeper = &old[1];
    old_keeper.shell("touch /data/mark");
    let assert_as_before = || {
        assert_eq!(condition(&site.composed()), condition(&old));
        serves(&site, "v1");
        assert_eq!(old_keeper.shell("ls /data"), "held\nmark");
        let ours = format!("label=rollwright.stack={stack}");
        assert_eq!(docker(&["ps", "--quiet", "--filter", &ours]), "");
    };

    // Even with `pause`: there is nothing of ours to pause on.
    site.define([store.clone(), front.clone().app("EXIT", 7).update("failure_action", "pause")]);
    site.run("daemon start").exits(0);
    site.run("up").exits(2).says("up --adopt");
    site.run("up --adopt").exits(2).says("orphan is not in the file").says("--remove-orphans");
    assert_eq!(site.composed(), old);
    let kills = Kills::start(&site, std::iter::repeat(1));
    let failed = site.run("up --adopt --remove-orphans");
    let kills = kills.end();
    assert!((12..Kills::MOST).contains(&kills), "{kills} kills in {failed}");
    failed.exits(3).concludes("rolled back to Docker Compose: web.1 exited with code 7");
    failed.concludes("Compose's 3 containers run again");
    assert_as_before();

    // Aborted while a container of Compose's is stopping, and the daemon that asked for that is gone.
    site.define([store, front.app("GATE", "never")]);
    site.write("../control/hold", "");
    let up = site.start("up --adopt --remove-orphans");
    wait_until("the keeper is stopping", || old_keeper.shell("ls /tmp").contains("stopping"));
    site.kill_daemon();
    site.run("pause").exits(2).says("being adopted");
    site.run("abort").exits(0).says("going back to Docker Compose");
    assert_eq!(site.containers(), []);
    std::fs::remove_file(site.control().join("hold")).unwrap();
    up.finish().exits(6).concludes("aborted: Compose's 3 containers run again");
    assert_as_before();

    // Taken down when ours run, after another `up` has taken the first one's place.
    let up = site.start("up --adopt --remove-orphans");
    site.container("web.1");
    site.run("up --force-recreate --no-deps --no-wait web").exits(0);
    up.finish().exits(6).concludes("superseded");
    site.run("down --volumes").exits(1).says("every volume is kept");
    assert_as_before();
    site.compose("down --volumes --remove-orphans").exits(0);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_stack_that_was_never_adopted_is_ejected_and_taken_back_when_compose_cannot_start_it() {
    let site = Site::new();
    let app = site.app_image("v1");
    let front = after(web(&app), "keeper");
    site.declare(json!({"networks": {"default": {"driver": "overlay"}}}));
    site.define([keeper(&app).replicas(2), web(&app).replicas(2), Service::worker("cron", "v1")]);
    site.run("up --adopt").exits(0).says("nothing to adopt");
    site.container("keeper.2").shell("echo kept > /data/mark");
    // Compose goes by the file, so the slot that is scaled away is handed over too.
    site.run("scale keeper=1").exits(0);
    let running = site.running();
    site.run("eject")
        .exits(2)
        .says("cron is a process")
        .says("web has 2 replicas on port")
        .says("web is on the overlay network default")
        .says("--force");
    let foreseen: Ejection = site.run("eject --dry-run --format json").exits(0).json();
    assert_eq!((foreseen.ejected, foreseen.obstacles.len(), foreseen.volumes.len()), (false, 4, 2));
    assert_eq!((site.running(), site.composed()), (running, vec![]));

    site.run("eject --force").exits(0).says("cron is a process");
    site.run("status").exits(2);
    site.declare(json!({"networks": {"default": {"driver": "bridge"}}}));
    site.define([keeper(&app).replicas(2), front.clone().set("command", ["/bin/missing"])]);
    site.compose("up --detach").exits(1);
    let composed = site.composed();
    assert_eq!(composed[1].shell("cat /data/mark"), "kept");
    site.compose("stop").exits(0);
    docker(&["rm", composed[0].text("Id")]);

    site.up([keeper(&app), front.clone()]).exits(2).says("has a stopped project").says("up --adopt");
    let plan: Plan = site.run("plan --adopt --format json").exits(0).json();
    let [reused] = &plan.adoption.unwrap().volumes[..] else { panic!("one volume is reused") };
    assert_eq!((reused.slot, &reused.name), (foreseen.volumes[0].slot, &foreseen.volumes[1].name));
    // A one-off has the volumes too, and must not keep an adoption from going back.
    site.define([keeper(&app), front.app("GATE", "never")]);
    let up = site.start("up --adopt");
    site.container("web.1");
    site.run("run --detach --no-deps web").exits(0);
    site.run("abort").exits(0);
    up.finish().exits(6).concludes("Compose's containers are stopped, as they were");

    site.define([keeper(&app), web(&app)]);
    site.run("up --adopt").exits(0);
    // The second slot's volume is the first's now, and they must not both have it.
    site.run("scale keeper=2").exits(0);
    let found = ["keeper.1", "keeper.2"].map(|slot| site.container(slot).shell("ls /data"));
    assert_eq!(found, ["held\nmark", "held"]);
    site.run("eject --dry-run").exits(0).says("keeper is scaled to 2 and the file asks for 1");
    // The old containers go with the volumes, and the network is Compose's.
    site.finish_keeping(&[&format!("{}_default", site.name())]);
}
