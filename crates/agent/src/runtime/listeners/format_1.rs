//! A stack's ports, as the first release stored them.

use serde_json::json;

use super::{PREFIX, Stacks};
use crate::frozen;

#[test]
fn they_open_whole() {
    let stored = &frozen::json("store/agent.json")[format!("{PREFIX}shop")];
    frozen::assert_reads_as::<Stacks>(&json!({ "shop": stored }));
}
