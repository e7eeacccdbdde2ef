//! Rolls ten containers with Rollwright and with Swarm, in turns, on an engine of its own.
//!
//! `cargo bench --bench containers` exits 1 if the target is missed. It needs root, `dockerd` and a static
//! `busybox`. docs/benchmarks.md has the method.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BENCH_ROUNDS` | Rolls for each side and order. The default is 3. |
//! | `BENCH_BINARY` | The Rollwright to measure, in place of the one that Cargo built. |
//! | `BENCH_ONLY` | `swarm` or `rollwright`: measures only that side. |

#[path = "../common/mod.rs"]
mod common;
mod engine;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use serde_json::{Value, json};

use common::{Result, compile_app, output, spread, timed};
use engine::{Engine, wait_until};

const REPLICAS: usize = 10;
const ROUNDS: usize = 3;
const TARGET_RATIO: f64 = 3.0;
const IMAGE: &str = "bench-app";
const HEALTHCHECK: &str = "/bin/busybox wget -q -O /dev/null http://127.0.0.1:8080/health";

/// A deployer of the service `web`. Each call returns once it has taken effect.
trait Side {
    fn name(&self) -> &'static str;
    fn deploy(&self, order: &str) -> Result<()>;
    /// To `APP_VERSION=2`, the last monitor period included.
    fn roll(&self, order: &str) -> Result<()>;
    fn remove(&self) -> Result<()>;
}

fn main() -> Result<ExitCode> {
    let rounds = env::var("BENCH_ROUNDS").map_or(Ok(ROUNDS), |text| text.parse().map(NonZeroUsize::get));
    let rounds = rounds.map_err(|cause| format!("BENCH_ROUNDS: {cause}"))?;
    let binary = env::var_os("BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rollwright").into());
    let binary = fs::canonicalize(binary).map_err(|cause| format!("BENCH_BINARY: {cause}"))?;
    let only = env::var("BENCH_ONLY").ok();
    if only.as_deref().is_some_and(|only| !["rollwright", "swarm"].contains(&only)) {
        return Err("BENCH_ONLY: write `rollwright` or `swarm`".into());
    }

    let engine = Engine::start()?;
    make_image(&engine)?;
    let (ours, theirs) = (Rollwright { engine: &engine, binary }, Swarm::init(&engine)?);
    let mut sides: Vec<&dyn Side> = vec![&ours, &theirs];
    sides.retain(|side| only.as_deref().is_none_or(|only| only == side.name()));
    let mut met = true;
    for order in ["start-first", "stop-first"] {
        met &= compare(&engine, &sides, order, rounds)?;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Takes turns, so that both sides meet the same noise.
fn compare(engine: &Engine, sides: &[&dyn Side], order: &str, rounds: usize) -> Result<bool> {
    let mut times = vec![Vec::new(); sides.len()];
    for round in 1..=rounds {
        for (side, times) in sides.iter().zip(&mut times) {
            let seconds = turn(engine, *side, order)? / 1000.0;
            eprintln!("{order}, round {round} of {rounds}: {} {seconds:.2} s", side.name());
            times.push(seconds);
        }
    }
    let spreads: Vec<_> = times.into_iter().map(spread).collect();
    let figure = |(side, [least, median, most]): (&&dyn Side, &[f64; 3])| {
        format!("{} {median:.2} s ({least:.2} to {most:.2})", side.name())
    };
    let figures = Vec::from_iter(sides.iter().zip(&spreads).map(figure)).join(", ");
    let [[_, ours, _], [_, theirs, _]] = spreads[..] else {
        println!("{order}: {figures}");
        return Ok(true);
    };
    println!("{order}: {figures}, ratio {:.2} (target {TARGET_RATIO})", theirs / ours);
    Ok(theirs / ours >= TARGET_RATIO)
}

/// A side has the engine to itself: the other's healthchecks would take most of a core.
fn turn(engine: &Engine, side: &dyn Side, order: &str) -> Result<f64> {
    side.deploy(order)?;
    let time = timed(|| side.roll(order))?;
    let mut rolled = 0;
    for container in engine.list("/containers/json")? {
        let id = container["Id"].as_str().ok_or("a container has no id")?;
        let variables = engine.get(&format!("/containers/{id}/json"))?["Config"]["Env"].take();
        rolled += usize::from(variables.as_array().is_some_and(|all| all.contains(&"APP_VERSION=2".into())));
    }
    if rolled != REPLICAS {
        return Err(format!("{} left {rolled} of {REPLICAS} on the new version", side.name()).into());
    }
    side.remove()?;
    wait_until("no container is left", || Ok(engine.list("/containers/json?all=1")?.is_empty()))?;
    Ok(time)
}

fn make_image(engine: &Engine) -> Result<()> {
    let root = engine.folder().join("image");
    fs::create_dir_all(root.join("bin"))?;
    fs::create_dir(root.join("control"))?;
    compile_app(&root.join("app"), &["-Ctarget-feature=+crt-static", "-Cstrip=symbols"])?;
    let path = env::var_os("PATH").unwrap_or_default();
    let busybox = env::split_paths(&path).map(|folder| folder.join("busybox")).find(|file| file.is_file());
    fs::copy(busybox.ok_or("busybox is not in PATH")?, root.join("bin/busybox"))?;
    std::os::unix::fs::symlink("busybox", root.join("bin/sh"))?;
    output(Command::new("tar").current_dir(&root).args(["-cf", "../image.tar", "."]))?;
    engine.docker(&format!("import image.tar {IMAGE}"))
}

struct Rollwright<'a> {
    engine: &'a Engine,
    binary: PathBuf,
}

