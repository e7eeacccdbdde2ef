//! A node renews its certificate once a third of its life has passed. The key stays.
//!
//! It asks over its link, so a node that is late, as on a full disk, is not locked out while that lasts.

use model::api::{ApiError, ErrorKind};
use model::{Millis, Timestamp};

use crate::authority::BACKDATED;
use crate::{Member, certificate};

/// Timers do not follow the wall clock when it is set, or while the machine sleeps.
const LONGEST_PAUSE: Millis = Millis::seconds(60);

pub(crate) async fn run(member: &Member) {
    // A manager that takes the lead may have a certificate that no node accepts any more.
    let mut seat = member.0.seat.subscribe();
    loop {
        let (due_at, lifetime) = schedule(member).unwrap_or((Timestamp::default(), Millis(u64::MAX)));
        let mut pause = due_at.since(Timestamp::now());
        if pause == Millis::ZERO {
            match member.office() {
                Some(office) => {
                    let own = async { office.renew(member.0.id, member.identity()?.certificate()).await };
                    install(member, own.await).await;
                }
                None => _ = member.0.wants_certificate.send_replace(true),
            }
            // Also after a success: to a clock that is far ahead, even a new certificate is due.
            pause = Millis(lifetime.0 / 20);
        }
        let _ = tokio::time::timeout(pause.min(LONGEST_PAUSE).into(), seat.changed()).await;
    }
}

/// When it is due, and its lifetime.
fn schedule(member: &Member) -> Result<(Timestamp, Millis), ApiError> {
    let (from, until) = certificate::dates(member.identity()?.certificate())?;
    let issued_at = from + BACKDATED;
    let lifetime = until.since(issued_at).max(Millis::seconds(1));
    Ok((issued_at + Millis(lifetime.0 / 3), lifetime))
}

/// `issued` is the node's new certificate and the CA's.
pub(crate) async fn install(member: &Member, issued: Result<String, ApiError>) {
    let path = &member.0.identity_path;
    let saved = async {
        let key =
            certificate::read_key(path)?.ok_or_else(|| ApiError::internal("its identity file is gone"))?;
        certificate::save(path, &key, &issued?).await
    };
    match saved.await {
        Ok(()) => _ = member.0.wants_certificate.send_replace(false),
        // A store that is away is told of elsewhere.
        Err(error) if error.kind == ErrorKind::Unavailable => {}
        Err(error) => tracing::warn!("cannot renew this node's certificate: {error}"),
    }
}
