//! Finding the daemon, and starting one.

pub mod presence;
mod spawn;

use std::time::{Duration, Instant};

use ipc::DataDir;
use model::Millis;
use model::api::DaemonStatus;

use crate::client::ClientError;
use crate::error::Error;
use crate::target::Target;
pub use spawn::StartupReport;
use spawn::{Attempt, Ending};

/// For a daemon that is known to exist, but does not answer yet.
const START_WITHIN: Duration = Duration::from_secs(30);
/// For one that the supervisor may be about to restart.
const RESTART_WITHIN: Duration = Duration::from_secs(3);

/// The daemon, if one runs or is just coming up.
pub async fn find(target: &Target) -> Result<Option<DaemonStatus>, Error> {
    let began = Instant::now();
    loop {
        let error = match target.client.daemon().await {
            Ok(status) => return Ok(Some(status)),
            Err(error) if error.is_transient() => error,
            Err(error) => return Err(error.into()),
        };
        let folder = target.data_dir.as_ref();
        if !matches!(error, ClientError::NotRunning) || folder.is_some_and(presence::daemon_holds_lock) {
            if began.elapsed() >= START_WITHIN {
                return Err(not_answering(folder, &error));
            }
        } else if began.elapsed() >= RESTART_WITHIN || !may_be_restarted(folder).await {
            return Ok(None);
        }
        pause(began).await;
    }
}

/// For the verbs that only look.
pub async fn require(target: &Target) -> Result<DaemonStatus, Error> {
    find(target).await?.ok_or_else(|| target.no_daemon())
}

pub struct Ensured {
    pub status: DaemonStatus,
    /// False if it was running already, or another command won the race to start it.
    pub started: bool,
}

/// The daemon, started now if none runs.
pub async fn ensure(target: &Target) -> Result<Ensured, Error> {
    match find(target).await? {
        Some(status) => Ok(Ensured { status, started: false }),
        None => start(target).await,
    }
}

/// Starts a daemon, where [`find`] has found none.
pub async fn start(target: &Target) -> Result<Ensured, Error> {
    let Some(folder) = &target.data_dir else { return Err(target.no_daemon()) };
    let began = Instant::now();
    let mut attempt = Attempt::begin(folder)?;
    loop {
        let error = match target.client.daemon().await {
            Ok(status) => return Ok(Ensured { started: attempt.pid() == Some(status.pid), status }),
            Err(error) if error.is_transient() => error,
            Err(error) => return Err(error.into()),
        };
        match attempt.ending() {
            Some(Ending::Failed(error)) => return Err(error),
            _ if began.elapsed() >= START_WITHIN => return Err(not_answering(Some(folder), &error)),
            // The daemon that held the lock was on its way out.
            Some(Ending::LostTheRace) if !presence::daemon_holds_lock(folder) => {
                pause(began).await;
                attempt = Attempt::begin(folder)?;
            }
            _ => pause(began).await,
        }
    }
}

/// A daemon that stops on purpose removes its socket. One that was killed leaves it behind.
async fn may_be_restarted(folder: Option<&DataDir>) -> bool {
    let Some(folder) = folder else { return false };
    folder.api_socket().exists() && presence::supervisor_lives(folder).await
}

/// Short at first, since a daemon is usually up within milliseconds.
pub async fn pause(began: Instant) {
    let pause = (began.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100));
    tokio::time::sleep(pause).await;
}

fn not_answering(folder: Option<&DataDir>, cause: &ClientError) -> Error {
    let limit = Millis::from(START_WITHIN);
    let error = Error::unknown(format!("the daemon did not become ready within {limit}: {cause}"));
    match folder {
        Some(folder) => error.hint(format!("its log is {}", folder.own_log("daemon").display())),
        None => error,
    }
}
