//! The webhook, which the real API server calls on loopback.

use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::cluster::{Api, Cluster, Port};
use crate::harness::{
    CRASH_LOOPING, PARKED, Policy, Site, Spec, quarks, text, under_both_policies, wait_until,
};

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/rollwright";

/// A cluster has one configuration of that name.
static TURN: Mutex<()> = Mutex::new(());

under_both_policies!(quarks_sets_roll_with_it, a_write_that_resets_the_partition_is_parked_again);

struct Hooked {
    site: Site,
    port: Port,
    _turn: MutexGuard<'static, ()>,
}

impl Hooked {
    fn new() -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let hooked = Self { site: Site::bare(), port: Port::reserve(), _turn };
        hooked.site.install(&["--webhook", "--watch-namespace", &hooked.site.namespace]);
        be_patient(&hooked.site);
        hooked.start();
        hooked
    }

    fn start(&self) {
        self.site.start_as(self.site.controller().args(flags(&self.port)));
        wait_until_called(&self.site);
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        let _ = self.site.api.send("DELETE", CONFIGURATION, &Value::Null);
    }
}

/// On a loaded machine the webhook can miss its 2 s, and the write then goes by.
fn be_patient(site: &Site) {
    site.api
        .patch(CONFIGURATION, &json!([{"op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 30}]));
}

fn flags(port: &Port) -> [String; 2] {
    [
        format!("--webhook-listen=127.0.0.1:{}", port.number),
        format!("--webhook-url=https://127.0.0.1:{}", port.number),
    ]
}

fn state(set: &Value) -> String {
    text(&set["metadata"]["annotations"][quarks("canary-rollout")])
}

fn partition(set: &Value) -> &Value {
    &set["spec"]["updateStrategy"]["rollingUpdate"]["partition"]
}

fn wait_until_called(site: &Site) {
    // Until then it names a Service, which this cluster does not run.
    wait_until("the configuration has the URL", || {
        site.api.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["url"].is_string()
    });
    let (path, probe) =
        (format!("{}?dryRun=All", site.sets_path()), Spec::quarks(Policy::Parallel, 1).named("probe"));
    wait_until("the API server calls the webhook", || !state(&site.api.post(&path, &probe.0)).is_empty());
}

fn quarks_sets_roll_with_it(policy: Policy) {
    let hooked = Hooked::new();
    crate::quarks::update(&hooked.site, policy);
    crate::quarks::broken_canary(&hooked.site, policy);
    crate::quarks::scale_up(&hooked.site, policy);
    crate::quarks::broken_start(&hooked.site, policy);
}

#[test]
#[ignore = "needs Kubernetes"]
fn it_changes_quarks_sets_as_quarks_does_and_refuses_garbage() {
    let hooked = Hooked::new();
    let site = &hooked.site;
    let spec = Spec::quarks(Policy::OrderedReady, 2).field("updateStrategy", json!({"type": "OnDelete"}));
    let created = site.api.post(&format!("{}?dryRun=All", site.sets_path()), &spec.0);
    assert_eq!(state(&created), "CanaryUpscale");
    assert_eq!(
        created["spec"]["updateStrategy"],
        json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}})
    );
    assert!(text(&created["metadata"]["annotations"][quarks("update-start-time")]).parse::<u64>().is_ok());

    let db = site.settled(spec);
    site.let_controllers_work();
    let before = db.get();
    let scaled = site.api.patch(&format!("{}?dryRun=All", db.path()), &json!({"spec": {"replicas": 3}}));
    assert_eq!(scaled["metadata"]["annotations"], before["metadata"]["annotations"]);
    assert_eq!(partition(&scaled), partition(&before));

    let changed = db.update("v2");
    assert_eq!((state(&changed).as_str(), partition(&changed)), ("Pending", &json!(2)));

    let client = &site.api.get(CONFIGURATION)["webhooks"][0]["clientConfig"];
    let authority =
        CertificateDer::from_pem_slice(&BASE64_STANDARD.decode(text(&client["caBundle"])).unwrap());
    let path = format!("/{}", text(&client["url"]).splitn(4, '/').nth(3).unwrap_or_default());
    let webhook = Api::new(hooked.port.number, authority.unwrap(), "none");
    assert_eq!(webhook.send("POST", &path, &json!("garbage")).unwrap().0, 400);
}

fn a_write_that_resets_the_partition_is_parked_again(policy: Policy) {
    let hooked = Hooked::new();
    let db = hooked.site.settled(Spec::new(policy, 3).holding());
    let reset = [("updateStrategy", json!({"type": "RollingUpdate"}))];
    assert_eq!(partition(&db.update_and("v2", &reset)), PARKED);
    db.reaches("Paused");
    assert_eq!(partition(&db.update_and("v2", &reset)), 2);
    hooked.site.run("promote db").exits(0);
    db.ends("Done", "v2");
    assert_eq!(db.events("Warning"), [""; 0]);

    hooked.site.run("release db").exits(0);
    assert_eq!(db.partition(), Some(0));
    assert_eq!(hooked.site.refusals(), [""; 0]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn it_fails_open_and_keeps_its_certificate_across_a_restart() {
    let hooked = Hooked::new();
    let site = &hooked.site;
    let bundle = || site.api.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"].take();
    let (db, before) = (site.settled(Spec::new(Policy::OrderedReady, 3)), bundle());
    site.kill();
    let written = db.update_and(CRASH_LOOPING, &[("updateStrategy/rollingUpdate/partition", json!(0))]);
    assert_eq!(partition(&written), 0);
    db.runs("v1 v1 !crash-looping");
    hooked.start();
    db.warns("partition");
    db.ends("RolledBack", "v1");
    assert_eq!(bundle(), before);
}

/// On a cluster of its own, as this controller would act on the other tests' sets.
#[test]
#[ignore = "needs Kubernetes"]
fn installed_for_the_whole_cluster_it_serves_any_namespace() {
    let (site, port) = (Site::on(Cluster::start("").into()), Port::reserve());
    site.install(&["--webhook"]);
    be_patient(&site);
    site.start_as(site.unconfined_controller().args(flags(&port)));
    wait_until_called(&site);
    let elsewhere = Site::on(site.cluster.clone());
    let db = elsewhere.settled(Spec::new(Policy::OrderedReady, 2));
    let written = db.update_and(CRASH_LOOPING, &[("updateStrategy/rollingUpdate/partition", json!(0))]);
    assert_eq!(partition(&written), PARKED);
    db.ends("RolledBack", "v1");
    db.warns("db-1");
    assert_eq!(site.refusals(), [""; 0]);
}