impl Rollwright<'_> {
    fn run(&self, arguments: &[&str]) -> Result<()> {
        let mut command = self.engine.command(&self.binary);
        output(command.args(["-p", "bench", "--data-dir", "state"]).args(arguments)).map(drop)
    }

    fn up(&self, order: &str, version: &str) -> Result<()> {
        let file = json!({"services": {"web": {
            "image": IMAGE,
            "command": ["/app", "/control"],
            // As pid 1 the app would ignore SIGTERM.
            "init": true,
            "environment": {"PORT": "8080", "APP_VERSION": version},
            "expose": ["8080"],
            "healthcheck": {"test": HEALTHCHECK, "interval": "1s"},
            "deploy": {
                "replicas": REPLICAS,
                "update_config": {"parallelism": 1, "order": order, "monitor": "1s"},
            },
            "x-rollwright": {"canary": false},
        }}});
        fs::write(self.engine.folder().join("compose.yaml"), file.to_string())?;
        self.run(&["up"])
    }
}

impl Side for Rollwright<'_> {
    fn name(&self) -> &'static str {
        "rollwright"
    }

    fn deploy(&self, order: &str) -> Result<()> {
        self.up(order, "1")
    }

    fn roll(&self, order: &str) -> Result<()> {
        self.up(order, "2")
    }

    fn remove(&self) -> Result<()> {
        self.run(&["down"])
    }
}

impl Drop for Rollwright<'_> {
    fn drop(&mut self) {
        for arguments in [&["down"][..], &["daemon", "stop"]] {
            if let Err(error) = self.run(arguments) {
                eprintln!("cannot clean up: {error}");
            }
        }
    }
}

/// Its service is on the default bridge, with no overlay network or virtual address to keep up.
struct Swarm<'a>(&'a Engine);

impl<'a> Swarm<'a> {
    fn init(engine: &'a Engine) -> Result<Self> {
        engine.docker("swarm init --advertise-addr 127.0.0.1 --listen-addr 127.0.0.1")?;
        Ok(Self(engine))
    }
}

impl Side for Swarm<'_> {
    fn name(&self) -> &'static str {
        "swarm"
    }

    fn deploy(&self, order: &str) -> Result<()> {
        let options = format!(
            "service create --detach --no-resolve-image --name web --init --env PORT=8080 --env APP_VERSION=1 \
             --replicas {REPLICAS} --update-parallelism 1 --update-order {order} --update-monitor 1s \
             --health-interval 1s --health-cmd"
        );
        let mut docker = self.0.command("docker");
        output(docker.args(options.split_whitespace()).args([HEALTHCHECK, IMAGE, "/app", "/control"]))?;
        // A task runs once it is healthy.
        let runs = |task: &&Value| task["Status"]["State"] == "running";
        wait_until("every task runs", || Ok(self.0.list("/tasks")?.iter().filter(runs).count() == REPLICAS))
    }

    /// Watches Swarm's own record, since the `docker` command would add a wait of its own.
    fn roll(&self, _order: &str) -> Result<()> {
        self.0.docker("service update --detach --no-resolve-image --env-add APP_VERSION=2 web")?;
        wait_until("the update is completed", || {
            let update = self.0.get("/services/web")?["UpdateStatus"].take();
            match update["State"].as_str() {
                None | Some("updating") => Ok(false),
                Some("completed") => Ok(true),
                Some(_) => Err(format!("Swarm's update failed: {update}").into()),
            }
        })
    }

    fn remove(&self) -> Result<()> {
        self.0.docker("service rm web")?;
        wait_until("no task is left", || Ok(self.0.list("/tasks")?.is_empty()))
    }
}
