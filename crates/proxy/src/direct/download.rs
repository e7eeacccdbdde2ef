//! Reads a response's body from an instance's socket.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use hyper::body::{Frame, SizeHint};
use hyper::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::{Response, Version};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::chunks::Chunks;
use super::{Malformed, append, head};
use crate::body::Polled;
use crate::headers::{content_length, has_token};
use crate::pipe::Pipe;

const READ_BYTES: usize = 64 << 10;
/// Less is cheaper to copy.
const SPLICED_BYTES: u64 = 16 << 10;

pub struct Reader {
    /// Gone once the body has ended and the socket has been taken back.
    stream: Option<TcpStream>,
    unread: Bytes,
    framing: Framing,
    stays_open: bool,
}

enum Framing {
    /// What is left.
    Length(u64),
    Chunked(Chunks),
    UntilClose,
}

impl Reader {
    /// `unread` is what came with the head.
    pub(super) fn new(
        response: &Response<()>,
        is_head: bool,
        stream: TcpStream,
        unread: Bytes,
    ) -> Result<Self, Malformed> {
        let (headers, is_old) = (response.headers(), response.version() == Version::HTTP_10);
        let framing = if head::has_no_body(is_head, response.status()) {
            Framing::Length(0)
        } else if !headers.contains_key(TRANSFER_ENCODING) {
            match content_length(headers) {
                Some(length) => Framing::Length(length),
                None if headers.contains_key(CONTENT_LENGTH) => return Err(Malformed),
                None => Framing::UntilClose,
            }
        } else if is_old {
            return Err(Malformed);
        } else {
            // `prepare_response` refuses every other coding.
            Framing::Chunked(Chunks::Size)
        };
        let stays_open = !matches!(framing, Framing::UntilClose)
            && !head::says_close(headers)
            && (!is_old || has_token(headers, &CONNECTION, "keep-alive"));
        Ok(Self { stream: Some(stream), unread, framing, stays_open })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.framing, Framing::Length(0) | Framing::Chunked(Chunks::Ended))
    }

    pub fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }

    /// The socket, if it is fit for another request. Bytes past the body would be taken for its answer.
    pub fn take_socket(&mut self) -> Option<TcpStream> {
        self.stream.take().filter(|_| self.has_ended() && self.stays_open && self.unread.is_empty())
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(frame) = self.next_frame().map_err(io::Error::other)? {
                return Poll::Ready(Some(Ok(frame)));
            }
            if self.has_ended() {
                return Poll::Ready(None);
            }
            let stream = self.stream.as_mut().ok_or(io::Error::from(ErrorKind::NotConnected))?;
            ready!(stream.poll_read_ready(cx))?;
            let mut more = BytesMut::with_capacity(READ_BYTES);
            match (ready!(pin!(stream.read_buf(&mut more)).poll(cx))?, &self.framing) {
                (0, Framing::UntilClose) => self.framing = Framing::Length(0),
                (0, _) => return Poll::Ready(Some(Err(ErrorKind::UnexpectedEof.into()))),
                // A short piece may wait long for its client, and must not keep all that room meanwhile.
                (count, _) if count < READ_BYTES / 4 => {
                    append(&mut self.unread, Bytes::copy_from_slice(&more))
                }
                _ => append(&mut self.unread, more.freeze()),
            }
        }
    }

    fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Malformed> {
        let data = match &mut self.framing {
            Framing::Chunked(chunks) => return chunks.next(&mut self.unread),
            Framing::UntilClose => std::mem::take(&mut self.unread),
            Framing::Length(left) => {
                let data = self.unread.split_to((*left).min(self.unread.len() as u64) as usize);
                *left -= data.len() as u64;
                data
            }
        };
        Ok((!data.is_empty()).then(|| Frame::data(data)))
    }

    /// The next part of a long body, if it has arrived and a pipe is free. Otherwise ask for a frame.
    pub fn splice(&mut self, cx: &mut Context<'_>) -> io::Result<Option<Pipe>> {
        let (Framing::Length(left @ SPLICED_BYTES..), Some(stream)) = (&mut self.framing, &self.stream)
        else {
            return Ok(None);
        };
        if !self.unread.is_empty() || stream.poll_read_ready(cx).is_pending() {
            return Ok(None);
        }
        let pipe = Pipe::filled_from(stream, *left)?;
        *left -= pipe.as_ref().map_or(0, Pipe::bytes) as u64;
        Ok(pipe)
    }
}
