//! Integers as the protocol writes them.

/// Accepts only the form that printing gives: no plus sign, leading zero, space or `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        // So few digits cannot overflow.
        [b'1'..=b'9', ..] if text.len() <= 18 => text
            .iter()
            .try_fold(0, |number, byte| byte.is_ascii_digit().then(|| 10 * number + i64::from(byte - b'0'))),
        b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
