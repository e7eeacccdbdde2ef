//! `update_config`, `rollback_config` and restarts.

use model::Millis;
use model::policy::{FailureAction, Order, RestartCondition, RestartPolicy, UpdatePolicy};

use super::read::Reader;
use crate::diagnostics::suggest;
use crate::tree::Node;

pub fn update(reader: &mut Reader) -> UpdatePolicy {
    block(reader, "deploy.update_config", UpdatePolicy::default())
}

pub fn rollback(reader: &mut Reader) -> UpdatePolicy {
    let defaults = UpdatePolicy { failure_action: FailureAction::Pause, ..UpdatePolicy::default() };
    let mut policy = block(reader, "deploy.rollback_config", defaults);
    if let Some(action) = reader.node.at("deploy.rollback_config.failure_action")
        && policy.failure_action == FailureAction::Rollback
    {
        reader.diagnostics.warn(
            action.place(),
            "a rollback is never rolled back, so this acts as `pause`",
            "write `pause` or `continue`",
        );
        policy.failure_action = FailureAction::Pause;
    }
    policy
}

fn block(reader: &mut Reader, path: &str, defaults: UpdatePolicy) -> UpdatePolicy {
    let Some(node) = reader.node.at(path) else { return defaults };
    let mut reader = Reader { node, diagnostics: reader.diagnostics };
    let ratio = node.get("max_failure_ratio").and_then(|ratio| match ratio.float()? {
        share @ 0.0..=1.0 => Some(share),
        _ => reader.refuse(
            ratio,
            format!("`max_failure_ratio` cannot be {}", ratio.quoted()),
            "use a number from 0 to 1",
        ),
    });
    let actions = [
        ("pause", FailureAction::Pause),
        ("continue", FailureAction::Continue),
        ("rollback", FailureAction::Rollback),
    ];
    UpdatePolicy {
        parallelism: reader.count("parallelism", 0).unwrap_or(defaults.parallelism),
        delay: reader.duration("delay").unwrap_or(defaults.delay),
        monitor: reader.duration("monitor").unwrap_or(defaults.monitor),
        max_failure_ratio: ratio.unwrap_or(defaults.max_failure_ratio),
        failure_action: reader.choice("failure_action", &actions).unwrap_or(defaults.failure_action),
        order: reader
            .choice("order", &[("start-first", Order::StartFirst), ("stop-first", Order::StopFirst)]),
    }
}

pub fn restart(reader: &mut Reader) -> RestartPolicy {
    let short = reader.node.get("restart").and_then(|node| short_restart(reader, node));
    let Some(node) = reader.node.at("deploy.restart_policy") else { return short.unwrap_or_default() };
    let mut reader = Reader { node, diagnostics: reader.diagnostics };
    let conditions = [
        ("none", RestartCondition::None),
        ("on-failure", RestartCondition::OnFailure),
        ("any", RestartCondition::Any),
    ];
    RestartPolicy {
        condition: reader.choice("condition", &conditions).unwrap_or(RestartCondition::Any),
        delay: reader.duration("delay"),
        max_attempts: reader.count("max_attempts", 0).unwrap_or(0),
        window: reader.duration("window").filter(|window| *window > Millis::ZERO),
    }
}

fn short_restart(reader: &mut Reader, node: &Node) -> Option<RestartPolicy> {
    let text = node.text().filter(|text| !text.is_empty())?;
    let attempts = text.strip_prefix("on-failure:").and_then(|count| count.parse().ok());
    let (condition, max_attempts) = match (text, attempts) {
        ("no", _) => (RestartCondition::None, 0),
        ("always" | "unless-stopped", _) => (RestartCondition::Any, 0),
        ("on-failure", _) | (_, Some(_)) => (RestartCondition::OnFailure, attempts.unwrap_or(0)),
        _ => {
            let hint = suggest(text, ["no", "always", "unless-stopped", "on-failure", "on-failure:3"], "");
            return reader.refuse(node, format!("`restart` cannot be {}", node.quoted()), hint);
        }
    };
    Some(RestartPolicy { condition, max_attempts, ..RestartPolicy::default() })
}
