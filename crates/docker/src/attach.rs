//! The process that starts an exec and stays attached to it, as a child of the supervisor.
//!
//! The daemon cannot do that itself. When an exec writes after its client has gone, the engine drops
//! the output and records the exec as ended with code 126, even while it goes on running.

use std::io::{self, Write};
use std::path::PathBuf;

use http_body_util::BodyExt;
use model::api::Stream;

use crate::exec::{self, Exec};
use crate::frames::Frames;
use crate::{Engine, EngineError};

/// Its own exit code when it did not see the exec to its end.
pub const DETACHED: i32 = 125;

/// The arguments that make our binary this process.
pub fn arguments(engine: &Engine, exec: &str) -> Vec<String> {
    ["helper", "attach", &engine.socket().to_string_lossy(), exec].map(String::from).into()
}

/// Passes on the exec's output, and returns its exit code.
pub fn run(socket: PathBuf, exec: &str) -> i32 {
    let engine = Engine::new(socket);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let followed = runtime.map_err(|error| engine.unknown(error));
    followed.and_then(|runtime| runtime.block_on(follow(&engine, exec))).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "rollwright: the rest of the output is lost: {error}");
        DETACHED
    })
}

async fn follow(engine: &Engine, exec: &str) -> Result<i32, EngineError> {
    let (mut output, mut frames) = (exec::start(engine, exec).await?, Frames::default());
    while let Some(chunk) = output.frame().await {
        frames.push(chunk.map_err(|error| engine.unknown(error))?.data_ref().map_or(&[], |data| &data[..]));
        while let Some((stream, bytes)) = frames.take() {
            // Output that cannot be kept is no reason to let go of the exec.
            let _ = match stream {
                Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
                Stream::Stderr => io::stderr().write_all(bytes),
            };
        }
    }
    let code = Exec::of(engine, exec).await?.code();
    code.ok_or_else(|| engine.unknown("the command's output broke off"))
}
