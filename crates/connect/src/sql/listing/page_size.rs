//! How many rows a page should have.

use std::time::Duration;

const FIRST_ROWS: u64 = 1000;
const MOST_ROWS: u64 = 1 << 30;
/// A page that is no longer holds up no caller for long, and its planning costs little beside it.
const USUAL_TARGET: Duration = Duration::from_millis(200);
const LEAST_TARGET: Duration = Duration::from_millis(10);

pub(super) struct PageSize {
    rows: u64,
    target: Duration,
    /// The rows and the time of the last page that was finished.
    last: Option<(u64, Duration)>,
}

impl PageSize {
    pub fn new() -> Self {
        Self { rows: FIRST_ROWS, target: USUAL_TARGET, last: None }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn note_finished(&mut self, took: Duration) {
        // Where no index serves the range, each page reads the whole table, and smaller ones would only mean more.
        let has_fixed_cost = match self.last.replace((self.rows, took)) {
            Some((rows, before)) if rows < self.rows => took < before * 5 / 4,
            Some((rows, before)) => took > before * 4 / 5 || rows == self.rows,
            None => false,
        };
        let rows = match took {
            _ if took < self.target / 4 => self.rows * 4,
            _ if took < self.target || has_fixed_cost => self.rows * 2,
            _ => self.rows / 2,
        };
        self.rows = rows.clamp(1, MOST_ROWS);
    }

    /// A page was stopped after this time. Says whether a smaller one can be tried.
    pub fn shrink(&mut self, after: Duration) -> bool {
        let can_shrink = self.rows > 1;
        self.rows = (self.rows / 8).max(1);
        self.target = (after / 4).clamp(LEAST_TARGET, self.target);
        self.last = None;
        can_shrink
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pages that finish and those that are stopped, for a million rows. Times are in microseconds.
    fn scan(fixed: u64, each_row: u64, limit: u64) -> (u32, u32) {
        let mut size = PageSize::new();
        let mut left = 1_000_000;
        let mut pages = (0, 0);
        while left > 0 {
            let rows = size.rows().min(left);
            let took = fixed + rows * each_row;
            if took > limit {
                assert!(size.shrink(Duration::from_micros(limit)));
                pages.1 += 1;
            } else {
                size.note_finished(Duration::from_micros(took));
                left -= rows;
                pages.0 += 1;
            }
        }
        pages
    }

    #[test]
    fn pages_settle_below_a_limit_and_are_seldom_stopped() {
        for (each_row, limit) in [(1, 4_000_000), (10, 700_000), (10, 50_000), (5000, 100_000)] {
            let (finished, stopped) = scan(300, each_row, limit);
            let fewest = 1_000_000 * each_row / limit.min(200_000);
            assert!(stopped <= 2 && u64::from(finished) <= 8 * fewest, "{each_row}: {finished}, {stopped}");
        }
    }

    #[test]
    fn pages_grow_when_their_size_hardly_bears_on_their_time() {
        for fixed in [150_000, 400_000, 2_000_000] {
            let (finished, stopped) = scan(fixed, 1, 4_000_000);
            assert!(finished <= 20 && stopped == 0, "{fixed}: {finished}, {stopped}");
        }
    }
}
