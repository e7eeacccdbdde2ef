//! What the tests share: a namespace with a controller, and StatefulSets in it.

#[allow(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../binary/harness/command.rs"]
mod command;
mod controller;
mod history;
mod set;
mod site;
mod spec;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use crate::cluster::kubelet::{CRASH_LOOPING, CRASHES_ONCE_READY, Health, NEVER_READY, text};
pub use command::Running;
pub use controller::{Controller, tied_to_test};
pub use set::Set;
pub use site::Site;
pub use spec::{Policy, Spec, quarks};

/// The partition of an idle set.
pub const PARKED: i64 = i32::MAX as i64;
/// For an annotation: a period that no test outlasts.
pub const FOR_EVER: &str = "1h";

/// How long anything may take. Only a test that fails waits it out.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("ROLLWRIGHT_PATIENCE").map_or(240, |seconds| seconds.parse().unwrap()))
});

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = try_waiting(look) else { panic!("gave up waiting for: {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn try_waiting<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < *PATIENCE {
        if let Some(found) = look() {
            return Some(found);
        }
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)),
        );
    }
    None
}

/// Makes a test under each pod management policy of functions that take one.
macro_rules! under_both_policies {
    ($($test:ident),+ $(,)?) => {
        under_both_policies!(@ ordered OrderedReady $($test)+);
        under_both_policies!(@ parallel Parallel $($test)+);
    };
    (@ $module:ident $policy:ident $($test:ident)+) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs Kubernetes"]
                fn $test() {
                    super::$test($crate::harness::Policy::$policy);
                }
            )+
        }
    };
}
pub(crate) use under_both_policies;
