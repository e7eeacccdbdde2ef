//! `node leave`: take this machine out of its cluster.

use serde_json::json;

use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, words};
use crate::target::Target;
use crate::verbs::daemon::change_role;

pub async fn run(force: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    let path = format!("/v1/daemon/membership?force={force}");
    let mut name = None;
    if crate::verbs::ensure_unless_unused(target).await? {
        name = change_role(async || target.client.delete(&path).await, target, out).await?.1.node;
    }
    if out.is_json() {
        out.document(&json!({"left": name.is_some(), "name": name}));
    } else if name.is_some() {
        let news = format!(
            "{} has left its cluster, and is alone again; volumes and other data are kept",
            words::or_dash(name)
        );
        out.say(Line::styled(Style::Good, news));
    } else {
        out.say("this machine is in no cluster");
    }
    Ok(Exit::SUCCESS)
}
