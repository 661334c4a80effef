//! A short notation for rules, in which the tests say what they expect.
//!
//! `orders(user_id)` is direct, `items(order_id)>orders(user_id)` a lookup, and `orders:Unanchored` the whole source.
//! A fold or an encoding follows its column after a slash.

use tidewall_analysis::{Analysis, Dialect, Encoding, Fold, KeyPart, Route, Table};

use crate::schema::Schema;
use crate::soundness;

pub const BOTH: &[Dialect] = &[Dialect::MySql, Dialect::Postgres];
pub const MYSQL: &[Dialect] = &[Dialect::MySql];
pub const POSTGRES: &[Dialect] = &[Dialect::Postgres];

pub fn analysed(schema: &Schema, sql: &str) -> Analysis {
    let analysis = schema.analyse(sql).unwrap_or_else(|refusal| panic!("{refusal}: {sql}"));
    soundness::check(schema, sql, &analysis);
    analysis
}

/// Compares each statement's description with the expected one, and reports every difference.
pub fn expect_with(schemas: &[Schema], cases: &[(&str, &str)], describe: impl Fn(&Analysis) -> Vec<String>) {
    let mut differences = Vec::new();
    for (schema, (sql, expected)) in
        schemas.iter().flat_map(|schema| cases.iter().map(move |case| (schema, case)))
    {
        let mut found = match schema.analyse(sql) {
            Ok(analysis) => {
                soundness::check(schema, sql, &analysis);
                describe(&analysis)
            }
            Err(refusal) => vec![refusal.to_string()],
        };
        let mut expected: Vec<_> = expected.split_whitespace().collect();
        expected.sort();
        found.sort();
        found.dedup();
        if found != expected {
            differences
                .push(format!("{:?}: {sql}\n  expected {expected:?}\n  found    {found:?}", schema.dialect));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

pub fn schemas(dialects: &[Dialect]) -> Vec<Schema> {
    dialects.iter().map(|&dialect| Schema::new(dialect)).collect()
}

pub fn expect(dialects: &[Dialect], cases: &[(&str, &str)]) {
    expect_with(&schemas(dialects), cases, routes);
}

pub fn routes(analysis: &Analysis) -> Vec<String> {
    let tables = analysis.tables.iter();
    tables.flat_map(|rules| rules.traces.iter().map(|trace| route(&rules.table, &trace.route))).collect()
}

pub fn names(table: &Table, columns: &[usize]) -> String {
    columns.iter().map(|&column| table.columns[column].name.as_str()).collect::<Vec<_>>().join(",")
}

fn route(table: &Table, route: &Route) -> String {
    let name = &table.name.name;
    match route {
        Route::WholeSource(untraced) => format!("{name}:{:?}", untraced.cause),
        Route::Direct(parts) => {
            let parts: Vec<_> = parts.iter().map(|own| part(own, &table.columns[own.column].name)).collect();
            format!("{name}({})", parts.join(","))
        }
        Route::Lookup(lookup) => {
            let hops: Vec<_> = lookup.hops.iter().map(|hop| hop.table.name.as_str()).collect();
            let parts =
                lookup.parts.iter().zip(&lookup.selected).map(|(own, column)| part(own, &column.name));
            let parts: Vec<_> = parts.collect();
            format!("{name}({})>{}({})", names(table, &lookup.link), hops.join(">"), parts.join(","))
        }
    }
}

fn part(part: &KeyPart, column: &str) -> String {
    let mut text = column.to_owned();
    if part.encoding != Encoding::Plain {
        text += &format!("/as{:?}", part.encoding);
    }
    if part.fold != Fold::Exact {
        text += &format!("/{:?}", part.fold);
    }
    text
}
