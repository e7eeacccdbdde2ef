//! The exec of a run, as the first release noted it.

use super::{RECORD, Record};
use crate::frozen;

#[test]
fn it_opens_whole() {
    frozen::assert_reads_as::<Record>(&frozen::json(&format!("containers/shop.db.1.h3/{RECORD}")));
}
