//! Streams the store as it was at one moment, and the blobs that it named then.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::Response;
use futures_util::stream;
use model::Digest;
use model::api::ApiError;
use store::archive::{Kind, Record, Writer};
use store::{BlobError, Blobs, Entry};
use tokio::sync::mpsc;

use crate::api::Raw;
use crate::control::Control;
use crate::{Failure, Manager, store_error};

const CHUNK_BYTES: usize = 256 << 10;

pub(crate) async fn backup(State(manager): State<Manager>) -> Result<Raw, Failure> {
    let (entries, named) = manager.edit(snapshot).await?;
    let (chunks, mut received) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut archive = Writer::new(BufWriter::with_capacity(CHUNK_BYTES, Chunks(chunks)))?;
        if let Err(error) = write(&mut archive, entries, &named, &manager.blobs) {
            archive.add(Kind::Failure, &format!("{:.1000}", error.to_string()), &[])?;
        }
        archive.finish().map(drop)
    });
    let body = Body::from_stream(stream::poll_fn(move |context| received.poll_recv(context)));
    Ok(Raw(Response::new(body)))
}

/// Only the control loop writes, so the two agree.
fn snapshot(control: &mut Control) -> Result<(Vec<Entry>, BTreeSet<Digest>), ApiError> {
    let entries = control.records.store().range("").map_err(store_error)?;
    if control.stacks.values().any(|tracked| tracked.is_unsaved) {
        return Err(ApiError::new(
            model::api::ErrorKind::Unavailable,
            "a write to the store has just failed",
        ));
    }
    let states = control.stacks.values().map(|tracked| &tracked.state);
    Ok((entries, control.records.named_blobs(states).map_err(ApiError::internal)?))
}

fn write(
    archive: &mut Writer<impl Write>,
    entries: Vec<Entry>,
    named: &BTreeSet<Digest>,
    blobs: &Blobs,
) -> io::Result<()> {
    // A blob that was just used is spared, should its revision be dropped meanwhile.
    named.iter().try_for_each(|digest| blobs.touch(digest).map(drop)).map_err(io::Error::other)?;
    entries.into_iter().try_for_each(|entry| archive.add(Kind::Entry, &entry.key, &entry.value))?;
    for digest in named {
        match blobs.verified_file(digest) {
            Ok(mut file) => {
                let length = file.metadata()?.len();
                archive.copy(Record {
                    kind: Kind::Blob,
                    name: digest.as_str().into(),
                    length,
                    body: &mut file,
                })?;
            }
            // The manager goes on without a piece of history, and so must its backups.
            Err(lost @ (BlobError::Missing { .. } | BlobError::Damaged { .. })) => {
                archive.add(Kind::Warning, &lost.to_string(), &[])?;
            }
            Err(error) => return Err(io::Error::other(error)),
        }
    }
    Ok(())
}

struct Chunks(mpsc::Sender<io::Result<Bytes>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
