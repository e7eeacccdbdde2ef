//! Progress on a terminal: a row for each service, and its trial below it, redrawn in place.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use model::Timestamp;
use model::api::{Progress, ServiceProgress};
use model::event::EventKind;
use model::rollout::Phase;
use model::words::{describe_wait, event_style, is_done, service_at_rest};

use super::{Probes, View};
use crate::output::{Line, Output, Style, canary, table};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const BAR_CELLS: u32 = 12;

pub struct Live<'a> {
    out: &'a Output,
    /// Used as one block of text, so that the columns align.
    block: ProgressBar,
    latest: Option<Progress>,
    frame: usize,
}

impl<'a> Live<'a> {
    pub fn new(out: &'a Output) -> Self {
        let block = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
        if let Ok(style) = ProgressStyle::with_template("{msg}") {
            block.set_style(style);
        }
        Self { out, block, latest: None, frame: 0 }
    }

    /// At most `height` rows. Those that are at work come first when not all fit.
    fn rows(&self, height: usize, probes: &Probes) -> Vec<Line> {
        let Some(progress) = &self.latest else { return Vec::new() };
        let spinner = progress.rollout.exit_code.is_none().then_some(SPINNER[self.frame % SPINNER.len()]);
        let mut services: Vec<_> = progress.rollout.services.iter().collect();
        let trial = |service| {
            canary::worth_showing(service).map(|trial| canary::comparison(trial, &progress.rollout))
        };
        let trial_rows: usize =
            progress.rollout.services.iter().filter_map(trial).map(|rows| rows.len()).sum();
        if services.len() + progress.problems.len() + trial_rows > height {
            services.sort_by_key(|service| (is_done(service), service.phase == Phase::Waiting));
        }
        let problem = |text| Line::styled(Style::Warning, "! ").plain(text);
        let mut rows: Vec<Line> = progress.problems.iter().map(problem).collect();
        // A trial gets only the room that the services' own rows leave.
        let mut room = height.saturating_sub(rows.len() + services.len());
        let own_rows = table(&[], services.iter().map(|service| row(service, spinner, probes)));
        for (service, own_row) in services.into_iter().zip(own_rows) {
            let below = trial(service).filter(|below| below.len() <= room).unwrap_or_default();
            room -= below.len();
            rows.push(own_row);
            rows.extend(below);
        }
        if rows.len() > height {
            let hidden = rows.split_off(height - 1).len();
            rows.push(Line::styled(Style::Faint, format!("  and {hidden} more")));
        }
        rows
    }
}

impl View for Live<'_> {
    fn update(&mut self, progress: Progress) {
        use EventKind::{HookFailed, RolloutRollingBack, SlotFailed};
        for event in progress
            .events
            .iter()
            .filter(|event| matches!(event.kind, SlotFailed | HookFailed | RolloutRollingBack))
        {
            self.block.suspend(|| self.out.say(Line::styled(event_style(event), &event.message)));
        }
        self.latest = Some(progress);
    }

    fn latest(&self) -> Option<&Progress> {
        self.latest.as_ref()
    }

    fn tick(&mut self, probes: &Probes) {
        self.frame += 1;
        let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0);
        let (width, height) = size.map_or((80, 24), |size| (size.ws_col.into(), usize::from(size.ws_row)));
        let rows = self.rows(height.saturating_sub(2).max(2), probes).into_iter();
        let rows: Vec<_> = rows.map(|row| row.truncate(width).render(self.out.has_colour())).collect();
        self.block.set_message(rows.join("\n"));
    }

    fn note(&mut self, text: &str) {
        self.block.suspend(|| self.out.note(text));
    }

    fn finish(&mut self) {
        self.block.finish_and_clear();
        self.out.say_all(self.rows(usize::MAX, &Probes::default()));
    }
}

impl Drop for Live<'_> {
    /// The rows are left standing: an echoed `^C` has moved the cursor, so clearing would miss them.
    fn drop(&mut self) {
        if !self.block.is_finished() {
            self.block.set_draw_target(ProgressDrawTarget::hidden());
            self.out.say("");
        }
    }
}

/// `spinner` is `None` once the rollout has come to rest.
fn row(service: &ServiceProgress, spinner: Option<char>, probes: &Probes) -> Vec<Line> {
    let mark = match spinner {
        Some(spinner) if !is_done(service) && service.phase != Phase::Waiting => Line::from(spinner),
        _ if service.failed > 0 => Line::styled(Style::Bad, '✗'),
        _ if is_done(service) => Line::styled(Style::Good, '✓'),
        _ => Line::styled(Style::Faint, '·'),
    };
    let filled = (service.ready.min(service.replicas) * BAR_CELLS).checked_div(service.replicas).unwrap_or(0);
    let bar = Line::styled(Style::Good, "━".repeat(filled as usize))
        .and(Style::Faint, "─".repeat((BAR_CELLS - filled) as usize));
    let mut state = Line::default();
    if service.failed > 0 {
        state = state.and(Style::Bad, format!("{} failed ", service.failed));
    }
    state = match service.waits.first().filter(|_| spinner.is_some()) {
        Some(wait) => {
            state.plain(describe_wait(wait, Timestamp::now())).and(Style::Faint, probes.remark(wait))
        }
        None => {
            let (style, text) = service_at_rest(service);
            state.and(style, text)
        }
    };
    let name = mark.plain(" ").and(Style::Strong, &service.name);
    vec![name, bar, format!("{}/{}", service.ready, service.replicas).into(), state]
}
