//! Small pieces that several pages share.

use std::fmt::Display;

use maud::{Markup, html};
use model::Timestamp;
use model::words::{self, Style};

use super::text;

pub fn tone(style: Style) -> &'static str {
    match style {
        Style::Plain | Style::Strong => "plain",
        Style::Faint => "faint",
        Style::Good => "good",
        Style::Warning => "warning",
        Style::Bad => "bad",
    }
}

/// A shape for each style, so that colour is never the only sign.
pub fn icon(style: Style) -> Markup {
    let strokes = match style {
        Style::Good => "M3.2 8.6l3.2 3.2 6.4-7.2",
        Style::Warning => "M8 2.2l6.3 11.2H1.7zM8 6.6v2.8M8 11.4v.1",
        Style::Bad => "M4 4l8 8M12 4l-8 8",
        Style::Faint => "M4 8h8",
        Style::Plain | Style::Strong => "M8 2.2a5.8 5.8 0 1 0 .01 0zM8 5v3.2l2 1.3",
    };
    html! { svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(strokes) {} } }
}

pub fn badge(style: Style, label: impl Display) -> Markup {
    html! { span.badge.(tone(style)) { (icon(style)) (label.to_string()) } }
}

/// A statement that needs attention.
pub fn alert(style: Style, content: Markup) -> Markup {
    html! { div.alert.(tone(style)) { (icon(style)) div { (content) } } }
}

/// What stands in place of a list that has nothing in it.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h2 { (text::prose(title)) } (advice) } }
}

/// A bar, and "2/3".
pub fn fraction(ready: u32, replicas: u32) -> Markup {
    let percent = (u64::from(ready.min(replicas)) * 100).checked_div(replicas.into()).unwrap_or(0);
    html! {
        span.fraction.short[ready < replicas] {
            svg.meter aria-hidden="true" { rect width={ (percent) "%" } height="100%" {} }
            span { (ready) "/" (replicas) }
        }
    }
}

pub fn date_and_time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (words::date_and_time(at)) } }
}

pub fn time_of_day(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(words::date_and_time(at)) { (words::time_of_day(at)) } }
}

/// On a narrow screen each row becomes a block, whose cells are named by their `data-label`.
pub fn table(caption: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        table.list {
            caption.unseen { (caption) }
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody { (rows) }
        }
    }
}

/// The first few of what may be a thousand statements.
pub fn first_few(items: impl ExactSizeIterator<Item = Markup>) -> Markup {
    const SHOWN: usize = 5;
    let more = items.len().saturating_sub(SHOWN);
    html! {
        @for item in items.take(SHOWN) { li { (item) } }
        @if more > 0 { li.faint { "and " (more) " more" } }
    }
}
