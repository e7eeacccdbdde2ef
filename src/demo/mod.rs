//! `demo`: a real deploy, a good update and two bad ones, under load that is counted.

pub mod app;
mod load;
mod site;

use model::api::StackStatus;
use serde_json::json;
use tokio::signal::unix::SignalKind;

use crate::args::Up;
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::launch;
use crate::output::{Line, Output, Style, table};
use crate::verbs::up;
use load::{Load, Tally};
use site::Site;

/// Sent before, between and after the rollouts.
const REQUESTS_AT_REST: u32 = 400;

struct Release {
    version: &'static str,
    story: &'static str,
    settings: &'static str,
    promised: Exit,
}

const FIRST: Release = Release {
    version: "v1",
    story: "1/4  Deploy v1",
    settings: r#"{"version": "v1"}"#,
    promised: Exit::SUCCESS,
};
const GOOD: Release = Release {
    version: "v2",
    story: "2/4  Roll out v2, under load",
    settings: r#"{"version": "v2"}"#,
    promised: Exit::SUCCESS,
};
const BROKEN: Release = Release {
    version: "v3",
    story: "3/4  Roll out v3, which has a typo in its settings, under load",
    settings: r#"{"verison": "v3"}"#,
    promised: Exit(3),
};
const FAILING: Release = Release {
    version: "v4",
    story: "4/4  Roll out v4, which passes its health check and answers 500 to users, under load",
    settings: r#"{"version": "v4", "fails": true}"#,
    promised: Exit(3),
};

pub async fn run(out: &Output) -> Result<Exit, Error> {
    let mut interrupt = Interrupt::listen()?.and(SignalKind::hangup())?;
    let site = Site::create()?;
    // The start is never cut short: a daemon that is half started could not be found and stopped.
    let performed = match launch::start(&site.target).await {
        Ok(_) => interrupt.unless(perform(&site, out)).await,
        Err(error) => Some(Err(error)),
    };
    let performed = performed.unwrap_or_else(|| Err(Error::interrupted("the demo was interrupted")));
    if let Err(left_behind) = site.remove(out).await {
        performed.inspect_err(|error| out.error(&error.message, None)).ok();
        return Err(left_behind);
    }
    out.say(Line::styled(Style::Faint, "Cleaned up: no process and no file of the demo is left."));
    let tally = performed?;
    check(&tally)?;
    if out.is_json() {
        out.document(&json!({"requests": tally.total(), "answered": tally.answered, "failed": tally.failed}));
    }
    let verdict = format!(
        "v2 went out and v3 was rolled back with no failed request. v4 was caught after failing {}, of {} requests in all.",
        tally.failed,
        tally.total()
    );
    out.say(Line::styled(Style::Good, verdict));
    Ok(Exit::SUCCESS)
}

async fn perform(site: &Site, out: &Output) -> Result<Tally, Error> {
    out.say("This deploys a small web app that dies the moment it is told to stop.");
    out.say(format!("It all happens in {}, from this compose.yaml:", site.root().display()));
    out.say("");
    out.say_all(site::COMPOSE_FILE.lines().map(|line| Line::styled(Style::Faint, format!("    {line}"))));

    let first = roll_out(&FIRST, site, out).await?;
    let port = first.services.iter().flat_map(|service| &service.ports).next().map(|port| port.published);
    let port = port.ok_or_else(|| Error::unknown("the demo's app has no published port"))?;
    out.say("");
    out.say(format!(
        "From now on, {} keep-alive clients send GET and POST to 127.0.0.1:{port}.",
        load::CONNECTIONS
    ));
    let load = Load::start(port);
    load.let_run(REQUESTS_AT_REST).await;
    let good = roll_out(&GOOD, site, out).await?;
    load.let_run(REQUESTS_AT_REST).await;
    roll_out(&BROKEN, site, out).await?;
    load.let_run(REQUESTS_AT_REST).await;
    let back = roll_out(&FAILING, site, out).await?;
    load.let_run(REQUESTS_AT_REST).await;
    let tally = load.finish().await;
    show(&tally, out);
    if serving(&back) != serving(&good) {
        return Err(Error::unknown("a bad release disturbed the instances of v2"));
    }
    Ok(tally)
}

async fn roll_out(release: &Release, site: &Site, out: &Output) -> Result<StackStatus, Error> {
    out.say("");
    out.say(Line::styled(Style::Strong, release.story));
    out.say(Line::styled(Style::Faint, "$ rollwright up"));
    site.write_settings(release.settings)?;
    let outcome =
        up::deploy(&site.options, &Up { is_throwaway: true, ..Up::default() }, &site.target, out).await?;
    let (Exit(code), Exit(promised)) = (outcome.exit, release.promised);
    out.say(Line::styled(Style::Faint, format!("(exit code {code})")));
    if code != promised {
        let version = release.version;
        return Err(Error::unknown(format!(
            "the rollout of {version} gave exit code {code}, not {promised}"
        )));
    }
    Ok(outcome.status)
}

fn serving(status: &StackStatus) -> Vec<Option<u32>> {
    let instances = status.services.iter().flat_map(|service| &service.instances);
    instances.filter(|instance| instance.ready).map(|instance| instance.pid).collect()
}

fn show(tally: &Tally, out: &Output) {
    let rows = [FIRST, GOOD, BROKEN, FAILING].map(|release| {
        let answered = tally.answered.get(release.version).copied().unwrap_or_default();
        vec![release.version.into(), answered.get.into(), answered.post.into(), answered.errors.into()]
    });
    out.say("");
    out.say_all(table(&["ANSWERED BY", "GET", "POST", "WITH 500"], rows));
    out.say(format!("{} requests, {} failed", tally.total(), tally.failed));
    out.say("");
}

fn check(tally: &Tally) -> Result<(), Error> {
    if let Some(first) = &tally.first_lost {
        return Err(Error::unknown(format!("requests were lost; the first was {first}")));
    }
    if tally.answered.keys().ne([FIRST.version, GOOD.version, FAILING.version]) {
        return Err(Error::unknown("the requests were not answered by exactly v1, v2 and v4"));
    }
    Ok(())
}
