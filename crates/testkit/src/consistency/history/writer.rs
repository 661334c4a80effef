//! The rows, their writers, and the record of what has been acknowledged. Each writer has a zone of rows to itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::testbed::Testbed;
use crate::Session;

pub(super) const WRITERS: usize = 4;
/// Of each table, in each zone.
const ROWS: usize = 16;
const LONGEST_PAUSE_MICROS: u64 = 30_000;
/// Writers wait for readers, so that a slow machine is not swamped, but go on slowly while those are held up.
const READS_PER_COMMIT: u64 = 200;
const LONGEST_WAIT_FOR_READERS: Duration = Duration::from_millis(300);

/// A cart shows the version of its order's product. An entry is only ever inserted.
#[derive(Clone)]
pub(super) struct Zone {
    number: usize,
    last_version: u64,
    product_versions: [u64; ROWS],
    order_products: [usize; ROWS],
    cart_orders: [usize; ROWS],
    entries: usize,
}

/// A key, without the prefix of its source's consistency, and the least version that it may give. Nil is 0.
pub(super) struct Floor {
    pub key: String,
    pub version: u64,
}

pub(super) fn schema() -> String {
    let rows = |value: fn(usize) -> usize| {
        Vec::from_iter((0..WRITERS * ROWS).map(|id| format!("({id}, {})", value(id)))).join(", ")
    };
    format!(
        "CREATE TABLE products (id BIGINT PRIMARY KEY, version BIGINT NOT NULL);
        CREATE TABLE orders (id BIGINT PRIMARY KEY, product_id BIGINT NOT NULL);
        CREATE TABLE carts (id BIGINT PRIMARY KEY, order_id BIGINT NOT NULL);
        CREATE TABLE entries (id BIGINT PRIMARY KEY, version BIGINT NOT NULL);
        CREATE INDEX by_product ON orders (product_id);
        CREATE INDEX by_order ON carts (order_id);
        INSERT INTO products VALUES {};
        INSERT INTO orders VALUES {links};
        INSERT INTO carts VALUES {links};",
        rows(|_| 1),
        links = rows(|id| id),
    )
}

impl Zone {
    pub fn new(number: usize) -> Self {
        let links = std::array::from_fn(|row| row);
        Self {
            number,
            last_version: 1,
            product_versions: [1; ROWS],
            order_products: links,
            cart_orders: links,
            entries: 0,
        }
    }

    /// The entries that are yet to come are read too, so that nulls and the gate answer for them.
    pub fn add_floors(&self, floors: &mut Vec<Floor>) {
        for row in 0..ROWS {
            let id = self.id(row);
            floors.push(Floor { key: format!("product:{id}"), version: self.product_versions[row] });
            floors.push(Floor {
                key: format!("cart:{id}"),
                version: self.order_version(self.cart_orders[row]),
            });
        }
        for entry in self.entries.saturating_sub(2)..self.entries + 2 {
            let version = u64::from(entry < self.entries);
            floors.push(Floor { key: format!("entry:{}", self.entry_id(entry)), version });
        }
    }

    fn id(&self, row: usize) -> usize {
        self.number * ROWS + row
    }

    fn entry_id(&self, entry: usize) -> usize {
        entry * WRITERS + self.number
    }

    fn order_version(&self, order: usize) -> u64 {
        self.product_versions[self.order_products[order]]
    }

    /// Makes one change, and gives its statement. A link moves only to a later version.
    fn change(&mut self, random: &mut Rng) -> String {
        let row = random.usize(..ROWS);
        let target = random.usize(..ROWS);
        let id = self.id(row);
        match random.u8(..6) {
            0 => {
                self.entries += 1;
                format!("INSERT INTO entries VALUES ({}, 1)", self.entry_id(self.entries - 1))
            }
            1 | 2 if self.product_versions[target] > self.order_version(row) => {
                self.order_products[row] = target;
                format!("UPDATE orders SET product_id = {} WHERE id = {id}", self.id(target))
            }
            3 | 4 if self.order_version(target) > self.order_version(self.cart_orders[row]) => {
                self.cart_orders[row] = target;
                format!("UPDATE carts SET order_id = {} WHERE id = {id}", self.id(target))
            }
            _ => {
                self.last_version += 1;
                self.product_versions[row] = self.last_version;
                format!("UPDATE products SET version = {} WHERE id = {id}", self.last_version)
            }
        }
    }
}

pub(super) fn write(testbed: &Testbed, number: usize, mut random: Rng, is_over: &AtomicBool) {
    let mut zone = Zone::new(number);
    let mut connected: Option<(String, Session)> = None;
    while !is_over.load(SeqCst) {
        sleep(Duration::from_micros(random.u64(..LONGEST_PAUSE_MICROS)));
        wait_for_readers(testbed);
        // Held through the commit, so that a switchover leaves no outcome in doubt.
        let url = testbed.written_url.read();
        connected.take_if(|(known, _)| *known != *url);
        let connect = || (url.clone(), Session::connect(&url).expect("a writer connects"));
        let (_, session) = connected.get_or_insert_with(connect);
        let statement = zone.change(&mut random);
        session.try_sql(&statement).unwrap_or_else(|error| panic!("{statement} failed: {error}"));
        testbed.acknowledged[number].lock().clone_from(&zone);
        testbed.tally.lock().commits += 1;
    }
}

fn wait_for_readers(testbed: &Testbed) {
    let began = Instant::now();
    let is_ahead = || {
        let tally = testbed.tally.lock();
        tally.commits * READS_PER_COMMIT > tally.reads()
    };
    while is_ahead() && began.elapsed() < LONGEST_WAIT_FOR_READERS {
        sleep(Duration::from_millis(5));
    }
}
