//! Finding the daemon, and starting one.

pub mod ci;
pub mod presence;
mod spawn;

use std::time::{Duration, Instant};

use ipc::DataDir;
use model::Millis;
use model::api::DaemonStatus;

use crate::client::ClientError;
use crate::error::Error;
use crate::systemd::{Scope, Unit};
use crate::target::Target;
pub use spawn::StartupReport;
use spawn::{Attempt, Ending};

/// For a daemon that is known to exist, but does not answer yet.
const START_WITHIN: Duration = Duration::from_secs(30);
/// For one that the supervisor may be about to restart.
const RESTART_WITHIN: Duration = Duration::from_secs(3);

/// The daemon, if one runs or is just coming up.
pub async fn find(target: &Target) -> Result<Option<DaemonStatus>, Error> {
    if let Some(remote) = target.remote {
        return remote.find_daemon().await;
    }
    let began = Instant::now();
    loop {
        let error = match target.client.daemon().await {
            Ok(status) => return Ok(Some(status)),
            Err(error @ ClientError::Unreachable(_)) if began.elapsed() >= RESTART_WITHIN => {
                return Err(error.into());
            }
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
        // Each try costs a manager a handshake.
        if target.is_https() {
            tokio::time::sleep(Duration::from_millis(100)).await;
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
    if let Some(remote) = target.remote {
        return remote.start_daemon().await;
    }
    let Some(folder) = &target.data_dir else { return Err(target.no_daemon()) };
    match Unit::installed(folder) {
        // A unit in an image, or on a machine that has since got another init, runs nothing.
        Some(unit) if Scope::System.is_running().await => start_unit(target, &unit).await,
        _ => spawn(target, folder).await,
    }
}

async fn start_unit(target: &Target, unit: &Unit) -> Result<Ensured, Error> {
    let began = Instant::now();
    // A unit is active for a moment after its daemon has stopped, and starting it then does nothing.
    while began.elapsed() < START_WITHIN {
        unit.start().await?;
        if let Some(status) = find(target).await? {
            return Ok(Ensured { status, started: true });
        }
        pause(began).await;
    }
    Err(Error::unknown(format!("{} is active, but no daemon answers", unit.name)).hint(unit.how_to_start()))
}

/// Starts one as our own child, whatever unit there is.
pub async fn spawn(target: &Target, folder: &DataDir) -> Result<Ensured, Error> {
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
