//! The statement that finds a table's rows by their keys.

use std::iter;

use mysql_async::{Conn, Value};

use super::catalog::show_table;
use super::decoder::ResultTypes;
use super::instant::{self, Expression, Passage};
use super::repeated_hour::merges_hours;
use super::{
    Description, Layout, allow_impossible_dates, converted_parameter, describe, is_impossible_date,
    is_one_select, value,
};
use crate::DefinitionError;
use crate::mysql::types::{Declared, Kind};
use crate::sql::{Fault, KeyType, Param, Parameter, Plan, TableSource};

#[derive(Clone)]
pub(crate) struct Lookup {
    table: TableSource,
    keys: Vec<KeyColumn>,
    extras: Vec<String>,
    pub(super) result_types: ResultTypes,
    /// It has no nested query, and reads no view.
    pub(super) is_flat: bool,
}

#[derive(Clone)]
struct KeyColumn {
    quoted: String,
    key_type: KeyType,
    selected: String,
    /// What it is compared with: an expression of one parameter.
    operand: String,
    /// For a TIMESTAMP, the whole comparison.
    expression: Option<Expression>,
}

impl KeyColumn {
    fn new(quoted: String, key_type: KeyType, declared: &Declared) -> Self {
        let mut selected = quoted.clone();
        let operand = match (key_type, &declared.collation) {
            // CONVERT turns what the character set lacks into `?`, where comparing would be an error.
            // Selecting with the collation is an error once the column's character set has changed.
            (KeyType::Text, Some(collation)) => {
                selected = format!("{quoted} COLLATE `{collation}`");
                converted_parameter(collation)
            }
            (KeyType::Binary | KeyType::UuidBytes, _) => "CAST(? AS BINARY)".into(),
            // MySQL misreads a parameter that it knows to be a time.
            (KeyType::Time(_), _) => "CAST(CONCAT(?) AS TIME(6))".into(),
            _ => "?".into(),
        };
        let expression =
            matches!(key_type, KeyType::Instant(_)).then(|| Expression::comparison(&quoted, "="));
        Self { quoted, key_type, selected, operand, expression }
    }

    fn condition(&self) -> String {
        self.expression.as_ref().map_or_else(
            || format!("{} = {}", self.quoted, self.operand),
            |expression| expression.sql.clone(),
        )
    }
}

impl Lookup {
    fn sql(&self, columns: &[KeyColumn], keys: usize) -> String {
        let filter = match columns {
            [KeyColumn { quoted, operand, expression: None, .. }] => {
                format!("{quoted} IN ({})", vec![operand.as_str(); keys].join(", "))
            }
            // A list of rows does not always use the index.
            columns => {
                let conditions: Vec<_> = columns.iter().map(KeyColumn::condition).collect();
                vec![conditions.join(" AND "); keys].join(" OR ")
            }
        };
        let selected: Vec<_> = self.keys.iter().map(|column| column.selected.clone()).collect();
        self.table.select_with(&selected, &self.extras, &filter)
    }

    pub(super) fn statement(&self, params: Vec<Param>) -> (String, Vec<Value>) {
        self.statement_for(&self.keys, params)
    }

    /// A statement that finds in UTC every row that the usual one finds in local time.
    pub(super) fn statement_in_utc(&self, params: Vec<Param>) -> (String, Vec<Value>) {
        let mut columns = self.keys.clone();
        for column in columns.iter_mut().filter(|column| column.expression.is_some()) {
            column.expression = Some(Expression::possible_twin(&column.quoted));
        }
        self.statement_for(&columns, params)
    }

    fn statement_for(&self, columns: &[KeyColumn], mut params: Vec<Param>) -> (String, Vec<Value>) {
        // Repeating a key up to a power of two keeps a table to ten prepared statements.
        let width = columns.len();
        let keys = (params.len() / width).next_power_of_two();
        while params.len() < keys * width {
            params.extend_from_within(..width);
        }
        let mut typed = params.iter().zip(columns.iter().cycle());
        let has_impossible_date =
            typed.any(|(param, column)| is_impossible_date(param, Some(column.key_type)));
        let mut values = Vec::with_capacity(params.len());
        for (param, column) in params.into_iter().zip(columns.iter().cycle()) {
            match (&column.expression, param) {
                // A date that does not exist finds the zero date's rows, which do not have this key.
                (Some(expression), Param::Text(text)) => {
                    values.extend(iter::repeat_n(
                        instant::parameter(&text).unwrap_or(Value::NULL),
                        expression.parameters,
                    ));
                }
                (_, param) => values.push(value(param, Some(column.key_type))),
            }
        }
        let sql = self.sql(columns, keys);
        (if has_impossible_date { allow_impossible_dates(&sql) } else { sql }, values)
    }
}

pub(crate) async fn plan_table(conn: &mut Conn, table: &TableSource) -> Result<Plan<Layout>, Fault> {
    let shown = show_table(conn, &table.name).await.map_err(|fault| match fault {
        Fault::Rejected(cause) => {
            DefinitionError::new("table", cause, "name a table or view that exists").into()
        }
        other => other,
    })?;
    let picked = table.pick(&shown.columns, str::eq_ignore_ascii_case)?;
    let mut keys = Vec::new();
    for (((name, declared), quoted), &kind) in iter::zip(picked, table.quoted_keys()).zip(&table.key_kinds) {
        let unsupported = || TableSource::unsupported_key_type(name, &declared.type_name);
        keys.push(KeyColumn::new(quoted, declared.key_type_for(kind).ok_or_else(unsupported)?, declared));
    }
    let parameters = keys.iter().map(|column| Parameter::exact(column.key_type)).collect();
    let result_types = ResultTypes { kinds: Vec::new(), extras: Vec::new(), passage: Passage::Direct };
    let is_flat = is_one_select(&table.select(&table.quoted_keys(), "TRUE")) && !shown.is_view;
    let mut lookup = Lookup { table: table.clone(), keys, extras: Vec::new(), result_types, is_flat };
    let Description { columns, kinds, instants, .. } = describe(conn, &lookup.sql(&lookup.keys, 1)).await?;
    let mut passage = Passage::Direct;
    if !instants.is_empty() && shown.is_view && merges_hours(conn).await? {
        passage = Passage::ThroughLocalTime;
        // Each row is corrected before it is assigned to its key.
        for key in lookup.keys.iter_mut().filter(|key| key.expression.is_some()) {
            key.expression = Some(Expression::same_local_time(&key.quoted));
        }
    }
    let names: Vec<_> = instants.into_iter().map(|column| column.name).collect();
    lookup.extras = instant::extras(&names, passage);
    lookup.result_types = ResultTypes { kinds, extras: vec![Kind::Number; lookup.extras.len()], passage };
    Ok(Plan { parameters, columns, layout: Layout::Table(lookup) })
}
