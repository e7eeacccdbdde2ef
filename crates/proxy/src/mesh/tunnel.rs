//! One stream between two proxies, which carries the frames of one request or connection.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use hyper::body::{self, Body, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use super::wire::{DATA, FIELDS, Fields, Frame, Length, NOTE, Note, PADDING, PREFIX_BYTES, malformed};
use crate::body::Polled;
use crate::gauge::Ticket;
use crate::lease::Lease;
use crate::lock;
use crate::relay::{End, relay};

/// Above any head, with all that the proxy adds to it.
const FRAME_BYTES: usize = 1 << 20;
/// A window counts bytes, but each h2 frame that waits unread takes memory, and h2 closes a line that has too many
/// below this size. So a long stream of tiny chunks is padded, or one client could cut off all others.
const PADDED_BYTES: usize = 256;
const UNPADDED_FRAMES: u8 = 16;
const LINGER: Duration = Duration::from_secs(2);

/// Dropping both halves before their ends resets the stream.
pub struct Tunnel {
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
}

/// It is shared, since a body borrows it before an upgrade.
#[derive(Clone)]
pub struct Inbound(Arc<Mutex<Reader>>);

struct Reader {
    stream: RecvStream,
    unread: Bytes,
    /// The start of a frame.
    partial: BytesMut,
    /// Of a frame of data, which is passed on as it comes.
    data_left: usize,
    has_body_ended: bool,
    /// The source of a relayed connection has closed its half.
    is_half_closed: bool,
    _on_line: Option<Ticket>,
}

pub struct Outbound {
    stream: SendStream<Bytes>,
    frames: u8,
}

/// A body that comes through a tunnel.
pub struct Inflow {
    inbound: Inbound,
    left: Length,
    /// It was broken off at its source, and nothing excuses that.
    pub(super) is_sources_fault: bool,
}

impl Tunnel {
    /// Carries bytes until both directions have ended. `lease` is held for no longer.
    ///
    /// A half-close passes as a note, and each proxy ends its stream only once it has passed everything on.
    pub async fn relay(mut self, other: impl End, lease: Option<Lease>) {
        relay(other, &mut self).await;
        drop(lease);
        // A reset would destroy last words that are still on their way.
        self.outbound.end();
        if let Ok(Ok(_)) = timeout(LINGER, tokio::io::copy(&mut self, &mut tokio::io::sink())).await {
            // Until then the last bytes may be in our buffers, and a proxy that retires must not exit.
            let _ = self.inbound.next().await;
        }
    }
}

impl End for &mut Tunnel {}

impl AsyncRead for Tunnel {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut reader = lock(&self.inbound.0);
        if reader.is_half_closed {
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match ready!(reader.poll_frame(cx, buf.remaining())) {
            Ok(Frame::Note(Note::End)) => {
                reader.is_half_closed = true;
                Ok(())
            }
            Ok(Frame::Data(data)) => {
                buf.put_slice(&data);
                Ok(())
            }
            Ok(_) => Err(malformed()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(error),
        })
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.outbound.poll_room(cx))?;
        self.outbound.send(DATA, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outbound.note(&Note::End);
        Poll::Ready(Ok(()))
    }
}

impl Inbound {
    pub fn new(stream: RecvStream, _on_line: Option<Ticket>) -> Self {
        let (unread, partial) = (Bytes::new(), BytesMut::new());
        Self(Arc::new(Mutex::new(Reader {
            stream,
            unread,
            partial,
            data_left: 0,
            has_body_ended: false,
            is_half_closed: false,
            _on_line,
        })))
    }

    /// Nothing is lost if it is cancelled.
    pub async fn next(&self) -> io::Result<Frame> {
        poll_fn(|cx| lock(&self.0).poll_frame(cx, usize::MAX)).await
    }

    pub fn body(&self, length: Length) -> Inflow {
        lock(&self.0).has_body_ended = length == Length::NoBody;
        Inflow { inbound: self.clone(), left: length, is_sources_fault: false }
    }

    /// Skips what its reader left of the body.
    pub async fn pass_body(&self) -> io::Result<()> {
        while !lock(&self.0).has_body_ended {
            self.next().await?;
        }
        Ok(())
    }
}

