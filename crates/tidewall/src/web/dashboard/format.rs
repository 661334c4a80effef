//! Numbers as people read them.

use indicatif::HumanCount;

pub(super) fn exact(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Such as `0.4`, `812` or `1.25M`.
pub(super) fn count(number: f64) -> String {
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

pub(super) fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KB", " MB", " GB", " TB"])
}

pub(super) fn millis(millis: f64) -> String {
    scaled(millis, 1000.0, &[" ms", " s"])
}

/// A length of time, in the largest unit that keeps it fairly exact.
pub(super) fn period(millis: u64) -> String {
    let seconds = millis / 1000;
    let fits = |&(size, _): &(u64, &str)| seconds >= 2 * size || seconds == size;
    let (size, unit) = [(86_400, "d"), (3600, "h"), (60, "min")].into_iter().find(fits).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / size)
}

/// Such as `Stream lag`, for the kind `stream-lag`.
pub(super) fn title(kind: &str) -> String {
    let (first, rest) = kind.split_at(1);
    first.to_uppercase() + &rest.replace('-', " ")
}

/// Rounded down, so that 100% means all.
pub(super) fn share(part: u64, whole: u64) -> String {
    format!("{}%", (part as f64 * 1000.0 / whole.max(1) as f64).floor() / 10.0)
}

/// About three digits.
fn scaled(number: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| number >= 999.5 * step.powi(power as i32 - 1)).count();
    let number = number / step.powi(power as i32);
    let precision = 10_f64.powi(i32::from(number < 100.0) + i32::from(number < 10.0));
    // An empty sum is a negative zero.
    format!("{}{}", (number * precision).round().abs() / precision, units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_carry_their_unit() {
        assert_eq!([-0.0, 0.404, 812.3, 999.7, 1_250_000.0].map(count), ["0", "0.4", "812", "1k", "1.25M"]);
        assert_eq!([12.0, 1536.0, 67_108_864.0].map(bytes), ["12 B", "1.5 KB", "64 MB"]);
        assert_eq!([0.25, 2500.0, 2e6].map(millis), ["0.25 ms", "2.5 s", "2000 s"]);
        assert_eq!(
            [0, 60_000, 90_000, 300_000, 3_600_000].map(period),
            ["0 s", "1 min", "90 s", "5 min", "1 h"]
        );
        assert_eq!([share(0, 0), share(99_999, 100_000), share(3, 3)], ["0%", "99.9%", "100%"]);
    }
}
