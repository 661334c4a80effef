//! A run of byte strings, each after its length in LEB128: the form of small collections.
//!
//! A packed hash is its fields and values in turn, which is also how a loader gives one.

use std::ops::Range;

/// Appends one item.
#[inline]
pub fn push(run: &mut Vec<u8>, item: &[u8]) {
    let (header, len) = header(item.len());
    run.extend_from_slice(&header[..len]);
    run.extend_from_slice(item);
}

/// Puts `items` in place of the whole items that lie in `range`, which may be empty.
pub fn splice(run: &mut Vec<u8>, range: Range<usize>, items: &[&[u8]]) {
    let end = run.len();
    for item in items {
        push(run, item);
    }
    let added = run.len() - end;
    if added == range.len() {
        run.copy_within(end.., range.start);
        run.truncate(end);
    } else {
        run[range.end..].rotate_right(added);
        run.drain(range);
    }
}

#[inline]
fn header(mut len: usize) -> ([u8; 10], usize) {
    let mut header = [0; 10];
    let mut used = 0;
    while len >= 0x80 {
        header[used] = len as u8 | 0x80;
        len >>= 7;
        used += 1;
    }
    header[used] = len as u8;
    (header, used + 1)
}

/// The items of a run, first to last. A run that is cut short ends early.
#[derive(Clone, Copy, Debug)]
pub struct Items<'a> {
    run: &'a [u8],
    offset: usize,
}

impl<'a> Items<'a> {
    #[inline]
    pub fn new(run: &'a [u8]) -> Self {
        Self { run, offset: 0 }
    }

    /// Where the next item starts.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let mut len = 0_usize;
        let mut shift = 0;
        let mut position = self.offset;
        loop {
            let byte = *self.run.get(position)?;
            len |= usize::from(byte & 0x7f).checked_shl(shift)?;
            shift += 7;
            position += 1;
            if byte < 0x80 {
                let item = self.run.get(position..)?.get(..len)?;
                self.offset = position + len;
                return Some(item);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splicing_agrees_with_a_list() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut run = Vec::new();
        let mut model = Vec::<Vec<u8>>::new();
        for _ in 0..500 {
            let from = rng.usize(..=model.len());
            let to = rng.usize(from..=model.len().min(from + 2));
            let new: Vec<_> = (0..rng.usize(..3))
                .map(|_| vec![rng.u8(..); [0, 5, 127, 128, 20_000][rng.usize(..5)]])
                .collect();
            let offset = |count| {
                let mut items = Items::new(&run);
                items.by_ref().take(count).for_each(drop);
                items.offset()
            };
            let range = offset(from)..offset(to);
            splice(&mut run, range, &new.iter().map(Vec::as_slice).collect::<Vec<_>>());
            model.splice(from..to, new);
            assert!(Items::new(&run).eq(model.iter().map(Vec::as_slice)));
        }
    }
}
