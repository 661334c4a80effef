//! Requests and replies read the same whole as in pieces, and numbers read back as they were written.

#![no_main]

use tidewall_fuzz::wire;
use tidewall_resp::{
    Framer, Limits, Output, Parsed, Partial, ProtocolError, Reply, ShortHead, parse, parse_double,
    parse_double_loosely, parse_integer,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, input @ ..] = data else { return };
    let limits =
        Limits { longest_bulk: if choice & 1 == 0 { 512 << 20 } else { 40 }, authenticated: choice & 2 == 0 };
    let piece = 1 + usize::from(choice >> 2);
    let mut rest = input;
    while let Some(len) = check_request(rest, limits, piece) {
        rest = &rest[len..];
    }
    check_short(input);
    check_reply(input, piece);
    check_numbers(input);
});

/// Gives the length of the request, if it is whole.
fn check_request(input: &[u8], limits: Limits, piece: usize) -> Option<usize> {
    let mut words = Vec::new();
    let whole = parse(input, limits, |word| words.push(word.to_vec()));
    let len = match &whole {
        Ok(Parsed::Array(len) | Parsed::Inline(len, _)) => Ok(Some(*len)),
        Ok(Parsed::Partial(_)) => Ok(None),
        Err(error) => Err(*error),
    };
    assert_eq!(in_pieces(input, limits, piece), len.map(|len| len.is_some()));
    let len = len.ok()??;
    match whole {
        Ok(Parsed::Inline(_, line)) => words = line,
        _ => check_skipping(input, len, limits, piece),
    }
    let again = wire::request(&words);
    let mut read = Vec::new();
    let generous = Limits { longest_bulk: 512 << 20, authenticated: true };
    assert_eq!(parse(&again, generous, |word| read.push(word)), Ok(Parsed::Array(again.len())));
    assert_eq!(read, words);
    Some(len)
}

/// Whatever the quicker reader takes, the general one reads alike.
fn check_short(input: &[u8]) {
    let Some(head) = ShortHead::parse(input) else { return };
    let mut short = vec![head.name];
    let mut words = Vec::new();
    let Some(rest) = head.parse_rest(input, |word| short.push(word)) else { return };
    if head.begins(rest) {
        let next = ShortHead::parse(rest).expect("it has the same head");
        assert_eq!((next.name, next.arguments), (head.name, head.arguments));
    }
    let generous = Limits { longest_bulk: 512 << 20, authenticated: true };
    assert_eq!(parse(input, generous, |word| words.push(word)), Ok(Parsed::Array(input.len() - rest.len())));
    assert_eq!(short, words);
}

/// Whether the request is whole, when it comes `piece` bytes at a time.
fn in_pieces(input: &[u8], limits: Limits, piece: usize) -> Result<bool, ProtocolError> {
    let mut partial = Partial::default();
    for end in (piece..input.len()).step_by(piece).chain([input.len()]) {
        let Some(further) = partial.advance(&input[..end], limits)? else {
            assert!(partial.least_len() <= end);
            return Ok(true);
        };
        partial = further;
    }
    Ok(false)
}

/// Passing over an array of `len` bytes ends where reading it does.
fn check_skipping(input: &[u8], len: usize, limits: Limits, piece: usize) {
    let mut offset = 0;
    let mut end = piece.min(len - 1);
    let Ok(Parsed::Partial(partial)) = parse(&input[..end], limits, |_| ()) else {
        panic!("a part is whole")
    };
    let Some(mut skip) = partial.skip() else { return };
    loop {
        let (passed, rest) = skip.advance(&input[offset..end], limits).unwrap();
        offset += passed;
        let Some(rest) = rest else { return assert_eq!(offset, len) };
        assert!(end < len);
        skip = rest;
        end = input.len().min(end + piece);
    }
}

fn check_reply(input: &[u8], piece: usize) {
    let whole = Framer::default().advance(input);
    let mut framer = Framer::default();
    let mut ends = input
        .chunks(piece)
        .enumerate()
        .map(|(nth, piece_bytes)| framer.advance(piece_bytes).map(|end| end.map(|end| nth * piece + end)));
    assert_eq!(ends.find(|end| *end != Ok(None)).unwrap_or(Ok(None)), whole);
    if let Some(len) = wire::reply_len(input, true) {
        assert_eq!(whole, Ok(Some(len)));
    }
    for reply in Reply::each_in(input).flat_map(|reply| reply.items().chain([reply])) {
        let readings = [reply.text().is_some(), reply.error().is_some(), reply.integer().is_some()];
        assert!(readings.into_iter().filter(|&holds| holds).count() <= 1);
    }
}

fn check_numbers(input: &[u8]) {
    if let Some(number) = parse_integer(input) {
        assert_eq!(number.to_string().as_bytes(), input);
    }
    let bits = input.first_chunk().copied().map(f64::from_le_bytes).filter(|number| !number.is_nan());
    for number in [parse_double(input), parse_double_loosely(input), bits].into_iter().flatten() {
        let mut out = Output::default();
        out.double(number);
        assert_eq!(parse_double(Reply(&out.take_bytes()).text().unwrap()), Some(number));
    }
}
