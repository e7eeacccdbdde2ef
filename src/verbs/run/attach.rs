//! Starts a one-off's container with this command's streams, terminal and signals.
//!
//! `docker start --attach` will not do: a signal makes it exit 0 while the container still runs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::task::Poll;
use std::thread;

use docker::Engine;
use docker::engine::{Method, Payload, escape};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustix::process::Signal;
use rustix::termios::{self, OptionalActions, Termios};
use serde_json::Value;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::oneshot;

use crate::args::Run;
use crate::error::{Error, Exit};

const HEARD: [Signal; 7] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::WINCH];
/// The first process of a container ignores the signals that it has no handler for.
pub const PLEAS_BEFORE_KILL: u32 = 3;
/// As for a process that SIGPIPE has ended.
pub const READER_LEFT: Exit = Exit(141);

/// A container that has yet to start, so that none of its output and no exit can be missed.
pub struct Attached {
    engine: Engine,
    path: String,
    stream: BufReader<UnixStream>,
    exit: Incoming,
    signals: Signals,
}

impl Attached {
    pub async fn to(engine: Engine, container: &str, args: &Run) -> Result<Self, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unknown(format!("cannot attach to the container: {cause}"))
        };
        let signals = Signals::listen().map_err(|cause| failed(&cause))?;
        let path = format!("/containers/{}", escape(container));
        let wait = format!("{path}/wait?condition={}", if args.remove { "removed" } else { "next-exit" });
        let exit = engine
            .open(Method::POST, &wait, Payload::Empty)
            .await
            .map_err(|cause| failed(&cause))?
            .into_body();
        let attach = format!("{path}/attach?stream=1&stdout=1&stderr=1&stdin={}", args.interactive);
        let stream = upgrade(&engine, attach).await.map_err(|cause| failed(&cause))?;
        Ok(Self { engine, path, stream, exit, signals })
    }

    pub async fn run(self, args: &Run, has_terminal: bool) -> Result<Exit, Error> {
        let Self { engine, path, stream, exit, mut signals } = self;
        let lost = |cause: &dyn std::fmt::Display| {
            Error::unknown(format!("lost the container, which may still run: {cause}"))
        };
        let input = stream.get_ref().try_clone().map_err(|cause| lost(&cause))?;
        let started = engine.act(&format!("{path}/start")).await;
        started.map_err(|cause| Error::unknown(format!("cannot start the container: {cause}")))?;
        let raw = has_terminal.then(RawTerminal::enter).flatten();
        let resize = async || {
            if let Some(size) = termios::tcgetwinsize(io::stdout()).ok().filter(|_| has_terminal) {
                let _ = engine.act(&format!("{path}/resize?h={}&w={}", size.ws_row, size.ws_col)).await;
            }
        };
        resize().await;
        if args.interactive {
            thread::spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut &input);
                let _ = input.shutdown(Shutdown::Write);
            });
        }
        let (done, shown) = oneshot::channel();
        thread::spawn(move || done.send(show(stream, has_terminal)));

        let outcome = async {
            let shown = shown.await.map_err(|cause| lost(&cause))?;
            drop(raw);
            match shown {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(READER_LEFT),
                shown => shown.map_err(|cause| lost(&cause))?,
            }
            let answer = exit.collect().await.map_err(|cause| lost(&cause))?.to_bytes();
            let answer: Value = serde_json::from_slice(&answer).map_err(|cause| lost(&cause))?;
            let code = answer["StatusCode"].as_u64().and_then(|code| code.try_into().ok());
            code.map(Exit).ok_or_else(|| lost(&"the engine gave no exit code"))
        };
        let forward = async {
            let mut pleas = 0;
            loop {
                let mut signal = signals.next().await;
                pleas += u32::from([Signal::INT, Signal::TERM].contains(&signal));
                if signal == Signal::WINCH {
                    resize().await;
                    continue;
                } else if pleas >= PLEAS_BEFORE_KILL {
                    signal = Signal::KILL;
                }
                // It fails if the container has just ended, or the engine has gone. Either ends the output.
                let _ = engine.act(&format!("{path}/kill?signal={}", signal.as_raw())).await;
            }
        };
        tokio::select! {
            outcome = outcome => outcome,
            never = forward => never,
        }
    }
}

/// Those that a command elsewhere should get in place of this process.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        HEARD.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut listeners = self.0.iter_mut();
            let heard = listeners
                .find_map(|(signal, listener)| listener.poll_recv(context).is_ready().then_some(*signal));
            heard.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// After its answer's head, the connection carries the container's streams.
async fn upgrade(engine: &Engine, path: String) -> io::Result<BufReader<UnixStream>> {
    let mut stream = ipc::connect(engine.socket()).await?.into_std()?;
    let ask = move || {
        stream.set_nonblocking(false)?;
        let request =
            format!("POST {path} HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
        stream.write_all(request.as_bytes())?;
        let mut stream = BufReader::new(stream);
        let head = (&mut stream).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        match head.collect::<io::Result<Vec<_>>>()?.first() {
            Some(status) if status.split(' ').nth(1) == Some("101") => Ok(stream),
            status => Err(io::Error::other(format!(
                "the engine answered {}",
                status.map_or("nothing", String::as_str)
            ))),
        }
    };
    tokio::task::spawn_blocking(ask).await?
}

/// Without a terminal, each piece has a head of 8 bytes: its stream first, and its length last.
fn show(mut stream: impl BufRead, has_terminal: bool) -> io::Result<()> {
    if has_terminal {
        return pass_on(stream, io::stdout());
    }
    while !filled(&mut stream)?.is_empty() {
        let mut head = [0; 8];
        stream.read_exact(&mut head)?;
        let [kind, _, _, _, length @ ..] = head;
        let piece = (&mut stream).take(u32::from_be_bytes(length).into());
        if kind == 1 { pass_on(piece, io::stdout())? } else { pass_on(piece, io::stderr())? }
    }
    Ok(())
}

/// The engine resets the connection when the container ends with input unread. All output comes before that.
fn filled(stream: &mut impl BufRead) -> io::Result<&[u8]> {
    stream
        .fill_buf()
        .or_else(|error| if error.kind() == io::ErrorKind::ConnectionReset { Ok(&[]) } else { Err(error) })
}

/// A prompt has no line ending, so nothing is held back.
fn pass_on(mut from: impl BufRead, mut to: impl Write) -> io::Result<()> {
    while let bytes @ [_, ..] = filled(&mut from)? {
        let count = bytes.len();
        to.write_all(bytes).and_then(|()| to.flush())?;
        from.consume(count);
    }
    Ok(())
}

/// Every key goes to the container's terminal, until this is dropped.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
