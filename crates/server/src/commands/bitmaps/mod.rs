//! Strings as rows of bits, the highest bit of each byte first.

mod fields;

use std::ops::Range;

use tidewall_resp::parse_integer;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{FAST, GROWS, Keys, LOADS, ONE, PARTIAL, R, READ, RW, W, WRITE};
use tidewall_store::{Contents, Locked};

use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, WRONG_TYPE};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("setbit", 4, WRITE | GROWS | PARTIAL, Keyed(ONE.needs(RW), setbit), ByKeys, "Sets a bit, and gives what it was."),
    row("getbit", 3, READ | FAST | LOADS, Keyed(ONE.needs(R), getbit), ByKeys, "Gives a bit."),
    row("bitcount", -2, READ | LOADS, Keyed(ONE.needs(R), bitcount), ByKeys, "Counts the bits that are set."),
    row("bitpos", -3, READ | LOADS, Keyed(ONE.needs(R), bitpos), ByKeys, "Finds the first bit that is set, or clear."),
    row("bitop", -4, WRITE | GROWS | PARTIAL, Keyed(Keys::span(2, -1).needs(W).then(R), bitop), ByKeys, "Stores the AND, OR, XOR or NOT of strings."),
    row("bitfield", -2, WRITE | GROWS | PARTIAL, Keyed(ONE.needs(RW).unless(fields::only_reads), fields::bitfield), ByKeys, "Reads and changes integers within a string."),
    row("bitfield_ro", -2, READ | FAST | LOADS, Keyed(ONE.needs(R), fields::bitfield), ByKeys, "Reads integers within a string."),
];

const BAD_OFFSET: Fail = Fail::fixed("ERR bit offset is not an integer or out of range");

/// `text` times `unit` bits, which must lie within the longest string.
fn offset(call: &Call, text: &[u8], unit: usize) -> Result<usize, Fail> {
    let bits = parse_integer(text).and_then(|count| usize::try_from(count).ok()?.checked_mul(unit));
    bits.filter(|bits| bits / 8 < call.server.longest_bulk()).ok_or(BAD_OFFSET)
}

/// Bits past the end are clear.
fn bit(text: &[u8], position: usize) -> bool {
    text.get(position / 8).is_some_and(|byte| byte << (position % 8) & 0x80 != 0)
}

fn set_bit(text: &mut [u8], position: usize, is_set: bool) {
    text[position / 8] =
        text[position / 8] & !(0x80 >> (position % 8)) | u8::from(is_set) << (7 - position % 8);
}

/// The key's string, which is empty if there is none.
fn resident<'l>(call: &Call, locked: &'l Locked, key_index: usize) -> Result<Contents<'l>, Fail> {
    locked
        .entry(&call.keys[key_index])
        .map_or(Ok(Contents::default()), |entry| entry.text_contents().ok_or(WRONG_TYPE))
}

fn setbit(call: &mut Call, locked: &mut Locked) -> Done {
    let position = offset(call, call.args[2], 1)?;
    let (b"0" | b"1") = call.args[3] else {
        return Err(Fail::fixed("ERR bit is not an integer or out of range"));
    };
    let text = resident(call, locked, 0)?;
    let is_set = call.args[3] == b"1";
    let was_set = text.with(|text| bit(text, position));
    if was_set != is_set || text.len() <= position / 8 {
        let byte = position / 8;
        locked.edit_text_within(&call.keys[0], byte + 1, Some(byte..byte + 1), |text| {
            set_bit(text, position, is_set)
        })?;
        call.notify(Class::String, "setbit", &call.keys[0]);
    }
    call.out.integer(u8::from(was_set));
    Ok(())
}

fn getbit(call: &mut Call, locked: &mut Locked) -> Done {
    let position = offset(call, call.args[2], 1)?;
    let is_set = call.read(locked, 0, |text, _| bit(&text.bytes(), position))?;
    call.out.integer(u8::from(is_set == Some(true)));
    Ok(())
}

/// The bits that a start, an end and a unit name in `text`; each may be left out from the end.
fn span(text: &[u8], bounds: &[&[u8]]) -> Result<Range<usize>, Fail> {
    let start = bounds.first().map_or(Ok(0), |start| integer(start))?;
    let end = bounds.get(1).map_or(Ok(-1), |end| integer(end))?;
    let unit = match bounds.get(2..).unwrap_or_default() {
        [] => 8,
        [unit] if unit.eq_ignore_ascii_case(b"byte") => 8,
        [unit] if unit.eq_ignore_ascii_case(b"bit") => 1,
        _ => return Err(SYNTAX),
    };
    let len = (text.len() * 8 / unit) as i64;
    let position = |index: i64| if index < 0 { (len + index).max(0) } else { index };
    let from = position(start);
    let to = position(end).min(len - 1);
    Ok(if from > to { 0..0 } else { from as usize * unit..(to as usize + 1) * unit })
}

