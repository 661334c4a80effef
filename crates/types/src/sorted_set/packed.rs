//! The small form: a count, then the sizes of each member and its score, then the members and scores in order.
//!
//! With the sizes apart, it can be walked from either end, and a search skips members of other lengths unread.
//! A score is big-endian, less the zero bytes at its end: two or three bytes for a small integer.

use std::ops::Range;

use super::Scored;

/// The members of a packed set, or a range of them. No bytes at all are an empty set.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    sizes: &'a [[u8; 2]],
    data: &'a [u8],
}

#[inline]
fn total(sizes: &[[u8; 2]]) -> usize {
    sizes.iter().map(|&[member, score]| usize::from(member) + usize::from(score)).sum()
}

#[inline]
fn decode(entry: &[u8], member_len: u8) -> Scored<'_> {
    let (member, score) = entry.split_at(member_len.into());
    let bits = score.iter().rfold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56);
    (member, f64::from_bits(bits))
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (&len, rest) = bytes.split_first().unwrap_or((&0, &[]));
        let (sizes, data) = rest.split_at(2 * usize::from(len));
        Self { sizes: sizes.as_chunks().0, data }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    #[inline]
    pub fn range(self, ranks: Range<usize>) -> Self {
        let skipped = total(&self.sizes[..ranks.start]);
        let sizes = &self.sizes[ranks];
        Self { sizes, data: &self.data[skipped..][..total(sizes)] }
    }

    #[inline]
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        let mut start = 0;
        for (rank, &[member_len, score_len]) in self.sizes.iter().enumerate() {
            let end = start + usize::from(member_len) + usize::from(score_len);
            if usize::from(member_len) == member.len() {
                let entry = &self.data[start..end];
                // Members tend to share their beginnings.
                if entry[..member.len()].last() == member.last() && entry.starts_with(member) {
                    return Some((rank, decode(entry, member_len).1));
                }
            }
            start = end;
        }
        None
    }

    /// How many members in a row, from the first, pass the test.
    #[inline]
    pub fn count_while(mut self, test: impl Fn(Scored) -> bool) -> usize {
        std::iter::from_fn(|| self.next()).take_while(|&scored| test(scored)).count()
    }

    #[inline]
    pub fn next(&mut self) -> Option<Scored<'a>> {
        let &[member, score] = self.sizes.split_off_first()?;
        Some(decode(self.data.split_off(..usize::from(member) + usize::from(score))?, member))
    }

    #[inline]
    pub fn next_back(&mut self) -> Option<Scored<'a>> {
        let &[member, score] = self.sizes.split_off_last()?;
        let start = self.data.len() - usize::from(member) - usize::from(score);
        Some(decode(self.data.split_off(start..)?, member))
    }
}

/// The most bytes that a member takes.
pub(super) fn size_of_member(member: &[u8]) -> usize {
    2 + member.len() + size_of::<f64>()
}

/// Adds a member that is absent. Its length and the new count must each fit in a byte.
pub(super) fn insert(bytes: &mut Vec<u8>, member: &[u8], score: f64) {
    if bytes.is_empty() {
        bytes.push(0);
    }
    let set = Packed::new(bytes);
    let is_before = |(other, other_score): Scored| (other_score, other) < (score, member);
    let rank =
        if { set }.next_back().is_some_and(is_before) { set.len() } else { set.count_while(is_before) };
    let data_start = bytes.len() - total(&set.sizes[rank..]);
    // Redis too keeps no negative zero in a small set.
    let bits = (score + 0.0).to_bits();
    let score = &bits.to_be_bytes()[..8 - bits.trailing_zeros() as usize / 8];
    let end = bytes.len();
    let sizes_start = 1 + 2 * rank;
    let added = 2 + member.len() + score.len();
    bytes.resize(end + added, 0);
    bytes.copy_within(data_start..end, data_start + added);
    bytes.copy_within(sizes_start..data_start, sizes_start + 2);
    bytes[sizes_start..][..2].copy_from_slice(&[member.len() as u8, score.len() as u8]);
    bytes[data_start + 2..][..member.len()].copy_from_slice(member);
    bytes[data_start + 2 + member.len()..][..score.len()].copy_from_slice(score);
    bytes[0] += 1;
}

pub(super) fn remove(bytes: &mut Vec<u8>, ranks: Range<usize>) {
    let sizes = Packed::new(bytes).sizes;
    let end = bytes.len() - total(&sizes[ranks.end..]);
    let start = end - total(&sizes[ranks.clone()]);
    bytes.drain(start..end);
    bytes.drain(1 + 2 * ranks.start..1 + 2 * ranks.end);
    bytes[0] -= ranks.len() as u8;
}
