//! A choice of slots, written `1-3,7`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::SlotNumber;

/// Never empty. Each range includes both of its ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SlotRanges(Vec<(u32, u32)>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a slot or a range of slots; they count from 1, as in 1-3,7")]
pub struct InvalidRange(String);

impl SlotRanges {
    /// `None` if there are no slots.
    pub fn of(slots: impl IntoIterator<Item = SlotNumber>) -> Option<Self> {
        let ranges: Vec<_> = slots.into_iter().map(|slot| (slot.0, slot.0)).collect();
        (!ranges.is_empty()).then(|| Self::joined(ranges))
    }

    fn joined(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn contains(&self, slot: SlotNumber) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&slot.0))
    }

    /// Lazily, since a range may be as wide as a person can type.
    pub fn numbers(&self) -> impl Iterator<Item = SlotNumber> {
        self.0.iter().flat_map(|&(first, last)| first..=last).map(SlotNumber)
    }
}

impl FromStr for SlotRanges {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range: (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (1 <= range.0 && range.0 <= range.1).then_some(range)
        };
        let ranges = text.split(',').map(|part| range(part).ok_or_else(|| InvalidRange(part.to_owned())));
        ranges.collect::<Result<_, _>>().map(Self::joined)
    }
}

impl fmt::Display for SlotRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |&(first, last): &(u32, u32)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        f.write_str(&self.0.iter().map(show).collect::<Vec<_>>().join(","))
    }
}

impl JsonSchema for SlotRanges {
    fn schema_name() -> Cow<'static, str> {
        "SlotRanges".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A choice of slots, as in `1-3,7`.",
            "type": "string",
            "pattern": "^[1-9][0-9]*(-[1-9][0-9]*)?(,[1-9][0-9]*(-[1-9][0-9]*)?)*$",
        })
    }
}

impl TryFrom<String> for SlotRanges {
    type Error = InvalidRange;

    fn try_from(text: String) -> Result<Self, InvalidRange> {
        text.parse()
    }
}

impl From<SlotRanges> for String {
    fn from(ranges: SlotRanges) -> Self {
        ranges.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sorted_and_joined() {
        assert_eq!("7, 2-3,1,3-4".parse::<SlotRanges>().unwrap().to_string(), "1-4,7");
    }

    #[test]
    fn what_names_no_slot_is_refused() {
        for text in ["", "0", "3-1", "1,", "-2", "1-2-3", "a", "99999999999"] {
            assert!(text.parse::<SlotRanges>().is_err(), "{text}");
        }
    }
}
