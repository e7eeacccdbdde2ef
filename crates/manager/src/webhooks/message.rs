//! What a receiver is sent. Each field is kept forever; docs/monitoring.md describes them.

use model::names::WebhookName;
use model::rollout::{Rollout, RolloutKind, RolloutState};
use model::webhook::WebhookEvent;
use model::{RevisionNumber, RolloutId, ServiceName, StackName, Timestamp};
use serde::{Deserialize, Serialize};

/// Of a reason, and of the part of `text` that holds it. It keeps a body far below what receivers take.
const REASON_CHARS: usize = 1_000;

/// The body is made once, so that every attempt sends the same bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    pub id: String,
    pub at: Timestamp,
    pub body: String,
}

/// Standard Webhooks suggests `type` for the event, but Mattermost reads that as the type of its post.
#[derive(Serialize)]
struct Body<'a> {
    id: &'a str,
    event: &'a str,
    timestamp: Timestamp,
    stack: Option<&'a StackName>,
    rollout: Option<Facts<'a>>,
    text: String,
}

/// Named as in `status --format json`.
#[derive(Serialize)]
struct Facts<'a> {
    id: RolloutId,
    kind: RolloutKind,
    from: Option<RevisionNumber>,
    to: RevisionNumber,
    state: RolloutState,
    reason: Option<String>,
    exit_code: Option<u8>,
    awaits: &'a [ServiceName],
}

impl Message {
    pub fn about(
        stack: &StackName,
        rollout: &Rollout,
        event: WebhookEvent,
        at: Timestamp,
    ) -> serde_json::Result<Self> {
        let facts = Facts {
            id: rollout.id,
            kind: rollout.kind,
            from: rollout.from,
            to: rollout.to,
            state: rollout.state,
            reason: rollout.reason.as_deref().map(shortened),
            exit_code: rollout.exit_code(),
            awaits: &rollout.awaits,
        };
        Self::of(Body {
            id: &new_id(),
            event: &format!("rollout.{event}"),
            timestamp: at,
            stack: Some(stack),
            rollout: Some(facts),
            text: text(stack, rollout, event),
        })
    }

    pub fn test(webhook: &WebhookName) -> serde_json::Result<Self> {
        Self::of(Body {
            id: &new_id(),
            event: "webhook.test",
            timestamp: Timestamp::now(),
            stack: None,
            rollout: None,
            text: format!("This is a test of the Rollwright webhook {}.", as_code(webhook.as_str())),
        })
    }

    fn of(body: Body) -> serde_json::Result<Self> {
        Ok(Self { id: body.id.to_owned(), at: body.timestamp, body: serde_json::to_string(&body)? })
    }
}

/// Random, since the numbers of rollouts start over after a `down` or a restore.
fn new_id() -> String {
    format!("msg_{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..))
}

fn text(stack: &StackName, rollout: &Rollout, event: WebhookEvent) -> String {
    let statement = planner::summary(&Rollout { reason: None, verdicts: None, ..rollout.clone() });
    let statement = match event {
        WebhookEvent::Resumed => format!("{statement} (resumed)"),
        _ => statement,
    };
    let details: Vec<_> = [&rollout.reason, &rollout.verdicts].into_iter().flatten().cloned().collect();
    let mark = if rollout.reason.is_some() { ':' } else { ';' };
    match details.join("; ").as_str() {
        "" => format!("{}: {statement}", as_code(stack.as_str())),
        details => format!("{}: {statement}{mark} {}", as_code(stack.as_str()), as_code(details)),
    }
}

/// Slack and Mattermost read neither markup nor `@all` inside backticks, but both take `<!here>` anywhere.
/// They disagree on `&lt;` there, so the brackets are replaced instead.
fn as_code(text: &str) -> String {
    let harmless = |letter: char| match letter {
        '`' => '\'',
        '<' => '‹',
        '>' => '›',
        letter if letter.is_whitespace() || letter.is_control() => ' ',
        letter => letter,
    };
    format!("`{}`", shortened(text).chars().map(harmless).collect::<String>())
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(REASON_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workloads_words_cannot_leave_their_backticks_or_call_anyone() {
        assert_eq!(as_code("a` @all\n\n<!here> <http://a|b>"), "`a' @all  ‹!here› ‹http://a|b›`");
        assert_eq!(as_code(&"é".repeat(5_000)).chars().count(), REASON_CHARS + 5);
    }
}
