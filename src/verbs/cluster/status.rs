//! `cluster status`.

use crate::client::retry;
use crate::daemon::requests::{ClusterStatus, StoreKind};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

pub async fn fetch(target: &Target, out: &Output) -> Result<ClusterStatus, Error> {
    Ok(retry(out, async || target.client.get("/v1/cluster").await).await?)
}

pub async fn run(target: &Target, out: &Output) -> Result<Exit, Error> {
    launch::require(target).await?;
    let status = fetch(target, out).await?;
    if out.is_json() {
        out.document(&status);
        return Ok(Exit::SUCCESS);
    }
    if status.managers.is_empty() && status.leader.is_some() {
        out.say(format!(
            "this machine is alone; `{}` opens it to others",
            target.command(None, "cluster init")
        ));
        return Ok(Exit::SUCCESS);
    }
    let leader = status
        .leader
        .map_or_else(|| Line::styled(Style::Bad, "none answers"), |name| name.to_string().into());
    let store = status.store.map(|store| if store == StoreKind::Etcd { "etcd" } else { "SQLite" });
    let mut nodes = Line::from(words::or_dash(status.nodes));
    if !status.silent.is_empty() {
        nodes = nodes.and(Style::Warning, format!(" (not heard: {})", words::list(&status.silent)));
    }
    let facts = [
        ("leader", leader),
        ("store", words::or_dash(store).into()),
        ("managers", words::list(&status.managers).into()),
        ("nodes", nodes),
        ("node timeout", words::or_dash(status.node_timeout).into()),
    ];
    out.say_all(table(&[], facts.map(|(label, value)| vec![Line::styled(Style::Faint, label), value])));
    status.problems.iter().for_each(|problem| out.warn(problem));
    Ok(Exit::SUCCESS)
}
