//! Properties of the three parsers that take any text. The seed is fixed, so every run tries the same
//! cases; PROPTEST_CASES tries more.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use crate::source::{Kind, Span, in_memory};
use crate::tree::{Map, Node};
use crate::{Context, dotenv, fuzzing, interpolate, print, units, yaml};

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Text made of a parser's own tokens gets much further into it than random characters do.
fn soup(tokens: &'static [&'static str]) -> impl Strategy<Value = String> {
    let token = prop_oneof![9 => prop::sample::select(tokens).prop_map(str::to_owned), 1 => any_text(2)];
    prop::collection::vec(token, 0..24).prop_map(|tokens| tokens.concat())
}

fn any_text(longest: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(any::<char>().prop_filter("files hold no NUL", |c| *c != '\0'), 0..=longest)
        .prop_map(String::from_iter)
}

const YAML: &[&str] = &[
    "a",
    "b: ",
    "\n",
    "\n  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    ", ",
    "&x ",
    "*x",
    "<<: ",
    "!reset ",
    "!override ",
    "\"",
    "'",
    "|",
    ">",
    " #",
    "---\n",
    "? ",
    "\t",
    "0x1",
    "1e3",
    "null",
    "yes",
    "2001-01-01",
    "T1:2:3",
    "é",
    "\u{1b}",
    "$",
];
const VARIABLES: &[&str] =
    &["$", "${", "}", "{", "SET", "EMPTY", "UNSET", ":", "-", "+", "?", " ", "\n", "é"];
const ENV: &[&str] = &[
    "A", "B=", "=", "\n", "\"", "'", "\\", " #", "export ", "$SET", "${", "}", ":?", "\\0", "1", "é",
    "hunter2",
];

fn any_json() -> impl Strategy<Value = Json> {
    let text = || prop_oneof![soup(YAML), any_text(8)].prop_map(|text| text.replace('$', ""));
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        text().prop_map(Json::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from),
            prop::collection::btree_map(text(), inner, 0..4).prop_map(Json::from_iter),
        ]
    })
}

fn parse_one(text: &str) -> Node {
    let mut context = Context::default();
    let parsed = yaml::parse(&in_memory(text, Kind::Compose), &mut context);
    assert!(context.diagnostics.is_empty(), "{}", context.diagnostics);
    parsed.unwrap().remove(0)
}

fn lookup(name: &str) -> Option<&'static str> {
    [("SET", "hunter2 $UNSET"), ("EMPTY", "")]
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| value)
}

fn substitute(text: &str) -> (Option<String>, String) {
    let (mut context, span) = (Context::default(), Span::new(&in_memory(text, Kind::Compose), 0..text.len()));
    let done = interpolate::substitute(text, &|name| lookup(name), &span, &mut context);
    (done.ok().map(|done| done.text), context.diagnostics.render(false))
}

fn read_env(text: &str) -> (Map, String) {
    let (mut entries, mut context) = (Map::new(), Context::default());
    dotenv::parse(&in_memory(text, Kind::Env), &|name| lookup(name), &mut entries, &mut context);
    (entries, context.diagnostics.render(false))
}

fn is_safe(rendered: &str) -> bool {
    !rendered.contains("hunter2") && rendered.chars().all(|c| c == '\n' || !c.is_control())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_text_gives_a_tree_or_a_safe_error(text in soup(YAML)) {
        let mut context = Context::default();
        let parsed = yaml::parse(&in_memory(&text, Kind::Compose), &mut context);
        prop_assert!(parsed.is_ok() || context.diagnostics.has_errors());
        prop_assert!(is_safe(&context.diagnostics.render(false)));
    }

    #[test]
    fn a_tree_survives_being_printed_and_read(value in any_json()) {
        // JSON is YAML, once its rarer characters are escaped.
        let escape = |c: char| if c < '\u{7f}' { c.to_string() } else { format!("\\U{:08X}", u32::from(c)) };
        let document = json!({"x-value": value});
        let tree = parse_one(&document.to_string().chars().map(escape).collect::<String>());
        prop_assert_eq!(&print::json(&tree), &document);
        prop_assert_eq!(&print::json(&parse_one(&print::yaml(&tree))), &document);
    }

    #[test]
    fn any_text_is_interpolated_or_refused_without_showing_a_value(text in soup(VARIABLES)) {
        let (done, rendered) = substitute(&text);
        prop_assert_eq!(done.is_none(), rendered.lines().any(|line| line.starts_with("error")));
        prop_assert!(is_safe(&rendered), "{}", rendered);
    }

    #[test]
    fn doubling_every_dollar_keeps_any_text(text in soup(VARIABLES)) {
        prop_assert_eq!(substitute(&text.replace('$', "$$")), (Some(text), String::new()));
    }

    #[test]
    fn nested_defaults_give_the_value_and_never_expand_it_again(depth in 0..30_usize, around in any_text(4)) {
        let around = around.replace(['$', '}'], "");
        let text = format!("{around}{}${{SET}}{}{around}", "${EMPTY:-".repeat(depth), "}".repeat(depth));
        prop_assert_eq!(substitute(&text).0, Some(format!("{around}hunter2 $UNSET{around}")));
    }

    #[test]
    fn nothing_from_an_env_file_reaches_a_diagnostic(text in soup(ENV)) {
        let (_, rendered) = read_env(&text);
        prop_assert!(is_safe(&rendered), "{}", rendered);
    }

    #[test]
    fn any_value_survives_double_quotes_in_an_env_file(value in soup(ENV)) {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$");
        let (entries, rendered) = read_env(&format!("export A=\"{escaped}\" # comment\nB=after"));
        prop_assert_eq!((entries["A"].text(), entries["B"].text(), rendered), (Some(value.as_str()), Some("after"), String::new()));
    }

    #[test]
    fn the_fuzz_targets_hold(yaml in soup(YAML), variables in soup(VARIABLES), env in soup(ENV)) {
        fuzzing::yaml(yaml.as_bytes());
        fuzzing::interpolate(variables.as_bytes());
        fuzzing::dotenv(env.as_bytes());
    }

    #[test]
    fn a_printed_duration_reads_back(nanoseconds in any::<i64>(), shift in 1..63_u32) {
        let nanoseconds = nanoseconds >> shift;
        prop_assert_eq!(units::parse_duration(&units::duration_text(nanoseconds)), Some(nanoseconds));
    }
}
