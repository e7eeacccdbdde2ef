//! Whether the engine answers, and still has the images that stacks may need.

use std::path::{Path, PathBuf};
use std::time::Duration;

use docker::Engine;
use docker::engine::escape;
use manager::{Holdings, NeededImage};
use model::api::{Diagnosis, Level, Topic};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::machine;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    server_version: String,
    docker_root_dir: Option<PathBuf>,
}

/// `socket` is that of the engine in use, if there is one.
pub async fn check(socket: Option<&Path>, stacks: &[Holdings]) -> Vec<Diagnosis> {
    let is_needed = stacks.iter().any(|stack| !stack.images.is_empty());
    let (engine, info) = match reach(socket).await {
        Ok(reached) => reached,
        Err(problem) if is_needed => return vec![problem],
        Err(problem) => return vec![Diagnosis { level: Level::Warning, ..problem }],
    };
    let mut found = vec![Topic::Engine.ok(format!(
        "Docker {} answers at {}",
        info.server_version,
        engine.socket().display()
    ))];
    found.extend(info.docker_root_dir.and_then(|root| machine::disk(&root, "the engine's folder")));
    for stack in stacks.iter().filter(|stack| !stack.images.is_empty()) {
        let all_there = format!("{} has every image that a restart or a rollback needs", stack.stack);
        found.extend(match missing_images(&engine, stack, ANSWER_WITHIN).await {
            None => {
                vec![Topic::Images.problem("the engine does not say which images it has", "see Docker's log")]
            }
            Some(missing) if missing.is_empty() => vec![Topic::Images.ok(all_there)],
            Some(missing) => missing,
        });
    }
    found
}

async fn reach(socket: Option<&Path>) -> Result<(Engine, Info), Diagnosis> {
    const START: &str = "start Docker, and see that the daemon's user may use its socket";
    let engine = match socket {
        Some(socket) => Engine::new(socket.to_owned()),
        None => crate::engine::connect()
            .await
            .map_err(|error| Topic::Engine.problem(&error.message, error.hint.as_deref().unwrap_or(START)))?,
    };
    let info = timeout(ANSWER_WITHIN, engine.get("/info")).await;
    let info = info.unwrap_or_else(|_| Err(engine.unknown("it takes too long")));
    info.map(|info| (engine, info)).map_err(|error| Topic::Engine.problem(error, START))
}

/// `None` if the engine does not tell.
pub async fn missing_images(engine: &Engine, stack: &Holdings, limit: Duration) -> Option<Vec<Diagnosis>> {
    let look = async {
        let mut missing = Vec::new();
        for (id, image) in &stack.images {
            if engine.find::<IgnoredAny>(&format!("/images/{}/json", escape(id))).await.ok()?.is_none() {
                missing.push(gone(stack, id, image));
            }
        }
        Some(missing)
    };
    timeout(limit, look).await.ok()?
}

fn gone(stack: &Holdings, id: &str, image: &NeededImage) -> Diagnosis {
    let NeededImage { name, service, revision, is_way_back } = image;
    let id: String = id.trim_start_matches("sha256:").chars().take(12).collect();
    let (stack, fix) = (&stack.stack, "pull, load or build that same image again");
    let gone = format!("its image {name} ({id}) is gone from the engine");
    match is_way_back {
        true => Topic::Images
            .warning(format!("{service} of {stack} cannot go back to revision {revision}: {gone}"), fix),
        false => Topic::Images
            .problem(format!("{service} of {stack} cannot start on revision {revision}: {gone}"), fix),
    }
}
