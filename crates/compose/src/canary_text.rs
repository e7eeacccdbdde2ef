//! A canary's settings as a text of their own, such as an annotation.

use std::path::PathBuf;
use std::sync::Arc;

use model::canary::Canary;

use crate::budget::FILE_BYTES;
use crate::schema::CANARY;
use crate::source::{self, Kind, Source};
use crate::tree::{Node, Value};
use crate::{Context, Diagnostics, Severity, check, lower, yaml};

/// The one server that all queries of a text ask, so that they name none.
#[derive(Clone, Copy)]
pub struct QueryServer<'a> {
    pub url: Option<&'a str>,
    /// The setting that gives the URL, for messages.
    pub origin: &'a str,
}

/// Lowers a YAML or JSON mapping with the keys of `x-rollwright.canary`. No variable is substituted, and
/// `preview` and command checks are refused, as they need a service. The error has a line for each mistake.
pub fn lower_canary(text: &str) -> Result<Canary, String> {
    lower_text(text, None)
}

/// As [`lower_canary`], but a query has no `url` or `headers` of its own.
pub fn lower_canary_asking(text: &str, server: QueryServer) -> Result<Canary, String> {
    lower_text(text, Some(server))
}

fn address(query: &mut Node, QueryServer { url, origin }: QueryServer, diagnostics: &mut Diagnostics) {
    for key in ["url", "headers"] {
        if let Some(found) = query.remove(key) {
            let message = format!("`{key}` is not accepted, as {origin} gives the address");
            diagnostics.error(found.key_span(), message, "remove it");
        }
    }
    if url.is_none() {
        diagnostics.error(query.place(), format!("a query needs {origin}, which is not set"), "");
    }
    query.set("url", url.map_or(Value::Invalid, Value::from));
}

fn lower_text(text: &str, server: Option<QueryServer>) -> Result<Canary, String> {
    if text.len() as u64 > FILE_BYTES {
        return Err(format!("the text is larger than {} MiB", FILE_BYTES >> 20));
    }
    let text = source::decode(text.as_bytes()).map_err(|(cause, _)| cause)?;
    let source = Arc::new(Source { name: String::new(), folder: PathBuf::new(), text, kind: Kind::Compose });
    let mut context = Context::default();
    let mut documents = yaml::parse(&source, &mut context).unwrap_or_default().into_iter();
    let canary = documents.next().map(|mut node| {
        if let Some(server) = server {
            for query in node.select_mut("checks.*.prometheus") {
                address(query, server, &mut context.diagnostics);
            }
        }
        check::whole(&mut node, CANARY, "canary", &mut context);
        lower::canary::alone(&node, &mut context.diagnostics)
    });
    if let Some(second) = documents.next() {
        context.diagnostics.error(&second.span, "there is more than one document", "remove the `---`");
    }
    let errors = context.diagnostics.iter().filter(|one| one.severity == Severity::Error).map(|one| {
        let place = one.line.zip(one.column).map(|(line, column)| format!("line {line}, column {column}: "));
        let hint = one.hint.as_ref().map(|hint| format!("; {hint}"));
        [place.unwrap_or_default(), one.message.clone(), hint.unwrap_or_default()].concat()
    });
    match errors.collect::<Vec<_>>() {
        errors if errors.is_empty() => canary.ok_or_else(|| "the text is empty".to_owned()),
        errors => Err(errors.join("\n")),
    }
}
