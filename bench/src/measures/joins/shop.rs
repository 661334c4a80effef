//! A page that joins six tables, and a schedule of reads and writes with the misses that it cannot avoid.

use std::collections::BTreeSet;

use fastrand::Rng;
use tidewall_testkit::Database;

use crate::keys::{YCSB_SKEW, zipf};

pub const PAGES: usize = 10_000;
pub const READS_A_SECOND: usize = 2000;
pub const WRITES_A_SECOND: usize = 100;
/// Products below this id are changed only by the probe of freshness.
pub const PROBED_PRODUCTS: usize = 500;

const ORDERS: usize = 3 * PAGES;
const LINES: usize = 2 * ORDERS;
const PRODUCTS: usize = 20_000;
const SELLERS: usize = 4000;
/// The oracle runs this long before the schedule begins, so that both start in the steady state.
const LEAD_IN_SECONDS: usize = 300;

pub const QUERY: &str = "SELECT u.note AS customer, a.note AS address, o.note AS status, l.note AS line, \
    p.note AS product, s.note AS seller \
    FROM users u JOIN addresses a ON a.id = u.address_id JOIN orders o ON o.user_id = u.id \
    JOIN order_lines l ON l.order_id = o.id JOIN products p ON p.id = l.product_id \
    JOIN sellers s ON s.id = p.seller_id WHERE u.id = {id} ORDER BY l.id";

/// Each row has an id, its links, and a note that the page shows.
struct Table {
    name: &'static str,
    /// Each column, with its value in each row.
    links: Vec<(&'static str, Vec<usize>)>,
    /// For each row, the pages that show it.
    pages: Vec<BTreeSet<usize>>,
}

pub struct Shop {
    tables: [Table; 6],
}

#[derive(Clone, Copy)]
pub struct Write {
    table: usize,
    row: usize,
}

pub struct Schedule {
    /// The pages that are cached when it begins.
    pub cached: Vec<usize>,
    pub reads: Vec<usize>,
    pub writes: Vec<Write>,
    /// Those of a cache that drops exactly the pages whose value changed, at once.
    pub oracle_misses: usize,
}

impl Shop {
    pub fn new(random: &mut Rng) -> Self {
        let users = Vec::from_iter((0..ORDERS).map(|order| order % PAGES));
        let orders = Vec::from_iter((0..LINES).map(|line| line % ORDERS));
        let mut products = Vec::from_iter((0..LINES).map(|line| line % PRODUCTS));
        random.shuffle(&mut products);
        let sellers = Vec::from_iter((0..PRODUCTS).map(|product| product % SELLERS));
        let pages_of = |rows: usize, row_of_line: &dyn Fn(usize) -> usize| {
            let mut pages = vec![BTreeSet::new(); rows];
            for line in 0..LINES {
                pages[row_of_line(line)].insert(users[orders[line]]);
            }
            pages
        };
        let table = |name, links, pages| Table { name, links, pages };
        let own_pages = pages_of(PAGES, &|line| users[orders[line]]);
        let line_links = vec![("order_id", orders.clone()), ("product_id", products.clone())];
        Self {
            tables: [
                table(
                    "products",
                    vec![("seller_id", sellers.clone())],
                    pages_of(PRODUCTS, &|line| products[line]),
                ),
                table("users", vec![("address_id", Vec::from_iter(0..PAGES))], own_pages.clone()),
                table("addresses", Vec::new(), own_pages),
                table("orders", vec![("user_id", users.clone())], pages_of(ORDERS, &|line| orders[line])),
                table("order_lines", line_links, pages_of(LINES, &|line| line)),
                table("sellers", Vec::new(), pages_of(SELLERS, &|line| sellers[products[line]])),
            ],
        }
    }

    pub fn create(&self, database: &Database) {
        for Table { name, links, pages } in &self.tables {
            let columns: String =
                links.iter().map(|(column, _)| format!(", {column} INT NOT NULL")).collect();
            let row = |id: usize| {
                let links: String = links.iter().map(|(_, values)| format!(", {}", values[id])).collect();
                format!("({id}, 'first'{links})")
            };
            let mut sql = format!(
                "CREATE TABLE {name} (id INT PRIMARY KEY, note VARCHAR(20) NOT NULL{columns}); INSERT INTO {name} VALUES {};",
                Vec::from_iter((0..pages.len()).map(row)).join(","),
            );
            sql.extend(
                links.iter().map(|(column, _)| format!("CREATE INDEX {name}_{column} ON {name} ({column});")),
            );
            database.sql(
                &(sql
                    + &match database {
                        Database::MariaDb(_) => format!("ANALYZE TABLE {name}"),
                        Database::Postgres(_) => {
                            format!("ALTER TABLE {name} REPLICA IDENTITY FULL; VACUUM ANALYZE {name}")
                        }
                    }),
            );
        }
    }

    /// A page that shows the product.
    pub fn page_with(&self, product: usize) -> usize {
        *self.tables[0].pages[product].first().expect("every product was ordered")
    }

    /// The pages whose value the write changes.
    pub fn pages_changed_by(&self, write: Write) -> impl Iterator<Item = usize> {
        self.tables[write.table].pages[write.row].iter().copied()
    }

    /// `note` must be new, so that every page with the row changes.
    pub fn statement(&self, write: Write, note: &str) -> String {
        format!("UPDATE {} SET note = '{note}' WHERE id = {}", self.tables[write.table].name, write.row)
    }

    /// Each write goes to a random row of a random table.
    pub fn schedule(&self, seconds: usize, random: &mut Rng) -> Schedule {
        let mut pages = zipf(PAGES as u64, YCSB_SKEW, random.u64(..)).map(|page| page as usize);
        let mut is_cached = vec![true; PAGES];
        let mut run = |seconds: usize| {
            let cached = (0..PAGES).filter(|&page| is_cached[page]).collect();
            let mut schedule = Schedule { cached, reads: Vec::new(), writes: Vec::new(), oracle_misses: 0 };
            for _ in 0..seconds * WRITES_A_SECOND {
                let table = random.usize(..self.tables.len());
                let first = if table == 0 { PROBED_PRODUCTS } else { 0 };
                let row = random.usize(first..self.tables[table].pages.len());
                schedule.writes.push(Write { table, row });
                for &page in &self.tables[table].pages[row] {
                    is_cached[page] = false;
                }
                for page in pages.by_ref().take(READS_A_SECOND / WRITES_A_SECOND) {
                    schedule.reads.push(page);
                    schedule.oracle_misses += usize::from(!std::mem::replace(&mut is_cached[page], true));
                }
            }
            schedule
        };
        run(LEAD_IN_SECONDS);
        run(seconds)
    }
}
