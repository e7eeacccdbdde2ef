//! The app as a hook or an action: `app CONTROL --hook NAME [ARGUMENT..]`.
//!
//! Files in the control folder steer it. Each holds for `NAME`, `NAME=VERSION` or `NAME@SLOT`.
//!
//! | File | Effect |
//! |---|---|
//! | `call.NAME` | Runs each line as the arguments of `ROLLWRIGHT_BIN`, and records how that exited. |
//! | `hold.NAME` | Waits for as long as the file is there. |
//! | `say.NAME` | Prints the file last. |
//! | `fail.NAME` | Exits with code 7. |
//!
//! As `post_start` it first waits for its instance to listen. As `config_changed` it has that reload.

use std::fs::{self, File};
use std::io;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use crate::calls;
use crate::control::{App, variable};

const PAUSE: Duration = Duration::from_millis(10);

pub fn run(app: &App) -> io::Result<()> {
    let mut words = env::args().skip(3);
    let (name, arguments) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
    let [hook, service, slot] =
        ["HOOK", "SERVICE", "SLOT"].map(|name| variable(&format!("ROLLWRIGHT_{name}")));
    let order = |verb: &str| {
        let scopes = [String::new(), format!("={}", app.version()), format!("@{slot}")];
        scopes
            .iter()
            .find_map(|scope| fs::read_to_string(app.folder().join(format!("{verb}.{name}{scope}"))).ok())
    };
    let ask = |path| calls::get(&format!("127.0.0.1:{}", variable("PORT")), path, Duration::from_secs(120));
    while hook == "post_start" && !variable("PORT").is_empty() && ask("/").is_err() {
        thread::sleep(PAUSE);
    }
    let lock = |scope: &str| File::create(app.folder().join(format!("{scope}.hook-lock")));
    let locks = [lock(&format!("{service}.{slot}"))?, lock("node")?];
    let [alone_in_slot, alone_on_node] = locks.each_ref().map(|lock| lock.try_lock().is_ok());
    let mut seen: Vec<_> = env::vars().map(|(name, value)| format!("{name}={value}")).collect();
    seen.push(format!("folder={}", env::current_dir()?.display()));
    seen.push(format!("arguments={arguments:?}"));
    if matches!(hook.as_str(), "post_start" | "pre_stop") {
        seen.extend(ask("/").map(|version| format!("instance={version}")));
    }
    let (version, pid) = (app.version(), process::id());
    fs::write(app.folder().join(format!("seen.{pid}")), seen.join("\n"))?;
    println!("{name} of {version} is at work in slot {slot}");
    app.record(&format!("hook {service} {slot} {version} {pid} {name} {alone_in_slot} {alone_on_node}"))?;

    for line in order("call").unwrap_or_default().lines() {
        let status = Command::new(variable("ROLLWRIGHT_BIN")).args(line.split(' ')).status()?;
        app.record(&format!("called {line}: {}", status.code().unwrap_or(-1)))?;
    }
    while order("hold").is_some() {
        thread::sleep(PAUSE);
    }
    print!("{}", order("say").unwrap_or_default());
    if order("fail").is_some() {
        eprintln!("{name} is giving up");
        process::exit(7);
    }
    if hook == "config_changed" {
        ask("/reload")?;
    }
    Ok(())
}
