use super::nodes::*;

#[test]
fn a_short_partition_moves_nothing_and_a_long_one_only_what_keeps_no_data() {
    let mut cluster = deployed(2, &[&server("web", 2), &server("db", 2).stateful()]);
    let (web, db) = (cluster.running("web"), cluster.running("db"));
    cluster.inject(Fault::Partition(2, NODE_TIMEOUT));
    cluster.come_to_rest();
    assert_eq!(cluster.running("web"), web);

    cluster.inject(Fault::Partition(2, PAST_THE_TIMEOUT));
    cluster.run_for(PAST_THE_TIMEOUT.0 - 1);
    assert_eq!(cluster.running("web"), "1:v1@1 2:v1@1 2:v1@2");
    cluster.come_to_rest();
    assert_eq!((cluster.running("web").as_str(), cluster.running("db")), ("1:v1@1 2:v1@1", db));
}

#[test]
fn a_release_meets_its_fate_whenever_a_node_is_cut_off_or_reboots() {
    let (db, web) = (server("db", 2).stateful(), server("web", 3));
    let faults = [
        Fault::Partition(1, Millis(20_000)),
        Fault::Partition(1, PAST_THE_TIMEOUT),
        Fault::Partition(2, PAST_THE_TIMEOUT),
        Fault::Reboot(2, PAST_THE_TIMEOUT),
    ];
    for (behaviour, code, gone) in [(GOOD, 0, "v1"), (Behaviour::dies_after(3000), 3, "v2")] {
        for (fault, after) in faults.iter().flat_map(|fault| [0, 50, 2000, 5200, 5400].map(|ms| (fault, ms)))
        {
            let mut cluster = deployed(3, &[&db, &web]);
            cluster.begin(&[&db.release("v2", GOOD), &web.release("v2", behaviour)]).unwrap();
            cluster.run_for(after);
            cluster.inject(fault.clone());
            assert_eq!(cluster.wait(), code, "{fault:?} after {after} ms: {}", cluster.summary());
            cluster.converge();
            assert!(!cluster.running("web").contains(gone));
        }
    }
}

#[test]
fn a_stateful_slot_waits_for_its_node_even_once_its_old_revision_is_forgotten() {
    let db = server("db", 1).stateful().with(|spec| spec.ready_deadline = Millis::seconds(10));
    let mut cluster = deployed(2, &[&db]);
    cluster.inject(Fault::Partition(1, Millis::seconds(3000)));
    assert_eq!(cluster.up(&[&db.replicas(0)]), 0);
    for release in 0..=model::limits::KEPT_REVISIONS {
        assert_eq!(cluster.up(&[&db.replicas(0).release(&format!("r{release}"), GOOD)]), 0);
    }
    cluster.set_availability(1, Availability::Drain, true);
    cluster.begin(&[&db.release("v2", GOOD)]).unwrap();
    cluster.run_for(5000);
    assert_eq!(cluster.running("db"), "1:v1@1");
}
