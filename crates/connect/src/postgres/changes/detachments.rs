//! Detects a partition or child table that was attached and detached between two polls of the catalog.
//!
//! Its rows may have been loaded meanwhile, and its parent does not change. But the server counts the rows deleted
//! from `pg_inherits`. That count lags by seconds, so it exceeds the detachments that polls have seen only if one
//! was missed.

use std::collections::HashSet;

use super::control::ControlConnection;
use crate::sql::Fault;

const LINKS: &str = "
SELECT pg_stat_get_tuples_deleted('pg_inherits'::regclass),
       ARRAY(SELECT inhrelid::int8 << 32 | inhparent::int8 FROM pg_inherits)";

#[derive(Default)]
pub(super) struct Detachments {
    last: Option<Links>,
}

struct Links {
    /// Each child with its parent, in the whole database.
    present: HashSet<i64>,
    /// The server's count when it was last read.
    counted: i64,
    /// What that count will be once it includes every detachment that was seen.
    expected: i64,
}

impl Detachments {
    /// Whether some table has lost a child that the last poll did not show.
    pub async fn were_missed(&mut self, control: &ControlConnection<'_>) -> Result<bool, Fault> {
        let row = control.query(LINKS, &[]).await?.pop().expect("there is one row");
        Ok(self.update(row.get(0), row.get::<_, Vec<i64>>(1).into_iter().collect()))
    }

    fn update(&mut self, counted: i64, present: HashSet<i64>) -> bool {
        let expected = match &self.last {
            Some(last) if counted >= last.counted => {
                last.expected + last.present.difference(&present).count() as i64
            }
            // This is the first poll, or the statistics were reset.
            _ => counted,
        };
        self.last = Some(Links { present, counted, expected: expected.max(counted) });
        counted > expected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_departure_that_no_reading_saw_is_missed() {
        let mut detachments = Detachments::default();
        let polls: [(i64, &[i64]); 6] = [(7, &[1, 2]), (7, &[1]), (8, &[1]), (9, &[1]), (9, &[1]), (0, &[1])];
        let missed =
            polls.map(|(counted, present)| detachments.update(counted, present.iter().copied().collect()));
        assert_eq!(missed, [false, false, false, true, false, false]);
    }
}
