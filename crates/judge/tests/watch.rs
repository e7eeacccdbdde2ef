//! The promises of `Watch`, `Evidence` and `verdict`, one request at a time.

use rollwright_judge::{Evidence, Measure, Outcome, Settings, Side, Tally, Verdict, Watch, verdict};

const MS: u64 = 1_000;
/// Draws that pick a side at any usual share.
const CANARY: f64 = 0.0;
const BASELINE: f64 = 0.999;

struct Proxy {
    watch: Watch,
    settings: Settings,
    now: u64,
}

impl Proxy {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        Self { watch: Watch::new(settings, 0), settings, now: 0 }
    }

    fn request(&mut self, share: f64, draw: f64, latency: u64, outcome: Outcome) -> Side {
        let mut ticket = self.watch.admit(self.now, share, draw);
        let side = ticket.side();
        self.now += latency;
        self.watch.answered(&mut ticket, self.now);
        self.watch.finish(ticket, self.now, outcome);
        side
    }

    /// Three requests for the baseline and one for the canary, so many times.
    fn serve(&mut self, times: u32, baseline: Outcome, canary: Outcome) {
        for _ in 0..times {
            for _ in 0..3 {
                self.request(0.25, BASELINE, MS, baseline);
            }
            self.request(0.25, CANARY, MS, canary);
        }
    }

    fn fail_until_withdrawn(&mut self, share: f64) {
        for _ in 0..1_000 {
            self.request(share, CANARY, MS, Outcome::Bad);
            self.now += 600 * MS;
            if self.watch.is_withdrawn() {
                return;
            }
        }
        panic!("it was not withdrawn at {share}");
    }

    fn evidence(&mut self) -> Evidence {
        self.watch.evidence(self.now)
    }

    fn verdict(&mut self) -> Verdict {
        verdict(&self.evidence(), &self.settings)
    }
}

#[test]
fn few_requests_are_not_enough_and_more_narrow_the_harm() {
    let mut proxy = Proxy::new();
    assert_eq!(proxy.verdict().to_string(), "no requests were seen");
    proxy.serve(19, Outcome::Good, Outcome::Good);
    assert!(matches!(proxy.verdict(), Verdict::NotEnoughEvidence(_)));
    assert_eq!(
        proxy.verdict().to_string(),
        "19 requests could be compared with 57 on the baseline, and each side needs 20"
    );

    proxy.serve(231, Outcome::Good, Outcome::Good);
    let Verdict::NoHarmSeen(allowance) = proxy.verdict() else { panic!("{:?}", proxy.verdict()) };
    // At that rate, 250 good requests in a row have a chance of half a percent.
    assert!(((1.0 - allowance.most_added_errors).powi(250) - 0.005).abs() < 1e-6);
    assert_eq!(
        allowance.to_string(),
        "0 of 250 requests failed, against 0 of 750 on the baseline; at worst 2.1% of requests fail that did not before"
    );
}

#[test]
fn requests_with_no_choice_or_no_outcome_are_tallied_but_are_no_evidence() {
    let mut proxy = Proxy::new();
    for _ in 0..100 {
        assert_eq!(proxy.request(1.0, BASELINE, MS, Outcome::Bad), Side::Canary);
        assert_eq!(proxy.request(0.0, CANARY, MS, Outcome::Good), Side::Baseline);
        proxy.request(0.5, CANARY, MS, Outcome::Unjudged);
        let ticket = proxy.watch.assign(proxy.now, Side::Canary);
        proxy.watch.finish(ticket, proxy.now, Outcome::Bad);
        proxy.now += 600 * MS;
    }
    assert!(matches!(proxy.verdict(), Verdict::Suspicious(_)) && !proxy.watch.is_withdrawn());
    let Tally { requests, errors, .. } = proxy.evidence().tally(Side::Canary);
    assert_eq!((requests, errors), (300, 200));

    let mut proxy = Proxy::new();
    for _ in 0..100 {
        proxy.request(1.0, BASELINE, MS, Outcome::Good);
        proxy.request(0.0, CANARY, MS, Outcome::Good);
        proxy.request(0.5, CANARY, MS, Outcome::Unjudged);
    }
    assert!(matches!(proxy.verdict(), Verdict::NotEnoughEvidence(_)));
}

#[test]
fn a_failing_canary_rests_and_is_then_probed_one_request_at_a_time() {
    let mut proxy = Proxy::new();
    proxy.request(0.1, CANARY, MS, Outcome::Bad);
    proxy.request(0.1, CANARY, MS, Outcome::Bad);
    assert_eq!(proxy.request(0.1, CANARY, MS, Outcome::Good), Side::Baseline);
    // The baseline takes at most twice its load.
    assert_eq!(proxy.request(0.9, 0.79, MS, Outcome::Good), Side::Canary);
    assert_eq!(proxy.request(0.9, 0.81, MS, Outcome::Good), Side::Baseline);

    let now = proxy.now + 500 * MS;
    let [probe, next] = [(); 2].map(|()| proxy.watch.admit(now, 0.1, CANARY));
    assert_eq!((probe.side(), next.side()), (Side::Canary, Side::Baseline));
    proxy.watch.finish(probe, now, Outcome::Good);
    assert_eq!([(); 2].map(|()| proxy.watch.admit(now, 0.1, CANARY).side()), [Side::Canary; 2]);
}

