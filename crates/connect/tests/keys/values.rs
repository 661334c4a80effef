//! Random literals that every dialect reads alike.

use fastrand::Rng;

pub fn hex(rng: &mut Rng, bytes: usize) -> String {
    (0..bytes).map(|_| format!("{:02x}", rng.u8(..))).collect()
}

pub fn digits(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| rng.digit(10)).collect()
}

pub fn sign(rng: &mut Rng) -> &'static str {
    if rng.bool() { "-" } else { "" }
}

pub fn decimal(rng: &mut Rng) -> String {
    format!("{}{}.{}", sign(rng), digits(rng, 25), digits(rng, 10))
}

pub fn single(rng: &mut Rng) -> String {
    format!("{}{:e}", sign(rng), f32::from_bits(rng.u32(..f32::MAX.to_bits())))
}

pub fn double(rng: &mut Rng) -> String {
    format!("{}{:e}", sign(rng), f64::from_bits(rng.u64(..f64::MAX.to_bits())))
}

pub fn text(rng: &mut Rng) -> String {
    let pieces = ["a", "B", "7", "0", ".", "e", "-", " ", ":", "''", "é", "ß", ",", "{", "\"", "%", "$1"];
    format!("'{}'", (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>())
}

pub fn uuid(rng: &mut Rng) -> String {
    let version = rng.u8(1..8);
    format!(
        "'{}-{}-{version}{}-a{}-{}'",
        hex(rng, 4),
        hex(rng, 2),
        &hex(rng, 2)[1..],
        &hex(rng, 2)[1..],
        hex(rng, 6)
    )
}

/// Mostly zeros, since their runs decide the spelling.
pub fn ipv6(rng: &mut Rng) -> String {
    let groups: Vec<_> = (0..8).map(|_| ["0", "0", "0", "0", "1", "ffff", "a0b"][rng.usize(..7)]).collect();
    format!("'{}'", groups.join(":"))
}

/// Minutes, seconds and a fraction.
pub fn within_hour(rng: &mut Rng) -> String {
    format!("{:02}:{:02}.{}", rng.u8(..60), rng.u8(..60), digits(rng, 6))
}

pub fn time_of_day(rng: &mut Rng) -> String {
    format!("{:02}:{}", rng.u8(..24), within_hour(rng))
}
