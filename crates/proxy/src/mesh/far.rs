//! Serves one tunnel: admits or refuses, and then takes the request or connection to an instance.

use std::sync::OnceLock;
use std::time::Duration;

use hyper::Request;
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep};

use super::gate::Gate;
use super::tunnel::{Outbound, Tunnel};
use super::wire::{Errand, Failure, Fields, Frame, Note, Vacancy};
use crate::body::{RequestBody, ResponseBody};
use crate::delivery::{Attempt, Delivery, Linked};
use crate::lease::{Lease, Outcome};
use crate::lock;
use crate::pool::{OwnPools, Reuse};
use crate::port::Port;
use crate::preamble::Ends;

/// How soon, and at last how often, the near proxy hears that a request on trial still waits.
const FIRST_REPORT: Duration = Duration::from_millis(20);
const LAST_REPORT: Duration = Duration::from_millis(500);

/// The instance's time over a request. It is taken here so that the path has no part in it.
struct Clock {
    began: Instant,
    stopped: OnceLock<Duration>,
}

pub async fn serve(gate: &Gate, tunnel: Tunnel, has_room: bool) {
    let Ok(Frame::Note(Note::Ask(ask))) = tunnel.inbound.next().await else { return };
    let head = match ask.errand {
        Errand::Request { .. } => match tunnel.inbound.next().await {
            Ok(Frame::Fields(head)) => Some(head),
            _ => return,
        },
        Errand::Look | Errand::Connection { .. } => None,
    };
    let admitted = {
        let entrances = lock(&gate.mesh.entrances);
        let is_wanted = has_room && !matches!(ask.errand, Errand::Look);
        let admitted = is_wanted.then(|| entrances.admit(&ask)).flatten();
        admitted.ok_or_else(|| if has_room { entrances.vacancy(&ask) } else { Vacancy::default() })
    };
    let (port, mut lease) = match admitted {
        Ok(admitted) => admitted,
        Err(vacancy) => return close(tunnel, &Note::Vacancy(vacancy)),
    };
    match (ask.errand, head.and_then(Fields::into_request)) {
        (Errand::Connection { ends, is_probe }, _) => connect(tunnel, &port, lease, ends, is_probe).await,
        (Errand::Request { ends, protocol, terms, is_timed }, Some(request)) => {
            lease.protocol = protocol;
            let request = request.map(|length| RequestBody::from_peer(tunnel.inbound.body(length)));
            let (own, none) =
                (lease.endpoint.backend.proxy_protocol.map(|_| gate.pools_of(ends)), OwnPools::default());
            let (pools, progress) = (own.as_deref().unwrap_or(&none), request.body().progress());
            let delivery = Delivery { port: &port, pools, ends, terms, progress };
            Box::pin(deliver(tunnel, delivery, lease, request, is_timed)).await;
        }
        _ => close(tunnel, &Note::Failed { failure: Failure::Invalid, is_excused: true }),
    }
}

fn close(mut tunnel: Tunnel, note: &Note) {
    tunnel.outbound.note(note);
    tunnel.outbound.end();
}

async fn connect(mut tunnel: Tunnel, port: &Port, mut lease: Lease, ends: Ends, is_probe: bool) {
    let changed = port.changed();
    let stream = match lease.endpoint.connect(ends).await {
        Ok(stream) => stream,
        Err(error) => {
            lease.endpoint.mark_unreachable(&error);
            lease.end(Outcome::Unreachable);
            return close(tunnel, &Note::Unreachable);
        }
    };
    if is_probe {
        // Nothing has passed yet, so it must hold up no drain.
        lease.outcome = Outcome::Probed;
        let mut first = [0];
        let has_spoken = tokio::select! {
            _ = stream.peek(&mut first) => true,
            () = changed => false,
            () = tunnel.outbound.abandoned() => false,
        };
        if !has_spoken {
            return close(tunnel, &Note::End);
        }
    }
    lease.endpoint.mark_reachable(port);
    lease.outcome = Outcome::Relayed;
    tunnel.outbound.note(&Note::Admitted);
    tunnel.relay(stream, Some(lease)).await;
}

