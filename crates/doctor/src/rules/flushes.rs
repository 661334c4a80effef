//! A source that its change stream keeps emptying.

use tidewall_shield::{Flush, FlushCause, Tracing};

use super::{Symptom, last, source_total, subject_of, within};
use crate::format::{self, code, counted};
use crate::history::{Point, SourceState};

const WINDOW_POINTS: usize = 60;
/// More than a migration usually makes.
const MIN_FLUSHES: f32 = 6.0;
/// They have stopped when this many points have had none.
const QUIET_POINTS: usize = 10;

pub(super) fn frequent(points: &[Point], state: &SourceState) -> Option<Symptom> {
    let info = &*state.info;
    if !info.is_followed || source_total(last(points, QUIET_POINTS), info, |source| source.flushes) == 0.0 {
        return None;
    }
    let points = last(points, WINDOW_POINTS);
    let flushes = source_total(points, info, |source| source.flushes);
    if flushes < MIN_FLUSHES {
        return None;
    }
    let flush = commonest(points, &info.name)?;
    let table = flush.table.as_deref().map(format::cause);
    let by = table.as_ref().map_or(String::new(), |table| format!(" by changes to {}", code(table)));
    let traced = state.tables.iter().find(|traced| Some(&traced.table) == flush.table.as_ref());
    let (reason, remedy) = match (flush.cause, traced.map(|traced| &traced.tracing)) {
        (
            FlushCause::Untraced | FlushCause::RowImage | FlushCause::Cascade,
            Some(Tracing::WholeSource { reason, mend }),
        ) => {
            let remedy = match mend {
                Some(sql) => format!("Run {}", code(&format::printable(sql.as_bytes()))),
                None => explain(FlushCause::Untraced).1.into(),
            };
            (format::cause(reason), remedy)
        }
        (cause, _) => {
            let (reason, remedy) = explain(cause);
            (reason.into(), remedy.into())
        }
    };
    Some(Symptom {
        kind: "frequent-flushes",
        subject: subject_of(info),
        severity: flushes,
        message: format!(
            "Source `{}` was emptied {} {}{by}.",
            info.name,
            counted(flushes, "time"),
            within(points)
        ),
        cause: Some(format!("{}: {reason}", flush.cause.name())),
        evidence: vec!["Each time, all of its values have to be loaded again.".into()],
        remedy,
        ..Symptom::default()
    })
}

/// A point's last flush stands for all of that point's.
fn commonest<'a>(points: &'a [Point], source: &str) -> Option<&'a Flush> {
    let sources = points.iter().filter_map(|point| point.source(source));
    let flushes: Vec<_> =
        sources.filter_map(|source| Some((source.last_flush.as_deref()?, source.flushes))).collect();
    let count = |flush: &Flush| {
        let alike =
            flushes.iter().filter(|(other, _)| other.cause == flush.cause && other.table == flush.table);
        alike.map(|&(_, count)| count as u64).sum::<u64>()
    };
    flushes.iter().map(|&(flush, _)| flush).max_by_key(|flush| count(flush))
}

/// The reason, and the remedy.
fn explain(cause: FlushCause) -> (&'static str, &'static str) {
    match cause {
        FlushCause::Untraced => (
            "no rule leads from the table's rows to keys",
            "Join the table to the key by equal columns. If it may be stale for `ttl`, list it in `ignore-changes`.",
        ),
        FlushCause::RowImage => (
            "the log left out a column that a rule needs, or gave a value that cannot be read",
            "Have the database log whole rows; `tidewall check` prints the SQL.",
        ),
        FlushCause::Cascade => (
            "a foreign key changed rows that the log leaves out",
            "Change the child rows with statements of their own, in place of the foreign key's CASCADE or SET NULL.",
        ),
        FlushCause::Truncate => ("the table was truncated", "Use DELETE, which is traced row by row."),
        FlushCause::Schema => (
            "the table was altered or swapped",
            "Find the job that runs DDL on it, and have it change rows in place.",
        ),
        FlushCause::Statement => (
            "the log had a statement in place of its rows",
            "Find the session that writes with a `binlog_format` other than ROW.",
        ),
        FlushCause::TooMany => (
            "a change reached more rows or keys than are traced",
            "Write in smaller transactions. If a table may be stale for `ttl`, list it in `ignore-changes`.",
        ),
        FlushCause::LookupFailed => (
            "the query that finds a change's keys failed, or could not begin in time",
            "Index the columns that the query joins on, or raise the origin's `timeout`.",
        ),
        FlushCause::Gap => (
            "the stream came back, and could not resume where it had stopped",
            "Find in the log why the stream keeps being lost.",
        ),
        _ => ("the feed gave no cause", "Look in the log for what the feed reports."),
    }
}
