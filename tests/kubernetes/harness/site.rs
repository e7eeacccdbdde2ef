//! One test's namespace, and Rollwright installed to watch it.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};

use super::command::Outcome;
use super::{Controller, Policy, Running, Set, Spec, history, text, wait_until};
use crate::cluster::kubelet::Record;
use crate::cluster::{Api, Cluster};

static PLAIN: LazyLock<Arc<Cluster>> =
    LazyLock::new(|| Cluster::start("MaxUnavailableStatefulSet=false").into());
static GATED: LazyLock<Arc<Cluster>> =
    LazyLock::new(|| Cluster::start("MaxUnavailableStatefulSet=true").into());

pub struct Site {
    controller: RefCell<Option<Controller>>,
    pub cluster: Arc<Cluster>,
    pub api: Api,
    pub namespace: String,
    /// Where Rollwright is installed.
    pub home: String,
    pub record: Arc<Mutex<Record>>,
    /// The ServiceAccount's.
    kubeconfig: OnceCell<PathBuf>,
    bystanders: Cell<u32>,
}

impl Site {
    /// With nothing installed.
    pub fn on(cluster: Arc<Cluster>) -> Self {
        let namespace = format!("test-{:08x}", fastrand::u32(..));
        cluster.create_namespace(&namespace);
        Self {
            controller: RefCell::default(),
            api: cluster.api.clone(),
            home: format!("{namespace}-rollwright"),
            record: cluster.kubelet.record(&namespace),
            kubeconfig: OnceCell::new(),
            bystanders: Cell::new(0),
            cluster,
            namespace,
        }
    }

    pub fn bare() -> Self {
        Self::on(PLAIN.clone())
    }

    /// With a controller running.
    pub fn new() -> Self {
        let site = Self::bare();
        site.start();
        site
    }

    /// The same, on a cluster with the feature gate `MaxUnavailableStatefulSet`.
    pub fn gated() -> Self {
        let site = Self::on(GATED.clone());
        site.start();
        site
    }

    /// `rollwright kube`, which knows of no cluster but through this file.
    fn binary(&self, kubeconfig: PathBuf) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rollwright"));
        command.env_clear().env("HOME", self.cluster.folder()).env("KUBECONFIG", kubeconfig).arg("kube");
        command
    }

    /// Applies what `kube manifests` prints with these flags. Nothing here runs its Deployment.
    pub fn install(&self, flags: &[&str]) {
        let mut command = self.binary(self.cluster.kubeconfig());
        let printed =
            Running::start(command.args(["manifests", "--namespace", &self.home]).args(flags)).finish();
        let apply = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
        self.cluster.kubectl(&apply, &printed.exits(0).stdout);
        let (api, kubeconfig) = self.cluster.sign_in(&self.home, "rollwright");
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        let lease = self.lease_path();
        wait_until("the roles are in force", || {
            [&pods, &lease]
                .iter()
                .all(|path| matches!(api.send("GET", path, &Value::Null), Ok((200 | 404, _))))
        });
        self.kubeconfig.set(kubeconfig).unwrap();
    }

    pub fn lease_path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/rollwright", self.home)
    }

    /// A controller of all namespaces, as the ServiceAccount.
    pub fn unconfined_controller(&self) -> Command {
        if self.kubeconfig.get().is_none() {
            self.install(&["--watch-namespace", &self.namespace]);
        }
        let mut command = self.binary(self.kubeconfig.get().unwrap().clone());
        command.args(["controller", "--lease-namespace", &self.home]);
        command
    }

    pub fn controller(&self) -> Command {
        let mut command = self.unconfined_controller();
        command.args(["--namespace", &self.namespace]);
        command
    }

    pub fn start(&self) {
        self.start_as(&mut self.controller());
    }

    pub fn start_as(&self, command: &mut Command) {
        self.controller.borrow_mut().insert(Controller::start(command)).wait_until_ready();
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.controller.take().unwrap();
        self.forget_leader();
    }

    /// Spares the next controller the wait for a dead one's Lease.
    pub fn forget_leader(&self) {
        self.api.send("DELETE", &self.lease_path(), &Value::Null).unwrap();
    }

    /// Starts a verb in this namespace, as the administrator.
    pub fn begin(&self, words: &str) -> Running {
        Running::start(
            self.binary(self.cluster.kubeconfig()).args(words.split(' ')).args(["-n", &self.namespace]),
        )
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Outcome {
        self.begin(words).finish()
    }

    pub fn sets_path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/statefulsets", self.namespace)
    }

    #[track_caller]
    pub fn create(&self, spec: Spec) -> Set<'_> {
        Set::new(self, &self.api.post(&self.sets_path(), &spec.0))
    }

    /// Creates a set that has opted in, and waits until it is idle.
    #[track_caller]
    pub fn settled(&self, spec: Spec) -> Set<'_> {
        let set = self.create(spec);
        set.ends("Done", "v1");
        set.mark();
        set
    }

    /// Rolls another set, so that both controllers have had their chance to do what they should not.
    #[track_caller]
    pub fn let_controllers_work(&self) {
        let name = format!("bystander{}", self.bystanders.replace(self.bystanders.get() + 1));
        let set = self.settled(Spec::new(Policy::Parallel, 1).named(&name).with("monitor", "500ms"));
        set.update("v2");
        set.ends("Done", "v2");
    }

    /// The objects of a core kind, such as `pods`.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let mut list = self.api.get(&format!("/api/v1/namespaces/{}/{kind}", self.namespace));
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// What controllers have asked of the API server. The harness's own requests are left out.
    pub fn requests(&self) -> Vec<Value> {
        let mut requests = self.cluster.requests_from(&self.home);
        requests.retain(|request| request["userAgent"] != "tests");
        requests
    }

    /// Takes a verb on StatefulSets away from the controller, and returns the rules as they were.
    pub fn forbid(&self, verb: &str) -> Value {
        let rules = self.api.get(&self.role_path())["rules"].take();
        let mut fewer = rules.clone();
        for rule in fewer.as_array_mut().unwrap() {
            if rule["resources"].as_array().unwrap().contains(&json!("statefulsets")) {
                rule["verbs"].as_array_mut().unwrap().retain(|allowed| allowed != verb);
            }
        }
        self.set_rules(&fewer);
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{}:rollwright", self.home),
            "resourceAttributes": {"namespace": self.namespace, "group": "apps", "resource": "statefulsets", "verb": verb},
        }});
        wait_until("the verb is forbidden", || {
            self.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"]
                == false
        });
        rules
    }

    pub fn set_rules(&self, rules: &Value) {
        self.api.patch(&self.role_path(), &json!({"rules": rules}));
    }

    fn role_path(&self) -> String {
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/rollwright", self.namespace)
    }

    /// The requests that RBAC refused.
    pub fn refusals(&self) -> Vec<String> {
        let refused = self.requests().into_iter().filter(|request| request["responseStatus"]["code"] == 403);
        refused.map(|request| text(&request["responseStatus"]["message"])).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(record) = self.record.lock()
        {
            eprintln!("{}\nrefused: {:?}", history::tell(&record), self.refusals());
        }
    }
}
