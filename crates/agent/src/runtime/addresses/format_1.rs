//! A stack's addresses, as the first release stored them.

use super::{Book, PREFIX};
use crate::frozen;

#[test]
fn they_open_whole() {
    frozen::assert_reads_as::<Book>(&frozen::json("store/agent.json")[format!("{PREFIX}shop")]);
}
