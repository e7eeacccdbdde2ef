//! Instants and durations, to the millisecond.

use std::borrow::Cow;
use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch, written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

/// A duration, written as a whole number of milliseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Millis(pub u64);

impl Timestamp {
    /// Reads the clock. The planner and the resolver are handed the time and never call this.
    pub fn now() -> Self {
        Self(Millis::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).0)
    }

    /// Zero when `earlier` is in fact later, as after the clock was set back.
    pub fn since(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        let ms = i64::try_from(self.0).ok();
        ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Add<Millis> for Timestamp {
    type Output = Self;

    fn add(self, duration: Millis) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.to_jiff())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time: jiff::Timestamp =
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
        Ok(Self(u64::try_from(time.as_millisecond()).unwrap_or(0)))
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "format": "date-time",
        })
    }
}

impl Millis {
    pub const ZERO: Self = Self(0);

    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl From<Millis> for Duration {
    fn from(duration: Millis) -> Self {
        Self::from_millis(duration.0)
    }
}

/// For people: rounded down to two units.
impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 / 1000;
        let (count, unit, rest, small_unit) = match seconds {
            0 if self.0 > 0 => return write!(f, "{} ms", self.0),
            0..60 if self.0 % 1000 >= 100 => return write!(f, "{seconds}.{} s", self.0 % 1000 / 100),
            0..60 => return write!(f, "{seconds} s"),
            60..3600 => (seconds / 60, "min", seconds % 60, "s"),
            3600..86_400 => (seconds / 3600, "h", seconds / 60 % 60, "min"),
            _ => (seconds / 86_400, "d", seconds / 3600 % 24, "h"),
        };
        write!(f, "{count} {unit}")?;
        if rest > 0 { write!(f, " {rest} {small_unit}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_well() {
        let shown = [0, 12, 1_000, 1_550, 300_000, 90_000, 7_260_000].map(|ms| Millis(ms).to_string());
        assert_eq!(shown, ["0 s", "12 ms", "1 s", "1.5 s", "5 min", "1 min 30 s", "2 h 1 min"]);
    }

    #[test]
    fn a_timestamp_survives_json() {
        let json = serde_json::to_string(&Timestamp(1_700_000_000_012)).unwrap();
        assert_eq!(json, r#""2023-11-14T22:13:20.012Z""#);
        assert_eq!(serde_json::from_str::<Timestamp>(&json).unwrap(), Timestamp(1_700_000_000_012));
    }
}
