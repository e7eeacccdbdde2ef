//! Anything in any order, on stale views. Then all is healed, and the set must come to rest.

use rollwright_kubernetes::decide::{PARKED, Pod, REQUEST};
use serde_json::json;

use crate::world::{POLICIES, World};

fn disturb(db: &mut World, random: &mut fastrand::Rng) {
    let ordinal = random.choice(db.pods.keys().copied());
    match (random.u8(..12), ordinal) {
        (0..4, _) => db.update(random.choice(["v1", "v2", "v3", "never", "crash"]).unwrap()),
        (4, _) => db.scale(random.i32(1..6)),
        (5, _) => db.strategy(json!(null)),
        (6 | 7, _) => {
            let verb = random.choice(["promote", "promote_all", "pause", "resume", "rollback"]);
            db.annotate(REQUEST, &json!({"id": random.u64(..).to_string(), "verb": verb}).to_string())
        }
        (8, Some(ordinal)) => db.set_ready(ordinal, false),
        (9, Some(ordinal)) => {
            db.pods.remove(&ordinal);
            db
        }
        _ => db.pass(random.f64() * 20.0),
    };
}

#[test]
fn a_good_template_is_rolled_out_whatever_came_before() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = [
            ("monitor", random.choice(["0s", "5s"]).unwrap()),
            ("steps", random.choice(["[]", "[{slots: 1}, {slots: 50%, hold: true}]"]).unwrap()),
            ("failure-action", random.choice(["rollback", "pause", "continue"]).unwrap()),
            ("ready-deadline", "30s"),
        ];
        let mut db = World::settled(random.choice(POLICIES).unwrap(), random.i32(3..6), &settings);
        db.has_webhook = random.bool();
        let mut view: Vec<Pod> = db.pods.values().cloned().collect();
        for _ in 0..150 {
            match random.u8(..10) {
                0 => disturb(&mut db, &mut random),
                1..4 => drop(db.native()),
                4 => drop(db.kubelet()),
                _ => drop(db.control(&view)),
            }
            let report = db.report();
            assert!(report.state == "Pending" || db.target() == db.tag(), "seed {seed}: {}", report.summary);
            if random.u8(..3) > 0 {
                view = db.pods.values().cloned().collect();
            }
        }
        db.held.clear();
        db.settle().annotate("rollwright/steps", "[]").update("v9").pass(1000.0);
        let report = db.report();
        assert_eq!(
            (report.state.as_str(), db.partition()),
            ("Done", PARKED),
            "seed {seed}: {}",
            report.summary
        );
        assert!(db.pods.values().all(|pod| pod.is_ready && pod.revision == "v9"), "seed {seed}");
    }
}
