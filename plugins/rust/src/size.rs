//! Sizes as Kubernetes writes them, read as the Go SDK reads them.

/// Reads bytes: `4096`, `1e9`, `1.5G` or `1Ti`. The units k, M, G, T, P and E are
/// powers of 1000, and with an i of 1024. They may be in any letter case, and end
/// in B. A part of a byte is rounded up.
pub fn parse_size(text: &str) -> Option<i64> {
    const MAX_DECIMALS: usize = 18;
    let text = text.trim().to_lowercase();
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - suffix.len()];
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if decimals.len() > MAX_DECIMALS {
        return None;
    }
    let digits: u64 = [whole, decimals].concat().parse().ok()?;
    let suffix = suffix.trim_start_matches(' ');
    let unit = unit_size(suffix.strip_suffix('b').unwrap_or(suffix))?;
    let size = (u128::from(digits) * unit).div_ceil(10u128.pow(decimals.len() as u32));
    size.try_into().ok()
}

fn unit_size(unit: &str) -> Option<u128> {
    let Some(letter) = unit.chars().next() else {
        return Some(1);
    };
    let step = 1 + "kmgtpe".find(letter)? as u32;
    match &unit[1..] {
        "" => Some(1000u128.pow(step)),
        "i" => Some(1024u128.pow(step)),
        digits if letter == 'e' => {
            let exponent = digits.parse().ok().filter(|&n| n <= 18)?;
            Some(10u128.pow(exponent))
        }
        _ => None,
    }
}
