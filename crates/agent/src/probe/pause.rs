//! The pauses between probes.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::time::Instant;

/// From here on, the rounding is not worth a descriptor.
const COARSE_FROM: Duration = Duration::from_millis(5);
const BEAT: Duration = Duration::from_millis(100);
/// From here on, a beat adds a tenth at most.
const SHARED_FROM: Duration = Duration::from_secs(1);

/// A long one ends on a beat that all instances share: waking up costs more than a probe of a port.
pub async fn shared(length: Duration) {
    static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
    if length < SHARED_FROM {
        return exact(length).await;
    }
    tokio::time::sleep_until(*FIRST_BEAT + next_beat(FIRST_BEAT.elapsed() + length)).await;
}

fn next_beat(time: Duration) -> Duration {
    Duration::from_nanos_u128(time.as_nanos().next_multiple_of(BEAT.as_nanos()))
}

/// It may be shorter than a millisecond. Tokio's timers count whole ones, and round up.
pub async fn exact(length: Duration) {
    // A length of zero would disarm the kernel's timer.
    if !length.is_zero() && (length >= COARSE_FROM || by_the_kernel(length).await.is_err()) {
        tokio::time::sleep(length).await;
    }
}

async fn by_the_kernel(length: Duration) -> io::Result<()> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let it_value = length.try_into().map_err(io::Error::other)?;
    let once = Itimerspec { it_value, it_interval: Timespec::default() };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    ipc::watch_readable(timer)?.readable().await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_within_one_beat_end_together() {
        let beats = [1000, 1001, 1099, 1100, 1101].map(|ms| next_beat(Duration::from_millis(ms)).as_millis());
        assert_eq!(beats, [1000, 1100, 1100, 1100, 1200]);
    }

    #[tokio::test]
    async fn a_pause_of_any_length_ends_and_never_early() {
        for length in [0, 1, 250_000, 4_999_999, 5_000_000, 1_000_000_000].map(Duration::from_nanos) {
            let began = Instant::now();
            shared(length).await;
            assert!(began.elapsed() >= length);
        }
        by_the_kernel(Duration::from_micros(250)).await.unwrap();
    }
}