#[test]
fn suspicion_lapses_once_the_canary_has_served_well() {
    let mut proxy = Proxy::new();
    proxy.serve(10, Outcome::Good, Outcome::Bad);
    assert!(matches!(proxy.verdict(), Verdict::Suspicious(_)));
    proxy.serve(300, Outcome::Good, Outcome::Good);
    assert!(matches!(proxy.verdict(), Verdict::NoHarmSeen(_)));
}

#[test]
fn a_withdrawal_lasts_and_shows_in_whatever_it_is_merged_into() {
    let (mut strict, mut other) = (Proxy::new(), Proxy::new());
    strict.fail_until_withdrawn(0.25);
    assert_eq!(strict.verdict().to_string(), "5 of 5 requests failed, against 0 of 0 on the baseline");
    assert_eq!(strict.request(0.9, CANARY, MS, Outcome::Good), Side::Baseline);
    assert_eq!(strict.request(1.0, CANARY, MS, Outcome::Good), Side::Canary);
    strict.serve(1_000, Outcome::Bad, Outcome::Good);
    other.serve(1_000, Outcome::Bad, Outcome::Good);

    let lenient = Settings { false_alarms: 1e-9, ..Settings::default() };
    for [mut one, another] in [[strict.evidence(), other.evidence()], [other.evidence(), strict.evidence()]] {
        one.merge(&another);
        assert!(
            matches!(verdict(&one, &lenient), Verdict::Worse(finding) if finding.measure == Measure::Errors)
        );
    }
}

#[test]
fn proxies_prove_together_what_none_can_alone() {
    let mut merged = Evidence::default();
    for life in 0..4 {
        let mut proxy = Proxy::new();
        proxy.serve(10, Outcome::Good, Outcome::Bad);
        assert!(!proxy.watch.is_withdrawn());
        merged.merge(&proxy.evidence());
        assert!(life > 0 || merged == proxy.evidence());
    }
    assert!(matches!(verdict(&merged, &Settings::default()), Verdict::Worse(_)));
}

#[test]
fn a_request_is_slow_once_it_passes_the_limit_unless_it_began_in_a_warm_up() {
    let mut proxy = Proxy::with(Settings { slow_after_ms: Some(300), ..Settings::default() });
    let counts = |proxy: &mut Proxy| {
        let tally = proxy.evidence().tally(Side::Canary);
        (tally.requests, tally.slow)
    };
    proxy.request(0.25, CANARY, 1_000 * MS, Outcome::Good);
    let hanging = proxy.watch.admit(proxy.now, 0.25, CANARY);
    proxy.request(0.25, CANARY, 300 * MS, Outcome::Good);
    assert_eq!(counts(&mut proxy), (2, 0));
    proxy.now += 1;
    assert_eq!(counts(&mut proxy), (3, 1));
    proxy.watch.finish(hanging, proxy.now, Outcome::Good);
    proxy.watch.joined(proxy.now);
    proxy.request(0.25, CANARY, 400 * MS, Outcome::Good);
    assert_eq!(counts(&mut proxy), (4, 1));
}

#[test]
fn a_canary_within_its_tolerance_is_not_worse() {
    for (error_ratio, is_worse) in [(1.0, true), (4.0, false)] {
        let mut proxy = Proxy::with(Settings { error_ratio, ..Settings::default() });
        // It fails three times as often as the baseline.
        for _ in 0..200 {
            proxy.serve(1, Outcome::Good, Outcome::Bad);
            proxy.now += 600 * MS;
            proxy.request(0.25, BASELINE, MS, Outcome::Bad);
            proxy.serve(30, Outcome::Good, Outcome::Good);
        }
        assert_eq!(proxy.watch.is_withdrawn(), is_worse, "{}", proxy.verdict());
    }
}

#[test]
fn evidence_is_small_and_survives_json_after_any_run() {
    for share in [1e-6, 0.5, 0.9] {
        let mut proxy = Proxy::new();
        proxy.serve(2_000, Outcome::Bad, Outcome::Good);
        for doubling in 0..40 {
            proxy.request(0.0, BASELINE, 1 << doubling, Outcome::Good);
            proxy.request(1.0, CANARY, 1 << doubling, Outcome::Good);
        }
        proxy.fail_until_withdrawn(share);
        // A time from the past changes nothing.
        let evidence = proxy.watch.evidence(0);
        let json = serde_json::to_string(&evidence).unwrap();
        assert!(json.len() < 1_500, "{json}");
        assert_eq!(serde_json::from_str::<Evidence>(&json).unwrap(), evidence);
    }
    assert_eq!(serde_json::from_str::<Evidence>("{}").unwrap(), Evidence::default());
}

