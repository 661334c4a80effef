//! What hashes and sets share, above all their large form.

mod chunks;
mod member;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use chunks::Chunks;
pub(crate) use table::Table;

/// The most bytes that a hash or set keeps packed, since every change copies them.
pub const MOST_PACKED_BYTES: usize = 10 << 10;

/// About how much a hash or set may grow when it takes a member of `len` bytes, its value included.
#[inline]
pub fn growth(len: usize) -> usize {
    table::BYTES_PER_MEMBER + member::Member::memory_for(len)
}

/// Names often share a prefix, so comparing their last bytes first avoids most full comparisons.
#[inline]
pub(crate) fn is_same(left: &[u8], right: &[u8]) -> bool {
    left.last() == right.last() && left == right
}

#[derive(Clone, Copy)]
pub(crate) enum Form<Packed, Large> {
    Packed(Packed),
    Large(Large),
}

/// One of two iterators, for a collection that has two forms.
#[derive(Clone)]
pub(crate) enum Either<A, B> {
    Left(A),
    Right(B),
}

impl<A: Iterator, B: Iterator<Item = A::Item>> Iterator for Either<A, B> {
    type Item = A::Item;

    #[inline]
    fn next(&mut self) -> Option<A::Item> {
        match self {
            Self::Left(items) => items.next(),
            Self::Right(items) => items.next(),
        }
    }
}
