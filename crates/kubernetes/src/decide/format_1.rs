//! The annotations of a set, as the first release wrote them.

use serde_json::json;

use super::progress::{Halt, Kind, Progress, State};
use super::{REQUEST, Request, Verb};
use crate::frozen::{self, assert_reads_as};

#[test]
fn they_open_whole() {
    let stored = frozen::json("kubernetes.json");
    let progress = &stored["rollwright/progress"];
    let set = json!({"metadata": {"annotations": {"rollwright/progress": progress.to_string()}}});
    frozen::assert_whole(progress, Progress::read(&frozen::read(&set)));
    assert_reads_as::<Request>(&stored[REQUEST]);
    assert_reads_as::<Vec<State>>(&stored["State"]);
    assert_reads_as::<Vec<Kind>>(&stored["Kind"]);
    assert_reads_as::<Vec<Halt>>(&stored["Halt"]);
    assert_reads_as::<Vec<Verb>>(&stored["Verb"]);
}
