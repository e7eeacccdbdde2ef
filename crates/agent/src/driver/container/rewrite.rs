//! Gives a running container other bytes in its configs and secrets.

use std::path::Path;
use std::sync::Arc;

use docker::{Engine, EngineError};
use model::container::FileMount;
use serde_json::json;

use super::exec::passes;
use super::files::archive_of;
use super::inspect::inspect;
use super::start::copy_in;
use super::{ContainerDriver, to_the_end};
use crate::driver::Target;
use crate::driver::files::cannot_provide;

const HAS_TOOLS: &str = "command -v cat && command -v rm";
/// Leaves no draft `$1` behind, whether or not it could be poured into `$2`.
const POUR: &str = r#"cat "$1" > "$2"; status=$?; rm -f "$1"; exit $status"#;

impl ContainerDriver {
    /// Each file keeps its inode. It is written whatever it held, so a try may be cut off anywhere.
    pub async fn rewrite(self: &Arc<Self>, target: &Target) -> Result<(), String> {
        self.persist(&target.id, |engine| {
            let (driver, target) = (self.clone(), target.clone());
            async move {
                // A rewrite that is given up must not finish after the one that takes it back.
                let turn = driver.work.take(&target.id).await;
                to_the_end(async move {
                    let _turn = turn;
                    driver.try_rewrite(&engine, &target).await
                })
                .await
            }
        })
        .await
    }

    async fn try_rewrite(&self, engine: &Engine, target: &Target) -> Result<Result<(), String>, EngineError> {
        let container = self.ledger().started(&target.id).map(|entry| entry.container.id.clone());
        let found = match container {
            Some(container) => inspect(engine, &container).await?,
            None => None,
        };
        let Some(found) = found else { return Ok(Err("its container is gone".into())) };
        for file in target.launch.files() {
            let source = found.source_of(&file.target).map(Path::to_owned);
            let (files, id, wanted) = (self.files.clone(), target.id.clone(), file.clone());
            let rewritten = tokio::task::spawn_blocking(move || files.rewrite(&id, &wanted, source)).await;
            let bytes = match rewritten.unwrap_or_else(|error| Err(error.to_string())) {
                Ok(None) => continue,
                Ok(Some(bytes)) => bytes,
                Err(cause) => return Ok(Err(cause)),
            };
            match pour(engine, &found.id, file, &bytes).await {
                Err(error) if !error.is_unknown() => return Ok(Err(cannot_provide(file, error))),
                poured => poured?,
            }
        }
        Ok(Ok(()))
    }
}

/// For a file that was copied in. The engine can only replace it, so the bytes go to a draft beside it
/// and from there into the file. Where the container cannot do that, a new inode beats the old bytes.
async fn pour(engine: &Engine, container: &str, file: &FileMount, bytes: &[u8]) -> Result<(), EngineError> {
    let put = async |file: &FileMount| {
        let archive = archive_of(file, bytes).map_err(|error| engine.unknown(error))?;
        copy_in(engine, container, archive).await
    };
    let target = Path::new(&file.target).with_file_name(".rollwright-draft").to_string_lossy().into_owned();
    let draft = FileMount { target, uid: None, gid: None, mode: 0o400, ..file.clone() };
    let shell =
        |script| json!({ "Cmd": ["/bin/sh", "-c", script, "sh", draft.target, file.target], "User": "0" });
    if passes(engine, container, shell(HAS_TOOLS)).await? {
        put(&draft).await?;
        if passes(engine, container, shell(POUR)).await? {
            return Ok(());
        }
    }
    put(file).await
}
