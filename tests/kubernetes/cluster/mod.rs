//! A real etcd, API server and controller manager on loopback, with a fake kubelet.
//!
//! It uses nothing else of the tests, so a benchmark can take it with `#[path]`.

mod api;
pub mod kubelet;
#[allow(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../binary/harness/port.rs"]
mod port;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, iter, thread};

use serde_json::{Value, json};

pub use api::Api;
use kubelet::Kubelet;
pub use port::Port;

/// Starts each line of its input. That ends when our process does, however it dies, and then it cleans up.
const KEEPER: &str = r#"
set -f
while read -r program flags; do
    $program $flags </dev/null >"$program.log" 2>&1 &
    started="$started $!"
done
kill -9 $started
wait
rm -rf "$1"
"#;
const START_LIMIT: Duration = Duration::from_secs(240);

pub struct Cluster {
    /// As the administrator.
    pub api: Api,
    pub kubelet: Kubelet,
    plane: ControlPlane,
}

struct ControlPlane {
    keeper: Child,
    folder: PathBuf,
    /// Of the API server, etcd and etcd's peers.
    ports: [Port; 3],
}

impl Cluster {
    /// `gates` is as for `--feature-gates`.
    pub fn start(gates: &str) -> Self {
        let mut plane = ControlPlane::new();
        let [port, etcd, peers] = plane.ports.each_ref().map(|port| port.number);
        let (etcd, peers) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peers}"));
        let api = plane.write_credentials();
        plane.start(&format!(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        ));
        plane.start(&format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key \
             --service-account-issuer=https://127.0.0.1:{port} --disable-admission-plugins=ServiceAccount \
             --audit-policy-file=audit.json --audit-log-path=audit.log --feature-gates={gates}"
        ));
        plane.wait_until_ready(&api);
        // Its default of 20 requests a second would be shared by all tests.
        plane.start(&format!(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 \
             --controllers=statefulset,garbagecollector,namespace --kube-api-qps=2000 --kube-api-burst=2000 \
             --feature-gates={gates}"
        ));
        Self { kubelet: Kubelet::start(&api), api, plane }
    }

    /// It goes with the cluster.
    pub fn folder(&self) -> &Path {
        &self.plane.folder
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    pub fn create_namespace(&self, name: &str) {
        self.api.post("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }

    /// A client and a kubeconfig with a token of that ServiceAccount.
    pub fn sign_in(&self, namespace: &str, account: &str) -> (Api, PathBuf) {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.api.post(&path, &json!({"spec": {"expirationSeconds": 86_400}}));
        let token = answer["status"]["token"].as_str().unwrap();
        (self.api.with_token(token), self.plane.write_kubeconfig(&format!("{namespace}.{account}"), token))
    }

    /// Runs `kubectl` as the administrator, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let mut command = tool("kubectl");
        command.arg("--kubeconfig").arg(self.kubeconfig()).args(arguments).env("HOME", self.folder());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "kubectl {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// What the ServiceAccounts of a namespace have asked, from the API server's audit log.
    pub fn requests_from(&self, namespace: &str) -> Vec<Value> {
        let log = fs::read(self.folder().join("audit.log")).unwrap_or_default();
        let user = format!("\"username\":\"system:serviceaccount:{namespace}:");
        let log = String::from_utf8_lossy(&log);
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&user));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Looks in `ROLLWRIGHT_KUBE_TOOLS`, or where `scripts/test` installs, before the `PATH`.
fn tool(program: &str) -> Command {
    let installed = || concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/kubernetes/bin").into();
    let tools = std::path::absolute(env::var_os("ROLLWRIGHT_KUBE_TOOLS").unwrap_or_else(installed)).unwrap();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", env::join_paths(iter::once(tools).chain(env::split_paths(&path))).unwrap());
    command
}

impl ControlPlane {
    fn new() -> Self {
        for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"] {
            let found = tool("sh").args(["-c", "command -v \"$0\"", program]).output().unwrap();
            assert!(found.status.success(), "{program} is missing: `scripts/test kubernetes` installs it");
        }
        let folder = tempfile::Builder::new().prefix("rollwright-kube-").tempdir().unwrap().keep();
        let mut keeper = tool("sh");
        keeper.args(["-c", KEEPER, "keeper"]).arg(&folder).current_dir(&folder);
        // In a group of its own, so that it outlives a Ctrl-C.
        keeper.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { keeper: keeper.spawn().unwrap(), folder, ports: [(); 3].map(|()| Port::reserve()) }
    }

    fn start(&mut self, line: &str) {
        writeln!(self.keeper.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.join(name);
        fs::write(&path, text).unwrap();
        path
    }

    fn write_credentials(&self) -> Api {
        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        self.write("tls.crt", &tls.cert.pem());
        self.write("tls.key", &tls.signing_key.serialize_pem());
        let accounts = rcgen::KeyPair::generate().unwrap();
        self.write("sa.key", &accounts.serialize_pem());
        self.write("sa.pub", &accounts.public_key_pem());
        let token: String = iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        self.write("tokens.csv", &format!("{token},admin,admin,system:masters\n"));
        self.write_kubeconfig("admin", &token);
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Request", "userGroups": ["system:serviceaccounts"]}],
        });
        self.write("audit.json", &audit.to_string());
        Api::new(self.ports[0].number, tls.cert.der().clone(), &token)
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let server = format!("https://127.0.0.1:{}", self.ports[0].number);
        let cluster = json!({"server": server, "certificate-authority": self.folder.join("tls.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        self.write(&format!("{name}.kubeconfig"), &config.to_string())
    }

    fn wait_until_ready(&self, api: &Api) {
        let began = Instant::now();
        let log = |name| fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        while !matches!(api.send("GET", "/readyz", &Value::Null), Ok((200, _))) {
            let has_given_up = log("kube-apiserver.log").contains("command failed");
            assert!(
                !has_given_up && began.elapsed() < START_LIMIT,
                "the API server did not start:\n{:.5000}\n{:.20000}",
                log("etcd.log"),
                log("kube-apiserver.log")
            );
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.keeper.wait();
    }
}
