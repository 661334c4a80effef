//! What an administrator must do before some tables can be followed. Each statement may be run again.

use std::collections::{BTreeSet, HashMap};

use tokio_postgres::types::{Oid, Type};

use super::ReplicationLog;
use super::catalog::{Catalog, Table, TableTree};
use super::control::ControlConnection;
use crate::follow::Watch;
use crate::schema::Setup;
use crate::sql::{Fault, TableName};

const ROLE: &str =
    "SELECT quote_ident(rolname), rolsuper OR rolreplication FROM pg_roles WHERE rolname = session_user";

/// The administrator's `search_path` may be another, so each name has its schema.
const NAMES: &str = "
SELECT c.oid, quote_ident(nspname), quote_ident(relname)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY($1)";

type Names = HashMap<Oid, String>;

pub(super) async fn read(log: &ReplicationLog, tables: &[TableName]) -> Result<Setup, Fault> {
    let control = ControlConnection::connect(log).await?;
    let watches: Vec<_> =
        tables.iter().map(|table| Watch::declared(0, "table", table.clone(), None)).collect();
    let catalog = control.read_catalog_before_setup(&watches).await?;
    let names = qualified_names(&control, &catalog).await?;

    let mut setup = Setup::default();
    let mut trees = Vec::new();
    for (table, tree) in tables.iter().zip(&catalog.trees) {
        if tree.leaves().all(Table::is_in_log) {
            trees.push(tree);
        } else {
            setup.unlogged.push(table.to_string());
        }
    }
    // These come first, since UPDATE and DELETE fail on a published table that has no identity.
    let leaves = trees.iter().flat_map(|tree| tree.leaves());
    let lacking: BTreeSet<_> =
        leaves.filter(|leaf| leaf.identity.is_none()).map(|leaf| &names[&leaf.oid]).collect();
    setup.statements.extend(lacking.iter().map(|name| format!("ALTER TABLE {name} REPLICA IDENTITY FULL;")));
    trees.retain(|tree| !tree.leaves().any(|leaf| leaf.identity_is_unpublishable));
    setup.statements.extend(publish(&catalog, &trees, &names));

    // These come last, since a managed service refuses them.
    for row in control.query(ROLE, &[]).await?.iter().filter(|row| !row.get::<_, bool>(1)) {
        setup.statements.push(format!("ALTER ROLE {} REPLICATION;", printable(row.get(0))));
    }
    if catalog.server.wal_level != "logical" {
        setup.statements.push("ALTER SYSTEM SET wal_level = logical;".into());
        setup.by_hand = Some("restart the server".into());
    }
    setup.database = Some(printable(&catalog.server.database));
    Ok(setup)
}

async fn qualified_names(control: &ControlConnection<'_>, catalog: &Catalog) -> Result<Names, Fault> {
    let tables = || catalog.trees.iter().flat_map(|tree| &tree.tables);
    let oids: Vec<_> = tables().map(|table| table.oid).collect();
    let rows = control.query(NAMES, &[(&oids, Type::OID_ARRAY)]).await?;
    let names: Names = rows
        .iter()
        .map(|row| (row.get(0), format!("{}.{}", printable(row.get(1)), printable(row.get(2)))))
        .collect();
    if tables().all(|table| names.contains_key(&table.oid)) { Ok(names) } else { Err(Fault::Stale) }
}

/// There is nothing to do if Tidewall may publish all of the tables by itself.
fn publish(catalog: &Catalog, trees: &[&TableTree], names: &Names) -> Vec<String> {
    let mut wanted = BTreeSet::new();
    let mut may_publish = true;
    for tree in trees {
        let Some(root) = tree.root() else { continue };
        let missing: Vec<_> = tree.leaves().filter(|leaf| !catalog.publication.holds(leaf)).collect();
        if catalog.publication.oid.is_some() && missing.is_empty() {
            continue;
        }
        may_publish &= catalog.verify_may_publish(root, &missing).is_ok();
        // That covers its future partitions too, which inherit its key.
        if root.is_partitioned() && root.identity.is_some() {
            wanted.insert(names[&root.oid].clone());
        } else {
            wanted.extend(missing.iter().map(|leaf| format!("ONLY {}", names[&leaf.oid])));
        }
    }
    if may_publish {
        return Vec::new();
    }
    let wanted = Vec::from_iter(wanted);
    if catalog.publication.oid.is_none() {
        return vec![unless_done(&catalog.create_publication(&wanted))];
    }
    let publication = &catalog.publication.name;
    wanted
        .iter()
        .map(|table| unless_done(&format!("ALTER PUBLICATION {publication} ADD TABLE {table};")))
        .collect()
}

/// Statements on publications have no IF NOT EXISTS.
fn unless_done(statement: &str) -> String {
    let mut quotes = (0..).map(|len| format!("${}$", "q".repeat(len)));
    let quote = quotes.find(|quote| !statement.contains(quote)).expect("no text holds them all");
    format!("DO {quote} BEGIN {statement} EXCEPTION WHEN duplicate_object THEN NULL; END {quote};")
}

/// The same quoted name without control characters, so that it stays on its line and survives a terminal.
fn printable(quoted: &str) -> String {
    if !quoted.contains(char::is_control) {
        return quoted.into();
    }
    let escape =
        |c: char| if c.is_control() || c == '\\' { format!("\\{:04X}", u32::from(c)) } else { c.into() };
    format!("U&{}", quoted.chars().map(escape).collect::<String>())
}