impl Reader {
    /// `unread` stays empty only at the stream's end.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(data) = ready!(self.stream.poll_data(cx)) else { break };
            self.unread = data.map_err(io::Error::other)?;
            let _ = self.stream.flow_control().release_capacity(self.unread.len());
        }
        Poll::Ready(Ok(()))
    }

    /// Data comes in pieces of at most `most_bytes`.
    fn poll_frame(&mut self, cx: &mut Context<'_>, most_bytes: usize) -> Poll<io::Result<Frame>> {
        loop {
            let mut wanted = PREFIX_BYTES;
            if let Some(mut prefix) = self.partial.get(..PREFIX_BYTES) {
                let (kind, length) = (prefix.get_u8(), prefix.get_u32() as usize);
                if kind == DATA {
                    self.data_left = length;
                    self.partial.clear();
                    continue;
                }
                wanted += length;
                if length > FRAME_BYTES {
                    return Poll::Ready(Err(malformed()));
                } else if self.partial.len() == wanted && kind == PADDING {
                    self.partial.clear();
                    continue;
                } else if self.partial.len() == wanted {
                    return Poll::Ready(self.decode(kind));
                }
            }
            ready!(self.poll_fill(cx))?;
            if self.unread.is_empty() {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            if self.data_left > 0 {
                let data = self.unread.split_to(self.data_left.min(self.unread.len()).min(most_bytes));
                self.data_left -= data.len();
                return Poll::Ready(Ok(Frame::Data(data)));
            }
            let count = self.unread.len().min(wanted - self.partial.len());
            self.partial.put_slice(&self.unread.split_to(count));
        }
    }

    fn decode(&mut self, kind: u8) -> io::Result<Frame> {
        let content = self.partial.split().freeze().split_off(PREFIX_BYTES);
        let frame = match kind {
            NOTE => Frame::Note(serde_json::from_slice(&content).map_err(|_| malformed())?),
            FIELDS => Frame::Fields(Fields(content)),
            _ => return Err(malformed()),
        };
        self.has_body_ended |= matches!(frame, Frame::Note(Note::End) | Frame::Fields(_));
        Ok(frame)
    }
}

/// Sending reports no error: a broken stream shows in what is read or awaited next.
impl Outbound {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self { stream, frames: 0 }
    }

    pub fn note(&mut self, note: &Note) {
        self.send(NOTE, &serde_json::to_vec(note).unwrap_or_default());
    }

    pub fn fields(&mut self, fields: &Fields) {
        self.send(FIELDS, &fields.0);
    }

    pub fn end(&mut self) {
        let _ = self.stream.send_data(Bytes::new(), true);
    }

    /// Returns when the other proxy has given up the stream, or the line is lost.
    pub async fn abandoned(&mut self) {
        let _ = poll_fn(|cx| self.stream.poll_reset(cx)).await;
    }

    /// Returns false if the body broke off, which is left to the caller to tell.
    pub async fn body(&mut self, body: &mut (impl Body<Data = Bytes> + Unpin)) -> io::Result<bool> {
        while !body.is_end_stream() {
            poll_fn(|cx| self.poll_room(cx)).await?;
            let frame = tokio::select! {
                biased;
                frame = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx).map_err(drop)) => frame,
                () = self.abandoned() => return Err(ErrorKind::BrokenPipe.into()),
            };
            match frame {
                None => break,
                Some(Err(())) => return Ok(false),
                Some(Ok(frame)) => {
                    if let Some(trailers) = frame.trailers_ref() {
                        self.fields(&Fields::new(&[], trailers));
                        return Ok(true);
                    }
                    frame.data_ref().into_iter().for_each(|data| self.send(DATA, data));
                }
            }
        }
        self.note(&Note::End);
        Ok(true)
    }

    /// Waiting for this before each chunk keeps what is buffered within a chunk of the stream's window.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.reserve_capacity(1);
        while self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(cx)).ok_or(ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, kind: u8, content: &[u8]) {
        let mut frame = Vec::with_capacity(PREFIX_BYTES + content.len());
        frame.put_u8(kind);
        frame.put_u32(content.len() as u32);
        frame.put_slice(content);
        self.frames = self.frames.saturating_add(1);
        if self.frames > UNPADDED_FRAMES && frame.len() < PADDED_BYTES {
            let length = PADDED_BYTES.saturating_sub(frame.len() + PREFIX_BYTES);
            frame.put_u8(PADDING);
            frame.put_u32(length as u32);
            frame.put_bytes(0, length);
        }
        let _ = self.stream.send_data(frame.into(), false);
    }
}

impl Inflow {
    /// Its reader may stop at the stated length, short of the note that ends it.
    pub(super) fn is_whole(&self) -> bool {
        matches!(self.left, Length::NoBody | Length::Exact(0))
    }
}

impl Body for Inflow {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if self.left == Length::NoBody {
            return Poll::Ready(None);
        }
        let frame = ready!(lock(&self.inbound.0).poll_frame(cx, usize::MAX));
        Poll::Ready(match frame {
            Ok(Frame::Data(data)) => {
                if let Length::Exact(left) = &mut self.left {
                    *left = left.saturating_sub(data.len() as u64);
                }
                Some(Ok(body::Frame::data(data)))
            }
            Ok(Frame::Fields(fields)) => {
                self.left = Length::NoBody;
                Some(fields.into_headers().map(body::Frame::trailers).ok_or_else(malformed))
            }
            Ok(Frame::Note(Note::End)) => {
                self.left = Length::NoBody;
                None
            }
            Ok(Frame::Note(note)) => {
                self.is_sources_fault = matches!(note, Note::Cut { is_excused: false });
                Some(Err(io::Error::other("the body was broken off")))
            }
            Err(error) => Some(Err(error)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.left == Length::NoBody
    }

    fn size_hint(&self) -> SizeHint {
        match self.left {
            Length::NoBody => SizeHint::with_exact(0),
            Length::Exact(bytes) => SizeHint::with_exact(bytes),
            Length::Unknown => SizeHint::default(),
        }
    }
}
