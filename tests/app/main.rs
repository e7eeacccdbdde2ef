//! The workload of the tests. It needs only `std`: `rustc --edition 2024 tests/app/main.rs` builds it.
//!
//! Its one argument is a control folder. There it appends what it does to the file `record`, and looks
//! for gates: files that a test makes to let something go on. Where the folder has a socket
//! `record.sock`, it sends the lines there instead, so that a container can mount the folder read-only.
//!
//! Its settings are the `NAME=VALUE` lines of the file `settings` in its working folder, and the
//! variables `APP_NAME`, which win. `NAME@2` holds for slot 2 only.
//!
//! | Setting | Effect |
//! |---|---|
//! | `VERSION` | What it answers with. |
//! | `GATE` | Waits for that gate before it listens or exits. |
//! | `EXIT` | Exits with that code at start. |
//! | `DIE_AFTER_MS` | Exits with code 5 that long after it begins to listen. |
//! | `LISTEN` | Listens on these ports, split at commas, on all addresses, in place of `PORT` on loopback. |
//! | `REDIS` | Also pushes each order onto the list `orders` of the Redis at that `HOST:PORT`. |
//! | `CALLS` | Calls the app at the address in that variable before each ordinary request. |
//! | `NEVER_LISTEN` | Runs, and never listens. |
//! | `SICK` | `/health` answers 503. |
//! | `WORK_MS` | Every ordinary HTTP/1 request, which is one to `/` or `/orders`, takes that long. |
//! | `FAIL_PERCENT` | That share of them is answered with 500 and the version. `/health` stays good. |
//! | `SLOW_PERCENT`, `SLOW_MS` | That share of them takes that much longer. |
//! | `SEED` | Picks which requests those are. |
//! | `FAULTS_GATE` | None fails or is slow until that gate is open. |
//! | `PROTOCOL` | `http` (the default), `h2c`, or `tcp`, which greets first and then echoes. |
//! | `IGNORE_TERM` | Ignores SIGTERM, which otherwise ends it at once. |
//! | `GRANDCHILD` | Leaves a process behind that has shed its parent, session and environment. |
//! | `LOG_LINES` | Prints that many numbered lines of about 1 KiB at start. |

mod calls;
mod control;
mod faults;
mod h2c;
mod hook;
mod http;
mod websocket;

use std::io::{self, BufWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use control::{App, variable};

const SIGTERM: i32 = 15;
const SIG_IGN: usize = 1;

unsafe extern "C" {
    safe fn setsid() -> i32;
    safe fn _exit(code: i32) -> !;
    fn signal(number: i32, handler: usize) -> usize;
}

fn main() -> io::Result<()> {
    let mut arguments = env::args_os().skip(1);
    let folder = arguments.next().ok_or_else(|| io::Error::other("give the control folder"))?;
    let app: &App = Box::leak(Box::new(App::load(folder.into())));
    match arguments.next().as_ref().and_then(|role| role.to_str()) {
        Some("--child") => {
            let (mut settled, tell) = io::pipe()?;
            again(app, "--grandchild").stdout(tell).spawn()?;
            settled.read_exact(&mut [0])
        }
        Some("--grandchild") => {
            setsid();
            ignore_term();
            app.record(&format!("grandchild {}", process::id()))?;
            println!();
            idle()
        }
        Some("--hook") => hook::run(app),
        _ => run(app),
    }
}

fn run(app: &'static App) -> io::Result<()> {
    if app.setting("IGNORE_TERM").is_some() {
        ignore_term();
    } else if process::id() == 1 {
        exit_on_term();
    }
    let _slot = app.record_start()?;
    println!("{} is starting", app.version());
    if app.setting("GRANDCHILD").is_some() {
        again(app, "--child").status()?;
    }
    print_lines(app.number("LOG_LINES").unwrap_or(0))?;
    if let Some(gate) = app.setting("GATE") {
        app.wait_for(&gate);
    }
    if let Some(code) = app.number("EXIT") {
        app.exit(code);
    }
    let addresses = addresses(app);
    if addresses.is_empty() || app.setting("NEVER_LISTEN").is_some() {
        idle();
    }
    // The first port tells that it is ready, so it is bound last.
    let mut listeners = addresses.iter().rev().map(TcpListener::bind).collect::<io::Result<Vec<_>>>()?;
    if let Some(ms) = app.number("DIE_AFTER_MS") {
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(ms));
            app.exit(5);
        });
    }
    for listener in listeners.split_off(1) {
        thread::spawn(move || accept(app, &listener));
    }
    accept(app, &listeners[0])
}

fn addresses(app: &App) -> Vec<String> {
    match (app.setting("LISTEN"), variable("PORT")) {
        (Some(ports), _) => ports.split_terminator(',').map(|port| format!("0.0.0.0:{port}")).collect(),
        (None, port) if port.is_empty() => Vec::new(),
        (None, port) => vec![format!("127.0.0.1:{port}")],
    }
}

fn accept(app: &'static App, listener: &TcpListener) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept()?;
        thread::spawn(move || serve(app, stream));
    }
}

fn serve(app: &App, mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match app.setting("PROTOCOL").as_deref() {
        Some("h2c") => h2c::serve(app, stream),
        Some("tcp") => {
            writeln!(stream, "hello from {}", app.version())?;
            io::copy(&mut &stream, &mut &stream).map(drop)
        }
        _ => http::serve(app, stream),
    }
}

fn again(app: &App, role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(app.folder()).arg(role).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn print_lines(count: u64) -> io::Result<()> {
    let (mut out, padding) = (BufWriter::new(io::stdout()), ".".repeat(1000));
    (1..=count).try_for_each(|number| writeln!(out, "line {number} {padding}"))?;
    out.flush()
}

fn ignore_term() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { signal(SIGTERM, SIG_IGN) };
}

/// The first process of a container gets no signal that it has no handler for.
fn exit_on_term() {
    extern "C" fn leave(number: i32) {
        _exit(128 + number)
    }
    // SAFETY: the handler only calls `_exit`, which is async-signal-safe.
    unsafe { signal(SIGTERM, leave as extern "C" fn(i32) as usize) };
}

fn idle() -> ! {
    loop {
        thread::park();
    }
}
