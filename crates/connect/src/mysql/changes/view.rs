//! Which commits the queries on a server see.
//!
//! A primary writes a commit to its binlog, waits for semi-synchronous replicas, and only then commits it in its
//! storage engine. What tells of that last step differs:
//!
//! - MariaDB moves `binlog_snapshot_position`.
//! - MySQL adds the commit to `gtid_executed`.
//! - With no GTIDs, it stops counting it in `Ongoing_anonymous_transaction_count`. It commits in the order of its log,
//!   so of those that are logged, at most that many of the last are invisible.
//!
//! Where none of these speaks for a commit, a timer does, which stands still while a replica is awaited.

use std::time::Duration;

use super::gtid::{Gtid, GtidSet};
use super::position::Position;
use crate::follow::{self, Visibility};

#[derive(Clone)]
pub(crate) struct Commit {
    pub end: Position,
    pub id: CommitId,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum CommitId {
    Global(Gtid),
    /// Counted by the stream, from 1.
    Anonymous(u64),
    /// All that is logged up to its end, or a transaction whose id was not understood.
    #[default]
    Unknown,
    /// What a query on the log's server has seen already.
    Seen,
}

pub(crate) enum View {
    /// Of the server that has the commits first.
    Primary {
        committed: Committed,
        timer: Duration,
    },
    Replica {
        executed: Position,
        gtids: GtidSet,
    },
}

pub(crate) enum Committed {
    MariaDb {
        snapshot: Position,
        /// A rotation moves the snapshot to the new file before the commit that caused it is visible.
        covers_earlier_files: bool,
    },
    MySql {
        gtids: GtidSet,
        /// The end of the log, if no anonymous transaction was under way.
        settled: Option<Position>,
        /// How many of the stream's anonymous transactions are visible.
        anonymous: u64,
    },
    /// The log is a replica's, so its positions mean nothing here.
    Gtids(GtidSet),
    Unknown,
}

impl follow::View<Commit> for View {
    fn shows(&self, commit: &Commit, age: Duration) -> Visibility {
        match self {
            Self::Primary { committed, timer } => match committed.shows(commit) {
                Visibility::Unknown if age >= *timer => Visibility::Visible,
                visibility => visibility,
            },
            Self::Replica { executed, gtids } => {
                let has_position = commit.end <= *executed;
                let is_visible = match commit.id {
                    // With parallel workers, MySQL's position trails and MariaDB's may run ahead of a domain.
                    CommitId::Global(gtid @ Gtid::MySql { .. }) => {
                        has_position || gtids.contains(gtid) == Some(true)
                    }
                    CommitId::Global(gtid) => has_position && gtids.contains(gtid) != Some(false),
                    CommitId::Anonymous(_) | CommitId::Unknown | CommitId::Seen => has_position,
                };
                if is_visible { Visibility::Visible } else { Visibility::Behind }
            }
        }
    }
}

impl Committed {
    fn shows(&self, Commit { end, id }: &Commit) -> Visibility {
        let visible_or = |is_visible, otherwise| if is_visible { Visibility::Visible } else { otherwise };
        match (self, *id) {
            (_, CommitId::Seen) => Visibility::Visible,
            (Self::MariaDb { snapshot, .. }, CommitId::Global(_)) if end > snapshot => {
                Visibility::Uncommitted
            }
            // The engine completes an XA transaction after the snapshot has moved.
            (Self::MariaDb { .. }, CommitId::Global(Gtid::MariaDb { completes_xa: true, .. })) => {
                Visibility::Unknown
            }
            (Self::MariaDb { snapshot, covers_earlier_files }, _) => {
                let is_covered = *covers_earlier_files || end.file == snapshot.file;
                visible_or(end <= snapshot && is_covered, Visibility::Unknown)
            }
            (Self::MySql { gtids, .. }, CommitId::Global(gtid)) => {
                visible_or(gtids.contains(gtid) == Some(true), Visibility::Uncommitted)
            }
            (Self::MySql { settled, anonymous, .. }, CommitId::Anonymous(number)) => {
                let is_settled = settled.as_ref().is_some_and(|settled| end <= settled);
                visible_or(is_settled || number <= *anonymous, Visibility::Behind)
            }
            (Self::Gtids(gtids), CommitId::Global(gtid)) => {
                visible_or(gtids.contains(gtid) == Some(true), Visibility::Unknown)
            }
            _ => Visibility::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::View as _;

    const TIMER: Duration = Duration::from_millis(100);

    fn at(file: u32, offset: u64) -> Position {
        Position { file: format!("log.{file:06}"), offset }
    }

    fn of_mariadb(end: Position, sequence: u64) -> Commit {
        Commit { end, id: CommitId::Global(Gtid::MariaDb { domain: 0, sequence, completes_xa: false }) }
    }

    #[test]
    fn a_snapshot_that_a_rotation_moved_leaves_the_last_file_to_the_timer() {
        let committed = Committed::MariaDb { snapshot: at(2, 339), covers_earlier_files: false };
        let view = View::Primary { committed, timer: TIMER };
        let shown = |end, age| view.shows(&of_mariadb(end, 1), age);
        assert_eq!(shown(at(1, 900), Duration::ZERO), Visibility::Unknown);
        assert_eq!(shown(at(1, 900), TIMER), Visibility::Visible);
        assert_eq!(shown(at(2, 500), TIMER), Visibility::Uncommitted);
    }

    #[test]
    fn the_last_anonymous_transactions_are_those_under_way_however_long_they_take() {
        let committed = Committed::MySql { gtids: GtidSet::default(), settled: None, anonymous: 3 };
        let view = View::Primary { committed, timer: TIMER };
        let shown =
            |number| view.shows(&Commit { end: at(1, number), id: CommitId::Anonymous(number) }, 9 * TIMER);
        assert_eq!([3, 4].map(shown), [Visibility::Visible, Visibility::Behind]);
    }

    #[test]
    fn a_replica_of_mariadb_must_have_both_the_position_and_the_id() {
        let view = View::Replica { executed: at(1, 500), gtids: GtidSet::parse("0-1-7") };
        let shown = |(offset, sequence)| view.shows(&of_mariadb(at(1, offset), sequence), TIMER);
        let expected = [Visibility::Visible, Visibility::Behind, Visibility::Behind];
        assert_eq!([(500, 7), (400, 8), (600, 7)].map(shown), expected);
    }
}
