//! A slot's record knows a launch by a hash of its JSON.

use super::pre_start::PreStarts;
use crate::frozen;

/// Else `pre_start` would run again after an upgrade. So a new field of a launch is not written while it has
/// its default.
#[test]
fn a_launch_keeps_its_fingerprint() {
    let (stored, mut steps) = (frozen::json("store/agent.json"), PreStarts::default());
    steps.pass(&frozen::read(&stored["launch/2/0000"]), 0);
    let passed = &stored["slot/shop.web.1"]["record"]["hooks"]["pre_starts"]["passed"];
    assert_eq!(&serde_json::json!(steps)["passed"], passed);
}
