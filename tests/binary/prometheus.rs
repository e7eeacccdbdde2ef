//! A real Prometheus, which checks ask and which reads our metrics. It scrapes only a server of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use model::api::CheckState;
use model::rollout::RolloutState;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Connection, FOR_EVER, Paced, Port, Running, Sandbox, Service, get, try_waiting, wait_until,
};

/// Serves one page of metrics, until that is taken away.
struct Exporter {
    port: u16,
    page: Arc<Mutex<Option<String>>>,
    thread: Option<JoinHandle<()>>,
}

impl Exporter {
    fn start(page: String) -> Self {
        let (listener, page) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Some(page))));
        let (port, shared) = (listener.local_addr().unwrap().port(), page.clone());
        let thread = thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Some(page) = shared.lock().unwrap().clone() else { return };
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let _ = write!(
                    client,
                    "HTTP/1.0 200 OK\r\ncontent-type: text/plain; version=0.0.4\r\n\r\n{page}"
                );
            }
        });
        Self { port, page, thread: Some(thread) }
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.page.lock().unwrap().take();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
        let _ = self.thread.take().unwrap().join();
    }
}

struct Prometheus {
    server: Option<Running>,
    port: Port,
    exporter: Exporter,
    folder: TempDir,
}

/// The metric `failed_ratio` of each revision of `web`, from the first on.
fn page(ratios: &[f64]) -> String {
    let line =
        |(ratio, revision)| format!("failed_ratio{{of=\"shop/web\",revision=\"{revision}\"}} {ratio}\n");
    ratios.iter().zip(1..).map(line).collect()
}

impl Prometheus {
    fn new(ratios: &[f64]) -> Self {
        let (folder, exporter) = (tempfile::tempdir().unwrap(), Exporter::start(page(ratios)));
        let targets = json!([{"targets": [format!("127.0.0.1:{}", exporter.port)]}]);
        let job = json!({"job_name": "shop", "scrape_interval": "1s", "static_configs": targets});
        fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string())
            .unwrap();
        fs::write(folder.path().join("web.yml"), "{}").unwrap();
        Self { server: None, port: Port::reserve(), exporter, folder }
    }

    /// One that has scraped these.
    fn knowing(ratios: &[f64]) -> Self {
        let mut prometheus = Self::new(ratios);
        prometheus.start();
        wait_until("Prometheus has scraped", || {
            let asked = Connection::open(prometheus.port.number)
                .and_then(|mut server| server.request("GET", "/api/v1/query?query=failed_ratio", ""));
            asked.is_ok_and(|answer| answer.body.contains("shop/web"))
        });
        prometheus
    }

    fn start(&mut self) {
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yml",
            "--web.config.file=web.yml",
            "--storage.tsdb.path=data",
        ]);
        command.arg(format!("--web.listen-address=127.0.0.1:{}", self.port.number)).current_dir(&self.folder);
        self.server.insert(Running::start(&mut command)).wait_for_output("Server is ready");
    }

    fn check(&self, query: &str) -> Value {
        let url = format!("http://127.0.0.1:{}", self.port.number);
        json!({"name": "errors", "interval": "100ms", "prometheus": {"url": url, "query": query, "max": 0.05}})
    }
}

const OF_CANARY: &str = r#"max by (of) (failed_ratio{of="{{stack}}/{{service}}", revision="{{revision}}"})"#;

fn web(version: &str, check: &Value) -> Service {
    Service::web(version).replicas(2).canary(json!({"checks": [check]}))
}

#[track_caller]
fn wait_for_check(sandbox: &Sandbox, state: CheckState) -> String {
    let mut trial = sandbox.trial_that("the check is in that state", |trial| trial.checks[0].state == state);
    trial.checks.remove(0).detail.unwrap()
}

#[test]
#[ignore = "needs Prometheus"]
fn a_bound_that_holds_promotes_and_one_that_breaks_rolls_back() {
    let prometheus = Prometheus::knowing(&[0.5, 0.01, 0.31, 0.02]);
    let check = prometheus.check(OF_CANARY);
    let sandbox = Sandbox::running([web("v1", &check)]);
    sandbox.up([web("v2", &check)]).exits(0);
    assert_eq!(wait_for_check(&sandbox, CheckState::Passed), "0.01 is within the bound of 0.05");
    sandbox.up([web("v3", &check)]).exits(3).concludes("errors").concludes("0.31 is above the bound of 0.05");
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);

    let of = |which| format!("scalar(failed_ratio{{revision='{{{{{which}}}}}'}})");
    let against_baseline = prometheus.check(&format!("{} / {}", of("revision"), of("baseline")));
    sandbox.up([web("v4", &against_baseline)]).exits(3).concludes("2 is above the bound");
}

