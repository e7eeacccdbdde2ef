//! Asks a Prometheus server about a canary, and serves it our metrics.
//!
//! Nothing that comes from here holds the value of a header.

mod answer;
mod http;
mod metric_names;
mod page;
mod serve;

use std::collections::BTreeSet;

use model::Millis;
use model::canary::Query;
use model::limits::HOOK_LINE_BYTES;
use model::trial::CheckResult;

use crate::answer::{Answer, Data};
use crate::http::Method;
pub use crate::page::{Histogram, Labels, Page, Text};
pub use crate::serve::serve;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the query cannot be sent: {0}")]
    Unsendable(&'static str),
    #[error("cannot reach Prometheus: {0}")]
    Unreachable(String),
    #[error("Prometheus did not answer within {0}")]
    TimedOut(Millis),
    #[error("the answer is larger than {} MiB; aggregate the query, such as with `max`", http::ANSWER_BYTES >> 20)]
    TooLarge,
    #[error("the server answered with a redirect, which is not followed")]
    Redirected,
    #[error("the server answered {0}, and not as Prometheus does")]
    Foreign(hyper::StatusCode),
    #[error("Prometheus rejects the query: {0}")]
    Rejected(String),
    #[error("the query gives a range or a string, and not numbers to compare")]
    NotNumbers,
    #[error("Prometheus knows no metric {0}")]
    UnknownMetric(String),
}

/// Why a query would be of no use in a rollout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    pub message: String,
    pub hint: &'static str,
}

/// Runs an instant query, whose placeholders have been filled in, and holds its samples against the bounds.
pub async fn check(query: &Query) -> CheckResult {
    let answer = in_time(query, evaluate(query)).await.map_err(|error| error.to_string());
    let result = answer.and_then(|answer| answer.judge(query.min, query.max));
    result.unwrap_or_else(|why| CheckResult::NoAnswer(discreet(why, query)))
}

/// Makes sure that the server answers, takes the query and knows its metrics. An empty result is no fault
/// here, as the canary has yet to run.
pub async fn validate(query: &Query) -> Result<(), Invalid> {
    let validation = async {
        if matches!(evaluate(query).await?.data, Data::Other) {
            return Err(Error::NotNumbers);
        }
        let mut names = metric_names::find(&query.query);
        names.retain(|name| !query.new_metrics.contains(*name));
        let known = known_metrics(query, &names).await?;
        match names.into_iter().find(|name| !known.contains(*name)) {
            Some(name) => Err(Error::UnknownMetric(name.to_owned())),
            None => Ok(()),
        }
    };
    in_time(query, validation).await.map_err(|error| {
        let hint = match error {
            Error::UnknownMetric(_) => {
                "correct the name, or list it under `new_metrics` if it is yet to appear"
            }
            Error::Rejected(_) | Error::NotNumbers | Error::TooLarge => "correct the check's `query`",
            _ => "make sure that the daemon can reach the server at the check's `url`, with its `headers`",
        };
        Invalid { message: discreet(error.to_string(), query), hint }
    })
}

async fn in_time<T>(query: &Query, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(query.timeout.into(), work).await.unwrap_or(Err(Error::TimedOut(query.timeout)))
}

async fn evaluate(query: &Query) -> Result<Answer<Data>, Error> {
    let timeout = format!("{}ms", query.timeout.0);
    let fields = [("query", query.query.as_str()), ("timeout", &timeout)];
    let (status, body) = http::ask(query, Method::Post, "query", &fields).await?;
    answer::read(status, &body)
}

/// Those of `names` that the server has kept a series of, however long ago it ended.
async fn known_metrics(query: &Query, names: &BTreeSet<&str>) -> Result<BTreeSet<String>, Error> {
    if names.is_empty() {
        return Ok(BTreeSet::new());
    }
    let selectors: Vec<_> = names.iter().map(|name| format!("{{__name__={name:?}}}")).collect();
    let fields: Vec<_> = selectors.iter().map(|selector| ("match[]", selector.as_str())).collect();
    let (status, body) = http::ask(query, Method::Get, "label/__name__/values", &fields).await?;
    Ok(answer::read::<Option<_>>(status, &body)?.data.unwrap_or_default())
}

/// A server's words as one short line. It may have echoed a header, whole or without its scheme.
fn discreet(mut text: String, query: &Query) -> String {
    let mut secrets: Vec<_> =
        query.headers.values().filter_map(|value| value.split_whitespace().last()).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        text = text.replace(secret, "***");
    }
    if text.len() > HOOK_LINE_BYTES {
        text.replace_range(text.floor_char_boundary(HOOK_LINE_BYTES).., "...");
    }
    text.replace(char::is_control, " ")
}
