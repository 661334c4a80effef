//! What must be true of any analysis. The fuzz target checks it too.

use tidewall_analysis::{Analysis, Column, KeyPart, Lookup, Route, TableRules};

use crate::schema::Schema;

/// Analyses any text, and checks the rules if it is not refused. Gives whether it was accepted.
pub fn check_any(schema: &Schema, sql: &str) -> bool {
    let Ok(analysis) = schema.analyse(sql) else { return false };
    check(schema, sql, &analysis);
    true
}

pub fn check(schema: &Schema, sql: &str, analysis: &Analysis) {
    let placeholders = schema.statement(sql).placeholders.len();
    for rules in &analysis.tables {
        assert!(!rules.traces.is_empty(), "{sql}");
        for trace in &rules.traces {
            assert!(trace.mentioned.is_sorted_by(|a, b| a < b), "{sql}");
            assert!(trace.mentioned.iter().all(|&column| column < rules.table.columns.len()), "{sql}");
            let (read, parts): (Vec<_>, &[KeyPart]) = match &trace.route {
                Route::Direct(parts) => (parts.iter().map(|part| part.column).collect(), parts),
                Route::Lookup(lookup) => {
                    assert!(leads_on(analysis, lookup), "a change on a lookup's way leads nowhere: {sql}");
                    let batch = vec![vec!["1".to_owned(); lookup.link.len()]; 2];
                    assert!(schema.analyse(&lookup.sql(&batch, 9)).is_ok(), "{sql}");
                    (lookup.link.clone(), &lookup.parts)
                }
                Route::WholeSource(_) => continue,
            };
            assert!(read.iter().all(|column| trace.mentioned.contains(column)), "{sql}");
            assert!(read.iter().all(|&column| !rules.table.columns[column].is_virtual), "{sql}");
            assert!(parts.is_sorted_by(|a, b| a.placeholder < b.placeholder), "{sql}");
            assert!(parts.last().is_some_and(|last| last.placeholder < placeholders), "{sql}");
        }
    }
}

/// Whether the first table on a lookup's way has a trace for the rest of it, which its joined columns set off.
fn leads_on(analysis: &Analysis, lookup: &Lookup) -> bool {
    let (first, rest) = lookup.hops.split_first().unwrap();
    let is_first = |rules: &&TableRules| rules.table.name == first.table;
    let Some(rules) = analysis.tables.iter().find(is_first) else { return false };
    rules.traces.iter().any(|trace| {
        let is_mentioned =
            |joined: &Column| trace.mentioned.iter().any(|&column| rules.table.columns[column] == *joined);
        first.columns.iter().all(is_mentioned)
            && match &trace.route {
                Route::Direct(parts) => rest.is_empty() && *parts == lookup.parts,
                Route::Lookup(shorter) => shorter.hops == rest && shorter.parts == lookup.parts,
                Route::WholeSource(_) => false,
            }
    })
}
