//! The user's login for a registry, for the one call that the `docker` command cannot make for us.

use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::config::Config;

pub const DOCKER_HUB: &str = "docker.io";
/// What `docker login` files Docker Hub under.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";

/// The engine's `AuthConfig`, or `None` if the user has no login there.
pub async fn find(config: &Config, registry: &str) -> Result<Option<Value>, String> {
    let server = if registry == DOCKER_HUB { DOCKER_HUB_SERVER } else { registry };
    match helper(config, server) {
        Some(name) => ask(&format!("docker-credential-{name}"), server).await,
        None => Ok(stored(config, server)),
    }
}

fn helper<'a>(config: &'a Config, server: &str) -> Option<&'a String> {
    let own = config.cred_helpers.as_ref().and_then(|helpers| helpers.get(server));
    own.or(config.creds_store.as_ref()).filter(|name| !name.is_empty())
}

fn stored(config: &Config, server: &str) -> Option<Value> {
    let logins = config.auths.as_ref()?;
    // Older releases filed a login under its URL.
    let by_host = || logins.iter().find(|(key, _)| host(key) == host(server)).map(|(_, login)| login);
    let mut login = logins.get(server).or_else(by_host)?.as_object()?.clone();
    let pair = login.remove("auth").and_then(|text| STANDARD.decode(text.as_str()?).ok()).unwrap_or_default();
    if let Some((user, password)) = String::from_utf8_lossy(&pair).split_once(':') {
        login.extend([("username".into(), user.into()), ("password".into(), password.into())]);
    }
    login.insert("serveraddress".into(), server.into());
    Some(login.into())
}

fn host(server: &str) -> &str {
    let rest = server.split_once("://").map_or(server, |(_, rest)| rest);
    rest.split_once('/').map_or(rest, |(host, _)| host)
}

async fn ask(program: &str, server: &str) -> Result<Option<Value>, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("{program} failed: {cause}");
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().map_err(|cause| failed(&cause))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper that does not read tells how it went by its exit.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = child.wait_with_output().await.map_err(|cause| failed(&cause))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return match said.lines().next() {
            Some(line) if line.contains("credentials not found") => Ok(None),
            Some(line) => Err(failed(&line)),
            None => Err(failed(&output.status)),
        };
    }
    let answer: Value =
        serde_json::from_slice(&output.stdout).map_err(|_| failed(&"its answer is not JSON"))?;
    Ok(Some(match answer["Username"].as_str() {
        Some("<token>") => json!({"identitytoken": answer["Secret"], "serveraddress": server}),
        user => json!({"username": user, "password": answer["Secret"], "serveraddress": server}),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(json: Value) -> Config {
        serde_json::from_value(json).unwrap()
    }

    #[tokio::test]
    async fn a_stored_login_goes_only_to_its_own_registry() {
        let config = config(json!({"auths": {
            DOCKER_HUB_SERVER: {"auth": STANDARD.encode("ann:a:b")},
            "https://registry.test:5000/v2/": {"identitytoken": "t"},
        }}));
        let hub = json!({"username": "ann", "password": "a:b", "serveraddress": DOCKER_HUB_SERVER});
        assert_eq!(find(&config, DOCKER_HUB).await, Ok(Some(hub)));
        assert_eq!(find(&config, "registry.test:5000").await.unwrap().unwrap()["identitytoken"], "t");
        assert_eq!(find(&config, "registry.test").await, Ok(None));
    }

    #[test]
    fn a_registry_s_own_helper_wins_over_the_store() {
        let config = config(json!({"credsStore": "pass", "credHelpers": {"a.test": "own", "b.test": ""}}));
        let helpers =
            ["a.test", "b.test", "c.test"].map(|server| helper(&config, server).map(String::as_str));
        assert_eq!(helpers, [Some("own"), None, Some("pass")]);
    }
}
