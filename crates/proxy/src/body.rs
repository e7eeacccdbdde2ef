//! Bodies on their way through, which know when a request has ended.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, sleep};

use crate::client::{Busy, Client};
use crate::direct::Reader;
use crate::lease::{Lease, Outcome};
use crate::lock;
use crate::mesh::{Inflow, RemoteDownload};
use crate::pipe::Pipe;
use crate::pool::Link;

/// The first is below any limit for a slow request.
const FIRST_UPLOAD_LOOK: Duration = Duration::from_millis(2);
const UPLOAD_LOOKS: u32 = 9;

pub type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

/// The default has no content.
#[derive(Default)]
pub struct RequestBody(Option<Upload>);

struct Upload {
    source: Source,
    progress: Progress,
}

enum Source {
    Client {
        incoming: Incoming,
        _busy: Busy,
    },
    Peer(Box<Inflow>),
    /// It came with its head.
    Whole(Bytes),
}

pub type Progress = Arc<Mutex<Uploaded>>;

/// How a request's body is getting on.
pub struct Uploaded {
    pub moved_at: Instant,
    /// The instance has all that the client has sent, and more is to come.
    pub awaits_client: bool,
    /// The client broke it off.
    pub is_broken: bool,
}

/// Watches the first second of an upload, to see whether the instance is kept waiting for it.
pub async fn is_client_slow(upload: &Progress) -> bool {
    for look in 0..UPLOAD_LOOKS {
        sleep(FIRST_UPLOAD_LOOK * (1 << look)).await;
        // The body lets go of it once all is sent.
        if Arc::strong_count(upload) == 1 {
            break;
        }
        if lock(upload).awaits_client {
            return true;
        }
    }
    false
}

impl RequestBody {
    pub fn new(incoming: Incoming, client: &Client) -> Self {
        if incoming.is_end_stream() {
            Self(None)
        } else {
            Self::of(Source::Client { incoming, _busy: client.busy() })
        }
    }

    pub fn from_peer(inflow: Inflow) -> Self {
        if inflow.is_end_stream() { Self(None) } else { Self::of(Source::Peer(Box::new(inflow))) }
    }

    pub fn from_bytes(bytes: Bytes) -> Self {
        if bytes.is_empty() { Self(None) } else { Self::of(Source::Whole(bytes)) }
    }

    /// `None` if it is a stream.
    pub fn whole(&self) -> Option<&[u8]> {
        match self.0.as_ref().map(|upload| &upload.source) {
            None => Some(&[]),
            Some(Source::Whole(bytes)) => Some(bytes),
            Some(_) => None,
        }
    }

    fn of(source: Source) -> Self {
        let uploaded = Uploaded { moved_at: Instant::now(), awaits_client: false, is_broken: false };
        Self(Some(Upload { source, progress: Arc::new(Mutex::new(uploaded)) }))
    }

    /// `None` when there is no content.
    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|upload| upload.progress.clone())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some(upload) = &mut self.0 else { return Poll::Ready(None) };
        let polled = match &mut upload.source {
            Source::Client { incoming, .. } => Pin::new(incoming).poll_frame(cx).map_err(io::Error::other),
            Source::Peer(inflow) => Pin::new(&mut **inflow).poll_frame(cx),
            Source::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Source::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
        };
        let mut uploaded = lock(&upload.progress);
        uploaded.awaits_client = polled.is_pending();
        if let Poll::Ready(frame) = &polled {
            (uploaded.moved_at, uploaded.is_broken) = (Instant::now(), matches!(frame, Some(Err(_))));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|upload| match &upload.source {
            Source::Client { incoming, .. } => incoming.is_end_stream(),
            Source::Peer(inflow) => inflow.is_end_stream(),
            Source::Whole(bytes) => bytes.is_empty(),
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |upload| match &upload.source {
            Source::Client { incoming, .. } => incoming.size_hint(),
            Source::Peer(inflow) => inflow.size_hint(),
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
        })
    }
}

pub enum ResponseBody {
    /// Our own words.
    Text(&'static str),
    Download(Download),
    Remote(Box<RemoteDownload>),
}

/// A response's body as it comes from an instance, with its connection.
pub enum Received {
    Hyper(Incoming, Option<Link>),
    Direct(Reader),
}

impl Received {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        match self {
            Self::Hyper(incoming, _) => Pin::new(incoming).poll_frame(cx).map_err(io::Error::other),
            Self::Direct(reader) => reader.poll_frame(cx),
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Hyper(incoming, _) => incoming.is_end_stream(),
            Self::Direct(reader) => reader.has_ended(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Hyper(incoming, _) => incoming.size_hint(),
            Self::Direct(reader) => reader.size_hint(),
        }
    }

    fn take_link(&mut self) -> Option<Link> {
        match self {
            Self::Hyper(_, link) => link.take(),
            Self::Direct(reader) => reader.take_socket().map(Link::Bare),
        }
    }
}

pub struct Download {
    incoming: Received,
    lease: Lease,
    /// The lease's outcome if the body is read to its end.
    answered: Outcome,
    upload: Option<Progress>,
    _busy: Option<Busy>,
}

impl Download {
    pub fn new(
        incoming: Received,
        lease: Lease,
        answered: Outcome,
        upload: Option<Progress>,
        busy: Option<Busy>,
    ) -> Self {
        Self { incoming, lease, answered, upload, _busy: busy }
    }

    /// Whether a break in it is our doing or the client's.
    pub fn is_cut_excused(&self) -> bool {
        // A stream that outlasts the drain ends because we stop its instance.
        self.lease.endpoint.pool.is_closed()
            || self.upload.as_ref().is_some_and(|upload| lock(upload).is_broken)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.lease.outcome == Outcome::Cut && self.is_cut_excused() {
            self.lease.excuse();
        }
        if self.incoming.has_ended() && self.lease.outcome != Outcome::Cut {
            self.lease.outcome = self.answered;
        }
        if let Some(link) = self.incoming.take_link().filter(|_| self.lease.outcome == self.answered) {
            self.lease.pool().give_back(link);
        }
    }
}

impl ResponseBody {
    /// The next part, if it can stay in the kernel. Otherwise ask for a frame.
    pub fn splice(&mut self, cx: &mut Context<'_>) -> io::Result<Option<Pipe>> {
        let Self::Download(Download { incoming: Received::Direct(reader), lease, .. }) = self else {
            return Ok(None);
        };
        reader.splice(cx).inspect_err(|_| lease.outcome = Outcome::Cut)
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut *self {
            Self::Text("") => Poll::Ready(None),
            Self::Text(text) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(text).into())))),
            Self::Download(download) => {
                let frame = ready!(download.incoming.poll_frame(cx));
                let trailers = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref());
                if let Some((sample, trailers)) = download.lease.sample.as_mut().zip(trailers) {
                    sample.saw_trailers(trailers);
                }
                match &frame {
                    Some(Ok(frame)) if frame.is_data() => {}
                    Some(Ok(_)) | None => download.lease.outcome = download.answered,
                    Some(Err(_)) => download.lease.outcome = Outcome::Cut,
                }
                Poll::Ready(frame)
            }
            Self::Remote(download) => download.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Download(download) => download.incoming.has_ended(),
            Self::Remote(download) => download.inflow.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => SizeHint::with_exact(text.len() as u64),
            Self::Download(download) => download.incoming.size_hint(),
            Self::Remote(download) => download.inflow.size_hint(),
        }
    }
}
