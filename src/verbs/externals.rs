//! `secret` and `configs`: what the daemon keeps for `external: true`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use model::external::{Consumer, CreateRequest, External, ExternalSummary, Kind};
use model::limits::FILE_BYTES;
use model::names::ExternalName;
use serde_json::json;

use crate::args::ExternalVerb;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::follow::request_id;
use crate::launch;
use crate::output::{Line, Output, table, words};
use crate::target::Target;

pub async fn run(kind: Kind, verb: ExternalVerb, target: &Target, out: &Output) -> Result<Exit, Error> {
    match verb {
        ExternalVerb::Create { name, source, replace } => {
            create(&External { kind, name }, &source, replace, target, out).await
        }
        ExternalVerb::Ls { quiet } => list(kind, quiet, target, out).await,
        ExternalVerb::Rm { names, force } => remove(kind, names, force, target, out).await,
    }
}

fn path(external: &External) -> String {
    format!("/v1/{}/{}", external.kind.plural(), external.name)
}

async fn create(
    external: &External,
    source: &Path,
    replace: bool,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let content = BASE64_STANDARD.encode(read(external, source, out)?);
    let (path, request) = (path(external), CreateRequest { request: request_id(), content, replace });
    launch::ci::ensure_daemon(target, out).await?;
    let made: ExternalSummary = retry(out, async || target.client.post(&path, &request).await).await?;
    if out.is_json() {
        out.document(&made);
    } else {
        out.say(made.name.as_str());
    }
    let behind = made.used_by.iter().filter(|consumer| consumer.outdated);
    for stack in behind.map(|consumer| &consumer.stack).collect::<BTreeSet<_>>() {
        out.note(format!("{stack} keeps the earlier content until its next `up`"));
    }
    Ok(Exit::SUCCESS)
}

/// No error repeats the path: it may be the secret itself, typed in the wrong place.
fn read(external: &External, source: &Path, out: &Output) -> Result<Vec<u8>, Error> {
    let (mut bytes, most) = (Vec::new(), FILE_BYTES as u64 + 1);
    let read = if source == Path::new("-") {
        if io::stdin().is_terminal() {
            out.note("type the content, and end it with Ctrl-D");
        }
        io::stdin().take(most).read_to_end(&mut bytes)
    } else {
        File::open(source).and_then(|file| file.take(most).read_to_end(&mut bytes))
    };
    match read {
        Ok(0) => Err(Error::refused(format!("the content of the {external} is empty"))
            .hint("check the file, or the command that feeds standard input")),
        Ok(length) if length > FILE_BYTES => {
            Err(Error::refused(format!("a {} may have {} MiB at most", external.kind, FILE_BYTES >> 20)))
        }
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Error::refused(format!("cannot read the file for the {external}: {cause}"))
            .hint("give the path of a file, or `-` and the content on standard input")),
    }
}

async fn list(kind: Kind, quiet: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    let path = format!("/v1/{}", kind.plural());
    let all: Vec<ExternalSummary> = match launch::find(target).await? {
        Some(_) => retry(out, async || target.client.get(&path).await).await?,
        None if target.is_unused() => Vec::new(),
        None => return Err(target.no_daemon()),
    };
    if out.is_json() {
        out.document(&all);
    } else if quiet {
        out.say_all(all.iter().map(|one| one.name.as_str().into()));
    } else {
        out.say_all(table(&["NAME", "CREATED", "UPDATED", "USED BY"], all.iter().map(row)));
    }
    Ok(Exit::SUCCESS)
}

fn row(one: &ExternalSummary) -> Vec<Line> {
    let consumer = |it: &Consumer| format!("{it}{}", if it.outdated { " (outdated)" } else { "" });
    let used_by = (!one.used_by.is_empty()).then(|| words::list(one.used_by.iter().map(consumer)));
    vec![
        one.name.as_str().into(),
        words::date_and_time(one.created_at).into(),
        words::date_and_time(one.updated_at).into(),
        words::or_dash(used_by).into(),
    ]
}

/// As in Docker, one that cannot be removed does not keep the others.
async fn remove(
    kind: Kind,
    names: Vec<ExternalName>,
    force: bool,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let has_daemon = super::ensure_unless_unused(target).await?;
    let (mut removed, mut errors, mut exit) = (Vec::new(), Vec::new(), Exit::SUCCESS);
    for name in names {
        let external = External { kind, name };
        let result = match has_daemon {
            true => remove_one(&external, force, target, out).await.map_err(Error::from),
            false => Err(Error::refused(format!("there is no {external}"))),
        };
        match result {
            Ok(()) if out.is_json() => removed.push(external.name),
            Ok(()) => out.say(external.name.as_str()),
            Err(error) => {
                error.show(out);
                errors.push(json!({"name": external.name, "error": error.message, "hint": error.hint}));
                exit = if exit == Exit::UNKNOWN { exit } else { error.exit };
            }
        }
    }
    if out.is_json() {
        out.document(&json!({"removed": removed, "errors": errors}));
    }
    Ok(exit)
}

async fn remove_one(
    external: &External,
    force: bool,
    target: &Target,
    out: &Output,
) -> Result<(), ClientError> {
    let (path, mut may_have_acted) = (format!("{}?force={force}", path(external)), false);
    let request = async || match target.client.delete::<ExternalSummary>(&path).await {
        Ok(gone) => Ok(gone.used_by),
        Err(error) if error.is_not_found() && may_have_acted => Ok(Vec::new()),
        Err(error) => {
            may_have_acted |= matches!(error, ClientError::Lost(_));
            Err(error)
        }
    };
    let used_by = retry(out, request).await?;
    if !used_by.is_empty() {
        let consumers = words::list(used_by);
        out.warn(&format!(
            "the {external} is still used by {consumers}, whose next `up` is refused without it"
        ));
    }
    Ok(())
}
