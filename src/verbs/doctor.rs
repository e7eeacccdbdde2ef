//! `doctor`: what is wrong on the daemon's machine, and how to mend it.

use model::api::{Diagnosis, Level};
use serde_json::json;

use crate::args::Common;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;
use crate::{doctor, launch, project};

pub async fn run(common: &Common, target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut found: Vec<Diagnosis> = match (launch::find(target).await, &target.data_dir) {
        (Ok(Some(_)), _) => retry(out, async || target.client.get("/v1/daemon/doctor").await).await?,
        (Ok(None), Some(folder)) => doctor::without_daemon(folder).await,
        (Err(error), Some(folder)) => doctor::without_answer(folder, &error).await,
        (Ok(None), None) => return Err(target.no_daemon()),
        (Err(error), None) => return Err(error),
    };
    // Over ssh this runs on the server, and the file is the caller's.
    if let Some(options) = project::options(common, &[]).ok().filter(|_| common.caller_flags.is_none()) {
        found.extend(doctor::file::ports(&options, target).await);
        found.sort_by_key(|diagnosis| diagnosis.topic);
    }
    let count =
        |level| u32::try_from(found.iter().filter(|each| each.level == level).count()).unwrap_or(u32::MAX);
    let (problems, warnings) = (count(Level::Problem), count(Level::Warning));
    if out.is_json() {
        out.document(&json!({"problems": problems, "warnings": warnings, "checks": found}));
    } else {
        out.say_all(table(&[], found.iter().flat_map(rows)));
        out.say(Line::default());
        out.say(format!("{} and {}", words::count(problems, "problem"), words::count(warnings, "warning")));
    }
    Ok(if problems == 0 { Exit::SUCCESS } else { Exit::UNWELL })
}

fn rows(diagnosis: &Diagnosis) -> impl Iterator<Item = Vec<Line>> {
    let level = match diagnosis.level {
        Level::Ok => Line::styled(Style::Good, "ok"),
        Level::Warning => Line::styled(Style::Warning, "warning"),
        Level::Problem => Line::styled(Style::Bad, "problem"),
    };
    let finding = vec![level, diagnosis.topic.to_string().into(), diagnosis.message.as_str().into()];
    let fix = |fix: &String| {
        vec![Line::default(), Line::default(), Line::styled(Style::Strong, "fix: ").plain(fix)]
    };
    std::iter::once(finding).chain(diagnosis.fix.as_ref().map(fix))
}
