//! The proxy against nginx and HAProxy, each with one worker, in front of the same two instances.

mod idle;
mod rivals;
mod wrk;

use std::fs;

use serde_json::{Value, json};

use crate::bench::{Bench, Row};
use crate::children::{free_port, wait_until};
use crate::common::Result;
use crate::ours::Rollwright;
use crate::report::{Report, Series};
pub use idle::IDLE;
use rivals::{Mode, Setup};
use wrk::{Load, Target};

pub const HTTP: Row = Row { name: "proxy-http", about: "HTTP/1.1 through the proxy", run: http };
pub const TCP: Row = Row { name: "proxy-tcp", about: "plain TCP through the proxy", run: tcp };

const SMALL: Load = Load { path: "/", connections: 64, reconnects: false };
const NEW: Load = Load { reconnects: true, ..SMALL };
const LARGE: Load = Load { path: "/large", connections: 16, reconnects: false };

/// The instances are nginx too, since a slower app would leave the proxies idle.
const INSTANCE: &str = "daemon off; master_process off; pid FOLDER/PORT.pid; error_log stderr;
    events { worker_connections 4096; }
    http {
        access_log off; sendfile on; keepalive_requests 1000000000;
        server {
            listen 127.0.0.1:PORT backlog=4096;
            location / { return 200 'Hello, world.\\n'; }
            location /large { root FOLDER; }
        }
    }";

fn http(bench: &Bench, report: &mut Report) -> Result<()> {
    let loads =
        [("Small replies, kept alive", SMALL), ("A new connection each", NEW), ("1 MiB replies", LARGE)];
    compare(bench, report, Mode::Http, &loads)
}

fn tcp(bench: &Bench, report: &mut Report) -> Result<()> {
    compare(bench, report, Mode::Tcp, &[("TCP, small replies", SMALL), ("TCP, 1 MiB replies", LARGE)])
}

fn compare(bench: &Bench, report: &mut Report, mode: Mode, loads: &[(&str, Load)]) -> Result<()> {
    let (ours, port) = (Rollwright::new(bench)?, free_port()?);
    let instances = start_trial(&ours, port, mode)?;
    let folder = bench.folder("rivals")?;
    for &(work, load) in loads {
        let setup = Setup { folder: &folder, mode, instances: &instances, is_bulk: load.path == LARGE.path };
        let ((_nginx, nginx), (_haproxy, haproxy)) = (setup.nginx()?, setup.haproxy()?);
        let targets = [Target { port, pid: proxy_pid(&ours)? }, nginx, haproxy];
        let counted_before = canary(&ours)?["canary"]["requests"].as_u64();
        let mut tails = ["Rollwright", "nginx", "HAProxy"].map(|name| Series::new(name, Vec::new()));
        let [first, second, third] = &mut tails;
        let turn = |target: Target, tail: &mut Series| {
            let run = wrk::run(&folder, target, load)?;
            tail.samples.push(run.p99_ms);
            Ok(run.per_cpu_second)
        };
        let rates = bench.interleave(
            15,
            [
                ("Rollwright", &mut || turn(targets[0], first)),
                ("nginx", &mut || turn(targets[1], second)),
                ("HAProxy", &mut || turn(targets[2], third)),
            ],
        )?;
        if mode == Mode::Http && canary(&ours)?["canary"]["requests"].as_u64() <= counted_before {
            return Err("the trial has stopped counting".into());
        }
        let rate = rates[0].paired_ratio(&rates[1]).min(rates[0].paired_ratio(&rates[2]));
        let tail = tails[0].paired_ratio(&tails[1]).max(tails[0].paired_ratio(&tails[2]));
        report.add(work, "requests per CPU second", rates).at_least(
            "Rollwright ÷ the better peer",
            rate,
            0.9,
        );
        report.add(&format!("{work}: p99"), "ms", tails).at_most("Rollwright ÷ the better peer", tail, 1.2);
    }
    Ok(())
}

/// Holds a rollout at its canary, so that the proxy splits and counts. Returns the instances' ports.
fn start_trial(ours: &Rollwright, port: u16, mode: Mode) -> Result<Vec<u16>> {
    let folder = ours.folder.join("instances");
    fs::create_dir(&folder)?;
    fs::write(folder.join("large"), vec![b'x'; 1 << 20])?;
    fs::write(folder.join("template"), INSTANCE.replace("FOLDER", &folder.to_string_lossy()))?;
    let start = r#"sed "s/PORT/$1/" "$0/template" > "$0/$1.conf" && exec nginx -e stderr -c "$0/$1.conf""#;
    let mut published = json!({"target": 8080, "published": port, "host_ip": "127.0.0.1"});
    if mode == Mode::Tcp {
        published["app_protocol"] = "tcp".into();
    }
    let web = |version: &str| {
        json!({
            "command": ["sh", "-c", start.replace('$', "$$"), folder, "$$PORT"],
            "environment": {"VERSION": version},
            "ports": [published],
            "deploy": {"replicas": 1, "update_config": {"monitor": "0s"}},
            "x-rollwright": {
                "driver": "process",
                "ready": {"http": "/"},
                "canary": {"steps": [{"slots": 1, "hold": true}], "tolerance": {"slow": 1000}},
            },
        })
    };
    ours.up(&web("1"))?;
    ours.write(&web("2"))?;
    ours.run(&["up", "--no-wait"])?;
    let mut ports = Vec::new();
    wait_until("the canary is held beside the old instance", || {
        let is_held = canary(ours)?["held"] == true;
        // nginx deletes its pid file as it stops.
        let names = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name());
        ports = Vec::from_iter(names.filter_map(|name| name.to_str()?.strip_suffix(".pid")?.parse().ok()));
        Ok(is_held && ports.len() == 2)
    })?;
    Ok(ports)
}

fn canary(ours: &Rollwright) -> Result<Value> {
    Ok(ours.json(&["status"])?["rollout"]["services"][0]["canary"].take())
}

fn proxy_pid(ours: &Rollwright) -> Result<u32> {
    match ours.pids()?[..] {
        [_daemon, _supervisor, proxy] => Ok(proxy),
        _ => Err("there is not exactly one proxy".into()),
    }
}
