//! Which commits the queries on a server see.

use std::time::Duration;

use super::pgoutput::{Lsn, Xid};
use crate::follow::{self, Visibility};

#[derive(Clone, Copy)]
pub(crate) struct Commit {
    /// `None` for what a query on the primary has seen already.
    pub xid: Option<Xid>,
    pub end: Lsn,
}

pub(crate) enum View {
    /// A commit is in the log while it still waits for a synchronous standby, and later ones may overtake it.
    Primary(Snapshot),
    /// How far it has replayed the log.
    Standby(Lsn),
}

pub(crate) struct Snapshot {
    first_unfinished: Xid,
    running: Vec<Xid>,
}

impl Snapshot {
    /// Reads a `pg_snapshot` such as `10:20:10,14`.
    pub fn parse(text: &str) -> Option<Self> {
        // The stream has only the low half of each number.
        let xid = |text: &str| text.parse::<u64>().ok().map(|xid| xid as Xid);
        let mut fields = text.split(':').skip(1);
        let first_unfinished = xid(fields.next()?)?;
        let running = fields.next()?.split_terminator(',').map(xid).collect::<Option<_>>()?;
        Some(Self { first_unfinished, running })
    }

    fn sees(&self, xid: Xid) -> bool {
        xid.wrapping_sub(self.first_unfinished).cast_signed() < 0 && !self.running.contains(&xid)
    }
}

impl follow::View<Commit> for View {
    fn shows(&self, commit: &Commit, _age: Duration) -> Visibility {
        match self {
            Self::Primary(snapshot) if commit.xid.is_none_or(|xid| snapshot.sees(xid)) => Visibility::Visible,
            Self::Primary(_) => Visibility::Uncommitted,
            Self::Standby(replayed) if commit.end <= *replayed => Visibility::Visible,
            Self::Standby(_) => Visibility::Behind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_holds_across_the_wrap_of_transaction_numbers() {
        let snapshot = Snapshot::parse("4294967294:4294967301:4294967294").unwrap();
        let seen = [Xid::MAX - 1, Xid::MAX, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [false, true, true, false, false]);
        assert!(Snapshot::parse("7:7:").unwrap().sees(6));
    }
}
