//! A follower passes its clients' requests on to the leader.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use model::api::ApiError;
use rustls::ClientConfig;

use crate::http::{failure, unavailable};
use crate::{Member, dial};

/// Managers that disagree on who leads must not pass a request round in a circle.
const FORWARDED: &str = "rollwright-forwarded";

impl Member {
    /// The cluster's API with the owner's rights, for a manager's Unix socket, whoever leads.
    pub fn api(&self) -> Router {
        let member = self.clone();
        Router::new().fallback(async move |mut request: Request| {
            if let Some(office) = member.office() {
                return office.serve_client(request).await;
            }
            // The leader goes by a token if there is one, and here it is the certificate that counts.
            request.headers_mut().remove(AUTHORIZATION);
            let forwarded = async { member.forward(member.identity()?.client_config(), request).await };
            forwarded.await.unwrap_or_else(failure)
        })
    }

    /// The request has no rights but its token's and those of the certificate in `config`.
    pub(crate) async fn forward(
        &self,
        config: Arc<ClientConfig>,
        mut request: Request,
    ) -> Result<Response, ApiError> {
        let mut seat = self.0.seat.subscribe();
        let leader = seat.borrow().elected.clone().ok_or_else(no_leader)?;
        if request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1")).is_some() {
            return Err(no_leader());
        }
        request.headers_mut().insert(HOST, HeaderValue::from_static(tls::MANAGER_NAME));
        let near = request.extensions_mut().remove::<OnUpgrade>();
        let elected = Some(leader.clone());
        let deposed = async move { drop(seat.wait_for(|seat| seat.elected != elected).await) };
        let mut response = dial::ask_leader(&leader, config, request, deposed).await?;
        if let Some(near) = near.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            tokio::spawn(splice(near, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }
}

async fn splice(near: OnUpgrade, far: OnUpgrade) {
    if let Ok((near, far)) = tokio::try_join!(near, far) {
        // Either end learns of a failure by the close.
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
    }
}

pub(crate) fn no_leader() -> ApiError {
    unavailable("no manager leads the cluster at the moment")
}
