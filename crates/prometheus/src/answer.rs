//! What the server says, and what that means for a check.

use hyper::StatusCode;
use model::trial::CheckResult;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::Error;

pub struct Answer<T> {
    pub data: T,
    /// Why the data may be incomplete.
    warning: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Typed")]
pub enum Data {
    /// A scalar, or the samples of a vector. What is no plain number, such as a histogram, is NaN.
    Numbers(Vec<f64>),
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    status: String,
    #[serde(default)]
    data: Value,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says it this way.
    #[serde(default)]
    is_partial: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Typed {
    result_type: String,
    result: Value,
}

/// A time and a number.
#[derive(Deserialize)]
struct Point(IgnoredAny, String);

#[derive(Deserialize)]
struct Sample {
    value: Option<Point>,
}

impl TryFrom<Typed> for Data {
    type Error = serde_json::Error;

    fn try_from(Typed { result_type, result }: Typed) -> Result<Self, Self::Error> {
        let points = match result_type.as_str() {
            "scalar" => vec![Some(Point::deserialize(result)?)],
            "vector" => {
                let samples = Option::<Vec<Sample>>::deserialize(result)?;
                samples.into_iter().flatten().map(|sample| sample.value).collect()
            }
            _ => return Ok(Self::Other),
        };
        let number = |point: Option<Point>| point.and_then(|point| point.1.parse().ok()).unwrap_or(f64::NAN);
        Ok(Self::Numbers(points.into_iter().map(number).collect()))
    }
}

/// The body of an answer that is not Prometheus's is never shown: a gateway's page may repeat the request.
pub fn read<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<Answer<T>, Error> {
    let foreign = |_| Error::Foreign(status);
    let envelope: Envelope = serde_json::from_slice(body).map_err(foreign)?;
    if envelope.status != "success" || !status.is_success() {
        return Err(envelope.error.map_or(Error::Foreign(status), Error::Rejected));
    }
    // Some releases put advice on style among the warnings.
    let warning = envelope.warnings.into_iter().flatten().find(|text| !text.starts_with("PromQL info:"));
    let warning = warning.or(envelope.is_partial.then(|| "the result is partial".to_owned()));
    Ok(Answer { data: T::deserialize(envelope.data).map_err(foreign)?, warning })
}

impl Answer<Data> {
    /// The error says why this is no answer.
    pub fn judge(&self, min: Option<f64>, max: Option<f64>) -> Result<CheckResult, String> {
        let Data::Numbers(numbers) = &self.data else { return Err(Error::NotNumbers.to_string()) };
        if let Some(warning) = &self.warning {
            return Err(format!("Prometheus warns that its answer may be wrong: {warning}"));
        }
        let extreme = |pick: fn(f64, f64) -> f64| numbers.iter().copied().reduce(pick);
        let (low, high) = extreme(f64::min).zip(extreme(f64::max)).ok_or("the result is empty")?;
        let broken = |number, side, bound: f64| {
            // Rounding must not make it look like the bound.
            let number = Some(short(number)).filter(|short| *short != bound).unwrap_or(number);
            Ok(CheckResult::Failed(format!("{number} is {side} the bound of {bound}")))
        };
        let bounds = match (min, max) {
            (_, Some(max)) if high > max => return broken(high, "above", max),
            (Some(min), _) if low < min => return broken(low, "below", min),
            (Some(min), Some(max)) => format!("the bounds of {min} and {max}"),
            (Some(bound), None) | (None, Some(bound)) => format!("the bound of {bound}"),
            (None, None) => return Err("the check has no bound".to_owned()),
        };
        // Both come of a division by zero, which shows nothing.
        if let Some(odd) = numbers.iter().find(|number| !number.is_finite()) {
            return Err(format!("the result is {}", if odd.is_nan() { "not a number" } else { "infinite" }));
        }
        Ok(CheckResult::Passed(match numbers.len() {
            1 => format!("{} is within {bounds}", short(low)),
            count => format!("{count} samples from {} to {} are within {bounds}", short(low), short(high)),
        }))
    }
}

/// To four digits, or to a whole number.
fn short(number: f64) -> f64 {
    if number.abs() >= 1e3 { number.round() } else { format!("{number:.3e}").parse().unwrap_or(number) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vector(numbers: &[&str]) -> Value {
        let samples: Vec<_> =
            numbers.iter().map(|text| json!({"metric": {}, "value": [1.5, text]})).collect();
        json!({"status": "success", "data": {"resultType": "vector", "result": samples}})
    }

    fn judged(body: &Value, min: Option<f64>, max: Option<f64>) -> Result<CheckResult, String> {
        let answer = read::<Data>(StatusCode::OK, body.to_string().as_bytes());
        answer.map_err(|error| error.to_string())?.judge(min, max)
    }

    #[test]
    fn every_sample_must_be_within_the_bounds() {
        let of = |numbers, min, max| judged(&vector(numbers), min, max).unwrap();
        let (passed, failed) =
            (|t: &str| CheckResult::Passed(t.into()), |t: &str| CheckResult::Failed(t.into()));
        assert_eq!(of(&["0.05"], None, Some(0.05)), passed("0.05 is within the bound of 0.05"));
        assert_eq!(
            of(&["2", "1.23456"], Some(1.0), Some(2.0)),
            passed("2 samples from 1.235 to 2 are within the bounds of 1 and 2")
        );
        assert_eq!(of(&["0", "0.31", "NaN"], None, Some(0.05)), failed("0.31 is above the bound of 0.05"));
        assert_eq!(of(&["1", "0.99999"], Some(1.0), None), failed("0.99999 is below the bound of 1"));
        assert_eq!(of(&["+Inf"], None, Some(1.0)), failed("inf is above the bound of 1"));
    }

    #[test]
    fn what_shows_nothing_is_no_answer() {
        let with = |key: &str, value| {
            let mut body = vector(&["1"]);
            body[key] = value;
            body
        };
        let data = |kind, result| with("data", json!({"resultType": kind, "result": result}));
        for (body, why) in [
            (vector(&[]), "empty"),
            (vector(&["1", "NaN"]), "not a number"),
            (vector(&["+Inf"]), "infinite"),
            (data("scalar", json!([1, "NaN"])), "not a number"),
            (data("vector", json!([{"histogram": [1, {}]}])), "not a number"),
            (data("matrix", json!([])), "a range"),
            (data("vector", json!("x")), "not as Prometheus does"),
            (with("warnings", json!(["a store is down"])), "a store is down"),
            (with("isPartial", json!(true)), "partial"),
            (json!({"status": "error", "error": "too many samples"}), "too many samples"),
        ] {
            let result = judged(&body, Some(0.0), None);
            assert!(result.as_ref().is_err_and(|text| text.contains(why)), "{body}: {result:?}");
        }
        let advice = with("warnings", json!(["PromQL info: metric might not be a counter"]));
        assert!(matches!(judged(&advice, Some(0.0), None), Ok(CheckResult::Passed(_))));
    }
}
