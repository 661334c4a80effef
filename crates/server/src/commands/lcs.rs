//! LCS: the longest common subsequence of two strings.

use std::ops::RangeInclusive;

use bytes::Bytes;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{LOADS, R, READ, TWO};
use tidewall_store::Locked;

use crate::exec::call::{Call, Text, integer, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("lcs", -3, READ | LOADS, Keyed(TWO.needs(R), lcs), ByKeys, "Finds the longest common subsequence of two strings."),
];

/// A run of bytes that the strings share, as its range in each.
type Match = [RangeInclusive<usize>; 2];

fn lcs(call: &mut Call, locked: &mut Locked) -> Done {
    let mut texts = [Bytes::new(), Bytes::new()];
    for (key_index, kept) in texts.iter_mut().enumerate() {
        let share = |text: Text| text.shared().unwrap_or_else(|| text.bytes().into_owned().into());
        match call.read(locked, key_index, |text, _| *kept = share(text)) {
            Err(_) if call.source(key_index).is_none() => {
                return Err(Fail::fixed("ERR The specified keys must contain string values"));
            }
            read => _ = read?,
        }
    }
    let mut wants_len = false;
    let mut wants_ranges = false;
    let mut with_lens = false;
    let mut min_len = 0;
    let mut options = call.args[3..].iter();
    while let Some(option) = options.next() {
        match word(option).as_slice() {
            b"len" => wants_len = true,
            b"idx" => wants_ranges = true,
            b"withmatchlen" => with_lens = true,
            b"minmatchlen" => min_len = integer(options.next().ok_or(SYNTAX)?)?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if wants_len && wants_ranges {
        return Err(Fail::fixed("ERR If you want both the length and indexes, please just use IDX."));
    }
    let [left, right] = &texts;
    // Redis has a table of this size, and the same limit.
    let full_table_bytes = (left.len() + 1).saturating_mul(right.len() + 1).saturating_mul(size_of::<u32>());
    if full_table_bytes > call.server.longest_bulk() {
        return Err(Fail::fixed(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let table_bytes = Table::memory(left, right);
    // A small table must not fail, or evict, because the cache is full.
    let _room = (table_bytes > 1 << 20).then(|| locked.reserve(&call.keys[0], table_bytes)).transpose()?;
    let matches = common_matches(left, right);
    let len_of = |found: &Match| found[0].clone().count();
    let len: usize = matches.iter().map(len_of).sum();
    let out = &mut *call.out;
    if wants_len {
        out.integer(len);
    } else if wants_ranges {
        let shown: Vec<_> = matches.iter().filter(|found| len_of(found) >= min_len).collect();
        out.map(2);
        out.bulk("matches");
        out.array(shown.len());
        for found in shown {
            out.array(2 + usize::from(with_lens));
            for range in found {
                out.array(2);
                out.integer(*range.start());
                out.integer(*range.end());
            }
            if with_lens {
                out.integer(len_of(found));
            }
        }
        out.bulk("len");
        out.integer(len);
    } else {
        out.bulk(
            matches.iter().rev().flat_map(|[range, _]| &left[range.clone()]).copied().collect::<Vec<_>>(),
        );
    }
    Ok(())
}

/// A row for each prefix of `left`, with a bit for each byte of `right`. The bit is 0 where that byte makes the
/// longest common subsequence longer. One addition works out 64 of them.
struct Table {
    rows: Vec<u64>,
    words: usize,
}

impl Table {
    /// The rows, and the positions in `right` of each byte of `left`.
    fn memory(left: &[u8], right: &[u8]) -> usize {
        (left.len() + 1 + left.len().min(256)) * right.len().div_ceil(64) * size_of::<u64>()
    }

    fn new(left: &[u8], right: &[u8]) -> Self {
        let words = right.len().div_ceil(64);
        let mut positions = vec![Vec::new(); 256];
        for &byte in left {
            positions[usize::from(byte)].resize(words, 0_u64);
        }
        for (index, &byte) in right.iter().enumerate() {
            if let Some(word) = positions[usize::from(byte)].get_mut(index / 64) {
                *word |= 1 << (index % 64);
            }
        }
        let mut rows = Vec::with_capacity((left.len() + 1) * words);
        rows.resize(words, u64::MAX);
        for &byte in left {
            let mut carry = false;
            for &equal in &positions[usize::from(byte)] {
                let above = rows[rows.len() - words];
                let sum;
                (sum, carry) = above.carrying_add(above & equal, carry);
                rows.push(sum | above & !equal);
            }
        }
        Self { rows, words }
    }

    /// Whether `right[column]` lengthens the longest subsequence that `right` has in common with `left[..row]`.
    fn lengthens(&self, row: usize, column: usize) -> bool {
        self.rows[row * self.words + column / 64] >> (column % 64) & 1 == 0
    }
}

/// The matches of a longest common subsequence, last first.
fn common_matches(left: &[u8], right: &[u8]) -> Vec<Match> {
    let table = Table::new(left, right);
    let mut matches = Vec::new();
    let mut i = left.len();
    let mut j = right.len();
    while i > 0 && j > 0 {
        let shared = left[..i].iter().rev().zip(right[..j].iter().rev()).take_while(|(a, b)| a == b).count();
        if shared > 0 {
            matches.push([i - shared..=i - 1, j - shared..=j - 1]);
            i -= shared;
            j -= shared;
        } else if table.lengthens(i, j - 1) {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    matches
}