#[test]
#[ignore = "needs Prometheus"]
fn a_query_that_cannot_work_is_refused_with_its_line_and_nothing_changes() {
    let mut prometheus = Prometheus::knowing(&[0.0]);
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let refused = |check: &Value, cause| {
        sandbox.define([web("v2", check)]);
        for verb in ["plan", "up"] {
            sandbox.run(verb).exits(2).says("the check errors of web").says(cause).says("compose.yaml:");
        }
    };
    let mut unknown = prometheus.check("sum(rate(faild_ratio[1m])) or failed_ratio");
    refused(&unknown, "knows no metric faild_ratio");
    refused(&prometheus.check("sum(failed_ratio"), "parse error");
    refused(&prometheus.check("failed_ratio[1m]"), "a range");

    unknown["prometheus"]["new_metrics"] = json!(["faild_ratio"]);
    sandbox.define([web("v2", &unknown)]);
    sandbox.run("plan").exits(0);
    prometheus.server = None;
    refused(&unknown, "cannot reach Prometheus");
    assert_eq!((sandbox.history().revisions.len(), sandbox.starts().len()), (1, 2));
    // What puts nothing on trial does not depend on the server.
    sandbox.up([web("v1", &unknown).replicas(3)]).exits(0);
}

#[test]
#[ignore = "needs Prometheus"]
fn an_empty_result_never_promotes() {
    let prometheus = Prometheus::knowing(&[0.0]);
    let check = prometheus.check(OF_CANARY);
    let sandbox = Sandbox::running([web("v1", &check)]);
    sandbox
        .up([web("v2", &check).ours("canary.on_no_evidence", "promote")])
        .exits(3)
        .concludes("the result is empty");
    sandbox.settles_on(&["web.1=v1", "web.2=v1"]);
    assert_eq!(sandbox.starts().iter().filter(|start| start.version == "v2").count(), 1);
}

#[test]
#[ignore = "needs Prometheus"]
fn a_server_that_goes_away_is_no_answer_until_it_is_back_and_no_secret_shows() {
    let mut prometheus = Prometheus::knowing(&[0.0, 0.01]);
    let mut check = prometheus.check(OF_CANARY);
    check["prometheus"]["headers"] = json!({"Authorization": "Bearer s3cret"});
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let observed = web("v2", &check).ours("canary.steps", json!([{"observe": FOR_EVER}]));
    sandbox.define([observed.ours("canary.preview.header", "X-Preview: s3cret")]);
    sandbox.run("plan --format json").exits(0).says("x-preview").never_says("s3cret");
    let up = sandbox.start("up");
    wait_for_check(&sandbox, CheckState::Passed);

    prometheus.server = None;
    assert!(wait_for_check(&sandbox, CheckState::NoAnswer).contains("cannot reach Prometheus"));
    assert_eq!(sandbox.rollout().state, RolloutState::Running);
    *prometheus.exporter.page.lock().unwrap() = Some(page(&[0.0, 0.5]));
    prometheus.start();
    up.finish().exits(3).concludes("0.5 is above the bound").never_says("s3cret");

    for verb in ["status --all", "history", "events", "logs"] {
        sandbox.run(&format!("{verb} --format json")).exits(0).never_says("s3cret");
    }
    for name in ["daemon", "supervisor", "proxy"] {
        assert!(!fs::read_to_string(sandbox.data.own_log(name)).unwrap_or_default().contains("s3cret"));
    }
}

/// Makes `NAME.pem` and `NAME.key`.
fn certificate(folder: &Path, name: &str, options: &str) {
    let files = format!("-subj /CN={name} -keyout {name}.key -out {name}.pem");
    let line =
        format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {files} {options}");
    Running::start(Command::new("openssl").args(line.split_whitespace()).current_dir(folder))
        .finish()
        .exits(0);
}

#[test]
#[ignore = "needs Prometheus"]
fn over_https_only_a_server_with_a_trusted_certificate_is_asked() {
    let mut prometheus = Prometheus::new(&[]);
    let folder = prometheus.folder.path().to_owned();
    certificate(&folder, "ca", "");
    certificate(&folder, "roots", "");
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    certificate(&folder, "server", &format!("-CA ca.pem -CAkey ca.key {extensions}"));
    fs::write(folder.join("web.yml"), "tls_server_config: {cert_file: server.pem, key_file: server.key}")
        .unwrap();
    prometheus.start();
    let mut check = prometheus.check("vector(0.04)");
    check["prometheus"]["url"] = format!("https://127.0.0.1:{}", prometheus.port.number).into();

    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("SSL_CERT_FILE", folder.join("roots.pem").display().to_string());
    sandbox.up([web("v1", &check)]).exits(0);
    sandbox.up([web("v2", &check)]).exits(2).says("invalid peer certificate");
    fs::copy(folder.join("ca.pem"), folder.join("roots.pem")).unwrap();
    sandbox.run("up").exits(0);
    assert_eq!(wait_for_check(&sandbox, CheckState::Passed), "0.04 is within the bound of 0.05");
}

const MONITORING: &str = include_str!("../../docs/monitoring.md");

fn block_of_manual(start: &str) -> &'static str {
    let blocks = MONITORING.split("```yaml\n").filter_map(|rest| rest.split("```").next());
    blocks.into_iter().find(|block| block.starts_with(start)).unwrap()
}

