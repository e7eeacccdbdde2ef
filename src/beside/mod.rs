//! A node's end of `exec`: runs a command beside one of its instances, for a client on another machine.

mod container;
mod process;
mod surroundings;

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use docker::Engine;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use model::SlotKey;
use model::api::{ApiError, ExecControl, ExecFrame, ExecFrames};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

pub use surroundings::Surroundings;

pub const CHUNK_BYTES: usize = 32 << 10;
const QUEUED_FRAMES: usize = 8;
const STARTS_WITHIN: Duration = Duration::from_secs(30);
/// A connection that closes with input unread is reset, and its last frames are lost. So the client closes it.
const CLIENT_LEAVES_WITHIN: Duration = Duration::from_secs(10);

pub enum Place {
    Process(SlotKey, u32),
    Container(Engine, String),
}

type Output = mpsc::Sender<ExecFrame>;
type Stdin = Option<Box<dyn AsyncWrite + Send + Unpin>>;

/// The frames of a body.
pub struct Incoming {
    body: Body,
    frames: ExecFrames,
}

impl Incoming {
    pub fn new(body: Body) -> Self {
        Self { body, frames: ExecFrames::default() }
    }

    /// Either end has more to say for as long as the other listens, so the body's end is an error.
    pub async fn next(&mut self) -> Result<ExecFrame, ApiError> {
        loop {
            if let Some(frame) = self.frames.take()? {
                return Ok(frame);
            }
            let chunk = self.body.frame().await.and_then(Result::ok);
            let chunk = chunk.ok_or_else(|| ApiError::internal("the connection was lost"))?;
            self.frames.push(chunk.data_ref().map_or(&[], |bytes| &bytes[..]));
        }
    }

    /// Passes input on until something else comes. A command need not read it.
    async fn feed(&mut self, stdin: &mut Stdin) -> Result<ExecControl, ApiError> {
        loop {
            match (self.next().await?, stdin.as_mut()) {
                (ExecFrame::Stdin(bytes), Some(open)) => {
                    let is_read = open.write_all(&bytes).await.is_ok();
                    stdin.take_if(|_| !is_read);
                }
                (ExecFrame::Control(ExecControl::EndOfInput), Some(open)) => {
                    let _ = open.shutdown().await;
                    *stdin = None;
                }
                (ExecFrame::Control(control), _) => return Ok(control),
                _ => {}
            }
        }
    }
}

/// A body of frames, which ends when the last sender has gone.
pub fn outgoing() -> (mpsc::Sender<ExecFrame>, Body) {
    let (sender, mut frames) = mpsc::channel::<ExecFrame>(QUEUED_FRAMES);
    let frames = stream::poll_fn(move |context| frames.poll_recv(context));
    (sender, Body::from_stream(frames.map(|frame| Ok::<_, Infallible>(frame.encode()))))
}

/// The answer to a client's frames.
pub fn serve(place: Place, body: Body) -> Body {
    let (output, answer) = outgoing();
    tokio::spawn(async move {
        let mut input = Incoming::new(body);
        let ending = tokio::select! {
            ending = run(place, &mut input, &output) => ending.map_or_else(ExecControl::Failed, ExecControl::Exit),
            () = output.closed() => return,
        };
        let _ = output.send(ExecFrame::Control(ending)).await;
        let _ = timeout(CLIENT_LEAVES_WITHIN, async { while input.next().await.is_ok() {} }).await;
    });
    answer
}

async fn run(place: Place, input: &mut Incoming, output: &Output) -> Result<u8, ApiError> {
    let first = timeout(STARTS_WITHIN, input.next()).await.ok().transpose()?;
    let request = match first {
        Some(ExecFrame::Control(ExecControl::Start(request))) if !request.command.is_empty() => request,
        _ => return Err(ApiError::refused("the first frame must be `start`, with a command")),
    };
    match place {
        Place::Process(slot, pid) => process::run(&slot, pid, request, input, output).await,
        Place::Container(engine, id) => container::run(&engine, &id, request, input, output).await,
    }
}

/// As a shell tells it.
pub fn code_of_signal(signal: i32) -> u8 {
    u8::try_from(signal.saturating_add(128)).unwrap_or(u8::MAX)
}

#[cfg(test)]
mod tests;
