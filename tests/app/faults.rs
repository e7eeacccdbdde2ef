//! What a bad release does to ordinary requests while its health stays good.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crate::control::{App, variable};

static DRAWS: AtomicU64 = AtomicU64::new(0);

/// Takes as long as the request is to take, and tells whether it is to fail.
pub fn strike(app: &App) -> bool {
    let sleep = |setting| app.number(setting).map(Duration::from_millis).map(thread::sleep);
    sleep("WORK_MS");
    if app.setting("FAULTS_GATE").is_some_and(|gate| !app.folder().join(gate).exists()) {
        return false;
    }
    let hits = |setting| app.number::<f64>(setting).is_some_and(|percent| draw(app) * 100.0 < percent);
    if hits("SLOW_PERCENT") {
        sleep("SLOW_MS");
    }
    hits("FAIL_PERCENT")
}

/// Uniform in 0..1, by SplitMix64. Each slot has its own sequence.
fn draw(app: &App) -> f64 {
    let slot: u64 = variable("ROLLWRIGHT_SLOT").parse().unwrap_or(0);
    let start = (app.number::<u64>("SEED").unwrap_or(1) << 48) ^ (slot << 32);
    let mut bits = start.wrapping_add(DRAWS.fetch_add(1, Relaxed)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
}
