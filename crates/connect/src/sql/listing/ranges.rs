//! The statements that list keys a range at a time.
//!
//! One statement finds a **bound**: the key that comes so many rows after the last bound. Another lists the keys above
//! the last bound and up to this one. The first page has no lower bound and the last no upper one. Any key is either
//! up to a bound or above it, so some page lists it, whatever the bounds are. They may thus come from a table under a
//! view, be spelled inexactly, or fall among keys that a collation finds equal. A row that changes meanwhile stays in
//! its page as long as it keeps its key.

use std::sync::Arc;

use super::scan::Prepared;
use crate::sql::loader::PlanOf;
use crate::sql::{
    Catalog, Cell, Driver, Fault, Outline, Plan, RowSink, Session, Syntax, TableName, Template,
};

/// Each statement is planned once with these, which are then replaced for each page.
const RANGE: &str = "'tidewall range' <> ''";
const OFFSET: &str = "OFFSET 1234567891";

/// What paging needs of a query's plan.
pub(crate) trait PagedLayout: Clone {
    /// Whether an index is searched for `(a, b) > (1, 2)`.
    const COMPARES_ROWS: bool;

    fn sql_mut(&mut self) -> Option<&mut String>;

    /// Text that is the same for columns of one type. `None` if the column's values cannot be bounds.
    fn order_of(&self, column: usize) -> Option<String>;

    /// SQL for a value of the column, such that any other is either greater or not. No byte of the value may be read
    /// as SQL.
    fn literal(&self, column: usize, cell: &Cell) -> Option<String>;
}

/// A literal for each column.
pub(super) type Bound = Vec<String>;

/// Where bounds are looked for.
#[derive(Clone, Copy)]
pub(super) enum BoundsFrom {
    /// The table that has the key's index. A page then reads so many rows, however few pass the listing's conditions.
    Table,
    Listing,
}

pub(super) struct Ranges<D: Driver> {
    bounds: Statement<D>,
    pages: Statement<D>,
    /// The relations that are read, each with its [column types](Catalog::column_types) at the start.
    relations: Vec<(TableName, String)>,
}

struct Statement<D: Driver> {
    plan: PlanOf<D>,
    /// Those that are compared with bounds, quoted.
    columns: Vec<String>,
}

impl<D: Driver> Ranges<D> {
    /// `None` if the keys have no order to page by.
    pub async fn plan(
        session: &mut D::Session,
        listing: &Prepared<D>,
        from: BoundsFrom,
    ) -> Result<Option<Self>, Fault> {
        let Prepared { query, plan, positions, index } = listing;
        let is_ordered = |position: &usize| plan.layout.order_of(*position).is_some();
        let indexed: Vec<_> = index
            .iter()
            .flat_map(|index| &index.columns)
            .take_while(|(_, position)| is_ordered(position))
            .collect();
        let positions: Vec<_> = match indexed.len() {
            0 => positions.iter().copied().filter(is_ordered).collect(),
            _ => indexed.iter().map(|(_, position)| *position).collect(),
        };
        let listed = format!("({}) AS listed", unordered(&query.sql, D::SYNTAX));
        let columns: Vec<_> =
            positions.iter().map(|&position| D::SYNTAX.quote(&plan.columns[position].name)).collect();
        let (searched, searched_columns) = match (from, index) {
            (BoundsFrom::Table, Some(index)) => (
                index.table.quoted(D::SYNTAX),
                indexed.iter().map(|(name, _)| D::SYNTAX.quote(name)).collect(),
            ),
            _ => (listed.clone(), columns.clone()),
        };
        if searched_columns.is_empty() {
            return Ok(None);
        }

        let mut relations = Vec::new();
        for table in &query.tables {
            relations.push((table.name.clone(), session.column_types(&table.name).await?));
        }
        let list = searched_columns.join(", ");
        let present =
            searched_columns.iter().map(|column| format!("{column} IS NOT NULL AND ")).collect::<String>();
        let sql =
            format!("SELECT {list} FROM {searched} WHERE {present}{RANGE} ORDER BY {list} LIMIT 1 {OFFSET}");
        let bounds = session.plan_query(&Template { sql, ..query.clone() }).await?;
        let sql = format!("SELECT * FROM {listed} WHERE {RANGE}");
        let pages = session.plan_query(&Template { sql, ..query.clone() }).await?;

        // A value of another type might be neither greater than a key nor not.
        let has_own_type = |(nth, &position): (usize, &usize)| {
            bounds.layout.order_of(nth) == pages.layout.order_of(position)
        };
        let is_usable =
            pages.columns.len() == plan.columns.len() && positions.iter().enumerate().all(has_own_type);
        Ok(is_usable.then(|| Self {
            bounds: Statement { plan: Arc::new(bounds), columns: searched_columns },
            pages: Statement { plan: Arc::new(pages), columns },
            relations,
        }))
    }

