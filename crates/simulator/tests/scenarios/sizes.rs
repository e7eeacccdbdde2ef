use rollwright_simulator::large::{Site, costs};

/// Up to 1,000 slots, a debug build holds each short cut against the full walk.
#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count")]
fn an_event_visits_no_more_slots_in_a_larger_service() {
    for site in [Site::OneMachine, Site::Cluster] {
        let [small, large] = costs(site, [1_100, 3_300], planner::slots_visited);
        assert_eq!(small.len(), 7, "some kind of event never came: {:?}", small.keys());
        for (event, small) in small {
            let [small, large] = [&small, &large[&event]].map(|all| all.iter().copied().max().unwrap());
            assert!(0 < small && large <= small + small / 10, "{event:?} at {site:?}: {small}, then {large}");
        }
    }
}
