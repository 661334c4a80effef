//! Random SELECTs, built outwards from the table that has the key.
//!
//! Some of their parts look as if they tied a table to the key, and do not.

use fastrand::Rng;

use super::reach::{Anchor, Reading, Ways, anchor};
use super::schema::{Column, Schema, pick};
use crate::Engine;

/// The most tables in a query, give or take those of one construct.
const READINGS: usize = 6;

/// An item of a FROM clause. Like a table, it has the columns of [`Column`] and `v`.
#[derive(Clone)]
pub(super) struct Item {
    pub alias: String,
    /// The readings that its rows come from.
    readings: Vec<Reading>,
    /// The one column that is not an aggregate, if it is grouped.
    grouped_by: Option<Column>,
    /// Whether its `id` cannot be NULL.
    has_id: bool,
}

/// A FROM clause and its WHERE.
pub(super) struct Block {
    pub from: String,
    pub conditions: Vec<String>,
    /// The first is the one that the block's anchor applies to.
    pub items: Vec<Item>,
}

impl Block {
    pub fn root(&self, column: Column) -> String {
        format!("{}.{}", self.items[0].alias, column.name())
    }

    /// An expression that depends on each item's `v`.
    pub fn total(&self) -> String {
        self.items.iter().map(|item| format!("coalesce({}.v, 7)", item.alias)).collect::<Vec<_>>().join(" + ")
    }

    pub fn clauses(&self) -> String {
        let filter = if self.conditions.is_empty() { "" } else { " WHERE " };
        format!("FROM {}{filter}{}", self.from, self.conditions.join(" AND "))
    }
}

pub(super) struct Generator<'a> {
    pub schema: &'a Schema,
    pub random: &'a mut Rng,
    /// Makes the names of its views unique.
    pub name: String,
    pub readings: Vec<Reading>,
    pub views: Vec<String>,
    pub common_tables: Vec<String>,
    /// Whether a view is being built, which cannot use the query's common table expressions.
    pub is_in_view: bool,
    pub has_union: bool,
    pub aliases: usize,
}

