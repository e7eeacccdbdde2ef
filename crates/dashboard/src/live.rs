//! A page as server-sent events. Each holds all of it, so a reader that is slow or new needs only the latest.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::Uri;
use axum::response::sse::{Event, Sse};
use futures_util::{Stream, StreamExt, stream};
use model::Timestamp;
use model::api::{ApiError, ErrorKind};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::server::Shared;
use crate::{Context, Daemon, Page, Place, View, feed, pages};

/// A browser has six connections to an origin, and buttons and links need some. Further streams end after
/// one event, and the script asks again.
pub(crate) const LASTING_STREAMS: usize = 4;
/// With nothing drawn for so long, what the page shows no longer counts as live.
const SILENT_AFTER: Duration = Duration::from_secs(6);
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// For what makes no event: counts of requests, and times.
const REDRAW_AFTER: Duration = Duration::from_secs(1);

/// Where one stream's page is drawn.
pub(crate) struct Screen {
    place: Place,
    server: String,
    frames: watch::Sender<Arc<str>>,
    /// When the work on the present frame began.
    began: Instant,
}

/// How long to leave the daemon alone after a frame, if there is news and if there is none.
pub(crate) struct Rest {
    pub at_least: Duration,
    pub at_most: Duration,
}

impl Screen {
    /// The more a frame cost, the longer the rest, so that a large stack takes only a share of the daemon's time.
    pub fn show(&self, view: &View) -> Rest {
        self.frames.send_replace(frame(&self.place, &self.server, view));
        let at_least = (self.began.elapsed() * 4).clamp(SHORTEST_REST, LONGEST_REST);
        Rest { at_least, at_most: at_least.max(REDRAW_AFTER) }
    }

    pub fn begin_frame(&mut self) {
        self.began = Instant::now();
    }
}

/// With `away`, the script keeps what it has of this page, and marks it as old.
fn frame(place: &Place, server: &str, view: &View) -> Arc<str> {
    let away = match view {
        View::Failed(ApiError { kind: ErrorKind::Unavailable | ErrorKind::Internal, message, .. }) => {
            Some(message)
        }
        _ => None,
    };
    let context = Context { place: place.clone(), now: Timestamp::now(), server: server.to_owned() };
    let Page { title, body } = pages::page(&context, view);
    json!({ "title": title, "body": body.into_string(), "away": away }).to_string().into()
}

pub(crate) async fn stream<D: Daemon>(
    State(shared): State<Arc<Shared<D>>>,
    uri: Uri,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let asked =
        uri.path_and_query().map_or("", |whole| whole.as_str()).trim_start_matches("/live").parse::<Place>();
    let place = asked.clone().unwrap_or(Place::Stacks);
    let silence = ApiError::new(ErrorKind::Unavailable, "it does not answer");
    let silence = frame(&place, &shared.server, &View::Failed(silence));
    let turn = shared.streams.clone().try_acquire_owned().ok();
    let count = if turn.is_some() { usize::MAX } else { 1 };

    let (frames, latest) = watch::channel(Arc::from(""));
    let screen =
        Screen { place, server: shared.server.clone(), frames: frames.clone(), began: Instant::now() };
    tokio::spawn(async move {
        let _turn = turn;
        tokio::select! {
            () = frames.closed() => {}
            never = draw(&shared, asked, screen) => match never {},
        }
    });
    let events = stream::unfold((latest, Arc::from(""), silence), |(mut latest, sent, silence)| async move {
        let next = match timeout(SILENT_AFTER, latest.changed()).await {
            Ok(changed) => changed.ok().map(|()| latest.borrow_and_update().clone())?,
            Err(_) => silence.clone(),
        };
        // The comment tells the script that the connection is alive.
        let event = if next == sent { Event::default().comment("") } else { Event::default().data(&*next) };
        Some((Ok(event), (latest, next, silence)))
    });
    Sse::new(events.take(count))
}

async fn draw(
    shared: &Shared<impl Daemon>,
    asked: Result<Place, ApiError>,
    mut screen: Screen,
) -> Infallible {
    loop {
        screen.begin_frame();
        let ended = match &asked {
            Ok(place) => feed::follow(shared, place, &mut screen).await,
            Err(error) => Err(error.clone()),
        };
        sleep(ended.map_or_else(|error| screen.show(&View::Failed(error)).at_most, |()| SHORTEST_REST)).await;
    }
}
