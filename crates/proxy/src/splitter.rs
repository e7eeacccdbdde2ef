//! Splits one port's traffic between the two sides of a trial.

use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::HeaderName;
use judge::Side;
use model::routes::{Remote, Route};
use model::trial::{Sides, Split, Trial};
use tokio::time::Instant;

use crate::comparison::{Comparison, Sample};
use crate::rota::{Rota, Target};

/// What wants a backend.
#[derive(Clone, Copy)]
pub enum Ask<'a> {
    Connection,
    Request(&'a HeaderMap),
    /// Another attempt at a request, which has been counted already, and the side that it would rather go to.
    Resend(&'a HeaderMap, Side),
}

pub struct Choice {
    pub target: Target,
    pub side: Side,
    pub sample: Option<Sample>,
}

pub struct Splitter {
    trial: Arc<Trial>,
    comparison: Arc<Comparison>,
    is_preview: bool,
    preview_header: Option<HeaderName>,
    baseline: Rota,
    canary: Rota,
}

impl Splitter {
    pub fn new(route: &Route, comparison: Arc<Comparison>, all: &Rota) -> Option<Self> {
        let trial = route.trial.clone()?;
        let (canary, baseline) =
            all.endpoints.iter().cloned().partition(|each| trial.is_canary(&each.backend));
        let (far_canary, far_baseline) =
            all.remotes.iter().cloned().partition(|each| trial.is_remote_canary(&each.remote));
        Some(Self {
            preview_header: trial.preview.header.as_ref().and_then(|header| header.name.parse().ok()),
            trial,
            comparison,
            is_preview: route.is_preview,
            baseline: Rota::new(baseline, far_baseline),
            canary: Rota::new(canary, far_canary),
        })
    }

    pub fn terms(&self) -> (&Arc<Trial>, bool) {
        (&self.trial, self.is_preview)
    }

    /// Only a preview gets `None` while either side could take it.
    pub fn choose(&mut self, ask: Ask, now: Instant) -> Option<Choice> {
        if self.is_preview || self.has_preview_header(ask) {
            return Some(Choice { target: self.canary.next(now)?, side: Side::Canary, sample: None });
        }
        let only = match (self.baseline.has_next(now), self.canary.has_next(now)) {
            (false, false) => return None,
            (true, false) => Some(Side::Baseline),
            (false, true) => Some(Side::Canary),
            (true, true) => None,
        };
        let split = if self.comparison.is_withdrawn() { Split::Withdrawn } else { self.trial.split };
        let ready = Sides { baseline: self.baseline.ready(), canary: self.canary.ready() };
        let (share, draw) = (split.fraction(self.trial.capacity, ready), fastrand::f64());
        let side = only.unwrap_or(match ask {
            Ask::Resend(_, side) if 0.0 < share && share < 1.0 => side,
            _ if draw < share => Side::Canary,
            _ => Side::Baseline,
        });
        let sample = match ask {
            Ask::Request(_) if only.is_none() && split != Split::Withdrawn => {
                Some(self.comparison.admit(share, draw))
            }
            Ask::Request(_) => Some(self.comparison.assign(side)),
            Ask::Connection | Ask::Resend(..) => None,
        };
        let side = sample.as_ref().map_or(side, Sample::side);
        let rota = if side == Side::Canary { &mut self.canary } else { &mut self.baseline };
        Some(Choice { target: rota.next(now)?, side, sample })
    }

    /// The side and the sample of a request that has nowhere else to go. `None` if a preview must not go there.
    pub fn last_resort(&self, ask: Ask, remote: &Remote) -> Option<(Side, Option<Sample>)> {
        let side = if self.trial.is_remote_canary(remote) { Side::Canary } else { Side::Baseline };
        if self.is_preview || self.has_preview_header(ask) {
            return (side == Side::Canary).then_some((side, None));
        }
        Some((side, matches!(ask, Ask::Request(_)).then(|| self.comparison.assign(side))))
    }

    fn has_preview_header(&self, ask: Ask) -> bool {
        let (Ask::Request(headers) | Ask::Resend(headers, _)) = ask else { return false };
        let Some((name, wanted)) = self.preview_header.as_ref().zip(self.trial.preview.header.as_ref())
        else {
            return false;
        };
        let mut given = headers.get_all(name).iter();
        given.any(|given| {
            wanted.value.as_ref().is_none_or(|secret| is_secret(given.as_bytes(), secret.as_bytes()))
        })
    }
}

/// Its time does not tell how much of a guess was right.
fn is_secret(guess: &[u8], secret: &[u8]) -> bool {
    let differences = guess.iter().zip(secret).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    guess.len() == secret.len() && differences == 0
}
