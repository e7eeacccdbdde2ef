//! `cluster restore`. It needs no daemon to begin with, since a damaged store keeps one from starting.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use ipc::DataDir;
use model::api::{ApiError, ErrorKind};
use model::cluster::NodeId;
use serde::de::IgnoredAny;
use serde_json::json;
use store::{SharedSettings, archive};

use super::moving::{own_folder, settings};
use crate::args::storage::Shared;
use crate::client::{ClientError, retry};
use crate::daemon::Membership;
use crate::daemon::storage::restoring::{self, Unpacked};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

pub async fn run(file: &Path, shared: Shared, target: &Target, out: &Output) -> Result<Exit, Error> {
    let (settings, folder) = (settings(shared)?, own_folder(target)?);
    let store = if settings.is_some() { "etcd" } else { "sqlite" };
    if restoring::is_pending(folder) {
        out.note("finishing an earlier restore first");
        take_up(folder, target, out).await?;
    }
    let mut unpacked = unpack(file, folder, settings)?;
    let (stacks, warnings) = (std::mem::take(&mut unpacked.stacks), std::mem::take(&mut unpacked.warnings));
    let membership = unpacked.membership.take();
    if membership.is_none() && folder.membership().exists() {
        out.warn("the backup is from before `cluster init`, so this machine is alone again, and other nodes have lost it");
    }
    unpacked.commit(folder).map_err(|cause| Error::unknown(format!("cannot restore: {cause}")))?;
    take_up(folder, target, out).await?;
    if membership.is_some() {
        crate::verbs::node::await_link(target, out).await?;
    }
    if out.is_json() {
        out.document(&json!({"store": store, "stacks": stacks, "warnings": warnings}));
        return Ok(Exit::SUCCESS);
    }
    warnings.iter().for_each(|warning| out.warn(&format!("the backup lacks a blob: {warning}")));
    let count = words::count(u32::try_from(stacks.len()).unwrap_or(u32::MAX), "stack");
    out.say(Line::styled(Style::Good, format!("restored {count} from {}", file.display())));
    if let Some(membership) = membership {
        out.say(format!(
            "this is {} again, and nodes look for it at {}",
            membership.name,
            membership.address()
        ));
    }
    out.say("a stack that has changed since the backup is left as it is until `rollwright cluster confirm`");
    Ok(Exit::SUCCESS)
}

fn unpack(file: &Path, folder: &DataDir, settings: Option<SharedSettings>) -> Result<Unpacked, Error> {
    let refused = |cause: &dyn ToString| {
        Error::refused(format!("cannot restore {}: {}", file.display(), cause.to_string()))
    };
    let mut backup = File::open(file).map_err(|cause| refused(&cause))?;
    archive::read(&backup, |_| Ok(())).map_err(|cause| refused(&cause))?;
    backup.rewind().map_err(|cause| refused(&cause))?;
    let unpacked = Unpacked::new(&backup, folder).map_err(|cause| refused(&cause))?;

    // A damaged file of this node's is one more thing to restore.
    let (now, then) = (Membership::load(folder).ok().flatten(), unpacked.membership.as_ref());
    if let Some(now) = now.filter(|now| now.node != then.map_or(NodeId::FIRST, |then| then.node)) {
        return Err(refused(&format!("it was made on another node than {}", now.name))
            .hint("restore it on the node that made it, or in an empty data folder"));
    }
    match (settings, then) {
        (None, _) => {}
        (Some(settings), Some(membership)) => {
            unpacked.share(membership, settings).map_err(|cause| refused(&cause))?
        }
        (Some(_), None) => {
            return Err(refused(&"it is of a machine that was alone, which has no use for etcd")
                .hint("restore it without --etcd, then run `rollwright cluster init` and `cluster move`"));
        }
    }
    Ok(unpacked)
}

/// Returns once a daemon runs on what was restored.
async fn take_up(folder: &DataDir, target: &Target, out: &Output) -> Result<(), Error> {
    let before = launch::ensure(target).await?.status;
    if !restoring::is_pending(folder) {
        return Ok(());
    }
    let restarted = async || match target.client.daemon().await? {
        status if status.started_at != before.started_at && !restoring::is_pending(folder) => Ok(()),
        _ => {
            target.client.post::<IgnoredAny>("/v1/daemon/restart", &json!({})).await?;
            Err(ClientError::Api(ApiError::new(ErrorKind::Unavailable, "it still runs on the old store")))
        }
    };
    Ok(retry(out, restarted).await?)
}
