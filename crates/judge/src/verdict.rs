//! What the evidence says, and the numbers behind it.

use std::fmt;

use crate::evidence::Counts;
use crate::{Evidence, Measure, Settings};

/// With fewer compared requests on either side, the lack of an alarm says nothing.
const FEWEST_COMPARED: u64 = 20;

/// Its `Display` gives only the numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Worse(Finding),
    /// Not yet proof, but worth watching for longer.
    Suspicious(Finding),
    NoHarmSeen(Allowance),
    NotEnoughEvidence(Shortfall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub bad: u64,
    pub requests: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    pub measure: Measure,
    pub canary: Count,
    pub baseline: Count,
    /// The wait beyond which a request was slow, or had stalled.
    pub slow_after_us: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub errors: Finding,
    /// The counts still allow the canary's error rate to be above the baseline's by this fraction of all requests.
    pub most_added_errors: f64,
}

/// How many requests could be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub canary: u64,
    pub baseline: u64,
    pub errors: Finding,
}

pub fn verdict(evidence: &Evidence, settings: &Settings) -> Verdict {
    if let Some(measure) = evidence.proven(settings) {
        return Verdict::Worse(Finding::of(evidence, measure));
    }
    let mut measures = [Measure::Errors, Measure::Slow, Measure::Stalls].into_iter();
    if let Some(measure) = measures.find(|&measure| evidence.case(measure).is_open) {
        return Verdict::Suspicious(Finding::of(evidence, measure));
    }
    let (canary, baseline) = (&evidence.sides.canary, &evidence.sides.baseline);
    let errors = Finding::of(evidence, Measure::Errors);
    let doubt = settings.false_alarms / 2.0;
    let compared = |counts: &Counts| Count { bad: counts.compared_errors, requests: counts.compared };
    // With nothing beside them these are no proof, as an outage may have hit any revision. But they are harm seen.
    let alone = Count { bad: canary.alone_errors, requests: canary.alone };
    let allowed = settings.error_ratio * error_bound(errors.baseline, 1.0, doubt);
    if errors.baseline.requests >= FEWEST_COMPARED && error_bound(alone, 0.0, doubt) > allowed {
        return Verdict::Suspicious(errors);
    }
    if canary.compared.min(baseline.compared) < FEWEST_COMPARED {
        let shortfall = Shortfall { canary: canary.compared, baseline: baseline.compared, errors };
        return Verdict::NotEnoughEvidence(shortfall);
    }
    let most = error_bound(compared(canary), 1.0, doubt);
    // It is shown beside all of the canary's requests, so it must hold for them too.
    let most = most.max(error_bound(errors.canary, 1.0, doubt));
    let most_added_errors = (most - error_bound(compared(baseline), 0.0, doubt)).max(0.0);
    Verdict::NoHarmSeen(Allowance { errors, most_added_errors })
}

/// The error rate nearest to `extreme` that Chernoff's bound does not rule out, with a chance of `doubt` to err.
fn error_bound(count: Count, extreme: f64, doubt: f64) -> f64 {
    if count.requests == 0 {
        return extreme;
    }
    let requests = count.requests as f64;
    let seen = (count.bad as f64 / requests).min(1.0);
    let term = |seen: f64, rate: f64| if seen > 0.0 { seen * (seen / rate).ln() } else { 0.0 };
    let (mut allowed, mut ruled_out) = (seen, extreme);
    for _ in 0..40 {
        let rate = (allowed + ruled_out) / 2.0;
        if requests * (term(seen, rate) + term(1.0 - seen, 1.0 - rate)) > -doubt.ln() {
            ruled_out = rate;
        } else {
            allowed = rate;
        }
    }
    ruled_out
}

impl Finding {
    fn of(evidence: &Evidence, measure: Measure) -> Self {
        if let (Measure::Stalls, Some(stalled)) = (measure, evidence.stalled) {
            let canary = Count { bad: stalled.requests, requests: stalled.requests };
            let baseline = Count { bad: 0, requests: evidence.sides.baseline.requests };
            return Self { measure, canary, baseline, slow_after_us: Some(stalled.after_us) };
        }
        let count = |counts: &Counts| Count {
            bad: if measure == Measure::Errors { counts.errors } else { counts.slow },
            requests: counts.requests,
        };
        let (canary, baseline) = (count(&evidence.sides.canary), count(&evidence.sides.baseline));
        Self { measure, canary, baseline, slow_after_us: evidence.slow_after_us }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worse(finding) | Self::Suspicious(finding) => finding.fmt(f),
            Self::NoHarmSeen(allowance) => allowance.fmt(f),
            Self::NotEnoughEvidence(shortfall) => shortfall.fmt(f),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { canary, baseline, .. } = self;
        if let (Measure::Stalls, Some(limit)) = (self.measure, self.slow_after_us) {
            let (requests, seconds) = (Requests(canary.bad), limit as f64 / 1e6);
            return write!(f, "{requests} got no answer within {seconds} s, against none on the baseline");
        }
        write!(f, "{} of {} ", canary.bad, Requests(canary.requests))?;
        match (self.measure, self.slow_after_us) {
            (Measure::Errors, _) => f.write_str("failed")?,
            (_, Some(limit)) => write!(f, "took over {} ms", limit / crate::MILLISECOND)?,
            (_, None) => f.write_str("took too long")?,
        }
        write!(f, ", against {} of {} on the baseline", baseline.bad, baseline.requests)
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded up, so that it never claims more than is known.
        let precision = if self.most_added_errors < 0.01 { 100.0 } else { 10.0 };
        let percent = (self.most_added_errors * 100.0 * precision).ceil() / precision;
        write!(f, "{}; at worst {percent}% of requests fail that did not before", self.errors)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { canary, baseline, errors } = *self;
        if errors.canary.requests == 0 && errors.baseline.requests == 0 {
            return f.write_str("no requests were seen");
        }
        if errors.canary.bad > 0 {
            write!(f, "{errors}; ")?;
        }
        write!(f, "{} could be compared with {baseline} on the baseline", Requests(canary))?;
        write!(f, ", and each side needs {FEWEST_COMPARED}")
    }
}

struct Requests(u64);

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} request{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}