#[test]
fn a_canary_that_swallows_a_pool_of_clients_is_worse_though_the_traffic_ends() {
    // They are caught during the warm-up, or after it.
    for served in [0, 500] {
        let mut proxy = Proxy::new();
        proxy.serve(served, Outcome::Good, Outcome::Good);
        let _stuck: Vec<_> = (0..8).map(|_| proxy.watch.admit(proxy.now, 0.25, CANARY)).collect();
        proxy.now += 3_000 * MS;
        assert!(matches!(proxy.verdict(), Verdict::Suspicious(_)));
        proxy.now += 9_000 * MS;
        assert!(matches!(proxy.verdict(), Verdict::Worse(_)) && proxy.watch.is_withdrawn());
        let numbers = "8 requests got no answer within 10 s, against none on the baseline";
        assert_eq!(proxy.verdict().to_string(), numbers);
    }
}

#[test]
fn an_unanswered_request_is_suspicious_until_the_canary_answers_again() {
    let mut proxy = Proxy::new();
    proxy.serve(500, Outcome::Good, Outcome::Good);
    let stuck = proxy.watch.admit(proxy.now, 0.25, CANARY);
    proxy.now += 30_000 * MS;
    assert!(matches!(proxy.verdict(), Verdict::Suspicious(_)));
    proxy.watch.finish(stuck, proxy.now, Outcome::Unjudged);
    assert!(matches!(proxy.verdict(), Verdict::Suspicious(_)));
    proxy.serve(1, Outcome::Good, Outcome::Good);
    assert!(matches!(proxy.verdict(), Verdict::NoHarmSeen(_)));
}

#[test]
fn long_polls_on_both_sides_and_waits_within_a_warm_up_are_no_stalls() {
    let patient = Settings { warm_up_ms: 60_000, ..Settings::default() };
    for (settings, last) in [(Settings::default(), BASELINE), (patient, CANARY)] {
        let mut proxy = Proxy::with(settings);
        let _polls: Vec<_> =
            [CANARY; 8].into_iter().chain([last]).map(|draw| proxy.watch.admit(0, 0.25, draw)).collect();
        proxy.now = 30_000 * MS;
        assert!(matches!(proxy.verdict(), Verdict::NotEnoughEvidence(_)));
    }
}

#[test]
fn failures_with_all_of_the_traffic_are_no_proof_but_are_harm_seen() {
    let mut proxy = Proxy::new();
    proxy.serve(100, Outcome::Good, Outcome::Good);
    for (outcome, is_harm) in [(Outcome::Good, false), (Outcome::Bad, true)] {
        for _ in 0..100 {
            proxy.request(1.0, CANARY, MS, outcome);
        }
        assert_eq!(matches!(proxy.verdict(), Verdict::Suspicious(_)), is_harm);
    }
    assert_eq!(proxy.verdict().to_string(), "100 of 300 requests failed, against 0 of 300 on the baseline");
}

/// One side runs on another node, behind a path of this round trip. Returns whether the canary is withdrawn.
fn is_withdrawn_across(far: Side, round_trip: u64, canary_latency: u64) -> bool {
    let mut proxy = Proxy::new();
    for draw in [BASELINE, BASELINE, BASELINE, CANARY].repeat(2_000) {
        let mut ticket = proxy.watch.admit(proxy.now, 0.25, draw);
        let latency = if ticket.side() == Side::Canary { canary_latency } else { MS };
        if ticket.side() == far {
            proxy.watch.entrust(&mut ticket, proxy.now);
            proxy.now += round_trip + latency;
            proxy.watch.answered_after(&mut ticket, proxy.now, latency);
        } else {
            proxy.now += latency;
            proxy.watch.answered(&mut ticket, proxy.now);
        }
        proxy.watch.finish(ticket, proxy.now, Outcome::Good);
    }
    proxy.watch.is_withdrawn()
}

#[test]
fn a_long_path_neither_condemns_a_canary_nor_hides_a_slow_one() {
    for far in [Side::Canary, Side::Baseline] {
        assert!(!is_withdrawn_across(far, 900 * MS, MS), "{far:?}");
        assert!(is_withdrawn_across(far, 900 * MS, 900 * MS), "{far:?}");
    }
}

#[test]
fn entrusted_requests_stall_only_while_their_node_says_that_they_wait() {
    for falls_silent in [false, true] {
        let mut proxy = Proxy::new();
        proxy.serve(100, Outcome::Good, Outcome::Good);
        for _ in 0..50 {
            let mut ticket = proxy.watch.admit(proxy.now, 0.25, CANARY);
            proxy.watch.entrust(&mut ticket, proxy.now);
            proxy.watch.waited(&mut ticket, proxy.now, MS);
            if falls_silent {
                proxy.watch.entrust(&mut ticket, proxy.now);
            }
        }
        proxy.watch.evidence(proxy.now + 60_000 * MS);
        assert_eq!(proxy.watch.is_withdrawn(), !falls_silent);
    }
}
