//! What must hold for any bytes given to a parser. Each function panics if it does not.

use crate::source::{self, Kind, Span, in_memory};
use crate::tree::Map;
use crate::{Context, Diagnostics, check};

/// Held by a variable, and so never to be shown.
const SECRET: &str = "\u{1F511}\u{1F510}\u{1F512}";

fn lookup(name: &str) -> Option<&'static str> {
    match name {
        "A" => Some(SECRET),
        "E" => Some(""),
        _ => None,
    }
}

fn text(bytes: &[u8]) -> Option<String> {
    source::decode(bytes).ok().filter(|text| !text.contains(SECRET))
}

fn assert_safe(diagnostics: &Diagnostics) {
    let shown = diagnostics.render(false);
    assert!(!shown.contains(SECRET) && shown.chars().all(|c| c == '\n' || !c.is_control()), "{shown:?}");
}

/// Builds the tree, and checks it against the schema.
pub fn yaml(bytes: &[u8]) {
    let (Some(text), mut context) = (text(bytes), Context::default()) else { return };
    match crate::yaml::parse(&in_memory(&text, Kind::Compose), &mut context) {
        Ok(documents) => {
            documents.into_iter().for_each(|mut document| check::file(&mut document, &mut context))
        }
        Err(_) => assert!(context.diagnostics.has_errors()),
    }
    assert_safe(&context.diagnostics);
}

pub fn interpolate(bytes: &[u8]) {
    let Some(text) = text(bytes) else { return };
    let substitute = |text: &str| {
        let (mut context, span) =
            (Context::default(), Span::new(&in_memory(text, Kind::Compose), 0..text.len()));
        let done = crate::interpolate::substitute(text, &|name| lookup(name), &span, &mut context);
        assert_eq!(done.is_err(), context.diagnostics.has_errors());
        assert_safe(&context.diagnostics);
        done.ok().map(|done| done.text)
    };
    substitute(&text);
    assert_eq!(substitute(&text.replace('$', "$$")), Some(text));
}

pub fn dotenv(bytes: &[u8]) {
    let Some(text) = text(bytes) else { return };
    for parse in [crate::dotenv::parse, crate::dotenv::parse_raw] {
        let mut context = Context::default();
        parse(&in_memory(&text, Kind::Env), &|name| lookup(name), &mut Map::new(), &mut context);
        assert_safe(&context.diagnostics);
    }
}
