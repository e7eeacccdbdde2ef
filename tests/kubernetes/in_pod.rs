//! The controller as its Deployment runs it: with a pod's service account, and probed for its health.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Controller, Policy, Site, Spec, text, wait_until};

/// Puts the folder `$0` where a pod has its service account, in a mount namespace of the process's own.
const AS_A_POD: &str = r#"
account=/var/run/secrets/kubernetes.io/serviceaccount
cd "$0" && mount -t tmpfs tmpfs /var/run && mkdir -p $account && cp ./* $account && exec "$@"
"#;

fn start_as_a_pod(site: &Site) -> Controller {
    let kubeconfig = fs::read(site.cluster.sign_in(&site.home, "rollwright").1).unwrap();
    let kubeconfig: Value = serde_json::from_slice(&kubeconfig).unwrap();
    let (cluster, folder) = (&kubeconfig["clusters"][0]["cluster"], site.cluster.folder().join(&site.home));
    fs::create_dir(&folder).unwrap();
    fs::copy(text(&cluster["certificate-authority"]), folder.join("ca.crt")).unwrap();
    fs::write(folder.join("token"), text(&kubeconfig["users"][0]["user"]["token"])).unwrap();
    fs::write(folder.join("namespace"), &site.home).unwrap();
    let mut command = Command::new("unshare");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &folder);
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", text(&cluster["server"]).rsplit(':').next().unwrap());
    command.args(["-rm", "sh", "-c", AS_A_POD]).arg(&folder).arg(env!("CARGO_BIN_EXE_rollwright"));
    Controller::start(command.args(["kube", "controller", "--namespace", &site.namespace]))
}

#[test]
#[ignore = "needs Kubernetes"]
fn it_signs_in_as_its_pod_and_is_alive_but_not_ready_while_it_cannot_watch() {
    let site = Site::bare();
    site.install(&["--watch-namespace", &site.namespace]);
    let rules = site.forbid("list");
    let mut controller = start_as_a_pod(&site);
    wait_until("it has been refused", || {
        assert!(controller.is_running(), "the controller has exited");
        !site.refusals().is_empty()
    });
    assert_eq!((controller.page("/healthz").as_deref(), controller.page("/readyz")), (Some("ok\n"), None));

    site.set_rules(&rules);
    controller.wait_until_ready();
    assert!(site.api.get(&site.lease_path())["spec"]["holderIdentity"].is_string());
    let db = site.settled(Spec::new(Policy::OrderedReady, 1));
    db.update("v2");
    db.ends("Done", "v2");
    controller.stop();
}
