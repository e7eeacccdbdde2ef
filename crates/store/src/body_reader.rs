//! An HTTP body, for a thread that may block.

use std::error::Error;
use std::io::{self, Read};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::runtime::Handle;

pub struct BodyReader<B> {
    body: B,
    chunk: Bytes,
    runtime: Handle,
}

impl<B> BodyReader<B> {
    /// Call it within the runtime that drives the body.
    pub fn new(body: B) -> Self {
        Self { body, chunk: Bytes::new(), runtime: Handle::current() }
    }
}

impl<B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin> Read for BodyReader<B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.body.frame()) {
                Some(frame) => self.chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default(),
                None => return Ok(0),
            }
        }
        let part = self.chunk.split_to(self.chunk.len().min(buffer.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
