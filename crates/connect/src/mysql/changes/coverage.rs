//! Cascades that need no tracing of their own, since a watch on the parent leads to the same keys.
//!
//! The parent's row has changed too. The analysis gives each table on a link's way a watch for the rest of that link.

use std::collections::BTreeSet;
use std::iter;

use super::cascade::Cascade;
use super::catalog::Catalog;
use super::table::{ForeignKey, TableId};
use crate::follow::{Target, Watch};
use crate::table_name::TableName;

/// `watch` is on the table that the cascade changes, and `all` are the watches of its source.
pub(super) fn is_covered(cascade: &Cascade, watch: &Watch, all: &[Watch], catalog: &Catalog) -> bool {
    let key = &cascade.key;
    let (Some(parent), Some(child)) = (catalog.table(&key.parent), catalog.table(&cascade.table)) else {
        return false;
    };
    // The rules of `invalidated-by` are no part of any link, and `ignore-changes` may have removed the parent's.
    let derived_on =
        |table| all.iter().filter(move |other| other.setting == watch.setting && names(&other.table, table));
    let key_pairs = pairs(key);

    // The rows reach keys only through their one parent.
    let leads_to_parent = link_to(watch, &key.parent).is_some_and(|linked| linked.is_superset(&key_pairs));
    if leads_to_parent && parent.is_unique(&key.parent_columns) && derived_on(&key.parent).next().is_some() {
        return true;
    }

    // The rows follow their parent to its new value, by which its lookup finds them, and their own keys stay the same.
    let finds_rows = |other: &Watch| {
        let linked = link_to(other, &cascade.table).unwrap_or_default();
        linked.into_iter().map(|(parent, child)| (child, parent)).collect::<BTreeSet<_>>() == key_pairs
    };
    let is_never_null = |name: &String| parent.column(name).is_some_and(|column| !column.is_nullable);
    cascade.follows_parent()
        && key.parent_columns.iter().all(is_never_null)
        && !cascade.changes_any(&watch.columns, child)
        && derived_on(&cascade.table).count() == 1
        && derived_on(&key.parent).any(finds_rows)
}

type Pairs<'a> = BTreeSet<(&'a String, &'a String)>;

/// Each of the child's columns with the parent's.
fn pairs(key: &ForeignKey) -> Pairs<'_> {
    iter::zip(&key.columns, &key.parent_columns).collect()
}

/// Each of the watch's columns with the one of `table` that it equals, if its link goes there first.
fn link_to<'a>(watch: &'a Watch, table: &TableId) -> Option<Pairs<'a>> {
    let Target::Link(link) = &watch.target else { return None };
    names(&link.first_hop.table, table).then(|| iter::zip(&watch.columns, &link.first_hop.columns).collect())
}

/// Derived watches have the catalog's own names.
fn names(name: &TableName, table: &TableId) -> bool {
    name.schema.as_ref() == Some(&table.schema) && name.name == table.name
}
