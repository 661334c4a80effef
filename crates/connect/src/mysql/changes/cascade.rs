//! The changes that foreign keys make. InnoDB applies a cascade internally, and the binlog has only the row that set
//! it off: the root.
//!
//! The root's row tells part of each cascaded row, since a foreign key's columns equal its parent's. So a cascade is
//! traced as a change with a partial image, which flushes the sources that need more of it. Every cascade thereby
//! gives a before-image or a flush, and the chain that lookups rely on stays whole.

use std::collections::BTreeSet;
use std::iter;

use tidewall_shield::FlushCause;

use super::catalog::Catalog;
use super::table::{Action, Column, ForeignKey, Table, TableId};
use crate::follow::{Datum, Operation, RowChange};
use crate::sql::KeyType;

/// What one kind of change to a root does to the rows of one table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cascade {
    pub trigger: Trigger,
    pub table: TableId,
    /// The table's foreign key through which it arrives.
    pub key: ForeignKey,
    /// What happens to the parent's row.
    cause: Cause,
    /// One for each of the key's columns. Nothing is known of other columns, except that an update leaves them.
    cells: Vec<Cell>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trigger {
    Delete,
    /// An update that changes one of these columns of the root.
    Update(Vec<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Delete,
    Update,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    column: usize,
    before: Value,
    /// `None` if it stays as it was.
    after: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    /// That of this column of the root, in the same image.
    Root(usize),
    /// The same, but only as far as a collation can tell.
    LikeRoot(usize),
    Null,
    Unknown,
}

/// Every cascade that a change to `root` can set off, through any number of levels.
pub(super) fn cascades(root: &TableId, catalog: &Catalog) -> BTreeSet<Cascade> {
    let root_table = catalog.table(root);
    let mut pending = Vec::new();
    for child in children(root, catalog) {
        let positions = child.key.parent_columns.iter().map(|name| root_table?.position(name));
        let cell = |column| Cell { column, before: Value::Root(column), after: Some(Value::Root(column)) };
        let cells: Vec<_> = positions.clone().map(|position| position.map(cell)).collect();
        pending.extend(child.cascade(Trigger::Delete, Cause::Delete, &cells));
        pending.extend(child.cascade(Trigger::Update(positions.flatten().collect()), Cause::Update, &cells));
    }
    let mut found = BTreeSet::new();
    while let Some(parent) = pending.pop() {
        if found.contains(&parent) {
            continue;
        }
        for child in children(&parent.table, catalog) {
            let positions = child.key.parent_columns.iter().map(|name| child.parent?.position(name));
            let cells: Vec<_> =
                positions.map(|position| position.map(|column| parent.cell(column))).collect();
            pending.extend(child.cascade(parent.trigger.clone(), parent.effect(), &cells));
        }
        found.insert(parent);
    }
    found
}

/// One foreign key, with the tables at its ends.
struct Child<'a> {
    id: &'a TableId,
    table: &'a Table,
    key: &'a ForeignKey,
    parent: Option<&'a Table>,
}

fn children<'a>(parent: &'a TableId, catalog: &'a Catalog) -> impl Iterator<Item = Child<'a>> {
    catalog.tables().flat_map(move |(id, table)| {
        let keys = table.foreign_keys.iter().filter(move |key| key.parent == *parent);
        keys.map(move |key| Child { id, table, key, parent: catalog.table(parent) })
    })
}

impl Child<'_> {
    /// `referenced` is what becomes of each of the parent's columns that the key names, if the catalog has it.
    fn cascade(&self, trigger: Trigger, cause: Cause, referenced: &[Option<Cell>]) -> Option<Cascade> {
        let stays = |cell: &Option<Cell>| cell.is_some_and(|cell| cell.after.is_none());
        let action = match cause {
            Cause::Delete => self.key.on_delete,
            Cause::Update if referenced.iter().all(stays) => return None,
            Cause::Update => self.key.on_update,
        };
        let mut cells = Vec::new();
        for (name, parent_cell) in iter::zip(&self.key.columns, referenced) {
            let Some(column) = self.table.position(name) else { continue };
            let (before, after) = match self.parent.zip(*parent_cell) {
                Some((parent, cell)) => {
                    let inherit = |value: Value| {
                        value.passed(&parent.columns[cell.column], &self.table.columns[column])
                    };
                    (inherit(cell.before), cell.after.map(inherit))
                }
                None => (Value::Unknown, Some(Value::Unknown)),
            };
            let after = match action {
                Action::Restrict => return None,
                Action::Cascade => after,
                Action::SetNull => Some(Value::Null),
                Action::SetDefault => Some(Value::Unknown),
            };
            cells.push(Cell { column, before, after });
        }
        Some(Cascade { trigger, table: self.id.clone(), key: self.key.clone(), cause, cells })
    }
}

