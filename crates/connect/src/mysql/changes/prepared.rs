//! XA transactions, whose rows are logged when they are prepared.

use std::collections::HashMap;

use crate::follow::Invalidations;

/// For all of them together.
const MAX_BYTES: usize = 8 << 20;
/// The bytes counted for each, in addition to what it invalidates.
const OVERHEAD: usize = 1024;

/// It is always safe to forget one, because the commit of one that is unknown invalidates every source.
#[derive(Default)]
pub(super) struct Prepared {
    by_id: HashMap<String, Invalidations>,
    size: usize,
}

impl Prepared {
    pub fn insert(&mut self, id: String, invalidations: Invalidations) {
        self.size += OVERHEAD + invalidations.size();
        self.by_id.insert(id, invalidations);
        if self.size > MAX_BYTES {
            *self = Self::default();
        }
    }

    pub fn remove(&mut self, id: &str) -> Option<Invalidations> {
        let invalidations = self.by_id.remove(id)?;
        self.size -= OVERHEAD + invalidations.size();
        Some(invalidations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_that_are_never_completed_do_not_pile_up() {
        let mut prepared = Prepared::default();
        for id in 0..100_000 {
            prepared.insert(id.to_string(), Invalidations::default());
        }
        assert!(prepared.by_id.len() <= MAX_BYTES / OVERHEAD);
    }
}
