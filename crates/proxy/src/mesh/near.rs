//! Takes a client's request or connection to another node.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::Body;
use hyper::{Request, Response, StatusCode};
use judge::Side;
use model::RevisionNumber;
use model::port::AppProtocol;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::RemoteEndpoint;
use super::tunnel::{Inbound, Inflow, Outbound, Tunnel};
use super::wire::{Errand, Failure, Fields, Frame, Length, Note, malformed};
use crate::body::{Polled, Progress, RequestBody, ResponseBody};
use crate::client::Busy;
use crate::comparison::Sample;
use crate::delivery::Delivery;
use crate::flag::Flag;
use crate::lease::Outcome;
use crate::lock;
use crate::meter::RevisionMeter;
use crate::pool::Reuse;
use crate::preamble::Ends;

/// The choice of a remote backend. It holds up no drain: the far proxy has the lease, once it admits.
pub struct Passage {
    pub endpoint: Arc<RemoteEndpoint>,
    pub revision: RevisionNumber,
    pub meter: Arc<RevisionMeter>,
    pub protocol: Option<AppProtocol>,
    pub side: Side,
    pub sample: Option<Box<Sample>>,
}

#[allow(clippy::large_enum_variant, reason = "nearly every request is answered")]
pub enum Carried {
    /// With the tunnel, after an upgrade.
    Answered(Response<ResponseBody>, Option<Box<Tunnel>>),
    /// The node refused it or was not reached, so no instance has seen it.
    Unseen,
    /// The instance took no connection.
    Unreachable,
    /// It can be repeated, and the path failed before an answer came.
    Lost,
    Failed(Outcome),
}

/// The sending half of a request's tunnel. Dropping it stops the upload.
enum Upload {
    Done(Outbound),
    Running(JoinSet<Outbound>),
}

/// The body of a response from another node.
pub struct RemoteDownload {
    pub inflow: Inflow,
    sample: Option<Box<Sample>>,
    upload: Upload,
    progress: Option<Progress>,
    _busy: Busy,
}

impl Passage {
    /// `None` means that another backend is to be tried. None of the client's bytes has left.
    pub async fn connect(&self, ends: Ends, is_probe: bool) -> Option<Tunnel> {
        let ask = self.endpoint.ask(self.revision, Errand::Connection { ends, is_probe });
        match async { self.endpoint.peer.call(ask).await?.answer().await }.await {
            Ok((Note::Admitted, tunnel)) => return Some(tunnel),
            Ok((Note::Vacancy(vacancy), _)) => self.endpoint.mark_refused(vacancy),
            Ok((Note::Unreachable, _)) => {}
            Ok((Note::End, _)) => sleep(self.endpoint.peer.settings.probe_after).await,
            Ok(_) => self.endpoint.mark_failed(&malformed()),
            Err(error) => self.endpoint.mark_failed(&error),
        }
        None
    }

    /// Unless it is answered or has failed, the request is left whole.
    ///
    /// One that can be repeated is delivered as soon as it is admitted. Any other waits for our `Go`, which costs a
    /// round trip, so that we always know whether an instance can have seen it.
    pub async fn carry(
        &mut self,
        delivery: &Delivery<'_>,
        request: &mut Request<RequestBody>,
        busy: impl FnOnce() -> Busy,
    ) -> Carried {
        self.pause_clock();
        let (ends, terms, is_repeatable) =
            (delivery.ends, delivery.terms, delivery.terms.reuse == Reuse::Any);
        let errand =
            Errand::Request { ends, protocol: self.protocol, terms, is_timed: self.sample.is_some() };
        let mut call = match self.endpoint.peer.call(self.endpoint.ask(self.revision, errand)).await {
            Ok(call) => call,
            Err(error) => return self.fail(&error, Carried::Unseen),
        };
        call.outbound.fields(&Fields::of_request(request));
        if is_repeatable && !terms.upgrade {
            call.outbound.end();
        }
        let silent = call.silent.clone();
        let Tunnel { inbound, mut outbound } = match call.answer().await {
            Ok((Note::Admitted, tunnel)) => tunnel,
            Ok((note, _)) => return self.hear_refusal(note),
            Err(error) => {
                return self.fail(&error, if is_repeatable { Carried::Lost } else { Carried::Unseen });
            }
        };
        if !is_repeatable {
            outbound.note(&Note::Go);
        }
        let upload = Upload::start(outbound, std::mem::take(request.body_mut()), terms.upgrade);
        let response = match self.await_head(&inbound, &silent, is_repeatable).await {
            Ok(Ok(response)) => response,
            // Its body has left us.
            Ok(Err(Note::Unreachable)) if delivery.progress.is_some() => {
                return self.hear_refusal(Note::Failed { failure: Failure::NoAnswer, is_excused: false });
            }
            Ok(Err(note)) => return self.hear_refusal(note),
            Err(error) if is_repeatable => return self.fail(&error, Carried::Lost),
            Err(error) => return self.fail(&error, Carried::Failed(Outcome::NoAnswer)),
        };

        if self.endpoint.mark_http() {
            delivery.port.saw_http();
        }
        let (mut sample, progress) = (self.sample.take(), delivery.progress.clone());
        if let Some(sample) = &mut sample {
            sample.saw_head(response.status(), response.headers());
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(outbound) = upload.finish().await else { return Carried::Failed(Outcome::NoAnswer) };
            let tunnel = Box::new(Tunnel { inbound, outbound });
            return Carried::Answered(response.map(|_| ResponseBody::Text("")), Some(tunnel));
        }
        let download =
            |length| RemoteDownload { inflow: inbound.body(length), sample, upload, progress, _busy: busy() };
        Carried::Answered(response.map(|length| ResponseBody::Remote(Box::new(download(length)))), None)
    }