impl Value {
    /// What a child's column holds where its parent's holds this.
    fn passed(self, parent: &Column, child: &Column) -> Self {
        let (Self::Root(column) | Self::LikeRoot(column)) = self else { return self };
        let has_labels = |column: &Column| {
            ["enum(", "set("].iter().any(|kind| column.declared.type_name.starts_with(kind))
        };
        // InnoDB compares stored bytes, so other pairs of types may be equal there and spelled differently.
        match child.declared.key_type().filter(|&own| parent.declared.key_type() == Some(own)) {
            Some(KeyType::Single | KeyType::Double) | None => Self::Unknown,
            Some(KeyType::Text) if !has_labels(parent) && !has_labels(child) => Self::LikeRoot(column),
            Some(KeyType::Signed | KeyType::Unsigned | KeyType::Binary) => self,
            Some(_) if parent.declared == child.declared => self,
            Some(_) => Self::Unknown,
        }
    }

    fn read(self, root: impl Fn(usize) -> Datum) -> Datum {
        match self {
            Self::Root(column) => root(column),
            Self::LikeRoot(column) => match root(column) {
                Datum::Value(text) => Datum::Alike(text),
                other => other,
            },
            Self::Null => Datum::Null,
            Self::Unknown => Datum::Unknown,
        }
    }
}

impl Cascade {
    /// The change to the table's rows, given that to the root.
    pub fn of<'a, R: RowChange>(&'a self, root: &'a R) -> impl RowChange {
        Cascaded { cascade: self, root }
    }

    /// Whether the rows take on their parent's new values.
    pub fn follows_parent(&self) -> bool {
        self.cause == Cause::Update && self.key.on_update == Action::Cascade
    }

    /// Whether an update of the key's columns can change one of these.
    pub fn changes_any(&self, columns: &[String], table: &Table) -> bool {
        table.with_inputs(columns.into()).iter().any(|name| self.key.columns.contains(name))
    }

    /// What happens to the table's rows.
    fn effect(&self) -> Cause {
        match (self.cause, self.key.on_delete) {
            (Cause::Delete, Action::Cascade) => Cause::Delete,
            _ => Cause::Update,
        }
    }

    fn cell(&self, column: usize) -> Cell {
        let known = self.cells.iter().find(|cell| cell.column == column);
        known.copied().unwrap_or(Cell { column, before: Value::Unknown, after: None })
    }
}

struct Cascaded<'a, R> {
    cascade: &'a Cascade,
    root: &'a R,
}

impl<R: RowChange> RowChange for Cascaded<'_, R> {
    fn operation(&self) -> Operation {
        match self.cascade.effect() {
            Cause::Delete => Operation::Delete,
            Cause::Update => Operation::Update,
        }
    }

    fn before(&self, column: usize) -> Datum {
        self.cascade.cell(column).before.read(|column| self.root.before(column))
    }

    fn after(&self, column: usize) -> Datum {
        match self.cascade.cell(column).after {
            Some(value) => value.read(|column| self.root.after(column)),
            None => self.before(column),
        }
    }

    fn is_unchanged(&self, column: usize) -> bool {
        match self.cascade.cell(column).after {
            Some(Value::Root(column)) => self.root.is_unchanged(column),
            Some(_) => false,
            None => true,
        }
    }

    fn cause_of_unknown(&self) -> FlushCause {
        FlushCause::Cascade
    }
}

/// A change to a root in which every column differs and is known. Tracing it shows what a cascade can do.
pub(super) struct AnyChange;

impl RowChange for AnyChange {
    fn operation(&self) -> Operation {
        Operation::Update
    }

    fn before(&self, _column: usize) -> Datum {
        Datum::Value(b"0".into())
    }

    fn after(&self, _column: usize) -> Datum {
        Datum::Value(b"1".into())
    }

    fn is_unchanged(&self, _column: usize) -> bool {
        false
    }
}
