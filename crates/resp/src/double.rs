//! Floating-point numbers as Redis parses and formats them.

use std::io::Write;

/// Whole numbers up to this are written in full.
const LARGEST_WHOLE: u64 = 1 << 62;

/// The fewest digits that read back as a number, in Redis 7.2's choice of notation.
#[derive(Default)]
pub struct Spelling {
    bytes: [u8; 32],
    len: usize,
}

/// The integer that a number is written as, if any.
#[inline]
pub(crate) fn whole(number: f64) -> Option<i64> {
    let whole = number as i64;
    ((whole as f64).to_bits() == number.to_bits() && whole.unsigned_abs() <= LARGEST_WHOLE).then_some(whole)
}

impl Spelling {
    pub fn of(number: f64) -> Self {
        let mut text = Self::default();
        if let Some(whole) = whole(number) {
            text.push(itoa::Buffer::new().format(whole).as_bytes());
        } else if number.is_nan() {
            text.push(b"nan");
        } else {
            text.push(if number.is_sign_negative() { b"-" } else { b"" });
            if number.is_finite() { text.push_finite(number.abs()) } else { text.push(b"inf") }
        }
        text
    }

    fn push_finite(&mut self, number: f64) {
        let mut buffer = [0; 32];
        let mut rest = &mut buffer[..];
        write!(rest, "{number:e}").expect("a number has at most 17 digits");
        let len = 32 - rest.len();
        let mark = buffer[..len].iter().rposition(|&byte| byte == b'e').expect("it has an exponent");
        let mantissa = &buffer[..mark];
        let power = &buffer[mark + 1..len];
        let exponent = crate::parse_integer(power).expect("an exponent is an integer");
        let first = &mantissa[..1];
        let others = mantissa.get(2..).unwrap_or_default();
        let zeros = |count: i64| &b"0000000"[..count as usize];
        let decimals = others.len() as i64 - exponent;
        let is_plain = decimals.abs() < 7 || decimals == -7 || decimals > 0 && exponent.abs() < 4;
        let parts: [&[u8]; 4] = if !is_plain {
            [mantissa, if exponent < 0 { b"e" } else { b"e+" }, power, b""]
        } else if decimals <= 0 {
            [first, others, zeros(-decimals), b""]
        } else if exponent < 0 {
            [b"0.", zeros(-exponent - 1), first, others]
        } else {
            let (integral, fraction) = others.split_at(exponent as usize);
            [first, integral, b".", fraction]
        };
        for part in parts {
            self.push(part);
        }
    }

    fn push(&mut self, part: &[u8]) {
        self.bytes[self.len..][..part.len()].copy_from_slice(part);
        self.len += part.len();
    }
}

impl AsRef<[u8]> for Spelling {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A score or a weight: as [`parse_double_loosely`], but neither empty, nor after a space, nor out of range.
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let number = parse(text)?;
    (number.is_normal() || number.is_subnormal() || !has_nonzero_digit(text)).then_some(number)
}

/// What C's `strtod` reads to the end, other than NaN. Redis takes the bounds of a range so.
pub fn parse_double_loosely(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { parse(text.trim_ascii_start()) }
}

#[inline]
fn parse(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    text.parse().ok().or_else(|| parse_hexadecimal(text)).filter(|number: &f64| !number.is_nan())
}

/// Tells a true zero or infinity from a number that was rounded to one.
fn has_nonzero_digit(text: &[u8]) -> bool {
    let (radix, mark) = if text.iter().any(|byte| byte | 0x20 == b'x') { (16, b'p') } else { (10, b'e') };
    let mut mantissa = text.iter().take_while(|&byte| byte | 0x20 != mark);
    mantissa.any(|&byte| byte != b'0' && char::from(byte).is_digit(radix))
}

#[cold]
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned.strip_prefix('0')?.strip_prefix(['x', 'X'])?;
    let (digits, power) = digits.split_once(['p', 'P']).unwrap_or((digits, "0"));
    let (integral, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if integral.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut mantissa = 0_u64;
    let mut power = i64::from(power.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    for digit in integral.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if mantissa >> 60 == 0 {
            mantissa = mantissa << 4 | digit;
        } else {
            // A digit that does not fit can still decide a tie in rounding.
            mantissa |= digit.min(1);
            power += 4;
        }
    }
    // In two steps, since the whole power may be out of range where the number is not.
    let power = power.clamp(-2000, 2000) as i32;
    let number = mantissa as f64 * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2);
    Some(if text.starts_with('-') { -number } else { number })
}
