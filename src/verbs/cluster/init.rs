//! `cluster init`: open a machine to others.

use cluster::TokenRole;
use serde_json::json;

use super::token;
use crate::args::cluster::{Init, Place};
use crate::daemon::requests::{self, InitRequest};
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, words};
use crate::target::Target;
use crate::verbs::daemon::change_role;

pub async fn run(args: Init, target: &Target, out: &Output) -> Result<Exit, Error> {
    let Init { place, node_timeout, certificate_lifetime, ttl } = args;
    let request = InitRequest { place: place.into(), node_timeout, certificate_lifetime };
    let ask = async || target.client.post("/v1/daemon/init", &request).await;
    let (changed, before) = change_role(ask, target, out).await?;
    let daemon = crate::verbs::node::await_link(target, out).await?;
    let address = changed.address.unwrap_or_default();
    let made = token::make(TokenRole::Agent, Some(ttl), Some("cluster init".to_owned()), target, out).await?;
    let (command, expires_at) = (token::join_command(&address, &made), made.summary.expires_at);
    if out.is_json() {
        out.document(&json!({
            "token": made.token, "address": address, "join_command": command, "expires_at": expires_at,
            "node": daemon.node,
        }));
        return Ok(Exit::SUCCESS);
    }
    let (name, tense) = (words::or_dash(daemon.node), if before.node.is_none() { "now" } else { "already" });
    out.say(Line::styled(Style::Good, format!("{name} is {tense} a cluster's manager, at {address}")));
    token::show_join(&command, &made, out);
    Ok(Exit::SUCCESS)
}

impl From<Place> for requests::Place {
    fn from(Place { name, advertise, listen, port, traffic_port }: Place) -> Self {
        Self { name, advertise, listen, port, traffic_port }
    }
}