async fn deliver(
    mut tunnel: Tunnel,
    mut delivery: Delivery<'_>,
    mut lease: Lease,
    request: Request<RequestBody>,
    is_timed: bool,
) {
    let Some(linked) = delivery.link(&mut lease).await else {
        lease.end(Outcome::Unreachable);
        return close(tunnel, &Note::Unreachable);
    };
    tunnel.outbound.note(&Note::Admitted);
    let mut began = lease.admitted;
    if delivery.terms.reuse != Reuse::Any {
        let asked = Instant::now();
        let Ok(Frame::Note(Note::Go)) = tunnel.inbound.next().await else { return };
        began += asked.elapsed();
    }
    let clock = is_timed.then(|| Clock { began, stopped: OnceLock::new() });
    let attempt = tokio::select! {
        biased;
        attempt = send(&mut delivery, &mut lease, linked, request, clock.as_ref()) => attempt,
        () = report(&mut tunnel.outbound, clock.as_ref()) => return,
    };
    let passed = match attempt {
        Attempt::Answered(response) => delivery.pass_on(response, lease, None).await,
        Attempt::Again(outcome) | Attempt::Failed(outcome) => Err(lease.end(outcome)),
    };
    let (mut response, upgraded) = match passed {
        Ok(passed) => passed,
        Err(outcome) => return close(tunnel, &excuse(outcome, delivery.is_clients_doing(outcome))),
    };
    if let Some(clock) = &clock {
        clock.stop();
        tunnel.outbound.note(&clock.reading());
    }
    tunnel.outbound.fields(&Fields::of_response(&response));
    if let Some((instance, lease)) = upgraded.map(|both| *both) {
        if tunnel.inbound.pass_body().await.is_ok() {
            tunnel.relay(TokioIo::new(instance), Some(lease)).await;
        }
        return;
    }
    if !response.body().is_end_stream()
        && let Ok(false) = tunnel.outbound.body(response.body_mut()).await
    {
        let is_excused =
            matches!(response.body(), ResponseBody::Download(download) if download.is_cut_excused());
        tunnel.outbound.note(&Note::Cut { is_excused });
    }
    tunnel.outbound.end();
}

/// An idle connection that turns out closed is our own affair: the lease still holds, so we take another.
async fn send(
    delivery: &mut Delivery<'_>,
    lease: &mut Lease,
    mut linked: Linked,
    mut request: Request<RequestBody>,
    clock: Option<&Clock>,
) -> Attempt {
    loop {
        match delivery.send(lease, linked, &mut request, clock.map(|clock| move || clock.stop())).await {
            Attempt::Again(Outcome::Stale) => {}
            attempt => return attempt,
        }
        linked = match delivery.link(lease).await {
            Some(linked) => linked,
            None => return Attempt::Again(Outcome::Unreachable),
        };
    }
}

/// Tells how long the request has waited. Returns if the near proxy gives it up.
async fn report(outbound: &mut Outbound, clock: Option<&Clock>) {
    let Some(clock) = clock else { return outbound.abandoned().await };
    let mut pause = FIRST_REPORT;
    loop {
        tokio::select! {
            () = outbound.abandoned() => return,
            () = sleep(pause) => outbound.note(&clock.reading()),
        }
        if clock.stopped.get().is_some() {
            return outbound.abandoned().await;
        }
        pause = LAST_REPORT.min(pause * 2);
    }
}

fn excuse(outcome: Outcome, is_excused: bool) -> Note {
    let failure = match outcome {
        Outcome::Unreachable => return Note::Unreachable,
        Outcome::TimedOut => Failure::TimedOut,
        Outcome::Invalid(_) => Failure::Invalid,
        _ => Failure::NoAnswer,
    };
    Note::Failed { failure, is_excused }
}

impl Clock {
    fn stop(&self) {
        self.stopped.get_or_init(|| self.began.elapsed());
    }

    fn reading(&self) -> Note {
        let stopped = self.stopped.get().copied();
        Note::Waited { time: stopped.unwrap_or_else(|| self.began.elapsed()), is_last: stopped.is_some() }
    }
}
