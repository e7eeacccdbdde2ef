//! Bodies that are streamed: part of a file going out, and lines of JSON coming in.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use serde::de::DeserializeOwned;

use super::{ClientError, parse};

const FRAME_BYTES: u64 = 256 << 10;
const LINE_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct FilePart {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl Body for FilePart {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.range.is_empty() {
            return Poll::Ready(None);
        }
        let length = (self.range.end - self.range.start).min(FRAME_BYTES);
        let mut frame = vec![0; length as usize];
        // Blocking is harmless here: the file was just written, and the command does nothing else meanwhile.
        let read = self.file.read_exact_at(&mut frame, self.range.start);
        self.range.start += length;
        Poll::Ready(Some(read.map(|()| Frame::data(frame.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start)
    }
}

pub struct Lines<T> {
    body: Incoming,
    unread: Bytes,
    line: Vec<u8>,
    values: PhantomData<T>,
}

impl<T: DeserializeOwned> Lines<T> {
    pub(super) fn new(body: Incoming) -> Self {
        Self { body, unread: Bytes::new(), line: Vec::new(), values: PhantomData }
    }

    /// The next value, or `None` once the daemon has ended the stream.
    pub async fn next(&mut self) -> Result<Option<T>, ClientError> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                self.line.extend_from_slice(&self.unread.split_to(end + 1));
                let line = std::mem::take(&mut self.line);
                if line.trim_ascii().is_empty() {
                    continue;
                }
                return parse(&line).map(Some);
            }
            self.line.extend_from_slice(&std::mem::take(&mut self.unread));
            if self.line.len() > LINE_BYTES {
                return Err(ClientError::Unreadable("a line has no end".to_owned()));
            }
            match self.body.frame().await {
                Some(frame) => self.unread = frame?.into_data().unwrap_or_default(),
                None if self.line.is_empty() => return Ok(None),
                None => return Err(ClientError::ended_early()),
            }
        }
    }
}
