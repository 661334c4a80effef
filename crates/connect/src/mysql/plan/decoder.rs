//! Reads a result's rows as its plan says.

use mysql_async::{Column, Value};

use super::Layout;
use super::instant::Passage;
use crate::mysql::timestamp::{ZERO_INSTANT, format_instant};
use crate::mysql::types::Kind;
use crate::sql::{Cell, Fault, Plan};

/// The kinds of a result's columns. After the plan's own come extras: first the seconds of each TIMESTAMP, then
/// the distance to each one's twin if they pass through local time, then any that only show a type, and last
/// those of a [batch](super::batch).
#[derive(Clone)]
pub(super) struct ResultTypes {
    pub kinds: Vec<Kind>,
    pub extras: Vec<Kind>,
    pub passage: Passage,
}

pub(crate) struct Decoder {
    kinds: Vec<Kind>,
    /// How many of a row's instants come with the distance to a twin: all or none.
    twins: usize,
}

impl Decoder {
    /// Fails if the result's columns are not those that were planned.
    pub fn new(plan: &Plan<Layout>, columns: &[Column]) -> Result<Self, Fault> {
        let result_types = plan.layout.result_types();
        let key_width = if let Layout::Table(_) = plan.layout { plan.parameters.len() } else { 0 };
        let (own, extras) = columns.split_at_checked(result_types.kinds.len()).ok_or(Fault::Stale)?;
        let kinds: Vec<_> = own.iter().map(Kind::of).collect();
        let is_instant = |kind: &Kind| *kind == Kind::Instant;
        let is_as_planned =
            own.iter().map(Column::name_str).eq(plan.columns.iter().map(|column| column.name.as_str()))
                && kinds[..key_width] == result_types.kinds[..key_width]
                && kinds.iter().map(is_instant).eq(result_types.kinds.iter().map(is_instant))
                && extras.iter().map(Kind::of).eq(result_types.extras.iter().copied());
        let twins = match result_types.passage {
            Passage::Direct => 0,
            Passage::ThroughLocalTime => kinds.iter().filter(|kind| is_instant(kind)).count(),
        };
        if is_as_planned { Ok(Self { kinds, twins }) } else { Err(Fault::Stale) }
    }

    pub fn cells<'a>(&self, row: &'a [Value]) -> Vec<Cell<'a>> {
        let mut seconds = row[self.kinds.len()..].iter();
        let cell = |(kind, value): (&Kind, &'a Value)| match kind {
            Kind::Instant => instant(value, seconds.next()),
            _ => kind.cell(value),
        };
        self.kinds.iter().zip(row).map(cell).collect()
    }

    /// The two instants that the row's first value in a repeated hour may be.
    pub fn first_twins(&self, row: &[Value]) -> Option<[i64; 2]> {
        (0..self.twins).find_map(|instant| self.twins_of(row, instant))
    }

    fn twins_of(&self, row: &[Value], instant: usize) -> Option<[i64; 2]> {
        let extras = &row[self.kinds.len()..];
        let seconds = integer(&extras[instant])?;
        let distance = integer(&extras[self.twins + instant]).filter(|&distance| distance != 0)?;
        Some([seconds, seconds + distance])
    }

    pub(super) fn seconds(&self, row: &[Value]) -> impl Iterator<Item = i64> {
        row.iter().skip(self.kinds.len()).take(self.twins).filter_map(integer)
    }

    /// Gives a row that is in doubt the instants of `exact`, if that is the same row in UTC.
    pub(super) fn correct(&self, row: &mut [Value], exact: &[Value]) -> bool {
        let width = self.kinds.len();
        let has_same_value = |column: usize| match (&self.kinds[column], &row[column], &exact[column]) {
            (Kind::Instant, Value::Date(.., micros), Value::Date(.., exact_micros)) => micros == exact_micros,
            (_, value, exact_value) => value == exact_value,
        };
        let has_same_seconds = |instant: usize| match self.twins_of(row, instant) {
            Some(twins) => integer(&exact[width + instant]).is_some_and(|seconds| twins.contains(&seconds)),
            None => row[width + instant] == exact[width + instant],
        };
        let is_same = exact.len() == row.len()
            && self.first_twins(row).is_some()
            && self.first_twins(exact).is_none()
            && (0..width).all(has_same_value)
            && (0..self.twins).all(has_same_seconds);
        if is_same {
            row[width..].clone_from_slice(&exact[width..]);
        }
        is_same
    }
}

fn integer(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

fn instant(local: &Value, seconds: Option<&Value>) -> Cell<'static> {
    let text = match (local, seconds) {
        (Value::NULL, _) => return Cell::Null,
        (Value::Date(0, ..), _) => Some(ZERO_INSTANT.into()),
        (&Value::Date(.., micros), Some(&Value::Int(seconds))) => format_instant(seconds, micros),
        _ => None,
    };
    text.map_or(Cell::Unreadable("its value is out of range"), Cell::text)
}
