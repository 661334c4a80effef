//! Reads a result's rows as its plan says.

use mysql_async::{Column, Value};

use super::Layout;
use crate::mysql::timestamp::{ZERO_INSTANT, format_instant};
use crate::mysql::types::Kind;
use crate::sql::{Cell, Fault, Plan};

/// The kinds of a result's columns. After the plan's own come extras: first the seconds of each TIMESTAMP, and
/// then any that only show a type.
pub(super) struct ResultTypes {
    pub kinds: Vec<Kind>,
    pub extras: Vec<Kind>,
}

pub(crate) struct Decoder {
    kinds: Vec<Kind>,
}

impl Decoder {
    /// Fails if the result's columns are not those that were planned.
    pub fn new(plan: &Plan<Layout>, columns: &[Column]) -> Result<Self, Fault> {
        let (result_types, key_width) = match &plan.layout {
            Layout::Table(lookup) => (&lookup.result_types, plan.parameters.len()),
            Layout::Query(query) => (&query.result_types, 0),
        };
        let (own, extras) = columns.split_at_checked(result_types.kinds.len()).ok_or(Fault::Stale)?;
        let kinds: Vec<_> = own.iter().map(Kind::of).collect();
        let is_instant = |kind: &Kind| *kind == Kind::Instant;
        let is_as_planned =
            own.iter().map(Column::name_str).eq(plan.columns.iter().map(|column| column.name.as_str()))
                && kinds[..key_width] == result_types.kinds[..key_width]
                && kinds.iter().map(is_instant).eq(result_types.kinds.iter().map(is_instant))
                && extras.iter().map(Kind::of).eq(result_types.extras.iter().copied());
        if is_as_planned { Ok(Self { kinds }) } else { Err(Fault::Stale) }
    }

    pub fn cells<'a>(&self, row: &'a [Value]) -> Vec<Cell<'a>> {
        let mut seconds = row[self.kinds.len()..].iter();
        let cell = |(kind, value): (&Kind, &'a Value)| match kind {
            Kind::Instant => instant(value, seconds.next()),
            _ => kind.cell(value),
        };
        self.kinds.iter().zip(row).map(cell).collect()
    }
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
