//! Durations and sizes.

const SECOND: i64 = 1_000_000_000;

/// Reads `1h30m` and the like as nanoseconds.
pub fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: i64 = 0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3_600 * SECOND,
            "d" => 86_400 * SECOND,
            "w" => 7 * 86_400 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = &fraction[..fraction.len().min(18)];
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let nanoseconds = digits.checked_mul(unit.into())? / 10_i128.pow(fraction.len() as u32);
        total = total.checked_add(nanoseconds.try_into().ok()?)?;
        rest = after;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

/// As Compose prints it: `1h0m0s`, `1.5s`, `100ms`.
pub fn duration_text(nanoseconds: i64) -> String {
    let decimal = |count: i64, unit: i64| {
        let fraction = format!("{:0width$}", count % unit, width = unit.ilog10() as usize);
        format!("{}.{}", count / unit, fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
    };
    let (minutes, seconds) = (nanoseconds / (60 * SECOND), nanoseconds % (60 * SECOND));
    match nanoseconds {
        ..0 => format!("-{}", duration_text(nanoseconds.saturating_neg())),
        0 => "0s".to_owned(),
        1..1_000 => format!("{nanoseconds}ns"),
        1_000..1_000_000 => format!("{}µs", decimal(nanoseconds, 1_000)),
        1_000_000..SECOND => format!("{}ms", decimal(nanoseconds, 1_000_000)),
        _ if minutes == 0 => format!("{}s", decimal(seconds, SECOND)),
        _ if minutes < 60 => format!("{minutes}m{}s", decimal(seconds, SECOND)),
        _ => format!("{}h{}m{}s", minutes / 60, minutes % 60, decimal(seconds, SECOND)),
    }
}

/// Reads `512m`, `1.5GB` or `2 GiB`. Every unit is a power of 1024, and -1 is no limit.
pub fn parse_bytes(text: &str) -> Option<i64> {
    if let Ok(bytes) = text.parse() {
        return Some(bytes);
    }
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.strip_prefix(' ').unwrap_or(unit).to_ascii_lowercase().as_bytes() {
        [] | [b'b'] => 0,
        [prefix] | [prefix, b'b'] | [prefix, b'i', b'b'] => {
            1 + b"kmgtp".iter().position(|known| known == prefix)?
        }
        _ => return None,
    };
    let bytes = number.parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (bytes < i64::MAX as f64).then_some(bytes as i64)
}
