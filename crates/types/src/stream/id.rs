//! The ID of an entry.

/// A time in Unix milliseconds, and a number among the entries of that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub ms: u64,
    pub seq: u64,
}

impl Id {
    /// No entry has it.
    pub const MIN: Self = Self { ms: 0, seq: 0 };
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<Self> {
        u128::from(self).checked_add(1).map(Self::from)
    }

    pub fn previous(self) -> Option<Self> {
        u128::from(self).checked_sub(1).map(Self::from)
    }

    /// Gives `take` the ID as clients see it.
    #[inline]
    pub fn spell<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        let mut text = [b'-'; 41];
        let mut len = 0;
        for number in [self.ms, self.seq] {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(number).as_bytes();
            text[len..len + digits.len()].copy_from_slice(digits);
            len += digits.len() + 1;
        }
        take(&text[..len - 1])
    }
}

impl From<u128> for Id {
    #[inline]
    fn from(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

impl From<Id> for u128 {
    #[inline]
    fn from(id: Id) -> Self {
        Self::from(id.ms) << 64 | Self::from(id.seq)
    }
}
