//! Statements for PostgreSQL.
//!
//! Each row is fetched as one `bytea`, made by `record_send`. The driver then meets no type that it
//! would look up with a named statement, no setting such as `DateStyle` affects a value, and the
//! server can cut an oversized row short. A last row, the signature, carries the names and types as
//! they are now, so that even an empty result shows a changed schema.

mod batch;
mod row_security;

use std::iter;

use postgres_protocol::escape::escape_literal;
use tokio_postgres::types::{Oid, ToSql, Type};
use tokio_postgres::{Client, Row};

pub(super) use self::batch::plan_batch;
use self::row_security::Guard;
use super::Postgres;
use super::catalog::{self, Types};
use super::record;
use super::types::{Kind, PgType};
use super::untyped::Untyped;
use crate::DefinitionError;
use crate::sql::{
    Cell, Column, Driver, Fault, KeyType, MAX_ROW_LEN, Outline, PagedLayout, Param, Parameter, Plan,
    TableSource, Template, Usage, hex,
};

#[derive(Clone)]
pub(crate) struct Layout {
    statement: Statement,
    pub(super) signature: Signature,
    /// The types of a row's fields, and how each is read.
    pub(super) field_types: Vec<Oid>,
    pub(super) kinds: Vec<Option<Kind>>,
    parameter_kinds: Vec<Option<Kind>>,
    pub(super) guard: Guard,
}

#[derive(Clone)]
enum Statement {
    Table { one_key: String, many_keys: String, may_be_named: bool },
    Query(String),
    QueryBatch(String),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Signature {
    names: Vec<String>,
    column_types: Vec<Oid>,
    parameter_types: Vec<Oid>,
}

impl Signature {
    /// `None` for a row of data.
    pub fn of(row: &Row) -> Option<Self> {
        let names = row.get::<_, Option<_>>(1)?;
        let column_types = record::fields(row.get(0)).map(|(oid, _)| oid).collect();
        Some(Self { names, column_types, parameter_types: row.get(2) })
    }

