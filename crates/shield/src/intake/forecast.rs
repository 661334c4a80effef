//! How much memory a source's next query will need, judged by its last few.

/// Enough for a driver to read the largest row, which it may hold three times.
const LARGEST_BUFFERS: usize = 49 << 20;
const LARGEST_VALUE: usize = 16 << 20;
/// A query that stopped showed only a lower bound. Guessing high keeps the number of tries small.
const GUESS_FACTOR: usize = 4;
/// One large row among small ones is forgotten after this many queries.
const REMEMBERED_QUERIES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Need {
    /// For the driver, however many keys the query has.
    pub buffers: usize,
    /// For each key's value.
    pub value: usize,
}

impl Need {
    pub(crate) fn max(self, other: Self) -> Self {
        Self { buffers: self.buffers.max(other.buffers), value: self.value.max(other.value) }
    }

    pub(crate) fn bytes_for(self, keys: usize) -> usize {
        self.buffers + keys * self.value
    }

    pub(super) fn with_more_buffers(self) -> Self {
        Self { buffers: guess(self.buffers, LARGEST_BUFFERS), ..self }
    }

    pub(super) fn with_longer_value(self) -> Self {
        Self { value: guess(self.value, LARGEST_VALUE), ..self }
    }
}

fn guess(lower_bound: usize, largest: usize) -> usize {
    (lower_bound * GUESS_FACTOR).min(largest).max(lower_bound)
}

/// The latest query first.
#[derive(Default)]
pub(crate) struct Forecast([Need; REMEMBERED_QUERIES]);

impl Forecast {
    pub(crate) fn need(&self) -> Need {
        self.0.into_iter().fold(Need::default(), Need::max)
    }

    pub(crate) fn note_finished(&mut self, used: Need) {
        self.0.rotate_right(1);
        self.0[0] = used;
    }

    /// Many queries may stop together, and the smaller guesses must not push out the larger.
    pub(crate) fn note_stopped(&mut self, guess: Need) {
        self.0[0] = self.0[0].max(guess);
    }
}
