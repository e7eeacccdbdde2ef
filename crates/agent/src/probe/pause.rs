//! A pause that may be shorter than a millisecond. Tokio's timers count whole ones, and round up.

use std::io;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

/// From here on, the rounding is not worth a descriptor.
const COARSE_FROM: Duration = Duration::from_millis(5);

pub async fn pause(length: Duration) {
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
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_pause_of_any_length_ends_and_never_early() {
        for length in [0, 1, 250_000, 4_999_999, 5_000_000].map(Duration::from_nanos) {
            let began = Instant::now();
            pause(length).await;
            assert!(began.elapsed() >= length);
        }
        by_the_kernel(Duration::from_micros(250)).await.unwrap();
    }
}
