//! A source over a random query: its keys, its settings, and the SQL that gives each key's truth.

use fastrand::Rng;

use super::generator::{Block, Generator};
use super::reach::{Reading, Ways, anchor};
use super::schema::{Column, DOMAIN, Schema, pick};

/// What a key holds besides the number that rows are matched by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyShape {
    Number,
    /// A number and an offset.
    Page,
    /// A name in either case.
    Name,
}

pub(super) struct Key {
    pub name: String,
    pub number: u32,
    /// The query with this key's values.
    pub sql: String,
}

pub(super) struct Source {
    pub name: String,
    pub pattern: String,
    pub sql: String,
    pub keys: Vec<Key>,
    pub readings: Vec<Reading>,
    /// The statements that make its views.
    pub views: Vec<String>,
    /// Whether its keys are invalidated in groups, which may share a stamp by chance.
    pub has_groups: bool,
    pub is_table: bool,
    pub settings: String,
}

fn is_key() -> Ways {
    Some(vec![Vec::new()])
}

impl Source {
    pub fn generate(schema: &Schema, name: String, random: &mut Rng) -> Self {
        let mut generator = Generator::new(schema, name.clone(), random);
        let shape = match generator.random.u32(..8) {
            0 => KeyShape::Page,
            1 => KeyShape::Name,
            _ => KeyShape::Number,
        };
        let is_table = shape == KeyShape::Number && generator.one_in(8);
        let (sql, settings) =
            if is_table { table_source(&mut generator) } else { query_source(&mut generator, shape) };
        let (pattern, variants): (_, &[_]) = match shape {
            KeyShape::Number if is_table => ("{id:int}", &[""]),
            KeyShape::Number => ("{k:int}", &[""]),
            KeyShape::Page => ("{k:int}:{skip:int}", &["0", "1"]),
            KeyShape::Name => ("{k}", &["n", "N"]),
        };
        let key = |number: u32, variant: &str| {
            let (text, literal) = match shape {
                KeyShape::Number => (number.to_string(), number.to_string()),
                KeyShape::Page => (format!("{number}:{variant}"), number.to_string()),
                KeyShape::Name => (format!("{variant}{number}"), format!("'{variant}{number}'")),
            };
            let sql = sql.replace("{k}", &literal).replace("{skip}", variant);
            Key { name: format!("{name}:{text}"), number, sql }
        };
        let keys =
            variants.iter().flat_map(|variant| (1..=DOMAIN).map(|number| key(number, variant))).collect();
        let pattern = format!("{name}:{pattern}");
        let settings = format!("key = '{pattern}'\n{settings}");
        let Generator { readings, views, .. } = generator;
        Self {
            name,
            pattern,
            sql,
            keys,
            readings,
            views,
            has_groups: shape != KeyShape::Number,
            is_table,
            settings,
        }
    }

    pub fn describe(&self) -> String {
        self.views.iter().chain([&self.sql]).cloned().collect::<Vec<_>>().join("; ")
    }
}

/// A table with a `where`.
fn table_source(generator: &mut Generator) -> (String, String) {
    // A `where` has no place for WITH.
    generator.is_in_view = true;
    let mut block = generator.table(anchor(Column::Id, is_key()));
    let table = generator.schema.tables[generator.readings[0].table].name.clone();
    block.items[0].alias = table.clone();
    let condition = generator.subquery_condition(&block);
    let bloom = generator.random.bool();
    (
        format!("SELECT v FROM {table} WHERE id = {{k}} AND {condition}"),
        format!("table = '{table}'\ncolumns = ['v']\nwhere = '''{condition}'''\nbloom = {bloom}"),
    )
}

