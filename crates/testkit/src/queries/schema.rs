//! A random schema, its rows, and random writes to it.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::{Engine, Session};

const TABLES: usize = 5;
/// Ids, references and keys all run from 1 to this.
pub(super) const DOMAIN: u32 = 32;

/// The columns that queries compare. Each table also has `v`, which they select, and `noise`, which they never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Id,
    A,
    B,
    /// `n7` or `N7`, which stand for 7.
    Name,
}

impl Column {
    pub const INTEGERS: [Self; 3] = [Self::Id, Self::A, Self::B];

    pub fn name(self) -> &'static str {
        ["id", "a", "b", "name"][self as usize]
    }
}

pub(super) struct Table {
    pub name: String,
    pub unindexed: Option<Column>,
    /// Whether the log has a changed row's old values.
    pub logs_old_rows: bool,
    /// The table whose `id` its `b` refers to, with a cascade.
    pub parent: Option<usize>,
}

pub(super) struct Schema {
    pub engine: Engine,
    pub prefix: String,
    pub tables: Vec<Table>,
}

/// All but `noise`, as the database prints them.
pub(super) type Row = Vec<String>;
pub(super) type Contents = Vec<BTreeSet<Row>>;

pub(super) fn value(row: &Row, column: Column) -> Option<u32> {
    row[column as usize].trim_start_matches(['n', 'N']).parse().ok()
}

impl Schema {
    pub fn generate(engine: Engine, prefix: String, random: &mut Rng) -> Self {
        let tables = (0..TABLES).map(|position| Table {
            name: format!("{prefix}t{position}"),
            unindexed: (random.u32(..8) == 0).then_some(Column::A),
            logs_old_rows: engine == Engine::MariaDb || random.u32(..10) > 0,
            parent: (position == TABLES - 1 && random.bool()).then_some(0),
        });
        Self { engine, tables: tables.collect(), prefix }
    }

    /// The statements that make and fill it.
    pub fn statements(&self, random: &mut Rng) -> Vec<String> {
        let mut statements = Vec::new();
        for table in &self.tables {
            let name = &table.name;
            let width = pick(random, &["SMALLINT", "INT", "BIGINT"]);
            statements.push(format!(
                "CREATE TABLE {name} (id INT PRIMARY KEY, a {width}, b INT, name VARCHAR(9), v INT NOT NULL, noise INT)"
            ));
            let indexed = [Column::A, Column::B, Column::Name].into_iter();
            for column in indexed.filter(|&column| Some(column) != table.unindexed).map(Column::name) {
                statements.push(format!("CREATE INDEX {name}_{column} ON {name} ({column})"));
            }
            if self.engine == Engine::Postgres && table.logs_old_rows {
                statements.push(format!("ALTER TABLE {name} REPLICA IDENTITY FULL"));
            }
            let ids: Vec<_> = (1..=DOMAIN).filter(|_| random.u32(..6) > 0).collect();
            let rows: Vec<_> = ids.into_iter().map(|id| row(id, random)).collect();
            statements.push(format!("INSERT INTO {name} VALUES {}", rows.join(", ")));
            if let Some(parent) = table.parent.map(|parent| &self.tables[parent].name) {
                let action = pick(random, &["CASCADE", "SET NULL"]);
                statements
                    .push(format!("UPDATE {name} SET b = NULL WHERE b NOT IN (SELECT id FROM {parent})"));
                statements.push(format!(
                    "ALTER TABLE {name} ADD FOREIGN KEY (b) REFERENCES {parent} (id) ON DELETE {action} ON UPDATE CASCADE"
                ));
            }
            if self.engine == Engine::Postgres {
                statements.push(format!("ANALYZE {name}"));
            }
        }
        statements
    }

    /// It may break a constraint, or match no row.
    pub fn write(&self, table: usize, random: &mut Rng) -> String {
        let name = &self.tables[table].name;
        let id = random.u32(1..=DOMAIN);
        let change = match random.u32(..16) {
            0 => return format!("DELETE FROM {name} WHERE id = {id}"),
            1..=4 => return format!("INSERT INTO {name} VALUES {}", row(id, random)),
            5 => format!("id = {}", random.u32(1..=DOMAIN)),
            6..=7 => format!("a = {}", reference(random)),
            8..=9 => format!("b = {}", reference(random)),
            10 => format!("a = {}, b = {}", reference(random), reference(random)),
            11 => format!("name = {}", spelling(random)),
            12 => format!("noise = {}", random.u32(..1000)),
            _ => format!("v = {}", random.u32(..1000)),
        };
        let rows = if random.u32(..6) == 0 { format!("id % 8 = {}", id % 8) } else { format!("id = {id}") };
        format!("UPDATE {name} SET {change} WHERE {rows}")
    }

    pub fn contents(&self, session: &mut Session) -> Contents {
        let read = |table: &Table| session.try_sql(&format!("SELECT id, a, b, name, v FROM {}", table.name));
        self.tables
            .iter()
            .map(read)
            .map(|rows| rows.expect("a table is read").into_iter().collect())
            .collect()
    }
}

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn reference(random: &mut Rng) -> String {
    if random.u32(..10) == 0 { "NULL".into() } else { random.u32(1..=DOMAIN).to_string() }
}

fn spelling(random: &mut Rng) -> String {
    format!("'{}{}'", pick(random, &["n", "N"]), random.u32(1..=DOMAIN))
}

fn row(id: u32, random: &mut Rng) -> String {
    format!(
        "({id}, {}, {}, {}, {}, 0)",
        reference(random),
        reference(random),
        spelling(random),
        random.u32(..1000)
    )
}
