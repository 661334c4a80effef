//! A quicker reader for the requests that nearly all traffic consists of.

pub const MOST_SHORT_ARGUMENTS: usize = 8;

/// Reads a whole array of a few arguments, each under 10,000 bytes, and gives the input after it. `None` says
/// nothing about anything else, which is for [`parse`](crate::parse); arguments passed on are then to be forgotten.
#[inline(always)]
pub fn parse_short<'a>(input: &'a [u8], mut argument: impl FnMut(&'a [u8])) -> Option<&'a [u8]> {
    let (header, mut rest) = input.split_first_chunk()?;
    let count = single_digit(b'*', *header).filter(|&count| count <= MOST_SHORT_ARGUMENTS)?;
    for _ in 0..count {
        let (len, body) = bulk_header(rest)?;
        let (bytes, after) = body.split_at_checked(len)?;
        rest = after.strip_prefix(b"\r\n")?;
        argument(bytes);
    }
    Some(rest)
}

/// The number in a header such as `$3\r\n`. One subtraction checks all four bytes.
#[inline(always)]
fn single_digit(kind: u8, header: [u8; 4]) -> Option<usize> {
    let excess = u32::from_le_bytes(header).wrapping_sub(u32::from_le_bytes([kind, b'0', b'\r', b'\n']));
    Some(excess.rotate_right(8) as usize).filter(|&digit| digit < 10)
}

#[inline(always)]
fn bulk_header(input: &[u8]) -> Option<(usize, &[u8])> {
    // Even an empty string takes six bytes.
    let &[kind, first, second, third, fourth, _] = input.first_chunk()?;
    if let Some(len) = single_digit(b'$', [kind, first, second, third]) {
        return Some((len, &input[4..]));
    }
    let (b'$', b'1'..=b'9') = (kind, first) else { return None };
    let digit = |byte: u8| Some(usize::from(byte.wrapping_sub(b'0'))).filter(|&digit| digit < 10);
    let len = 10 * usize::from(first - b'0') + digit(second)?;
    if let Some(body) = input[3..].strip_prefix(b"\r\n") {
        return Some((len, body));
    }
    let len = 10 * len + digit(third)?;
    match input[4..].strip_prefix(b"\r\n") {
        Some(body) => Some((len, body)),
        None => Some((10 * len + digit(fourth)?, input[5..].strip_prefix(b"\r\n")?)),
    }
}
