//! Unquoted dates. Compose reads them as instants and prints them in formats of its own.

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Date {
    day: String,
    time: String,
    /// As `+01:00`. `None` is UTC.
    offset: Option<String>,
}

impl Date {
    /// `2001-12-14`, `2001-12-14 21:59:43.10` or `2001-12-14T21:59:43-05:00`.
    pub fn parse(text: &str) -> Option<Self> {
        let (day, time, zone) = match text.find([' ', 'T', 't']).map(|end| text.split_at(end)) {
            None => (text, "0:0:0", "Z"),
            Some((day, rest)) if rest.starts_with(' ') => (day, &rest[1..], "Z"),
            Some((day, rest)) => {
                let (time, zone) = rest[1..].split_at(rest[1..].find(['Z', '+', '-'])?);
                (day, time, zone)
            }
        };
        let (year, rest) = day.split_once('-').filter(|(year, _)| year.len() == 4 && is_digits(year))?;
        let [month, day] = numbers(rest, '-')?;
        let (time, fraction) = time.split_once('.').unwrap_or((time, "0"));
        let [hour, minute, second] = numbers(time, ':')?;
        let is_real = (1..=days_in(year.parse().ok()?, month)).contains(&day)
            && hour < 24
            && minute < 60
            && second < 60;
        let offset = match zone.strip_prefix(['+', '-']) {
            None if zone == "Z" => None,
            Some(size) if size.len() == 5 => (numbers(size, ':')? != [0, 0]).then(|| zone.to_owned()),
            _ => return None,
        };
        let fraction = fraction.get(..9).unwrap_or(fraction);
        let time = format!("{hour:02}:{minute:02}:{second:02}.{}", fraction.trim_end_matches('0'));
        let (day, time) = (format!("{year}-{month:02}-{day:02}"), time.trim_end_matches('.').to_owned());
        (is_real && is_digits(fraction)).then_some(Self { day, time, offset })
    }

    /// As the value of a variable or a label.
    pub fn text(&self) -> String {
        let offset = self.offset.as_ref().map(|offset| offset.replace(':', ""));
        let zone = offset.map_or_else(|| "+0000 UTC".to_owned(), |offset| format!("{offset} {offset}"));
        format!("{} {} {zone}", self.day, self.time)
    }

    /// As a value under an `x-` key.
    pub fn rfc3339(&self) -> String {
        format!("{}T{}{}", self.day, self.time, self.offset.as_deref().unwrap_or("Z"))
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())
}

/// Exactly `N` numbers of one or two digits.
fn numbers<const N: usize>(text: &str, separator: char) -> Option<[u32; N]> {
    let parts =
        text.split(separator).map(|part| part.parse().ok().filter(|_| part.len() <= 2 && is_digits(part)));
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn days_in(year: u32, month: u32) -> u32 {
    match month {
        2 if year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    }
}
