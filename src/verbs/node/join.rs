//! `node join`: add this machine to a cluster.

use std::time::{Duration, Instant};

use cluster::Token;
use model::api::DaemonStatus;
use model::cluster::Role;
use serde_json::json;

use crate::args::Common;
use crate::args::node::Join;
use crate::client::retry;
use crate::daemon::requests::JoinRequest;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, words};
use crate::target::Target;
use crate::verbs::daemon::change_role;
use crate::{https, launch};

const LINK_WITHIN: Duration = Duration::from_secs(60);

pub async fn run(common: &Common, args: Join, target: &Target, out: &Output) -> Result<Exit, Error> {
    let address = https::address(args.address.strip_prefix(https::SCHEME).unwrap_or(&args.address))
        .ok_or_else(|| {
            Error::refused("cannot use the manager's address")
                .hint("write HOST:PORT, as `cluster init` prints it")
        })?;
    let token = match args.token {
        Some(text) => text.parse::<Token>().map_err(Error::refused)?,
        None => https::token(common)?.ok_or_else(|| {
            Error::refused("joining needs a token, in --token, --token-file or ROLLWRIGHT_TOKEN")
                .hint("make one on a manager with `rollwright cluster token create --role agent`")
        })?,
    };
    let request = JoinRequest {
        address,
        token: token.expose(),
        place: args.place.into(),
        labels: args.labels.into_iter().collect(),
    };
    change_role(async || target.client.post("/v1/daemon/join", &request).await, target, out).await?;
    let daemon = await_link(target, out).await?;
    if out.is_json() {
        out.document(&json!({"name": daemon.node, "role": daemon.role, "leader": daemon.leader}));
    } else {
        let role = if daemon.role == Some(Role::Manager) { "a manager" } else { "an agent" };
        out.say(Line::styled(Style::Good, format!("joined as {}, {role}", words::or_dash(daemon.node))));
    }
    Ok(Exit::SUCCESS)
}

/// Returns once the leader hears this node, so that the next `up` can place slots on it.
pub async fn await_link(target: &Target, out: &Output) -> Result<DaemonStatus, Error> {
    let began = Instant::now();
    loop {
        let cluster = crate::verbs::cluster::status::fetch(target, out).await?;
        let daemon = retry(out, async || target.client.daemon().await).await?;
        let is_silent = daemon.node.as_ref().is_none_or(|name| cluster.silent.contains(name));
        if daemon.leader.is_some() && cluster.leader.is_some() && !is_silent {
            daemon.problems.iter().for_each(|problem| out.warn(problem));
            return Ok(daemon);
        }
        if began.elapsed() >= LINK_WITHIN {
            let why: String = daemon.problems.iter().map(|problem| format!("\n{problem}")).collect();
            return Err(Error::unknown(format!("this machine is a member now, but no leader hears it{why}"))
                .hint(format!(
                    "it keeps trying, and `{}` shows how that goes",
                    target.command(None, "daemon status")
                )));
        }
        launch::pause(began).await;
    }
}