/// Splits a span into the bits before its first whole byte, its whole bytes, and the bits after them.
fn split(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let first_whole = bits.start.next_multiple_of(8).min(bits.end);
    let past_whole = (bits.end / 8 * 8).max(first_whole);
    (bits.start..first_whole, first_whole / 8..past_whole / 8, past_whole..bits.end)
}

fn bitcount(call: &mut Call, locked: &mut Locked) -> Done {
    let bounds = &call.args[2..];
    let count = call.read(locked, 0, |text, _| {
        let text = &*text.bytes();
        if let [start, end, ..] = bounds
            && (integer(end)?.saturating_add(1)..0).contains(&integer(start)?)
        {
            return Ok(0);
        }
        let (head, bytes, tail) = split(if bounds.len() == 1 { Err(SYNTAX) } else { span(text, bounds) }?);
        let (words, rest) = text[bytes].as_chunks();
        let whole: usize = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum();
        let rest: usize = rest.iter().map(|byte| byte.count_ones() as usize).sum();
        Ok::<_, Fail>(whole + rest + head.chain(tail).filter(|&position| bit(text, position)).count())
    })?;
    call.out.integer(count.transpose()?.unwrap_or(0));
    Ok(())
}

fn bitpos(call: &mut Call, locked: &mut Locked) -> Done {
    let wanted = match call.integer(2)? {
        wanted @ (0 | 1) => wanted == 1,
        _ => return Err(Fail::fixed("ERR The bit argument must be 1 or 0.")),
    };
    let bounds = &call.args[3..];
    let found = call.read(locked, 0, |text, _| {
        let text = &*text.bytes();
        let unwanted = if wanted { 0 } else { 0xff };
        let bits = span(text, bounds)?;
        let (head, bytes, tail) = split(bits.clone());
        let byte = text[bytes.clone()]
            .iter()
            .position(|&byte| byte != unwanted)
            .map(|position| bytes.start + position);
        let mut candidates = head.chain(byte.into_iter().flat_map(|byte| byte * 8..byte * 8 + 8)).chain(tail);
        // With no end given, the string goes on in clear bits.
        let beyond = (!wanted && bounds.len() < 2 && !bits.is_empty()).then_some(bits.end);
        Ok::<_, Fail>(
            candidates
                .find(|&position| bit(text, position) == wanted)
                .or(beyond)
                .map_or(-1, |position| position as i64),
        )
    })?;
    call.out.integer(found.transpose()?.unwrap_or(-i64::from(wanted)));
    Ok(())
}

fn bitop(call: &mut Call, locked: &mut Locked) -> Done {
    let operation = word(call.args[1]);
    match operation.as_slice() {
        b"and" | b"or" | b"xor" => {}
        b"not" if call.keys.len() == 2 => {}
        b"not" => return Err(Fail::fixed("ERR BITOP NOT must be called with a single source key.")),
        _ => return Err(SYNTAX),
    }
    let inputs =
        (1..call.keys.len()).map(|key| resident(call, locked, key)).collect::<Result<Vec<_>, _>>()?;
    let len = inputs.iter().map(|input| input.len()).max().unwrap_or(0);
    // The result is held twice for a moment, and making room now could evict an input.
    if len > 1 << 20 && len > call.server.clients_share() / 2 && !call.server.budget().has_room_for(len) {
        return Err(tidewall_store::OutOfMemory.into());
    }
    let mut result = inputs[0].to_vec();
    result.resize(len, 0);
    for input in &inputs[1..] {
        let input = input.read();
        let (shared, beyond) = result.split_at_mut(input.len());
        let pairs = shared.iter_mut().zip(&*input);
        match operation.as_slice() {
            b"or" => {
                for (byte, other) in pairs {
                    *byte |= other;
                }
            }
            b"xor" => {
                for (byte, other) in pairs {
                    *byte ^= other;
                }
            }
            _ => {
                for (byte, other) in pairs {
                    *byte &= other;
                }
                beyond.fill(0);
            }
        }
    }
    if operation.as_slice() == b"not" {
        for byte in &mut result {
            *byte = !*byte;
        }
    }
    if len > 0 {
        call.put(locked, 0, &result, None)?;
        call.notify(Class::String, "set", &call.keys[0]);
    } else if call.remove(locked, 0) {
        call.notify(Class::Generic, "del", &call.keys[0]);
    }
    call.out.integer(len);
    Ok(())
}
