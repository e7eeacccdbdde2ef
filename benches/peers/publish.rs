//! The reports as Markdown tables and as a plot, for docs/benchmarks.md.

use crate::report::{Finding, Report, Series, figure};

pub fn markdown(reports: &[Report]) -> String {
    let (mut blocks, mut notes) = (Vec::new(), Vec::<&str>::new());
    let mut figures = Vec::new();
    for finding in reports.iter().flat_map(|report| &report.findings) {
        let mut marks = Vec::new();
        for note in &finding.notes {
            if !notes.contains(&note.as_str()) {
                notes.push(note);
            }
            marks.extend(notes.iter().position(|known| known == note).map(|index| (index + 1).to_string()));
        }
        let series =
            finding.series.iter().map(|one| format!("{}: {}", one.name, one.describe(&finding.unit)));
        let verdict = |met| if met { "Met" } else { "**Missed**" };
        let targets = finding.targets.iter().map(|target| format!("{}. {target}", verdict(target.is_met())));
        figures.push([cell([finding.work.clone()]), cell(series), cell(targets), marks.join(", ")]);
    }
    blocks.extend(table(["Work", "Median and range", "Targets", "Notes"], figures));
    blocks
        .push(notes.iter().zip(1..).map(|(note, number)| format!("{number}. {}\n", escape(note))).collect());

    let mut outcomes = Vec::from_iter(reports.iter().flat_map(|report| &report.outcomes));
    let faults = Vec::from_iter(outcomes.iter().map(|outcome| &outcome.fault));
    outcomes.sort_by_key(|outcome| faults.iter().position(|fault| **fault == outcome.fault));
    let lines = outcomes.iter().map(|one| {
        [&one.fault, &one.side, &one.happened, &one.words, &one.failed_of_sent(), &one.exit]
            .map(|text| cell([text.clone()]))
    });
    let head = ["Fault", "Deployer", "What happened", "What it says", "Failed requests", "Exit code"];
    blocks.extend(table(head, lines.collect()));

    let failures = reports.iter().filter_map(|report| report.failure.clone());
    blocks.extend(failures.map(|failure| format!("**A row could not run:** {}\n", cell([failure]))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn table<const N: usize>(head: [&str; N], lines: Vec<[String; N]>) -> Option<String> {
    let body = String::from_iter(lines.iter().map(|line| format!("| {} |\n", line.join(" | "))));
    (!body.is_empty()).then(|| format!("| {} |\n|{}\n{body}", head.join(" | "), "---|".repeat(N)))
}

fn cell(lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter().map(|line| escape(&line).replace('|', "\\|").replace('\n', " "));
    Vec::from_iter(lines).join("<br>")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

const WIDTH: usize = 880;
const BARS_FROM: f64 = 210.0;
const LONGEST_BAR: f64 = 420.0;
const LINE_HEIGHT: usize = 20;

/// A group of bars for each comparison, on a linear scale of its own.
pub fn plot(reports: &[Report]) -> String {
    let (mut body, mut y) = (String::new(), 8);
    let findings = reports.iter().flat_map(|report| &report.findings);
    for finding in findings.filter(|finding| finding.series.len() > 1) {
        y += LINE_HEIGHT;
        let verdict =
            if finding.targets.iter().all(|target| target.is_met()) { "" } else { " (target missed)" };
        let title = escape(&finding.work);
        body += &format!("<text x=\"12\" y=\"{y}\" font-weight=\"bold\">{title}{verdict}</text>\n");
        for (index, series) in finding.series.iter().enumerate() {
            y += LINE_HEIGHT;
            body += &bar(finding, series, if index == 0 { "#0969da" } else { "#afb8c1" }, y);
        }
        y += LINE_HEIGHT / 2;
    }
    let height = y + LINE_HEIGHT + 12;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" role=\"img\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <title>Rollwright beside its peers</title>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}\
         <text x=\"12\" y=\"{}\" fill=\"#59636e\">A bar is the median and its line the range. \
         Each group has its own scale.</text>\n</svg>\n",
        y + LINE_HEIGHT
    )
}

/// `y` is the baseline of its text.
fn bar(finding: &Finding, series: &Series, colour: &str, y: usize) -> String {
    let greatest =
        finding.series.iter().flat_map(|one| &one.samples).fold(f64::MIN_POSITIVE, |a, &b| a.max(b));
    let [least, median, most] =
        series.spread().map(|value| BARS_FROM + LONGEST_BAR * value.max(0.0) / greatest);
    format!(
        "<text x=\"{}\" y=\"{y}\" text-anchor=\"end\">{}</text>\
         <rect x=\"{BARS_FROM}\" y=\"{}\" width=\"{:.1}\" height=\"14\" fill=\"{colour}\"/>\
         <path d=\"M{least:.1} {}H{most:.1}\" stroke=\"#1f2328\"/>\
         <text x=\"{:.1}\" y=\"{y}\">{} {}</text>\n",
        BARS_FROM - 8.0,
        escape(&series.name),
        y - 12,
        (median - BARS_FROM).max(1.0),
        y - 5,
        most + 8.0,
        figure(series.median()),
        escape(&finding.unit),
    )
}
