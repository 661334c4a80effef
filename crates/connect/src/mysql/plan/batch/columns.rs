//! The columns whose values a batch could change.
//!
//! A value that goes straight to the client need not fit its column's type. One that passes through a UNION or a
//! temporary table is made to fit, and the type itself may change.

use std::iter;

use mysql_async::Column;
use mysql_async::consts::{ColumnFlags, ColumnType};

use crate::mysql::plan::outline;
use crate::mysql::plan::query::{Query, has_derived_table};
use crate::mysql::types::Kind;
use crate::sql::Template;

/// A float's `decimals` is this or more if it is not rounded.
const ANY_DECIMALS: u8 = 31;

pub(super) fn is_float(column: &Column) -> bool {
    matches!(column.column_type(), ColumnType::MYSQL_TYPE_FLOAT | ColumnType::MYSQL_TYPE_DOUBLE)
}

/// The first of a query's columns whose values may not fit its type. Only computed ones can.
pub(super) fn altered_column<'a>(
    own: &'a [Column],
    template: &Template,
    query: &Query,
    is_mysql: bool,
) -> Option<&'a Column> {
    let sql = outline(&template.sql);
    let hides_expressions = query.reads_view || has_derived_table(&sql);
    let may_branch = query.reads_view || sql.all().any(|position| sql.is(position, &["IF", "CASE"]));
    let may_not_fit = |column: &Column| match Kind::of(column) {
        _ if is_float(column) => column.decimals() < ANY_DECIMALS,
        Kind::Binary => column.column_type() == ColumnType::MYSQL_TYPE_STRING,
        // Each branch keeps its own scale.
        Kind::Decimal => is_mysql && may_branch && column.decimals() > 0,
        _ => false,
    };
    own.iter().find(|column| (hides_expressions || column.org_name_ref().is_empty()) && may_not_fit(column))
}

/// The first of a query's columns that has another form in a batch's result.
pub(super) fn changed_column<'a>(own: &'a [Column], batch: &[Column]) -> Option<&'a Column> {
    let form = |column: &Column| {
        // A time is rendered alike whatever its character set.
        let kind = (column.column_type() != ColumnType::MYSQL_TYPE_TIME).then(|| Kind::of(column));
        let is_padded = column.flags().contains(ColumnFlags::ZEROFILL_FLAG);
        let digits = (kind == Some(Kind::Decimal)).then(|| (column.decimals(), is_padded));
        (column.name_ref().to_vec(), kind, is_float(column), digits)
    };
    iter::zip(own, batch).find(|(own, other)| form(own) != form(other)).map(|(own, _)| own)
}