    /// Joining on `false` gives one row of NULLs with the query's columns, and does not run it.
    /// Once `unchanged` is false, a surplus parameter type makes the signature differ.
    fn sql(query: &str, parameters: usize, unchanged: &str) -> String {
        let types: Vec<_> = (1..=parameters).map(|number| format!("pg_typeof(${number})")).collect();
        format!(
            "SELECT record_send(s.*), ARRAY(SELECT json_object_keys(row_to_json(s.*))), \
             ARRAY[{}]::oid[] || CASE WHEN {unchanged} THEN NULL ELSE ARRAY[0]::oid[] END \
             FROM (SELECT q.* FROM (SELECT) AS one LEFT JOIN ({query}) AS q ON false) AS s",
            types.join(", ")
        )
    }
}

fn rows_then(query: &str, signature: &str) -> String {
    format!(
        "SELECT substr(record_send(q.*), 1, {MAX_ROW_LEN}), NULL::text[], NULL::oid[] FROM ({query}) AS q \
         UNION ALL {signature}"
    )
}

/// Planning is most of a join's cost, and a common table expression is planned once for the rows and the signature.
/// It also keeps a copy of its rows, so a listing, which has no parameters and may be huge, goes without.
fn rows_and_signature(query: &Template, unchanged: &str) -> String {
    let signature = |sql| Signature::sql(sql, query.slots.len(), unchanged);
    if query.slots.is_empty() {
        return rows_then(&query.sql, &signature(&query.sql));
    }
    let rows = "TABLE tidewall_rows";
    format!("WITH tidewall_rows AS ({}) {}", query.sql, rows_then(rows, &signature(rows)))
}

pub(super) async fn plan_table(client: &Client, table: &TableSource) -> Result<Plan<Layout>, Fault> {
    let all = catalog::columns(client, &table.name).await?;
    if all.is_empty() {
        let problem = format!("the table `{}` does not exist", table.name);
        return Err(DefinitionError::new("table", problem, "check its case, or write SCHEMA.TABLE").into());
    }
    let (names, column_types): (Vec<_>, Vec<_>) =
        table.pick(&all, |a, b| a == b)?.into_iter().cloned().unzip();
    let types = Types::read(client, &column_types).await?;

    let mut parameters = Vec::new();
    let mut key_types = Vec::new();
    for ((name, &placeholder), &oid) in iter::zip(&table.key_columns, &table.key_kinds).zip(&column_types) {
        let column_type = types.resolve(oid)?;
        let key_type = column_type
            .kind
            .as_ref()
            .and_then(|kind| Some(types.key_type(kind)?.for_placeholder(placeholder)));
        parameters.push(Parameter::exact(
            key_type.ok_or_else(|| TableSource::unsupported_key_type(name, &column_type.name))?,
        ));
        key_types.push(column_type);
    }
    let keys = table.quoted_keys();
    let every_row = table.select(&keys, "true");
    let guard = row_security::verify(client, "table", &every_row).await?;
    // A named statement would go on reading a table that another has come to hide in the search path.
    let name = escape_literal(&table.name.quoted(Postgres::SYNTAX));
    let unchanged = format!("{} AND {name}::regclass = to_regclass({name})", guard.unchanged);
    let signature = Signature::sql(&every_row, 0, &unchanged);
    let [one_key, many_keys] =
        filters(&keys, &key_types).map(|filter| rows_then(&table.select(&keys, &filter), &signature));
    let signature = Signature { names, column_types, parameter_types: Vec::new() };
    let parameter_kinds = key_types.into_iter().map(|key_type| key_type.kind).collect();
    let statement = Statement::Table { one_key, many_keys, may_be_named: may_be_named(table) };
    finish(parameters, parameter_kinds, statement, signature, guard, &types)
}

/// The server reads a literal such as `'now'` only once, when it parses the statement.
fn may_be_named(table: &TableSource) -> bool {
    let is_steady =
        |sql: &String| Outline::parse(sql, Postgres::SYNTAX).is_ok_and(|sql| sql.volatile_token().is_none());
    table.condition.as_ref().is_none_or(is_steady)
}

/// The filter for one key, whose parameters are texts, and the one for many, whose are arrays of texts or integers.
fn filters(keys: &[String], types: &[PgType]) -> [String; 2] {
    let each = |write: &dyn Fn(usize, &PgType) -> String| {
        types
            .iter()
            .zip(1..)
            .map(|(column_type, number)| write(number, column_type))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let columns = each(&|number, column_type| match column_type.kind {
        // A domain over an enum has no operators of its own.
        Some(Kind::Enum) => format!("{}::{}", keys[number - 1], column_type.name),
        // The same time in two zones has one key text, but the server finds the two unequal.
        Some(Kind::TimeTz) => format!("({} AT TIME ZONE 'UTC')", keys[number - 1]),
        _ => keys[number - 1].clone(),
    });
    let one = each(&|number, column_type| operand(&format!("${number}"), column_type));
    // Subqueries hide the batch's size from the planner, which would rather scan the table for a large one.
    let many = format!(
        "SELECT {} FROM unnest({}) AS wanted({})",
        each(&|number, column_type| operand(&format!("part{number}"), column_type)),
        each(&|number, _| format!("(SELECT ${number})")),
        each(&|number, _| format!("part{number}")),
    );
    let many = if keys.len() == 1 {
        format!("{columns} = ANY(ARRAY({many}))")
    } else {
        format!("({columns}) IN ({many})")
    };
    [format!("({columns}) = ({one})"), many]
}

/// Turns `text` into a value that the column's index can be searched for, without ever failing.
fn operand(text: &str, PgType { name, kind }: &PgType) -> String {
    match kind {
        Some(Kind::Int) => format!("{text}::int8"),
        Some(Kind::Inet) => format!("{text}::inet"),
        Some(Kind::Enum) => {
            format!(
                "(SELECT label FROM unnest(enum_range(NULL::{name})) AS label WHERE label::text = {text})"
            )
        }
        _ => format!("{text}::{name}"),
    }
}

pub(super) async fn plan_query(client: &Client, query: &Template) -> Result<Plan<Layout>, Fault> {
    let guard = row_security::verify(client, query.setting, &query.sql).await?;
    let sql = Signature::sql(&query.sql, query.slots.len(), &guard.unchanged);
    let nulls = vec![(&Untyped(None) as _, Type::UNKNOWN); query.slots.len()];
    let mut signature = Signature::of(&client.query_typed_one(&sql, &nulls).await?).expect("it has names");
    signature.parameter_types.truncate(query.slots.len());
    let types =
        Types::read(client, &[&signature.column_types[..], &signature.parameter_types].concat()).await?;

    let loose_columns = catalog::loose_columns(client, query).await?;

    let mut parameters = Vec::new();
    let mut parameter_kinds = Vec::new();
    for (slot, &oid) in iter::zip(&query.slots, &signature.parameter_types) {
        let PgType { name, kind } = types.resolve(oid)?;
        let is_compared_exactly = match &slot.usage {
            Usage::Column { name, .. } => !loose_columns.contains(name),
            other => *other != Usage::Other,
        };
        parameters.push(match kind {
            Some(Kind::Int) => Parameter::exact(KeyType::Signed),
            Some(Kind::Bytea) => Parameter::exact(KeyType::Binary.for_placeholder(slot.kind)),
            Some(Kind::Enum) => Parameter::exact(types.text_type()),
            _ => Parameter { key_type: types.text_type(), is_exact: name == "text" && is_compared_exactly },
        });
        parameter_kinds.push(kind);
    }
    let statement = Statement::Query(rows_and_signature(query, &guard.unchanged));
    finish(parameters, parameter_kinds, statement, signature, guard, &types)
}

fn finish(
    parameters: Vec<Parameter>,
    parameter_kinds: Vec<Option<Kind>>,
    statement: Statement,
    signature: Signature,
    guard: Guard,
    types: &Types,
) -> Result<Plan<Layout>, Fault> {
    let mut columns = Vec::new();
    let mut kinds = Vec::new();
    for (name, &oid) in iter::zip(&signature.names, &signature.column_types) {
        let PgType { name: type_name, kind } = types.resolve(oid)?;
        columns.push(Column { name: name.clone(), unrenderable: kind.is_none().then_some(type_name) });
        kinds.push(kind);
    }
    let field_types = signature.column_types.clone();
    let layout = Layout { statement, signature, field_types, kinds, parameter_kinds, guard };
    Ok(Plan { parameters, columns, layout })
}

pub(super) type Bound = (Box<dyn ToSql + Send + Sync>, Type);

impl Layout {
    /// Whether a connection may keep it prepared. A query's parameters must have their types worked out each time.
    pub(super) fn may_be_named(&self) -> bool {
        matches!(self.statement, Statement::Table { may_be_named: true, .. })
    }

    /// The SQL and its values, for keys of `width` parameters each.
    pub(super) fn statement(&self, params: &[Param], width: usize) -> (&str, Vec<Bound>) {
        let text = |param: &Param, position: usize| match (param, &self.parameter_kinds[position]) {
            (Param::Signed(number), _) => number.to_string(),
            (Param::Unsigned(number), _) => number.to_string(),
            (Param::Text(text), Some(kind)) => kind.input(text),
            (Param::Text(text), None) => text.clone(),
            (Param::Binary(bytes), _) => format!("\\x{}", hex(bytes)),
        };
        let texts = params.iter().enumerate().map(|(position, param)| text(param, position % width));
        let keys = || params.chunks(width);
        let texts_of = |part: usize| keys().map(move |key| text(&key[part], part));
        match &self.statement {
            Statement::Query(sql) => {
                (sql, texts.map(|text| (Box::new(Untyped(Some(text))) as _, Type::UNKNOWN)).collect())
            }
            Statement::Table { one_key, .. } if params.len() == width => {
                (one_key, texts.map(|text| (Box::new(text) as _, Type::TEXT)).collect())
            }
            Statement::Table { many_keys, .. } => {
                let array = |part: usize| -> Bound {
                    let integer = |key: &[Param]| {
                        if let Param::Signed(number) = key[part] { Some(number) } else { None }
                    };
                    match keys().map(integer).collect::<Option<Vec<_>>>() {
                        Some(integers) => (Box::new(integers), Type::INT8_ARRAY),
                        None => (Box::new(texts_of(part).collect::<Vec<_>>()), Type::TEXT_ARRAY),
                    }
                };
                (many_keys, (0..width).map(array).collect())
            }
            Statement::QueryBatch(sql) => (sql, batch::values((0..width).map(texts_of))),
        }
    }
}

impl PagedLayout for Layout {
    const COMPARES_ROWS: bool = true;

    fn sql_mut(&mut self) -> Option<&mut String> {
        if let Statement::Query(sql) = &mut self.statement { Some(sql) } else { None }
    }

    fn order_of(&self, column: usize) -> Option<String> {
        self.kinds[column].as_ref()?.key_type(KeyType::Text)?;
        Some(self.signature.column_types[column].to_string())
    }

    /// It has no type, and so takes the column's.
    fn literal(&self, column: usize, cell: &Cell) -> Option<String> {
        let text = match cell {
            Cell::Binary(bytes) => format!("\\x{}", hex(bytes)),
            _ => self.kinds[column].as_ref()?.input(str::from_utf8(&cell.raw().ok()?).ok()?),
        };
        (!text.contains('\0')).then(|| escape_literal(&text))
    }
}
