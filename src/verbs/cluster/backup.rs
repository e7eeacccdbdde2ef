//! `cluster backup`: the leader's store and blobs, and this node's keys, in one file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use hyper::Method;
use ipc::DataDir;
use model::cluster::Role;
use serde::Serialize;
use store::BodyReader;
use store::archive::{self, Kind, Writer};

use super::moving::own_folder;
use crate::client::retry;
use crate::daemon::Membership;
use crate::daemon::storage::restoring::{FILES, MEMBERSHIP};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

#[derive(Default, Serialize)]
struct Written {
    entries: u32,
    blobs: u32,
    bytes: u64,
    warnings: Vec<String>,
}

pub async fn run(file: &Path, target: &Target, out: &Output) -> Result<Exit, Error> {
    let folder = own_folder(target)?.clone();
    let unwritable = |cause: &dyn ToString| format!("cannot write {}: {}", file.display(), cause.to_string());
    // A device or a link would be replaced, not written to.
    if file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::refused(unwritable(&"it is not a regular file")));
    }
    let path = std::path::absolute(file).map_err(|cause| Error::refused(unwritable(&cause)))?;
    let parent = path.parent().unwrap_or(Path::new("/")).to_owned();
    // Its mode is 0600, and an earlier backup stays until this one is whole.
    let draft =
        tempfile::NamedTempFile::new_in(&parent).map_err(|cause| Error::refused(unwritable(&cause)))?;
    if target.is_unused() {
        return Err(target.no_daemon());
    }
    launch::ensure(target).await?;
    let membership = Membership::load(&folder).map_err(Error::unknown)?;
    if membership.as_ref().is_some_and(|membership| membership.role == Role::Agent) {
        return Err(Error::refused("this node is an agent").hint("run this on a manager"));
    }
    let ask =
        async || target.client.request(Method::GET, "/v1/cluster/backup", axum::body::Body::empty()).await;
    let state = BodyReader::new(retry(out, ask).await?.into_body());
    let save = move || {
        let mut written = write(BufWriter::new(draft.as_file()), state, &folder, membership)?;
        draft.as_file().sync_all()?;
        written.bytes = draft.persist(path)?.metadata()?.len();
        File::open(parent)?.sync_all().map(|()| written)
    };
    let written = tokio::task::spawn_blocking(save).await.map_err(Error::unknown)?;
    let written = written.map_err(|cause| Error::unknown(unwritable(&cause)))?;
    if out.is_json() {
        out.document(&written);
        return Ok(Exit::SUCCESS);
    }
    written.warnings.iter().for_each(|warning| out.warn(&format!("the backup lacks a blob: {warning}")));
    let (keys, blobs) = (words::count(written.entries, "key"), words::count(written.blobs, "blob"));
    out.say(Line::styled(Style::Good, format!("wrote {keys} and {blobs} to {}", file.display())));
    out.say("it opens every secret, so guard it; the data of volumes is not in it");
    Ok(Exit::SUCCESS)
}

fn write(
    output: impl Write,
    state: impl Read,
    folder: &DataDir,
    membership: Option<Membership>,
) -> io::Result<Written> {
    let (mut backup, mut written) = (Writer::new(output)?, Written::default());
    for (name, place) in &FILES[..if membership.is_some() { FILES.len() } else { 1 }] {
        let content = match &membership {
            // A restore is told where its store goes, so the passwords stay out.
            Some(own) if *name == MEMBERSHIP => Membership { shared: None, ..own.clone() }.encode()?,
            _ => fs::read(place(folder))?,
        };
        backup.add(Kind::File, name, &content)?;
    }
    let copied = archive::read(state, |record| {
        match record.kind {
            Kind::Entry => written.entries += 1,
            Kind::Blob => written.blobs += 1,
            _ => written.warnings.push(record.name.clone()),
        }
        backup.copy(record)
    });
    copied.map_err(io::Error::other)?;
    backup.finish().map(|_| written)
}
