//! `kill -9` of the daemon at the commits of a rollout of containers changes nothing about that rollout.
//!
//! Containers are too slow for a rollout per commit. Instead the daemon is killed again and again within
//! one: after every commit, and then after every third, which lets it get work under way in between.
#![cfg(debug_assertions)]

use std::{fs, iter};

use model::api::StackStatus;

use super::harness::{Container, Site, server, web};
use crate::harness::{FOR_EVER, Kills, Load, Service, process};

const STRIDES: [u32; 2] = [1, 3];
/// Even the shortest rollout takes more. A round with fewer has tested nothing.
const FEWEST_COMMITS: usize = 8;

struct Sweep {
    site: Site,
    image: String,
    order: &'static str,
}

impl Sweep {
    fn new(order: &'static str) -> Self {
        let site = Site::new();
        for slot in 1..=2 {
            fs::write(site.control().join(format!("{}.web.{slot}.lock", site.name())), "").unwrap();
        }
        let sweep = Self { image: site.app_image("v0"), site, order };
        sweep.site.up([sweep.web("v0")]).exits(0);
        sweep
    }

    fn web(&self, version: &str) -> Service {
        web(&self.image).app("VERSION", version).replicas(2).order(self.order).slow_to_restart()
    }

    /// Returns what `up` said and the starts that there were, once the slots are on `serving`.
    fn round(&self, stride: u32, web: Service, serving: &str) -> (StackStatus, Vec<String>) {
        let site = &self.site;
        let (started, rollouts, helpers) =
            (site.starts().len(), site.rollout().id.0, site.daemon().helper_pids);
        site.define([web]);
        let kills = Kills::start(site, iter::repeat(stride));
        let outcome = site.run("up --format json");
        site.runs_only(&[1, 2].map(|slot| format!("web.{slot}={serving}")));
        site.wait_for_true_status();
        let (kills, fewest) = (kills.end(), FEWEST_COMMITS / stride as usize);
        assert!((fewest..Kills::MOST).contains(&kills), "{kills} kills in {outcome}");

        let status: StackStatus = outcome.json();
        let rollout = status.rollout.as_ref().unwrap();
        assert_eq!(rollout.id.0, rollouts + 1, "one `up` makes one rollout");
        outcome.exits(rollout.exit_code.unwrap().into());
        assert_eq!(site.daemon_that("the daemon is back", |_| true).helper_pids, helpers);
        self.assert_none_leaked();
        assert!(self.order != "stop-first" || site.starts().iter().all(|start| start.alone));
        (status, site.starts_after(started))
    }

    /// A container may outlast its instance, for its log, but each is one that `status` knows.
    fn assert_none_leaked(&self) {
        self.site.watch("every container is known", |status| {
            let instances = status.services.into_iter().flat_map(|service| service.instances);
            let known: Vec<_> = instances.filter_map(|instance| instance.container_id).collect();
            self.site.containers().iter().all(|found| known.iter().any(|id| id == found.id())).then_some(())
        });
    }

    fn run(order: &'static str, starts_to_go_back: &[u32]) {
        let sweep = Self::new(order);
        let load = Load::start(&sweep.site);
        for stride in STRIDES {
            let (good, bad) = (format!("good{stride}"), format!("bad{stride}"));
            let (status, starts) = sweep.round(stride, sweep.web(&good), &good);
            let rollout = status.rollout.unwrap();
            assert_eq!((rollout.exit_code, rollout.failures), (Some(0), vec![]));
            assert_eq!(starts, [1, 2].map(|slot| format!("web.{slot}={good}")));

            let (status, mut starts) = sweep.round(stride, sweep.web(&bad).app("EXIT@2", 7), &good);
            let rollout = status.rollout.unwrap();
            assert_eq!((rollout.exit_code, rollout.failures.len()), (Some(3), 1), "{rollout:?}");
            assert!(rollout.failures[0].to_string().starts_with("web.2 exited with code 7"), "{rollout:?}");
            let mut back = starts.split_off(2);
            back.sort();
            assert_eq!(starts, [1, 2].map(|slot| format!("web.{slot}={bad}")));
            assert_eq!(
                back,
                Vec::from_iter(starts_to_go_back.iter().map(|slot| format!("web.{slot}={good}")))
            );
            load.assert_no_failure();
        }
        load.finish();
        sweep.site.finish();
    }
}

#[test]
#[ignore = "needs Docker"]
fn good_and_bad_start_first_rollouts_end_the_same_however_often_the_daemon_is_killed() {
    Sweep::run("start-first", &[1]);
}

#[test]
#[ignore = "needs Docker"]
fn good_and_bad_stop_first_rollouts_end_the_same_however_often_the_daemon_is_killed() {
    Sweep::run("stop-first", &[1, 2]);
}

#[test]
#[ignore = "needs Docker"]
fn a_first_deploy_and_a_down_survive_kills_and_an_exit_meanwhile_is_known_with_its_code() {
    let site = Site::new();
    let v1 = site.app_image("v1");
    let all = ["api.1=v1", "cache.1=v1", "web.1=v1"];
    site.define([web(&v1), server("api", &v1).mount("/data"), server("cache", &v1)]);
    site.run("daemon start").exits(0);
    let kills = Kills::start(&site, iter::repeat(1));
    site.run("up --no-wait").exits(0);
    site.run("wait").exits(0);
    let kills = kills.end();
    assert!((FEWEST_COMMITS..Kills::MOST).contains(&kills), "{kills} kills");
    site.wait_for_true_status();
    let (before, load) = (site.runs_only(&all), Load::start(&site));
    assert_eq!(site.starts().len(), 3);

    let daemon = site.freeze_daemon();
    before[0].exit(42);
    assert_eq!(site.get("/call/cache:8080"), "v1");
    process::kill(daemon);
    let ended = site.instance("the exit is known", |instance| instance.ended_at.is_some());
    assert_eq!((ended.container_id.as_deref(), ended.exit_code), (Some(before[0].id()), Some(42)));
    assert_eq!(site.runs_only(&all)[1..], before[1..]);
    assert_eq!(site.get("/call/api:8080"), "v1");
    assert_eq!(site.starts_after(3), ["api.1=v1"]);

    let watched = web(&v1).app("VERSION", "v2").slow_to_restart().update("monitor", FOR_EVER);
    site.define([watched]);
    let up = site.start("up");
    up.wait_for_output("is ready on revision 2");
    load.finish();
    site.run("daemon stop").exits(0);
    let is_new = |found: &Container| found.slot_and_version() == "web.1=v2";
    site.running().into_iter().find(is_new).unwrap().exit(43);
    site.run("daemon start").exits(0);
    up.finish().exits(3).concludes("web.1 exited with code 43");
    assert_eq!(site.runs_only(&all)[2], before[2]);

    // A `down` that is sent again commits again, even with nothing left, so the kills must thin out.
    let _kills = Kills::start(&site, iter::repeat_n(1, 20).chain(1..));
    site.finish();
}
