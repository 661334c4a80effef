//! Until when all that a primary has logged is committed, for transactions that no position or id speaks for.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::position::Position;

/// Later ends are left out, which can only make commits wait longer.
const MAX_ENDS: usize = 4096;

#[derive(Default)]
pub(super) struct LogEnds {
    /// Oldest first, with when each was asked for. At least one transaction lies between any two.
    unsettled: VecDeque<(Position, Instant)>,
    settled_as_of: Option<Instant>,
}

impl LogEnds {
    pub fn push(&mut self, end: Position, asked_at: Instant) {
        // A rotation moves the end with no transaction.
        self.unsettled.pop_back_if(|(last, _)| *last == end || last.file != end.file);
        if self.unsettled.len() < MAX_ENDS {
            self.unsettled.push_back((end, asked_at));
        }
    }

    /// All before the position is committed.
    pub fn settle_up_to(&mut self, position: &Position) {
        self.settle(self.unsettled.partition_point(|(end, _)| end <= position));
    }

    /// All is committed, except at most this many of the last transactions.
    pub fn settle_all_but(&mut self, under_way: usize) {
        self.settle(self.unsettled.len().saturating_sub(under_way));
    }

    pub fn settled_age(&self, now: Instant) -> Duration {
        self.settled_as_of.map_or(Duration::MAX, |settled_as_of| now - settled_as_of)
    }

    fn settle(&mut self, ends: usize) {
        if let Some((_, asked_at)) = self.unsettled.drain(..ends).next_back() {
            self.settled_as_of = Some(asked_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_never_settled_while_it_is_under_way_and_a_busy_log_settles() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let start = Instant::now();
            let at = |step: u64| start + Duration::from_secs(step);
            let mut ends = LogEnds::default();
            let mut end = Position { file: "log.100".into(), offset: 4 };
            // When each was logged.
            let mut under_way = VecDeque::new();
            for step in 0..100 {
                if random.u8(..20) == 0 {
                    end = Position { file: format!("log.{}", 101 + step), offset: 4 };
                }
                for _ in 0..random.u8(..3) {
                    end.offset += 100;
                    under_way.push_back(at(step));
                }
                // The last one always stays, so the server is never idle.
                under_way.drain(..random.usize(..under_way.len().max(1)));
                ends.push(end.clone(), at(step));
                ends.settle_all_but(under_way.len());
                let is_sound = |logged_at: &Instant| ends.settled_as_of < Some(*logged_at);
                assert!(under_way.iter().all(is_sound), "seed {seed}");
            }
            assert!(ends.settled_age(at(100)) < Duration::from_secs(30), "seed {seed}");
        }
    }
}
