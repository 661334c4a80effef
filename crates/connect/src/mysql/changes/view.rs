//! Which commits the queries on a server see.
//!
//! A primary writes a commit to its binlog, waits for semi-synchronous replicas, and only then commits it in its
//! storage engine. What tells of that last step differs:
//!
//! - MariaDB moves `binlog_snapshot_position`. It completes an XA transaction after that, and then stops listing it.
//! - MySQL adds the commit to `gtid_executed`.
//! - With no GTIDs, it stops counting it in `Ongoing_anonymous_transaction_count`. It commits in the order of its log,
//!   so of those that are logged, at most that many of the last are invisible.
//!
//! Where none of these speaks for a commit, it waits until [all that was logged](super::log_ends) by its arrival is.

use std::collections::HashSet;
use std::time::Duration;

use super::gtid::{Gtid, GtidSet};
use super::position::Position;
use crate::follow::{self, Visibility};

#[derive(Clone)]
pub(crate) struct Commit {
    pub end: Position,
    pub id: CommitId,
    /// For an XA COMMIT.
    pub xa_id: Option<String>,
}

impl Commit {
    pub fn new(end: Position, id: CommitId) -> Self {
        Self { end, id, xa_id: None }
    }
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
    /// Of the server that has the commits first. [`Answer`](super::primary::Answer) explains the fields.
    Primary {
        committed: Committed,
        settled_age: Duration,
        prepared: Option<HashSet<String>>,
    },
    Replica {
        executed: Position,
        gtids: GtidSet,
    },
}

pub(crate) enum Committed {
    MariaDb {
        snapshot: Position,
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
            Self::Primary { committed, settled_age, prepared } => {
                let by_age = if age > *settled_age { Visibility::Visible } else { Visibility::Behind };
                let may_be_prepared = |id| prepared.as_ref().is_none_or(|prepared| prepared.contains(id));
                match committed.shows(commit).unwrap_or(by_age) {
                    Visibility::Visible if commit.xa_id.as_ref().is_some_and(may_be_prepared) => {
                        Visibility::Behind
                    }
                    visibility => visibility,
                }
            }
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
    /// `None` if it has no word on the commit.
    fn shows(&self, Commit { end, id, .. }: &Commit) -> Option<Visibility> {
        let visible_or =
            |is_visible, otherwise| Some(if is_visible { Visibility::Visible } else { otherwise });
        match (self, *id) {
            (_, CommitId::Seen) => Some(Visibility::Visible),
            (Self::MariaDb { snapshot }, CommitId::Global(_)) => {
                visible_or(end <= snapshot, Visibility::Uncommitted)
            }
            (Self::MariaDb { snapshot }, _) => visible_or(end <= snapshot, Visibility::Behind),
            (Self::MySql { gtids, .. }, CommitId::Global(gtid)) => {
                visible_or(gtids.contains(gtid) == Some(true), Visibility::Uncommitted)
            }
            (Self::MySql { settled, anonymous, .. }, CommitId::Anonymous(number)) => {
                let is_settled = settled.as_ref().is_some_and(|settled| end <= settled);
                visible_or(is_settled || number <= *anonymous, Visibility::Behind)
            }
            (Self::Gtids(gtids), CommitId::Global(gtid)) => {
                gtids.contains(gtid)?.then_some(Visibility::Visible)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::View as _;

    const LONG: Duration = Duration::from_secs(3600);

    fn commit(offset: u64, id: CommitId) -> Commit {
        Commit::new(Position { file: "log.000001".into(), offset }, id)
    }

    fn of_mariadb(offset: u64, sequence: u64) -> Commit {
        commit(offset, CommitId::Global(Gtid::MariaDb { domain: 0, sequence }))
    }

    fn primary(committed: Committed, settled_age: Duration) -> View {
        View::Primary { committed, settled_age, prepared: None }
    }

    #[test]
    fn time_alone_makes_no_commit_visible() {
        let shown =
            |settled_age, age| primary(Committed::Unknown, settled_age).shows(&of_mariadb(900, 1), age);
        assert_eq!(shown(Duration::MAX, LONG), Visibility::Behind);
        assert_eq!(shown(Duration::ZERO, Duration::ZERO), Visibility::Behind);
        assert_eq!(shown(Duration::ZERO, Duration::from_micros(1)), Visibility::Visible);
    }

    #[test]
    fn an_xa_commit_is_visible_once_it_is_no_longer_listed_as_prepared() {
        let xa = Commit { xa_id: Some("a".into()), ..of_mariadb(500, 1) };
        let shown = |listed: Option<&str>| {
            let committed = Committed::MariaDb { snapshot: xa.end.clone() };
            let prepared = listed.map(|id| [id.to_owned()].into());
            View::Primary { committed, settled_age: Duration::ZERO, prepared }.shows(&xa, LONG)
        };
        let expected = [Visibility::Behind, Visibility::Behind, Visibility::Visible];
        assert_eq!([None, Some("a"), Some("b")].map(shown), expected);
    }

    #[test]
    fn the_last_anonymous_transactions_are_those_under_way_however_long_they_take() {
        let committed = Committed::MySql { gtids: GtidSet::default(), settled: None, anonymous: 3 };
        let view = primary(committed, Duration::MAX);
        let shown = |number| view.shows(&commit(number, CommitId::Anonymous(number)), LONG);
        assert_eq!([3, 4].map(shown), [Visibility::Visible, Visibility::Behind]);
    }

    #[test]
    fn a_replica_of_mariadb_must_have_both_the_position_and_the_id() {
        let view = View::Replica { executed: of_mariadb(500, 7).end, gtids: GtidSet::parse("0-1-7") };
        let shown = |(offset, sequence)| view.shows(&of_mariadb(offset, sequence), LONG);
        let expected = [Visibility::Visible, Visibility::Behind, Visibility::Behind];
        assert_eq!([(500, 7), (400, 8), (600, 7)].map(shown), expected);
    }
}
