//! Rolls a StatefulSet beside one that only the native controller drives, then measures memory at 500 idle sets.
//!
//! `cargo bench --bench kubernetes` exits 1 if a target is missed. docs/benchmarks.md has the method.

#[allow(dead_code, clippy::unwrap_used, reason = "it is the tests', which use the rest")]
#[path = "../tests/kubernetes/cluster/mod.rs"]
mod cluster;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod common;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, json};

use cluster::Cluster;
use cluster::kubelet::{tag_of, text};
use common::{Result, output, spread, timed};

const PODS: u32 = 10;
const ROUNDS: usize = 15;
const RATIO_TARGET: f64 = 1.5;
const IDLE_SETS: usize = 500;
const IDLE_PODS: u32 = 3;
const RSS_TARGET_MIB: f64 = 50.0;
const PATIENCE: Duration = Duration::from_secs(900);

fn main() -> Result<ExitCode> {
    let cluster = Cluster::start("MaxUnavailableStatefulSet=false");
    let manifests = output(rollwright(&cluster.kubeconfig()).arg("manifests"))?;
    cluster.kubectl(&["apply", "--validate=false", "--filename=-"], &String::from_utf8(manifests)?);
    let (_, kubeconfig) = cluster.sign_in("rollwright", "rollwright");
    let controller = Controller::start(&kubeconfig)?;

    let mut met = true;
    for policy in ["OrderedReady", "Parallel"] {
        met &= compare(&cluster, policy)?;
    }
    let idle = Set { cluster: &cluster, namespace: "idle".to_owned(), is_ours: true };
    cluster.create_namespace(&idle.namespace);
    for index in 0..IDLE_SETS {
        cluster.api.post(&idle.collection(), &idle.manifest(&format!("db{index}"), "Parallel", IDLE_PODS));
    }
    idle.wait_until_at("v0", IDLE_SETS)?;
    let (rss, peak) = (controller.memory_mib("VmRSS:")?, controller.memory_mib("VmHWM:")?);
    println!(
        "memory at {IDLE_SETS} idle sets of {IDLE_PODS} pods: {rss:.1} MiB RSS, at most {peak:.1} on the way \
         (target {RSS_TARGET_MIB})"
    );
    Ok(if met && rss <= RSS_TARGET_MIB { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Takes turns, so that both sides meet the same noise.
fn compare(cluster: &Cluster, policy: &str) -> Result<bool> {
    let (managed, plain) = (Set::create(cluster, policy, true)?, Set::create(cluster, policy, false)?);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        ours.push(timed(|| managed.roll(round))?);
        theirs.push(timed(|| plain.roll(round))?);
    }
    let ([ours_min, ours, ours_max], [native_min, native, native_max]) = (spread(ours), spread(theirs));
    println!(
        "{policy}: rollwright {ours:.0} ms ({ours_min:.0} to {ours_max:.0}), native {native:.0} ms \
         ({native_min:.0} to {native_max:.0}), ratio {:.2} (target {RATIO_TARGET})",
        ours / native
    );
    Ok(ours <= RATIO_TARGET * native)
}

fn rollwright(kubeconfig: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollwright"));
    command.env_clear().env("KUBECONFIG", kubeconfig).arg("kube");
    command
}

struct Controller(Child);

impl Controller {
    fn start(kubeconfig: &Path) -> Result<Self> {
        let mut command = rollwright(kubeconfig);
        command.args(["controller", "--listen", "127.0.0.1:0"]).stderr(Stdio::null());
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Self(command.spawn()?))
    }

    fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)).ok_or("the controller has exited")?;
        Ok(kib.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A set, or many alike, in a namespace of their own.
struct Set<'a> {
    cluster: &'a Cluster,
    namespace: String,
    is_ours: bool,
}

impl<'a> Set<'a> {
    fn create(cluster: &'a Cluster, policy: &str, is_ours: bool) -> Result<Self> {
        let set = Self { cluster, namespace: format!("{}-{is_ours}", policy.to_lowercase()), is_ours };
        cluster.create_namespace(&set.namespace);
        cluster.api.post(&set.collection(), &set.manifest("db", policy, PODS));
        set.wait_until_at("v0", 1)?;
        Ok(set)
    }

    fn collection(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/statefulsets", self.namespace)
    }

    /// About the size of a database's.
    fn manifest(&self, name: &str, policy: &str, replicas: u32) -> Value {
        let env: Vec<_> =
            (0..20).map(|n| json!({"name": format!("OPTION_{n}"), "value": "a value"})).collect();
        let probe = json!({"httpGet": {"path": "/health", "port": 8080}});
        let container = json!({
            "name": "app", "image": "app:v0", "env": env, "ports": [{"containerPort": 8080}],
            "readinessProbe": probe, "livenessProbe": probe,
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        });
        let annotations =
            self.is_ours.then(|| json!({"rollwright/enabled": "true", "rollwright/monitor": "0s"}));
        json!({
            "metadata": {"name": name, "annotations": annotations},
            "spec": {
                "replicas": replicas, "podManagementPolicy": policy, "serviceName": name,
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
            },
        })
    }

    fn roll(&self, round: usize) -> Result<()> {
        let path = "/spec/template/spec/containers/0/image";
        let patch = json!([{"op": "replace", "path": path, "value": format!("app:v{round}")}]);
        self.cluster.api.patch(&format!("{}/db", self.collection()), &patch);
        self.wait_until_at(&format!("v{round}"), 1)
    }

    /// It reads what the kubelet's watch has recorded, which costs the API server nothing.
    fn wait_until_at(&self, tag: &str, count: usize) -> Result<()> {
        let (record, began) = (self.cluster.kubelet.record(&self.namespace), Instant::now());
        let mut arrived = std::collections::BTreeSet::new();
        while arrived.len() < count {
            if began.elapsed() > PATIENCE {
                return Err(
                    format!("{} of {count} in {} reached {tag}", arrived.len(), self.namespace).into()
                );
            }
            std::thread::sleep(Duration::from_millis(1));
            let seen = std::mem::take(&mut record.lock().map_err(|_| "the kubelet has failed")?.sets);
            arrived.extend(
                seen.iter().filter(|set| self.is_at(set, tag)).map(|set| text(&set["metadata"]["name"])),
            );
        }
        Ok(())
    }

    fn is_at(&self, set: &Value, tag: &str) -> bool {
        let (metadata, spec, status) = (&set["metadata"], &set["spec"], &set["status"]);
        let is_parked = spec["updateStrategy"]["rollingUpdate"]["partition"] == i32::MAX;
        tag_of(&spec["template"]) == tag
            && status["observedGeneration"] == metadata["generation"]
            && status["currentRevision"] == status["updateRevision"]
            && status["readyReplicas"] == spec["replicas"]
            && (!self.is_ours || is_parked && metadata["annotations"]["rollwright/state"] == "Done")
    }
}
