//! A quicker reader for the requests that nearly all traffic consists of.

pub const MOST_SHORT_ARGUMENTS: usize = 8;

/// How a request of a few arguments begins: with their number and a command's name. The requests of a pipeline mostly
/// begin alike, and one comparison then stands for reading that again.
#[derive(Clone, Copy)]
pub struct ShortHead<'a> {
    pub name: &'a [u8],
    /// With the name.
    pub arguments: usize,
    len: usize,
    /// The first sixteen bytes of the request, if it has that many and the head is among them.
    start: Option<u128>,
}

impl<'a> ShortHead<'a> {
    /// `None`, here and from [`parse_rest`](Self::parse_rest), says nothing about the input, which is then for
    /// [`parse`](crate::parse).
    #[inline(always)]
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        let (header, rest) = input.split_first_chunk()?;
        let arguments =
            single_digit(b'*', *header).filter(|count| (1..=MOST_SHORT_ARGUMENTS).contains(count))?;
        let (name, rest) = bulk(rest)?;
        let len = input.len() - rest.len();
        let start = input.first_chunk().filter(|_| len <= 16).map(|start| u128::from_le_bytes(*start));
        Some(Self { name, arguments, len, start })
    }

    /// Whether `input` is sure to have this head too.
    #[inline(always)]
    pub fn begins(&self, input: &[u8]) -> bool {
        let (Some(own), Some(other)) = (self.start, input.first_chunk()) else { return false };
        (own ^ u128::from_le_bytes(*other)) & u128::MAX >> (128 - 8 * self.len) == 0
    }

    /// Reads the other arguments of a request that has this head, each under 10,000 bytes, and gives the input after
    /// it. After `None`, the arguments that were passed on are to be forgotten.
    #[inline(always)]
    pub fn parse_rest(&self, request: &'a [u8], mut argument: impl FnMut(&'a [u8])) -> Option<&'a [u8]> {
        let mut rest = request.get(self.len..)?;
        for _ in 1..self.arguments {
            let (bytes, after) = bulk(rest)?;
            argument(bytes);
            rest = after;
        }
        Some(rest)
    }
}

/// A string, and the input after it.
#[inline(always)]
fn bulk(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, body) = bulk_header(input)?;
    let (bytes, after) = body.split_at_checked(len)?;
    Some((bytes, after.strip_prefix(b"\r\n")?))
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
