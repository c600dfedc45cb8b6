//! Durations as Go writes them, so that one config suits both SDKs.

use std::time::Duration;

const MICROSECOND: u128 = 1_000;
const MILLISECOND: u128 = 1_000_000;
const SECOND: u128 = 1_000_000_000;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;

/// Reads numbers with units, such as `1h30m` or `1.5s`. None may be negative.
pub(crate) fn parse(text: &str) -> Option<Duration> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos: u128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        nanos = nanos.checked_add(scale(number, unit_size(unit)?)?)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    let nanos = i64::try_from(nanos).ok()?;
    (!negative || nanos == 0).then(|| Duration::from_nanos(nanos.unsigned_abs()))
}

fn unit_size(unit: &str) -> Option<u128> {
    match unit {
        "ns" => Some(1),
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(MICROSECOND),
        "ms" => Some(MILLISECOND),
        "s" => Some(SECOND),
        "m" => Some(MINUTE),
        "h" => Some(HOUR),
        _ => None,
    }
}

fn scale(number: &str, unit: u128) -> Option<u128> {
    const MAX_DECIMALS: usize = 18;
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if decimals.contains('.') {
        return None;
    }
    let decimals = &decimals[..decimals.len().min(MAX_DECIMALS)];
    let digits: u128 = [whole, decimals].concat().parse().ok()?;
    Some(digits.checked_mul(unit)? / 10u128.pow(decimals.len() as u32))
}

/// Writes a duration as a setting's default shows it: `200ms`, `10m`, `1h0m`.
pub(crate) fn show(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    match nanos {
        0 => "0s".into(),
        1..MICROSECOND => format!("{nanos}ns"),
        MICROSECOND..MILLISECOND => decimal(nanos, MICROSECOND) + "\u{b5}s",
        MILLISECOND..SECOND => decimal(nanos, MILLISECOND) + "ms",
        SECOND..MINUTE => decimal(nanos, SECOND) + "s",
        _ => {
            let hours = match nanos / HOUR {
                0 => String::new(),
                hours => format!("{hours}h"),
            };
            let seconds = match nanos % MINUTE {
                0 => String::new(),
                rest => decimal(rest, SECOND) + "s",
            };
            format!("{hours}{}m{seconds}", nanos % HOUR / MINUTE)
        }
    }
}

fn decimal(nanos: u128, unit: u128) -> String {
    let width = unit.ilog10() as usize;
    let text = format!("{}.{:0width$}", nanos / unit, nanos % unit);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
