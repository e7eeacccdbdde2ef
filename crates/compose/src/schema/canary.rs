//! The keys of `x-rollwright.canary`.

use model::canary_rules::{CHECKS, STEPS, TOLERANCE};
use model::limits::REPLICAS_PER_SERVICE;

use super::Shape::{self, *};
use super::hooks::{ENVIRONMENT, OWN_COMMAND, USER, WORKING_DIR};
use super::{Identity, Rule, TEXTS, key};

pub const CANARY: Shape = Object(&[
    key("checks", List(&CHECK, Identity::None))
        .rule(Rule::AtMost(CHECKS))
        .means("What the canary must pass. Each has either `command` or `prometheus`."),
    key("deadline", Duration).kept().means("For all steps together. The default is none."),
    key("false_alarms", TextOrNumber)
        .rule(Rule::Text(r"[0-9.]+ *%", "a percentage such as `1%`"))
        .default("1%")
        .means("The chance that a canary within the tolerances is called worse, from 0.0001% to 25%."),
    key("on_no_evidence", OneOf(&["promote", "hold", "rollback"]))
        .default("promote")
        .means("What follows when there were too few requests to judge."),
    key("preview", PREVIEW).means("Ways to reach only the new revision. Their requests are not counted."),
    key("slow_after", Duration)
        .kept()
        .means("A request that takes longer is slow. The default is taken from the baseline."),
    key("steps", List(&STEP, Identity::None))
        .rule(Rule::AtMost(STEPS))
        .means("The steps of the trial. The default is one: the first batch, watched for `monitor`."),
    key("tolerance", TOLERANCES).means("How much worse than the baseline the canary may be."),
    key("warm_up", Duration)
        .kept()
        .default("1s")
        .means("For this long after an instance joins, no request counts as slow."),
]);

const PREVIEW: Shape = Object(&[
    key("header", Text).means("A request with this header goes to the canary: `NAME`, or `\"NAME: VALUE\"`."),
    key("port", TextOrNumber)
        .rule(Rule::TextOrCount(r"[\]\[0-9A-Fa-f.:]+", "`[IP:]PORT[:TARGET]`", 65_535))
        .means("A port that leads to the canary: `[IP:]PORT[:TARGET]`, by default on 127.0.0.1."),
]);

const RATIO: Rule = Rule::Within(*TOLERANCE.start(), *TOLERANCE.end());

const TOLERANCES: Shape = Object(&[
    key("errors", NUMBER).rule(RATIO).default("1").means("A multiple of the baseline's rate of errors."),
    key("slow", NUMBER).rule(RATIO).default("2").means("A multiple of the baseline's rate of slow requests."),
]);

const STEP: Shape = Object(&[
    key("hold", Bool).kept().default("false").means("After the observation, wait for `rollwright promote`."),
    key("observe", Duration).kept().means(
        "How long it is watched once its slots are ready. The default is `monitor`, or no time before a hold.",
    ),
    key("slots", TextOrNumber)
        .rule(Rule::TextOrCount(r"[0-9]+|[0-9.]+ *%", "a count, or a percentage such as `50%`", REPLICAS_PER_SERVICE))
        .means("How many run the new revision: a count or a percentage. The default is as before, or 1."),
    key("traffic", TextOrNumber)
        .rule(Rule::TextOrZero(r"0|[0-9.]+ *%", "a percentage such as `10%`"))
        .means("The canary's share of the requests, as a percentage. The default follows `slots`."),
]);

const CHECK: Shape = Object(&[
    OWN_COMMAND,
    ENVIRONMENT,
    key("interval", Duration).kept().default("10s").means("The time between runs, at least 100ms."),
    key("name", Text).means("Unique in the service. The default is the program's name, or `prometheus`."),
    key("prometheus", QUERY).means("A query whose every sample must be within `min` and `max`."),
    key("timeout", Duration)
        .kept()
        .means("Reaching it is no answer. The default is 1m for a command, and 10s for a query."),
    USER,
    WORKING_DIR,
]);

const QUERY: Shape = Object(&[
    key("headers", Dict(&TextOrNumber)).means("Sent with the query, such as `Authorization`."),
    key("max", NUMBER).kept().means("The most that a sample may be."),
    key("min", NUMBER).kept().means("The least that a sample may be."),
    key("new_metrics", TEXTS).means("Metrics that the server need not know before the rollout."),
    key("query", Text)
        .required()
        .means("PromQL. `{{stack}}`, `{{service}}`, `{{revision}}` and `{{baseline}}` are filled in."),
    key("url", Text)
        .required()
        .rule(Rule::Text("https?://.+", "a URL that starts with `http://` or `https://`"))
        .means("The server's base, with no credentials. The daemon calls it from the host."),
]);

/// A plain `Float` is printed in single precision, and would not read back the same.
const NUMBER: Shape = Verbatim(&Float);