    /// The head, or the note that came in its place. The far proxy sets the limit on the time.
    async fn await_head(
        &mut self,
        inbound: &Inbound,
        silent: &Flag,
        is_repeatable: bool,
    ) -> io::Result<Result<Response<Length>, Note>> {
        loop {
            let frame = tokio::select! {
                biased;
                frame = inbound.next() => frame?,
                () = silent.raised() => {
                    self.pause_clock();
                    if is_repeatable {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    inbound.next().await?
                }
            };
            match frame {
                Frame::Note(Note::Waited { time, is_last }) => {
                    self.sample.iter_mut().for_each(|sample| sample.waited(time, is_last));
                }
                Frame::Note(note) => return Ok(Err(note)),
                Frame::Fields(fields) => return fields.into_response().map(Ok).ok_or_else(malformed),
                Frame::Data(_) => return Err(malformed()),
            }
        }
    }

    fn hear_refusal(&mut self, note: Note) -> Carried {
        let (carried, is_bad) = match note {
            Note::Vacancy(vacancy) => {
                self.endpoint.mark_refused(vacancy);
                return Carried::Unseen;
            }
            Note::Unreachable => (Carried::Unreachable, true),
            Note::Failed { failure, is_excused } => match failure {
                Failure::NoAnswer => (Carried::Failed(Outcome::NoAnswer), !is_excused),
                Failure::TimedOut => (Carried::Failed(Outcome::TimedOut), !is_excused),
                Failure::Invalid => (Carried::Failed(Outcome::Invalid(StatusCode::BAD_REQUEST)), false),
            },
            _ => return self.fail(&malformed(), Carried::Failed(Outcome::NoAnswer)),
        };
        if let Some(sample) = self.sample.as_mut().filter(|_| is_bad) {
            sample.finish(judge::Outcome::Bad);
        }
        carried
    }

    /// A fault of the path says nothing about the revision.
    fn fail(&mut self, error: &io::Error, carried: Carried) -> Carried {
        self.pause_clock();
        self.endpoint.mark_failed(error);
        carried
    }

    fn pause_clock(&mut self) {
        self.sample.iter_mut().for_each(|sample| sample.entrust());
    }
}

impl Upload {
    fn start(mut outbound: Outbound, mut body: RequestBody, stays_open: bool) -> Self {
        if body.is_end_stream() {
            if !stays_open {
                outbound.end();
            }
            return Self::Done(outbound);
        }
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Ok(false) = outbound.body(&mut body).await {
                outbound.note(&Note::Cut { is_excused: true });
            }
            if !stays_open {
                outbound.end();
            }
            outbound
        });
        Self::Running(task)
    }

    async fn finish(self) -> Option<Outbound> {
        match self {
            Self::Done(outbound) => Some(outbound),
            Self::Running(mut task) => task.join_next().await?.ok(),
        }
    }
}

impl RemoteDownload {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.inflow).poll_frame(cx));
        let trailers = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref());
        if let Some((sample, trailers)) = self.sample.as_mut().zip(trailers) {
            sample.saw_trailers(trailers);
        }
        Poll::Ready(frame)
    }
}

impl Drop for RemoteDownload {
    fn drop(&mut self) {
        let is_upload_broken = || self.progress.as_ref().is_some_and(|upload| lock(upload).is_broken);
        let outcome = match &self.inflow {
            inflow if inflow.is_sources_fault && !is_upload_broken() => judge::Outcome::Bad,
            inflow if inflow.is_whole() => judge::Outcome::Good,
            _ => judge::Outcome::Unjudged,
        };
        self.sample.iter_mut().for_each(|sample| sample.finish(outcome));
        // An instance may answer first, and then read on.
        if let (Upload::Running(task), true) = (&mut self.upload, self.inflow.is_whole()) {
            task.detach_all();
        }
    }
}
