//! Reads a result's rows as its plan says.

use mysql_async::{Column, Value};

use super::Layout;
use crate::mysql::types::Kind;
use crate::sql::{Cell, Fault, Plan};

pub(crate) struct Decoder {
    kinds: Vec<Kind>,
}

impl Decoder {
    /// Fails if the result's columns are not those that were planned.
    pub fn new(plan: &Plan<Layout>, columns: &[Column]) -> Result<Self, Fault> {
        let kinds: Vec<_> = columns.iter().map(Kind::of).collect();
        let names = columns.iter().map(|column| column.name_str());
        let keys_changed =
            matches!(&plan.layout, Layout::Table(lookup) if !kinds.starts_with(&lookup.key_kinds));
        if keys_changed || !names.eq(plan.columns.iter().map(|column| column.name.as_str())) {
            return Err(Fault::Stale);
        }
        Ok(Self { kinds })
    }

    pub fn cells<'a>(&self, row: &'a [Value]) -> Vec<Cell<'a>> {
        self.kinds.iter().zip(row).map(|(kind, value)| kind.cell(value)).collect()
    }
}
