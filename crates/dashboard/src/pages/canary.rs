//! A canary beside its baseline: the verdict, the numbers and their plots.

use maud::{Markup, html};
use model::api::{CanaryStatus, CheckStatus, RolloutStatus, ServiceProgress, SideStatus};
use model::canary::Share;
use model::words::{self, canary};

use super::{parts, plot, text};
use crate::view::Sample;

pub fn comparison(rollout: &RolloutStatus, service: &ServiceProgress, samples: &[Sample]) -> Markup {
    let Some(trial) = canary::worth_showing(service) else { return html! {} };
    let is_open = canary::is_open(trial, rollout);
    let (style, verdict) = canary::verdict(trial.verdict);
    html! {
        section.canary id={ "canary-" (service.name) } aria-label={ "Canary of " (service.name) } {
            div.verdict {
                h3 { "Canary" }
                (parts::badge(style, verdict))
                p { (text::prose(&trial.reason)) }
                @if canary::has_requests(trial) {
                    div.keys aria-hidden="true" { @for name in ["baseline", "canary"] { span { i.key.(name) {} (name) } } }
                }
            }
            @if canary::has_requests(trial) {
                div.plots {
                    (plot::errors(trial, samples))
                    (plot::slowest(trial, samples))
                    @if let Some(distribution) = plot::distribution(trial) { (distribution) }
                }
                (numbers(trial, is_open))
            } @else if is_open {
                p.faint { (canary::position(trial)) ". Plots appear once requests pass through the service's port." }
            }
            @if !trial.checks.is_empty() {
                ul.checks aria-label="Checks" { @for one in &trial.checks { li { (check(one)) } } }
            }
        }
    }
}

/// Measures are columns on a wide screen, and rows on a narrow one.
fn numbers(trial: &CanaryStatus, is_open: bool) -> Markup {
    let row = |name: &str, side: &SideStatus, traffic: f64| {
        html! {
            tr {
                th scope="row" { i.key.(name) {} (name) }
                td { (side.revision) }
                @if is_open { td { (side.ready) } td { (Share::of(traffic)) } }
                td { (text::grouped(side.requests)) }
                td.bad[side.errors > 0] { (canary::part(side.errors, side)) }
                td { (canary::part(side.slow, side)) }
                @for ms in [side.p50_ms, side.p99_ms] { td { (words::or_dash(ms.map(canary::latency))) } }
            }
        }
    };
    let headings = ["Revision", "Ready", "Traffic", "Requests", "Errors", "Slow", "p50", "p99"];
    let headings = headings.into_iter().filter(|heading| is_open || !["Ready", "Traffic"].contains(heading));
    html! {
        table.sides {
            thead { tr { th scope="col" { "Side" } @for heading in headings { th scope="col" { (heading) } } } }
            tbody { (row("baseline", &trial.baseline, 1.0 - trial.traffic)) (row("canary", &trial.canary, trial.traffic)) }
        }
    }
}

fn check(check: &CheckStatus) -> Markup {
    let (style, state) = canary::check_state(check.state);
    html! {
        span.(parts::tone(style)) { (parts::icon(style)) }
        "check " b { (text::plain(&check.name)) } " " span.(parts::tone(style)) { (state) }
        @if let Some(detail) = check.detail.as_deref().filter(|detail| !detail.is_empty()) { ": " (text::plain(detail)) }
    }
}
