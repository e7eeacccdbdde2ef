//! The stack that the tests deploy: `web` calls `api` for each request, and `db` keeps data. All run on agents.

use super::lab::{Lab, WEB_PORT};
use crate::harness::Service;

pub const WEB_REPLICAS: u32 = 6;
const API_REPLICAS: u32 = 2;

pub fn on_agents(service: Service) -> Service {
    service.set("deploy.placement.constraints", ["node.role == worker"])
}

pub fn web(version: &str) -> Service {
    let web = Service::worker("web", version).set("ports", [format!("{WEB_PORT}:8080")]);
    // A busy machine must not pass for a slow release.
    let web = web.ours("canary.slow_after", "5m").set("depends_on", ["api"]);
    on_agents(web).replicas(WEB_REPLICAS).app("CALLS", "ROLLWRIGHT_ADDRESS_API")
}

pub fn api(version: &str) -> Service {
    on_agents(Service::server("api", version)).ours("canary.slow_after", "5m").replicas(API_REPLICAS)
}

/// It changes after `web`.
pub fn db(version: &str) -> Service {
    on_agents(Service::worker("db", version)).ours("data", true).set("depends_on", ["web"])
}

impl Lab {
    #[track_caller]
    pub fn deploy(&self) {
        self.laptop.up([web("v1"), api("v1"), db("v1")]).exits(0);
    }

    /// Waits until each slot has exactly one instance alive, and `status` says the same.
    #[track_caller]
    pub fn settles_on(&self, web: &str, api: &str, db: &str) {
        let services = [("api", API_REPLICAS, api), ("db", 1, db), ("web", WEB_REPLICAS, web)];
        let labels = services.into_iter().flat_map(|(name, replicas, version)| {
            (1..=replicas).map(move |slot| format!("{name}.{slot}={version}"))
        });
        self.laptop.settles_on(&labels.collect::<Vec<_>>());
        self.laptop.wait_for_true_status();
        let beside = self.laptop.starts().into_iter().find(|start| start.service == "db" && !start.alone);
        assert_eq!(beside, None, "two instances of a stateful slot were alive");
    }
}
