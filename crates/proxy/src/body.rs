//! Bodies on their way through, which know when a request has ended.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Instant;

use crate::client::{Busy, Client};
use crate::lease::{Lease, Outcome};
use crate::lock;
use crate::pool::Link;

type Polled = Poll<Option<Result<Frame<Bytes>, hyper::Error>>>;

/// The default has no content.
#[derive(Default)]
pub struct RequestBody(Option<Upload>);

struct Upload {
    incoming: Incoming,
    progress: Progress,
    _busy: Busy,
}

/// When a request's body last moved.
pub type Progress = Arc<Mutex<Instant>>;

impl RequestBody {
    pub fn new(incoming: Incoming, client: &Client) -> Self {
        Self((!incoming.is_end_stream()).then(|| Upload {
            incoming,
            progress: Arc::new(Mutex::new(Instant::now())),
            _busy: client.busy(),
        }))
    }

    /// `None` when there is no content.
    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|upload| upload.progress.clone())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some(upload) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut upload.incoming).poll_frame(cx));
        *lock(&upload.progress) = Instant::now();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|upload| upload.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |upload| upload.incoming.size_hint())
    }
}

pub enum ResponseBody {
    /// Our own words.
    Text(&'static str),
    Download(Download),
}

pub struct Download {
    incoming: Incoming,
    lease: Lease,
    link: Option<Link>,
    /// The lease's outcome if the body is read to its end.
    answered: Outcome,
    _busy: Busy,
}

impl Download {
    pub fn new(incoming: Incoming, lease: Lease, link: Link, answered: Outcome, busy: Busy) -> Self {
        Self { incoming, lease, link: Some(link), answered, _busy: busy }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.incoming.is_end_stream() && self.lease.outcome != Outcome::Cut {
            self.lease.outcome = self.answered;
        }
        if let Some(link) = self.link.take().filter(|_| self.lease.outcome == self.answered) {
            self.lease.endpoint.pool.give_back(link);
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut *self {
            Self::Text("") => Poll::Ready(None),
            Self::Text(text) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(text).into())))),
            Self::Download(download) => {
                let frame = ready!(Pin::new(&mut download.incoming).poll_frame(cx));
                match &frame {
                    Some(Ok(frame)) if frame.is_data() => {}
                    Some(Ok(_)) | None => download.lease.outcome = download.answered,
                    Some(Err(_)) => download.lease.outcome = Outcome::Cut,
                }
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Download(download) => download.incoming.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => SizeHint::with_exact(text.len() as u64),
            Self::Download(download) => download.incoming.size_hint(),
        }
    }
}
