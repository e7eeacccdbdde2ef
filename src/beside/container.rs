//! A command inside a container: an exec of the engine's, to which the daemon stays attached.

use std::time::Duration;

use docker::engine::escape;
use docker::exec::{self, Exec};
use docker::frames::Frames;
use docker::{Engine, EngineError};
use model::api::{ApiError, ExecControl, ExecFrame, ExecRequest, Stream, TerminalSize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{CHUNK_BYTES, Incoming, Output, Stdin, code_of_signal};

/// The engine may end the output just before it records the code.
const LOOKS_FOR_CODE: u32 = 100;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub async fn run(
    engine: &Engine,
    container: &str,
    request: ExecRequest,
    input: &mut Incoming,
    output: &Output,
) -> Result<u8, ApiError> {
    let ExecRequest { command, environment, user, working_dir, terminal } = request;
    let failed = |error: EngineError| ApiError::internal(format!("cannot run the command: {error}"));
    let environment: Vec<_> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let body = json!({ "Cmd": command, "Env": environment, "User": user, "WorkingDir": working_dir,
                       "Tty": terminal.is_some(), "AttachStdin": true });
    let id = exec::create(engine, container, body).await.map_err(failed)?;
    let (streams, stdin) =
        tokio::io::split(exec::attach(engine, &id, terminal.is_some()).await.map_err(failed)?);
    let resize = async |TerminalSize { rows, columns }| {
        // It fails only for a command that has ended.
        let _ = engine.act(&format!("/exec/{}/resize?h={rows}&w={columns}", escape(&id))).await;
    };
    let obey = async {
        let mut stdin: Stdin = Some(Box::new(stdin));
        if let Some(size) = terminal {
            resize(size).await;
        }
        loop {
            match input.feed(&mut stdin).await? {
                ExecControl::Resize(size) => resize(size).await,
                // The engine cannot signal an exec. As with `docker exec`, the client goes and the command stays.
                ExecControl::Signal(signal) => return Ok(code_of_signal(signal)),
                _ => {}
            }
        }
    };
    tokio::select! {
        left = obey => return left,
        () = show(streams, terminal.is_some(), output) => {}
    }
    for _ in 0..LOOKS_FOR_CODE {
        if let Some(code) = Exec::of(engine, &id).await.map_err(failed)?.code() {
            return Ok(code.try_into().unwrap_or(u8::MAX));
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    Err(ApiError::internal("the engine broke the command's output off"))
}

/// The engine resets the connection when a command ends with input unread. All output comes before that.
async fn show(mut streams: impl AsyncRead + Unpin, has_terminal: bool, output: &Output) {
    let (mut chunk, mut frames) = (vec![0; CHUNK_BYTES], Frames::default());
    while let Ok(length @ 1..) = streams.read(&mut chunk).await {
        if has_terminal {
            let _ = output.send(ExecFrame::Stdout(chunk[..length].to_vec())).await;
            continue;
        }
        frames.push(&chunk[..length]);
        while let Some((stream, bytes)) = frames.take() {
            let frame = if stream == Stream::Stdout { ExecFrame::Stdout } else { ExecFrame::Stderr };
            let _ = output.send(frame(bytes.to_vec())).await;
        }
    }
}
