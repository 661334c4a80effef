//! Tidewall's own formats: filter dumps, RedisBloom's too, and the shared tier's entries and messages. Checksums are put right.

#![no_main]

use std::num::NonZeroU32;
use std::time::Duration;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tidewall_store::bloom::{Added, Filter, Shape};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The shield keeps these private, so they are compiled here among the few names that they use.
#[allow(dead_code)]
#[path = "../../crates/shield/src/fleet"]
mod fleet {
    mod entry;
    mod generation;
    mod message;

    use self::entry::{Entry, Stamp};
    use self::generation::Token;
    use self::message::Message;
    use crate::api::Record;

    pub fn check_message(bytes: &[u8]) {
        let Some(message) = Message::parse(bytes.to_vec().into()) else { return };
        assert_eq!(Message::parse(message.to_bytes()), Some(message));
    }

    /// `rest` follows an entry's version, flags and stamp.
    pub fn check_entry(flags: u8, rest: &[u8], ttl: std::time::Duration) {
        let stamp = Stamp { fingerprint: 0, generation: Token(0) };
        let record = Record { bytes: crate::seal([&[1, flags][..], &[0; 24], rest].concat(), 0).into(), ttl };
        let mut entry = Entry::read(Some(&record), stamp);
        let again = Entry::read(Some(&entry.to_record(stamp)), stamp);
        if let Some((failure, cut)) = entry.failure.as_mut().zip(again.failure.as_ref()) {
            assert!(failure.cause.starts_with(&*cut.cause));
            failure.cause = cut.cause.clone();
        }
        assert_eq!(again, entry);
        assert_eq!(Entry::read(Some(&record), Stamp { fingerprint: 1, ..stamp }), Entry::default());
        assert_eq!(Token::read(&Token::read(&record).to_record()), Token::read(&record));
    }
}

#[allow(dead_code)]
#[path = "../../crates/shield/src/runtime/clock.rs"]
mod runtime;

#[allow(dead_code)]
#[path = "../../crates/shield/src/stream/change.rs"]
mod stream;

mod api {
    pub use tidewall_shield::Record;

    pub fn random_token() -> u128 {
        fastrand::u128(..)
    }
}

const MAX_MEMORY: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match data {
        [0, message @ ..] => fleet::check_message(message),
        [1, flags, ttl, rest @ ..] => {
            fleet::check_entry(*flags, rest, Duration::from_millis(1 << (ttl % 64)))
        }
        [2, pieces @ ..] => _ = check_imported(&mut Unstructured::new(pieces)),
        [_, choices @ ..] => _ = check_filter(&mut Unstructured::new(choices)),
        [] => {}
    }
});

fn seal(mut body: Vec<u8>, seed: u64) -> Vec<u8> {
    body.extend(xxh3_64_with_seed(&body, seed).to_le_bytes());
    body
}

fn pieces_of(filter: &Filter) -> Vec<(u64, Vec<u8>)> {
    std::iter::successors(filter.dump(0).unwrap(), |(cursor, _)| filter.dump(*cursor).unwrap()).collect()
}

/// Whatever a filter was loaded from, it hides nothing that it is given, and its dump makes its equal.
fn exercise(filter: &mut Filter, items: u8) {
    for item in 0..items {
        if filter.add(&[item]) == Added::Full {
            let Some(growth) = filter.growth().ok().filter(|&growth| growth < MAX_MEMORY / 8) else { break };
            let before = filter.memory();
            filter.grow().unwrap();
            assert_eq!((filter.memory(), filter.add(&[item])), (before + growth, Added::New));
        }
        assert!(filter.contains(&[item]) && filter.len() <= filter.capacity());
    }
    let pieces = pieces_of(filter);
    let mut copy = Filter::from_header(&pieces[0].1).unwrap();
    for (cursor, chunk) in pieces[1..].iter().rev() {
        copy.load_chunk(*cursor, chunk).unwrap();
    }
    assert_eq!(&copy, filter);
}

/// Overwrites, cuts or lengthens a piece, and seals it again.
fn damage(piece: &[u8], seed: u64, choices: &mut Unstructured) -> Result<Vec<u8>> {
    let mut body = piece[..piece.len() - 8].to_vec();
    for _ in 0..choices.int_in_range(0..=3)? {
        let offset = choices.int_in_range(0..=body.len())?;
        match choices.int_in_range(0..=9)? {
            0 => body.truncate(offset),
            1 => body.extend_from_within(offset..),
            len => {
                for (old, new) in body[offset..].iter_mut().zip(choices.bytes(len - 1)?) {
                    *old = *new;
                }
            }
        }
    }
    Ok(seal(body, seed))
}

/// RedisBloom's pieces have no checksum, so they are taken as they come.
fn check_imported(pieces: &mut Unstructured) -> Result<()> {
    let len = pieces.arbitrary::<u8>()?.into();
    let header = pieces.bytes(len)?;
    let Some(memory) = Filter::memory_of_header(header).ok().filter(|&bytes| bytes <= MAX_MEMORY) else {
        return Ok(());
    };
    let mut filter = Filter::from_header(header).unwrap();
    assert_eq!(filter.memory(), memory);
    exercise(&mut filter, pieces.arbitrary()?);
    let before = filter.clone();
    if filter.load_chunk(pieces.arbitrary::<u16>()?.into(), pieces.arbitrary()?).is_err() {
        assert_eq!(filter, before);
    }
    Ok(())
}

fn check_filter(choices: &mut Unstructured) -> Result<()> {
    let shape = Shape {
        error_rate: *choices.choose(&[0.01, 0.5, 0.999_999, 1e-9, 1e-20])?,
        capacity: choices.int_in_range(1..=100)?,
        expansion: NonZeroU32::new(choices.int_in_range(0..=3)?),
    };
    let mut original = Filter::with_seed(shape, 0).unwrap();
    exercise(&mut original, choices.int_in_range(0..=20)?);
    let pieces = pieces_of(&original);
    let header = damage(&pieces[0].1, 0, choices)?;
    let Some(memory) = Filter::memory_of_header(&header).ok().filter(|&bytes| bytes <= MAX_MEMORY) else {
        return Ok(());
    };
    let mut filter = Filter::from_header(&header).unwrap();
    assert_eq!((filter.memory(), &filter.dump(0).unwrap().unwrap().1), (memory, &header));
    for (cursor, chunk) in &pieces[1..] {
        let cursor = if choices.ratio(1, 4)? { choices.arbitrary()? } else { *cursor };
        let before = filter.clone();
        if filter.load_chunk(cursor, &damage(chunk, cursor, choices)?).is_err() {
            assert_eq!(filter, before);
        }
        assert!(filter.dump(cursor).ok().flatten().is_none_or(|(next, _)| next > cursor));
    }
    exercise(&mut filter, choices.arbitrary()?);
    Ok(())
}
