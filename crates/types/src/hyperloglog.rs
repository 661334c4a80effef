//! HyperLogLog in the layout that Redis stores, since its strings travel between the two in snapshots.
//!
//! ```text
//! | "HYLL" | 0 dense, 1 sparse | 3 unused | cached count 8, stale if its top bit is set | registers |
//! ```
//!
//! Dense is 16,384 registers of 6 bits, lowest bits first. Sparse is runs: `00xxxxxx` and `01xxxxxx yyyyyyyy`
//! of zeros, and `1vvvvvxx` of one value, each number being one less than it stands for. The estimator is
//! Ertl's ("New cardinality estimation algorithms for HyperLogLog sketches", 2017).

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const HIGHEST_RANK: usize = 64 - INDEX_BITS as usize + 1;
const HEADER: usize = 16;
const DENSE_LEN: usize = HEADER + REGISTERS * 6 / 8;
const LONGEST_SPARSE: usize = 3000;
const HIGHEST_SPARSE_RANK: u8 = 32;
const SEED: u64 = 0xadc8_3b19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    NotASketch,
    Corrupt,
}

/// A sketch, unpacked.
#[derive(Clone)]
pub struct Sketch {
    ranks: Box<[u8; REGISTERS]>,
    is_dense: bool,
}

/// An item's register, and the rank that it gives it.
fn register_and_rank(item: &[u8]) -> (usize, u8) {
    let hash = murmur2::murmur64a(item, SEED);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << (64 - INDEX_BITS)).trailing_zeros() as u8 + 1)
}

/// Whether the string is a dense sketch, and its registers.
fn parse_header(text: &[u8]) -> Result<(bool, &[u8]), Invalid> {
    match text.split_at_checked(HEADER) {
        Some(([b'H', b'Y', b'L', b'L', 0, ..], registers)) if text.len() == DENSE_LEN => {
            Ok((true, registers))
        }
        Some(([b'H', b'Y', b'L', b'L', 1, ..], registers)) => Ok((false, registers)),
        _ => Err(Invalid::NotASketch),
    }
}

fn dense_rank(registers: &[u8], index: usize) -> u8 {
    let byte = index * 6 / 8;
    let shift = index * 6 % 8;
    (u16::from_le_bytes([registers[byte], registers.get(byte + 1).copied().unwrap_or(0)]) >> shift) as u8 & 63
}

/// Whether a dense sketch has counted all of `items` already, which is the usual case and needs no unpacking.
pub fn already_counts(text: &[u8], items: &[&[u8]]) -> bool {
    let Ok((true, registers)) = parse_header(text) else { return false };
    items.iter().all(|item| {
        let (index, rank) = register_and_rank(item);
        dense_rank(registers, index) >= rank
    })
}

impl Default for Sketch {
    fn default() -> Self {
        Self { ranks: Box::new([0; REGISTERS]), is_dense: false }
    }
}

impl Sketch {
    /// Adds all that a stored sketch has counted.
    pub fn merge(&mut self, text: &[u8]) -> Result<(), Invalid> {
        let (is_dense, mut registers) = parse_header(text)?;
        self.is_dense |= is_dense;
        if is_dense {
            for (ranks, &[low, middle, high]) in self.ranks.chunks_mut(4).zip(registers.as_chunks().0) {
                let bits = u32::from_le_bytes([low, middle, high, 0]);
                for (index, rank) in ranks.iter_mut().enumerate() {
                    *rank = (*rank).max((bits >> (6 * index)) as u8 & 63);
                }
            }
            return Ok(());
        }
        let mut index = 0;
        while let [first, rest @ ..] = registers {
            let (rank, len, rest) = match (first >> 6, rest) {
                (0, _) => (0, usize::from(*first), rest),
                (1, [second, rest @ ..]) => (0, usize::from(first & 63) << 8 | usize::from(*second), rest),
                (1, []) => return Err(Invalid::Corrupt),
                _ => ((first >> 2 & 31) + 1, usize::from(first & 3), rest),
            };
            let run = self.ranks.get_mut(index..=index + len).ok_or(Invalid::Corrupt)?;
            for known in run {
                *known = rank.max(*known);
            }
            index += len + 1;
            registers = rest;
        }
        if index == REGISTERS { Ok(()) } else { Err(Invalid::Corrupt) }
    }

    /// Says whether that changed the sketch.
    pub fn add(&mut self, item: &[u8]) -> bool {
        let (index, rank) = register_and_rank(item);
        let known = &mut self.ranks[index];
        std::mem::replace(known, rank.max(*known)) < rank
    }

    pub fn ranks(&self) -> &[u8] {
        &*self.ranks
    }

    /// Whether it is written in the dense form however few its items are.
    pub fn is_dense(&self) -> bool {
        self.is_dense
    }

    pub fn make_dense(&mut self) {
        self.is_dense = true;
    }

    pub fn count(&self) -> u64 {
        let mut histogram = [0.0; 64];
        for &rank in self.ranks.iter() {
            histogram[usize::from(rank)] += 1.0;
        }
        let registers = REGISTERS as f64;
        let saturated = registers * tau(1.0 - histogram[HIGHEST_RANK] / registers);
        let sum = histogram[1..HIGHEST_RANK].iter().rev().fold(saturated, |sum, count| (sum + count) / 2.0);
        let sum = sum + registers * sigma(histogram[0] / registers);
        (registers * registers / (2.0 * std::f64::consts::LN_2) / sum).round() as u64
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80".to_vec();
        if self.is_dense || self.write_sparse(&mut text).is_none() {
            text.truncate(HEADER);
            text[4] = 0;
            for ranks in self.ranks.chunks(4) {
                let bits = ranks.iter().rev().fold(0, |bits, &rank| bits << 6 | u32::from(rank));
                text.extend_from_slice(&bits.to_le_bytes()[..3]);
            }
        }
        text
    }

    fn write_sparse(&self, text: &mut Vec<u8>) -> Option<()> {
        for run in self.ranks.chunk_by(PartialEq::eq) {
            match (run[0], run.len() - 1) {
                (0, len @ ..64) => text.push(len as u8),
                (0, len) => text.extend((0x4000 | len as u16).to_be_bytes()),
                (rank @ ..=HIGHEST_SPARSE_RANK, _) => {
                    text.extend(run.chunks(4).map(|run| 0x80 | (rank - 1) << 2 | (run.len() as u8 - 1)));
                }
                _ => return None,
            }
        }
        (text.len() <= LONGEST_SPARSE).then_some(())
    }
}

/// The paper's correction for registers that are empty.
fn sigma(empty: f64) -> f64 {
    if empty == 1.0 {
        return f64::INFINITY;
    }
    let powers = std::iter::successors(Some((empty * empty, 1.0)), |(power, weight)| {
        Some((power * power, weight * 2.0))
    });
    empty + powers.take(64).map(|(power, weight)| power * weight).sum::<f64>()
}

/// The paper's correction for registers that are saturated.
fn tau(unsaturated: f64) -> f64 {
    if unsaturated == 0.0 {
        return 0.0;
    }
    let roots = std::iter::successors(Some((unsaturated.sqrt(), 0.5)), |(root, weight)| {
        Some((root.sqrt(), weight / 2.0))
    });
    (1.0 - unsaturated - roots.take(64).map(|(root, weight)| (1.0 - root).powi(2) * weight).sum::<f64>())
        / 3.0
}
