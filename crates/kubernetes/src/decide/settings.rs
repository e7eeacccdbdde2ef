//! What a set's annotations ask for.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use model::Millis;
use model::canary::{Canary, OnNoEvidence};
use model::policy::FailureAction;

use super::checks_text;
use super::view::Strategy;

const PREFIX: &str = "rollwright/";
const NOT_SETTINGS: [&str; 4] = ["progress", "reason", "request", "state"];
const KEYS: [&str; 10] = [
    "canary-deadline",
    "checks",
    "deadline",
    "enabled",
    "failure-action",
    "max-unavailable",
    "monitor",
    "on-no-evidence",
    "ready-deadline",
    "steps",
];

pub struct Settings {
    pub canary: Canary,
    pub monitor: Millis,
    pub deadline: Option<Millis>,
    pub ready_deadline: Millis,
    pub failure_action: FailureAction,
    pub max_unavailable: Option<IntOrString>,
}

impl Settings {
    /// Also gives a line for each bad annotation, in whose place the default stands.
    pub fn read(set: &StatefulSet, prometheus_url: Option<&str>) -> (Self, Vec<String>) {
        let mut settings = Self {
            canary: Canary::default(),
            monitor: Millis::seconds(5),
            deadline: None,
            ready_deadline: Millis::seconds(300),
            failure_action: FailureAction::Rollback,
            max_unavailable: None,
        };
        let faults = set.metadata.annotations.iter().flatten().filter_map(|(key, text)| {
            let fault = settings.take(key.strip_prefix(PREFIX)?, text, set, prometheus_url).err()?;
            Some(format!("the annotation {key} is refused: {fault}"))
        });
        let faults = faults.collect();
        (settings, faults)
    }

    fn take(&mut self, key: &str, text: &str, set: &StatefulSet, url: Option<&str>) -> Result<(), String> {
        match key {
            _ if NOT_SETTINGS.contains(&key) => {}
            "enabled" => one_of(text, &[("true", ()), ("false", ())])?,
            "monitor" => self.monitor = duration(text)?,
            "deadline" => self.deadline = Some(deadline(text)?),
            "canary-deadline" => self.canary.deadline = Some(deadline(text)?),
            "ready-deadline" => self.ready_deadline = deadline(text)?,
            "max-unavailable" => self.max_unavailable = Some(amount(text)?),
            "checks" => self.canary.checks = checks_text::lower(text, set, url)?,
            "steps" => {
                let steps = lower_list("steps", text, url)?.steps;
                if steps.iter().any(|step| step.traffic.is_some()) {
                    return Err(
                        "a step cannot have `traffic`, as that follows the pods; use `slots`".to_owned()
                    );
                }
                self.canary.steps = steps;
            }
            "failure-action" => {
                use FailureAction::{Continue, Pause, Rollback};
                self.failure_action =
                    one_of(text, &[("rollback", Rollback), ("pause", Pause), ("continue", Continue)])?;
            }
            "on-no-evidence" => {
                use OnNoEvidence::{Hold, Promote, Rollback};
                self.canary.on_no_evidence =
                    one_of(text, &[("promote", Promote), ("hold", Hold), ("rollback", Rollback)])?;
            }
            _ => {
                return Err(match KEYS.iter().find(|known| strsim::damerau_levenshtein(known, key) <= 2) {
                    Some(known) => format!("it is unknown; did you mean {PREFIX}{known}?"),
                    None => format!("it is unknown; use one of: {}", KEYS.join(", ")),
                });
            }
        }
        Ok(())
    }
}

/// An FNV-1a hash of all that can be at fault, which is the same in every build.
pub fn fingerprint(set: &StatefulSet) -> u32 {
    let is_setting = |key: &str| key.strip_prefix(PREFIX).is_some_and(|key| !NOT_SETTINGS.contains(&key));
    let settings = set.metadata.annotations.iter().flatten().filter(|(key, _)| is_setting(key));
    let bytes = settings.flat_map(|(key, value)| key.bytes().chain([0]).chain(value.bytes()).chain([0]));
    let bytes = bytes.chain([Strategy::of(set).partition.is_none().into()]);
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Lowers the text as the value of one key of a canary. Indented, it can set no other.
pub fn lower_list(key: &str, text: &str, url: Option<&str>) -> Result<Canary, String> {
    let server = compose::QueryServer { url, origin: "the controller's --prometheus-url" };
    let lines: String = text.split(['\n', '\r']).flat_map(|line| ["\n  ", line]).collect();
    compose::lower_canary_asking(&format!("{key}:{lines}\n"), server).map_err(|errors| {
        // Their places are those in the text that was made here, which nobody sees.
        let messages = errors.lines().map(|error| match error.split_once(": ") {
            Some((place, message)) if place.starts_with("line ") => message,
            _ => error,
        });
        messages.collect::<Vec<_>>().join("; ")
    })
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(word, _)| *word == text).map(|&(_, choice)| choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        format!("{text:?} is not one of: {}", words.join(", "))
    })
}

fn duration(text: &str) -> Result<Millis, String> {
    let canary = compose::lower_canary(&serde_json::json!({"steps": [{"observe": text}]}).to_string());
    let length = canary.ok().and_then(|canary| canary.steps.first()?.observe);
    length.ok_or_else(|| format!("{text:?} is not a duration, such as 30s or 5m"))
}

fn deadline(text: &str) -> Result<Millis, String> {
    let length = Some(duration(text)?).filter(|&length| length > Millis::ZERO);
    length.ok_or_else(|| "nothing could meet a deadline of zero".to_owned())
}

fn amount(text: &str) -> Result<IntOrString, String> {
    let amount = match text.strip_suffix('%') {
        Some(percent) => {
            let percent = percent.parse::<u8>().ok().filter(|percent| (1..=100).contains(percent));
            percent.map(|percent| IntOrString::String(format!("{percent}%")))
        }
        None => text.parse().ok().filter(|&pods| pods > 0).map(IntOrString::Int),
    };
    amount.ok_or_else(|| format!("{text:?} is neither a count from 1 nor a whole percentage from 1% to 100%"))
}
