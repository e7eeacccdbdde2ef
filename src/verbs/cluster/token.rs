//! `cluster token create|ls|rm`.

use cluster::{NewToken, TokenRequest, TokenRole, TokenSummary};
use model::{Millis, Timestamp};
use serde_json::json;

use crate::args::cluster::TokenVerb;
use crate::client::retry;
use crate::daemon::requests::StoreKind;
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

const PATH: &str = "/v1/cluster/tokens";

pub async fn run(verb: TokenVerb, target: &Target, out: &Output) -> Result<Exit, Error> {
    launch::require(target).await?;
    match verb {
        TokenVerb::Create { role, ttl, name } => create(role, ttl, name, target, out).await?,
        TokenVerb::Ls => list(&retry(out, async || target.client.get::<Vec<_>>(PATH).await).await?, out),
        TokenVerb::Rm { id } => remove(&id, target, out).await?,
    }
    Ok(Exit::SUCCESS)
}

pub async fn make(
    role: TokenRole,
    ttl: Option<Millis>,
    name: Option<String>,
    target: &Target,
    out: &Output,
) -> Result<NewToken, Error> {
    let request = TokenRequest { role, ttl, name };
    Ok(retry(out, async || target.client.post(PATH, &request).await).await?)
}

async fn create(
    role: TokenRole,
    ttl: Option<Millis>,
    name: Option<String>,
    target: &Target,
    out: &Output,
) -> Result<(), Error> {
    let made = make(role, ttl, name, target, out).await?;
    // The token is shown only now, so nothing may keep it from that.
    let status = super::status::fetch(target, out).await;
    let (managers, store) = status.map(|status| (status.managers, status.store)).unwrap_or_default();
    if role == TokenRole::Manager && store == Some(StoreKind::Sqlite) {
        out.warn("no manager can join until `rollwright cluster move` has put the store in etcd");
    }
    let leader = target.client.daemon().await.ok().and_then(|daemon| daemon.leader);
    let address = leader.or_else(|| managers.first().cloned()).unwrap_or_else(|| "HOST:PORT".to_owned());
    let command = role.joins_as().map(|_| join_command(&address, &made));
    if out.is_json() {
        let mut document = json!(made);
        (document["managers"], document["join_command"]) = (json!(managers), json!(command));
        out.document(&document);
    } else if let Some(command) = command {
        show_join(&command, &made, out);
    } else {
        out.say(made.token);
        out.note(format!(
            "this {role} token is shown only once: put it in ROLLWRIGHT_TOKEN, and use --server https://{}",
            managers.join(",")
        ));
    }
    Ok(())
}

pub fn join_command(address: &str, made: &NewToken) -> String {
    format!("rollwright node join {} --token {}", words::shell_word(address), made.token)
}

pub fn show_join(command: &str, made: &NewToken, out: &Output) {
    let until =
        made.summary.expires_at.map(|at| format!(" before {}", words::date_and_time(at))).unwrap_or_default();
    let what = if made.summary.role == TokenRole::Manager { "a manager" } else { "an agent" };
    out.say(format!("to add {what}, run this on its machine{until}:"));
    out.say_all([Line::default(), format!("  {command}").into()]);
}

fn list(tokens: &[TokenSummary], out: &Output) {
    if out.is_json() {
        return out.document(&tokens);
    }
    if tokens.is_empty() {
        return out.say("there is no token");
    }
    let row = |token: &TokenSummary| {
        let expires = match token.expires_at {
            Some(at) if at <= Timestamp::now() => Line::styled(Style::Faint, "expired"),
            Some(at) => words::date_and_time(at).into(),
            None => "never".into(),
        };
        let (created, name) = (words::ago(token.created_at), words::or_dash(token.name.as_ref()));
        vec![token.id.as_str().into(), token.role.to_string().into(), created.into(), expires, name.into()]
    };
    out.say_all(table(&["ID", "ROLE", "CREATED", "EXPIRES", "NAME"], tokens.iter().map(row)));
}

async fn remove(given: &str, target: &Target, out: &Output) -> Result<(), Error> {
    // One who has only the leaked token can revoke it by that.
    let id = given.parse::<cluster::Token>().map_or_else(|_| given.to_owned(), |token| token.id().to_owned());
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::refused("that is not a token's id")
            .hint(format!("`{}` lists them", target.command(None, "cluster token ls"))));
    }
    let path = format!("{PATH}/{id}");
    let listed: Vec<TokenSummary> = retry(out, async || target.client.get(PATH).await).await?;
    let removed: TokenSummary = match retry(out, async || target.client.delete(&path).await).await {
        // If it was there a moment ago, only the answer was lost.
        Err(error) if error.is_not_found() => listed.into_iter().find(|token| token.id == id).ok_or(error)?,
        removed => removed?,
    };
    match out.is_json() {
        true => out.document(&removed),
        false => out.say(format!("revoked the {} token {id}", removed.role)),
    }
    Ok(())
}