    /// The statement for the key that comes `rows` rows after `after`. Its sink is a [`BoundReader`].
    pub fn next_bound(&self, after: Option<&Bound>, rows: u64) -> PlanOf<D> {
        self.bounds.filled(after, None, rows - 1)
    }

    pub fn page(&self, after: Option<&Bound>, up_to: Option<&Bound>) -> PlanOf<D> {
        self.pages.filled(after, up_to, 0)
    }

    /// Fails if keys may have been put in another order since the first page.
    pub async fn verify_order(&self, session: &mut D::Session) -> Result<(), Fault> {
        for (name, types) in &self.relations {
            if session.column_types(name).await? != *types {
                return Err(Fault::Stale);
            }
        }
        Ok(())
    }
}

impl<D: Driver> Statement<D> {
    fn filled(&self, after: Option<&Bound>, up_to: Option<&Bound>, offset: u64) -> PlanOf<D> {
        let compares_rows = <D::Session as Session>::Layout::COMPARES_ROWS;
        let range = range(&self.columns, after, up_to, compares_rows);
        let mut plan = Plan::clone(&self.plan);
        let sql = plan.layout.sql_mut().expect("it is a query's plan");
        // The range goes in last, since a key may hold any text.
        *sql = sql.replace(OFFSET, &format!("OFFSET {offset}")).replace(RANGE, &range);
        Arc::new(plan)
    }
}

/// The query without its ORDER BY, for which each page would sort every row.
fn unordered(sql: &str, syntax: &Syntax) -> String {
    let sql = Outline::parse(sql, syntax).expect("a template's SQL has been parsed before");
    let find = |first, second| sql.level(0).find(|&at| sql.is(at, &[first]) && sql.is(at + 1, &[second]));
    // Under DISTINCT ON the order decides which rows there are.
    let order = find("ORDER", "BY").filter(|_| find("DISTINCT", "ON").is_none());
    sql.replace(order.map(|order| (sql.clause(order), String::new())))
}

fn range(columns: &[String], after: Option<&Bound>, up_to: Option<&Bound>, compares_rows: bool) -> String {
    let mut conditions = vec!["1 = 1".to_owned()];
    // Without this, PostgreSQL would read the index on to the last row that has the same first column.
    let mut shared = 0;
    if let Some((after, up_to)) = after.zip(up_to) {
        while shared + 1 < columns.len() && after[shared] == up_to[shared] {
            conditions.push(format!("{} = {}", columns[shared], after[shared]));
            shared += 1;
        }
    }
    let columns = &columns[shared..];
    for (bound, strict, last) in [(after, ">", ">"), (up_to, "<", "<=")] {
        let Some(bound) = bound.map(|bound| &bound[shared..]) else { continue };
        if compares_rows {
            conditions.push(format!("({}) {last} ({})", columns.join(", "), bound.join(", ")));
            continue;
        }
        let mut pairs = columns.iter().zip(bound).rev();
        let innermost =
            pairs.next().map(|(column, value)| format!("{column} {last} {value}")).unwrap_or_default();
        conditions.push(pairs.fold(innermost, |inner, (column, value)| {
            format!("({column} {strict} {value} OR {column} = {value} AND {inner})")
        }));
    }
    conditions.join(" AND ")
}

/// Takes the row of a bound.
pub(super) struct BoundReader<D: Driver> {
    pub plan: PlanOf<D>,
    pub found: Found,
}

pub(super) enum Found {
    /// Fewer rows are left.
    Nothing,
    Bound(Bound),
    /// A key that has no literal.
    Unusable,
}

impl<D: Driver> RowSink for BoundReader<D> {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let literals = row.iter().enumerate().map(|(column, cell)| self.plan.layout.literal(column, cell));
        self.found = literals.collect::<Option<_>>().map_or(Found::Unusable, Found::Bound);
        Ok(())
    }
}
