//! The form of a line in the logs of our own processes.

use std::fmt::{self, Write as _};

use model::api::LogFormat;
use model::words::sanitize;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;

/// `format` is asked for each line. A second call in one process changes nothing.
pub fn init(
    process: &'static str,
    format: impl Fn() -> LogFormat + Send + Sync + 'static,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) {
    let _ = tracing_subscriber::fmt().event_format(Lines { process, format }).with_writer(writer).try_init();
}

struct Lines<F> {
    process: &'static str,
    format: F,
}

impl<S, N, F> FormatEvent<S, N> for Lines<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: Fn() -> LogFormat,
{
    /// Messages quote workloads, and a log may be a terminal. So neither form lets a control character through.
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        if (self.format)() == LogFormat::Text {
            Format::default().with_target(false).format_event(context, Writer::new(&mut line), event)?;
            return writeln!(out, "{}", sanitize::text(line.trim_end_matches('\n')));
        }
        let (time, level) = (jiff::Timestamp::now(), event.metadata().level().as_str().to_lowercase());
        write!(line, r#"{{"time":"{time:.6}","level":"{level}","process":"{}""#, self.process)?;
        event.record(&mut Members(&mut line));
        writeln!(out, "{}}}", sanitize::json(&line))
    }
}

/// Appends each field to a JSON object that is still open.
struct Members<'a>(&'a mut String);

impl Members<'_> {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        let _ = write!(self.0, ",{}:{}", Value::from(field.name()), value.into());
    }
}

impl Visit for Members<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const HOSTILE: &str = "a \"b\"\n{\"level\":\"error\"}\x1b[2J\u{9b}";

    fn logged(format: LogFormat) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = Lines { process: "daemon", format: move || format };
        let writer = Arc::new(file.reopen().unwrap());
        let subscriber = tracing_subscriber::fmt().event_format(lines).with_writer(writer).finish();
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(stack = "shop", rollout = 4_u64, slot = None::<u32>, "{HOSTILE}");
        });
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(!text.strip_suffix('\n').unwrap().contains(char::is_control), "{text:?}");
        text
    }

    #[test]
    fn a_message_stays_on_its_line_and_json_keeps_it_whole() {
        let text = logged(LogFormat::Text);
        assert!(text.contains(" WARN a \"b\"\\n") && text.ends_with(" stack=\"shop\" rollout=4\n"), "{text}");
        let mut object: Value = serde_json::from_str(&logged(LogFormat::Json)).unwrap();
        object["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let expected = serde_json::json!({
            "time": null, "level": "warn", "process": "daemon", "message": HOSTILE, "stack": "shop", "rollout": 4,
        });
        assert_eq!(object, expected);
    }
}