impl<'a> Generator<'a> {
    pub fn new(schema: &'a Schema, name: String, random: &'a mut Rng) -> Self {
        Self {
            schema,
            random,
            name,
            readings: Vec::new(),
            views: Vec::new(),
            common_tables: Vec::new(),
            is_in_view: false,
            has_union: false,
            aliases: 0,
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    pub fn integer_column(&mut self) -> Column {
        pick(self.random, &Column::INTEGERS)
    }

    pub fn has_room(&self) -> bool {
        self.readings.len() < READINGS
    }

    fn alias(&mut self, stem: &str) -> String {
        self.aliases += 1;
        format!("{stem}_{}", self.aliases)
    }

    /// A block of one table. Its alias holds the table's name, since MySQL's EXPLAIN shows only aliases.
    pub fn table(&mut self, anchor: Anchor) -> Block {
        let reading = Reading { table: self.random.usize(..self.schema.tables.len()), anchor };
        let name = &self.schema.tables[reading.table].name;
        let alias = self.alias(name);
        self.readings.push(reading.clone());
        let from = format!("{name} {alias}");
        let item = Item { alias, readings: vec![reading], grouped_by: None, has_id: true };
        Block { from, conditions: Vec::new(), items: vec![item] }
    }

    /// A block of one item, whose `link` the caller compares with a value that has these ways.
    pub fn item(&mut self, link: Column, ways: Ways) -> Block {
        if !self.has_room() || !self.one_in(3) {
            return self.table(anchor(link, ways));
        }
        let place = self.random.u32(..3);
        let was_in_view = self.is_in_view;
        self.is_in_view |= place == 0;
        let (sql, mut item) = self.inner_query(link, ways);
        self.is_in_view = was_in_view;
        let name = self.alias(&format!("{}{}", self.schema.prefix, self.name));
        let relation = match place {
            0 => {
                self.views.push(format!("CREATE VIEW {name} AS {sql}"));
                name
            }
            1 if !self.is_in_view => {
                self.common_tables.push(format!("{name} AS ({sql})"));
                name
            }
            _ => format!("({sql})"),
        };
        item.alias = self.alias("d");
        item.has_id = false;
        Block { from: format!("{relation} {}", item.alias), conditions: Vec::new(), items: vec![item] }
    }

    fn inner_query(&mut self, link: Column, ways: Ways) -> (String, Item) {
        let shape = self.random.u32(..9);
        let is_opaque = shape >= 7;
        let block = self.block(link, ways.clone().filter(|_| !is_opaque));
        let mut item = block.items[0].clone();
        let [id, a, b, name] =
            [Column::Id, Column::A, Column::B, Column::Name].map(|column| block.root(column));
        let columns = format!("{id}, {a}, {b}, {name}");
        let (total, clauses) = (block.total(), block.clauses());
        let other = block.root(if link == Column::A { Column::B } else { Column::A });
        let sql = match shape {
            2 if link != Column::Name => {
                item.grouped_by = Some(link);
                let output = |column: Column| match block.root(column) {
                    own if column == link => own,
                    own => format!("min({own}) + 0 AS {}", column.name()),
                };
                let outputs = Column::INTEGERS.map(output).join(", ");
                let name = format!("min(lower({name})) AS name");
                format!("SELECT {outputs}, {name}, sum({total}) AS v {clauses} GROUP BY {}", block.root(link))
            }
            3 => format!(
                "SELECT {columns}, sum({total}) OVER (PARTITION BY {}) AS v {clauses}",
                block.root(link)
            ),
            4 if link != Column::Name => format!("SELECT DISTINCT {columns}, ({total}) % 5 AS v {clauses}"),
            5 | 6 if !self.has_union => {
                self.has_union = true;
                let second = self.table(anchor(link, ways));
                item.readings.extend(second.items[0].readings.clone());
                let operator = pick(self.random, &["UNION ALL", "UNION"]);
                let second = format!("SELECT id, a, b, name, v {}", second.clauses());
                format!("SELECT {columns}, {total} AS v {clauses} {operator} {second}")
            }
            7 => format!("SELECT {columns}, {total} AS v {clauses} ORDER BY 5, 1, 2, 3 LIMIT 20"),
            8 => format!("SELECT {columns}, sum({total}) OVER (PARTITION BY {other}) AS v {clauses}"),
            _ => format!("SELECT {columns}, {total} AS v {clauses}"),
        };
        (sql, item)
    }

    /// A column of the block, and the ways from a value that equals it.
    pub fn link(&mut self, block: &Block) -> (String, Ways) {
        let item = &block.items[self.random.usize(..block.items.len())];
        let column = self.integer_column();
        (format!("{}.{}", item.alias, column.name()), self.ways_from(item, column))
    }

    pub fn ways_from(&self, item: &Item, column: Column) -> Ways {
        if item.grouped_by.is_some_and(|grouped| grouped != column) {
            return None;
        }
        let each: Option<Vec<_>> =
            item.readings.iter().map(|reading| reading.ways_from(column, self.schema)).collect();
        Some(each?.concat())
    }

    /// A block whose root's `link` the caller compares with a value that has these ways.
    pub fn block(&mut self, link: Column, ways: Ways) -> Block {
        let mut block = self.item(link, ways);
        self.extend(&mut block);
        block
    }

    pub fn extend(&mut self, block: &mut Block) {
        while self.has_room() && self.random.bool() {
            self.join(block);
        }
        if self.one_in(4) {
            block.conditions.push(format!("{}.v % 4 <> 0", block.items[0].alias));
        }
        if self.has_room() && self.one_in(3) {
            let condition = self.subquery_condition(block);
            let loosened = format!("({condition} OR {}.v % 3 = 0)", block.items[0].alias);
            block.conditions.push(if self.one_in(4) { loosened } else { condition });
        }
    }

    fn join(&mut self, block: &mut Block) {
        let (parent, ways) = self.link(block);
        let column = self.integer_column();
        let shape = self.random.u32(..16);
        let child = self.item(column, ways.filter(|_| shape != 0));
        let on = format!("{} = {parent}", child.root(column));
        let (left, right) = (&block.from, &child.from);
        block.from = match shape {
            0 => format!("{left} LEFT JOIN {right} ON {on} + 1"),
            1 if block.items.len() == 1 => format!("{right} RIGHT JOIN {left} ON {on}"),
            2 => format!("{left} LEFT JOIN {right} ON {on} AND {}.v % 2 = 0", child.items[0].alias),
            3..=4 => {
                block.conditions.push(on);
                format!("{left} CROSS JOIN {right}")
            }
            5..=9 => format!("{left} JOIN {right} ON {on}"),
            _ => format!("{left} LEFT JOIN {right} ON {on}"),
        };
        block.items.extend(child.items.into_iter().map(|item| Item { has_id: false, ..item }));
    }

    pub fn subquery_condition(&mut self, outer: &Block) -> String {
        let (parent, ways) = self.link(outer);
        let column = self.integer_column();
        match self.random.u32(..8) {
            0 if outer.items[0].has_id => {
                let inner = self.table(anchor(Column::Id, self.ways_from(&outer.items[0], Column::Id)));
                format!("{} NOT IN (SELECT id {} WHERE v % 3 = 0)", outer.root(Column::Id), inner.clauses())
            }
            // One NULL in the subquery changes the answer for every row.
            1 => format!("{parent} NOT IN (SELECT a {} WHERE v % 8 = 0)", self.table(None).clauses()),
            2..=3 => {
                let inner = self.block(column, ways);
                format!("{parent} IN (SELECT {} {})", inner.root(column), inner.clauses())
            }
            shape => {
                let mut inner = self.block(column, ways);
                inner.conditions.push(format!("{} = {parent}", inner.root(column)));
                format!("{}EXISTS (SELECT 1 {})", if shape < 6 { "NOT " } else { "" }, inner.clauses())
            }
        }
    }

    /// A number from a subquery, which may join the block as LATERAL.
    pub fn scalar(&mut self, outer: &mut Block) -> String {
        if self.one_in(8) {
            return format!("(SELECT max(v) {})", self.table(None).clauses());
        }
        let (parent, ways) = self.link(outer);
        let column = self.integer_column();
        let mut inner = self.block(column, ways);
        inner.conditions.push(format!("{} = {parent}", inner.root(column)));
        let (total, clauses) = (inner.total(), inner.clauses());
        match self.random.u32(..3) {
            0 if self.schema.engine == Engine::Postgres => {
                let alias = self.alias("l");
                let query = format!("SELECT {total} AS v {clauses} ORDER BY 1 LIMIT 1");
                outer.from += &format!(" LEFT JOIN LATERAL ({query}) {alias} ON true");
                format!("{alias}.v")
            }
            1 => format!("(SELECT {total} {clauses} ORDER BY 1 LIMIT 1)"),
            _ => format!("(SELECT sum({total}) {clauses})"),
        }
    }
}
