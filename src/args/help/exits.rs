//! What each verb's exit codes mean.

/// The code, and its meaning.
pub type Code = (&'static str, &'static str);

const SUCCEEDED: Code = ("0", "Succeeded");
const UNKNOWN: Code = ("1", "Could not find out, or an internal error");
const REFUSED: Code = ("2", "Refused, and nothing changed");
const ROLLED_BACK: Code = ("3", "Failed, and rolled back");
const FAILED: Code = ("4", "Failed, and not rolled back");
const HELD: Code = ("5", "Paused, or waiting for `promote`");
const SUPERSEDED: Code = ("6", "Superseded or aborted");
const WOULD_CHANGE: Code = ("10", "`plan --exit-code` found something to change");
const UNWELL: Code = ("11", "`doctor` found a problem");

pub const USUAL: &[Code] = &[SUCCEEDED, UNKNOWN, REFUSED];

/// For a verb whose codes say more than the usual ones.
pub fn special(path: &str) -> Option<&'static [Code]> {
    Some(match path {
        "" => &[SUCCEEDED, UNKNOWN, REFUSED, ROLLED_BACK, FAILED, HELD, SUPERSEDED, WOULD_CHANGE, UNWELL],
        "up" | "wait" | "rollback" | "scale" | "restart" | "start" | "stop" | "resume" | "promote" => {
            &[SUCCEEDED, UNKNOWN, REFUSED, ROLLED_BACK, FAILED, HELD, SUPERSEDED]
        }
        "kube wait" | "kube promote" | "kube resume" | "kube rollback" => &[
            SUCCEEDED,
            UNKNOWN,
            REFUSED,
            ROLLED_BACK,
            FAILED,
            HELD,
            ("6", "Superseded, or the set was deleted or opted out"),
        ],
        "plan" => &[SUCCEEDED, UNKNOWN, REFUSED, WOULD_CHANGE],
        "doctor" => &[SUCCEEDED, UNKNOWN, REFUSED, UNWELL],
        "resolved" => &[SUCCEEDED, UNKNOWN, REFUSED, ("4", "The hook failed again")],
        "webhook test" => &[SUCCEEDED, UNKNOWN, REFUSED, ("4", "The receiver did not take the message")],
        "node drain" => &[SUCCEEDED, UNKNOWN, REFUSED, ("4", "Slots remain on the node")],
        "daemon status" => &[("0", "A daemon runs"), ("1", "None runs, or it cannot be reached"), REFUSED],
        "action" => &[
            ("1", "It timed out, could not start, or was cut short"),
            ("2", "It was refused"),
            ("any", "The action's own code, if it ended by itself"),
        ],
        "exec" | "run" => &[UNKNOWN, REFUSED, ("any", "The command's own code, once it has started")],
        _ => return None,
    })
}