impl Prometheus {
    /// Set up as the manual says, with shorter intervals.
    fn scraping(port: u16) -> Self {
        let mut prometheus = Self::new(&[]);
        let config = block_of_manual("rule_files:").replace(":9464", &format!(":{port}"));
        let global = "global: {scrape_interval: 1s, evaluation_interval: 1s}";
        fs::write(prometheus.folder.path().join("prometheus.yml"), format!("{global}\n{config}")).unwrap();
        fs::write(prometheus.folder.path().join("rollwright.rules.yml"), block_of_manual("groups:")).unwrap();
        prometheus.start();
        prometheus
    }

    /// The value of a query's one series.
    fn value(&self, query: &str) -> Option<f64> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer: Value =
            serde_json::from_str(&get(self.port.number, &format!("/api/v1/query?query={encoded}"))).unwrap();
        let series = answer["data"]["result"].as_array().unwrap();
        assert!(series.len() <= 1, "{query}: {answer}");
        series.first()?["value"][1].as_str()?.parse().ok()
    }

    #[track_caller]
    fn comes_to(&self, query: &str, expected: u64) {
        let is_so = try_waiting(|| self.value(query).filter(|value| *value == expected as f64)).is_some();
        assert!(is_so, "{query} is {:?}, and not {expected}", self.value(query));
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn it_scrapes_a_good_and_a_bad_rollout_under_traffic_and_has_the_true_numbers() {
    let sandbox = Sandbox::new();
    let metrics = sandbox.expose();
    let prometheus = Prometheus::scraping(metrics.0.number);
    let web = |version| Service::web(version).replicas(3).canary(json!({}));
    sandbox.up([web("v1").app("WORK_MS", 12)]).exits(0);
    prometheus.comes_to("sum(rollwright_slots_ready)", 3);

    let load = Paced::start(&sandbox, 200);
    sandbox.up([web("v2")]).exits(0);
    sandbox.up([web("v3").app("FAIL_PERCENT", 100).update("monitor", FOR_EVER)]).exits(3);
    let counts = load.finish();
    assert_eq!(Vec::from_iter(counts.failed.keys()), ["500 v3"]);

    let requests = |labels: &str| format!("sum(rollwright_proxy_requests_total{{{labels}}})");
    for (query, expected) in [
        (requests(r#"stack="shop", service="web""#).as_str(), counts.total()),
        (&requests(r#"revision="1", code="2xx""#), counts.answered["v1"]),
        (&requests(r#"revision="2", code="2xx""#), counts.answered["v2"]),
        (&requests(r#"revision="3", code="5xx""#), counts.failures()),
        ("sum(rollwright_proxy_request_duration_seconds_count)", counts.total()),
        (r#"rollwright_proxy_request_duration_seconds_bucket{revision="1", le="0.01"}"#, 0),
        (r#"rollwright_proxy_request_duration_seconds_bucket{revision="1", le="60"}"#, counts.answered["v1"]),
        ("sum(rollwright_proxy_open_connections)", 0),
        (r#"sum(rollwright_rollouts_total{outcome="succeeded"})"#, 2),
        (r#"sum(rollwright_rollouts_total{outcome="rolled_back"})"#, 1),
        ("rollwright_rollout_duration_seconds_count", 3),
        (r#"rollwright_canary_steps_total{result="failed"}"#, 1),
        (r#"rollwright_instance_ends_total{reason="stopped"}"#, 4),
        (r#"rollwright_slots_ready{revision="2"}"#, 3),
        ("rollwright_stack_revision", 2),
        (r#"ALERTS{alertname="RolloutFailed", alertstate="firing", stack="shop"}"#, 1),
        ("count(ALERTS{alertstate=\"firing\"})", 1),
        ("sum(resets(rollwright_proxy_requests_total[1h])) + sum(resets(rollwright_rollouts_total[1h]))", 0),
    ] {
        prometheus.comes_to(query, expected);
    }

    // With a canary and a webhook, the page has every metric.
    let receiver = Port::reserve();
    sandbox.run(&format!("webhook add chat http://127.0.0.1:{}/", receiver.number)).exits(0);
    sandbox.up([web("v4").steps(json!([{"slots": 1, "hold": true}]))]).exits(5);
    for name in block_of_manual("groups:").split("rollwright_").skip(1) {
        let name = name.split(|c: char| !c.is_ascii_lowercase() && c != '_').next().unwrap();
        prometheus.comes_to(&format!("group(rollwright_{name})"), 1);
    }
    let promtool = |words: &str, input: &str| {
        let mut command = Command::new("promtool");
        Running::with_input(command.args(words.split(' ')).current_dir(&prometheus.folder), input).finish()
    };
    promtool("check metrics", &metrics.scrape().0).exits(0);
    promtool("check rules rollwright.rules.yml", "").exits(0).says("9 rules found");

    sandbox.run("down").exits(0);
    prometheus.comes_to(r#"absent({__name__=~"rollwright_.+", stack="shop"})"#, 1);
}