fn query_source(generator: &mut Generator, shape: KeyShape) -> (String, String) {
    let (mut block, is_listable) = keyed_block(generator, shape);
    let has_scalar = generator.has_room() && generator.one_in(3);
    let scalar = if has_scalar { generator.scalar(&mut block) } else { "0".into() };
    let (total, clauses) = (block.total(), block.clauses());
    let id = block.root(Column::Id);
    let form = generator.random.u32(..8);
    let mut sql = match form {
        0 => format!("SELECT count(*) AS x, sum({total}) AS y, sum({scalar}) AS z {clauses}"),
        1 => format!("SELECT {id} AS x, sum({total}) AS y, max({scalar}) AS z {clauses} GROUP BY {id}"),
        _ => format!("SELECT {id} AS x, {total} AS y, {scalar} AS z {clauses}"),
    };
    let has_branch = generator.has_room() && generator.one_in(6);
    if has_branch {
        let (second, _) = keyed_block(generator, shape);
        sql +=
            &format!(" UNION SELECT {}, {}, 0 {}", second.root(Column::B), second.total(), second.clauses());
    }
    sql += " ORDER BY 1, 2, 3";
    if shape == KeyShape::Page {
        sql += " LIMIT 1 OFFSET {skip}";
    }
    if !generator.common_tables.is_empty() {
        sql = format!("WITH {} {sql}", generator.common_tables.join(", "));
    }
    let bloom = is_listable && form != 0 && !has_branch && shape == KeyShape::Number;
    let settings = format!("query = '''{sql}'''\nformat = 'json-rows'\nbloom = {bloom}");
    (sql, settings)
}

/// A block with a condition on the key, and whether one plain table drives it.
fn keyed_block(generator: &mut Generator, shape: KeyShape) -> (Block, bool) {
    if shape == KeyShape::Name {
        let mut block = generator.table(anchor(Column::Name, is_key()));
        generator.extend(&mut block);
        let condition = pick(generator.random, &["{name} = {k}", "lower({name}) = lower({k})"]);
        block.conditions.push(condition.replace("{name}", &block.root(Column::Name)));
        return (block, false);
    }
    let column = generator.integer_column();
    let form = generator.random.u32(..12);
    let mut block = match form {
        0 => {
            let mut block = generator.table(Some(vec![(Column::A, Vec::new()), (Column::B, Vec::new())]));
            block.conditions.push(format!(
                "({} = {{k}} OR {} = {{k}})",
                block.root(Column::A),
                block.root(Column::B)
            ));
            block
        }
        1..=4 => keyed_through_other(generator, column, form),
        _ => {
            let is_plain = form < 8;
            let mut block = if is_plain {
                generator.table(anchor(column, is_key()))
            } else {
                generator.item(column, is_key())
            };
            block.conditions.push(format!("{} = {{k}}", block.root(column)));
            block
        }
    };
    generator.extend(&mut block);
    (block, (5..8).contains(&form))
}

/// The key's condition is on a table in a subquery or on the optional side of a join.
fn keyed_through_other(generator: &mut Generator, column: Column, form: u32) -> Block {
    let keyed = generator.table(anchor(column, is_key()));
    let condition = format!("{} = {{k}}", keyed.root(column));
    let theirs = generator.integer_column();
    let own = generator.integer_column();
    // The ON of an outer join does not limit the preserved side.
    let ways = generator.ways_from(&keyed.items[0], theirs).filter(|_| form != 4);
    let mut block = generator.table(anchor(own, ways));
    let (own, theirs) = (block.root(own), keyed.root(theirs));
    match form {
        1 => {
            block.conditions.push(format!("{own} IN (SELECT {theirs} FROM {} WHERE {condition})", keyed.from))
        }
        2 => {
            let filter = format!("{theirs} = {own} AND {condition}");
            block.conditions.push(format!("EXISTS (SELECT 1 FROM {} WHERE {filter})", keyed.from));
        }
        3 => {
            block.from += &format!(" LEFT JOIN {} ON {theirs} = {own}", keyed.from);
            block.conditions.push(condition);
            block.items.extend(keyed.items);
        }
        _ => {
            block.from += &format!(" LEFT JOIN {} ON {theirs} = {own} AND {condition}", keyed.from);
            block.conditions.push(format!("{}.v % 4 = 0 AND {theirs} IS NULL", block.items[0].alias));
        }
    }
    block
}
