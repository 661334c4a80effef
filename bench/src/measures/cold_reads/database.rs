//! The tables that are read, and an application's pool of connections to it.

use std::sync::Mutex;

use anyhow::Result;
use mysql_async::prelude::Queryable;
use tidewall_testkit::{Database, Engine, MariaDb, Postgres};
use tokio::sync::Semaphore;
use tokio_postgres::NoTls;
use tokio_postgres::types::ToSql;

use super::{CONNECTIONS, KEYS_AT_A_TIME};
use crate::load::{FIRST_ID, VALUE};

pub const ROWS: u64 = 400_000;
pub const USERS: u64 = 60_000;
const ORDERS_OF_A_USER: u64 = 3;
const PRODUCTS: u64 = 5_000;
const CATEGORIES: u64 = 50;
pub const JOIN: &str = "SELECT o.id, p.name, c.name AS category FROM orders o JOIN products p ON p.id = o.product_id \
                        LEFT JOIN categories c ON c.id = p.category_id WHERE o.user_id = {id} ORDER BY o.id";

/// Starts a database whose tables fit in its memory.
pub fn start(engine: Engine) -> Database {
    let database = match engine {
        Engine::MariaDb => Database::MariaDb(MariaDb::start()),
        // Counting statements would tax the side that sends more of them.
        Engine::Postgres => {
            Database::Postgres(Postgres::start_with(&["pg_stat_statements.track=none"], None))
        }
    };
    let numbers = |first: u64, count: u64| match engine {
        Engine::MariaDb => format!("seq_{first}_to_{}", first + count - 1),
        Engine::Postgres => format!("generate_series({first}, {}) AS seq", first + count - 1),
    };
    let len = VALUE.len();
    database.sql(&format!(
        "CREATE TABLE items (id BIGINT PRIMARY KEY, value VARCHAR(100) NOT NULL);
         INSERT INTO items SELECT seq, LPAD(CONCAT(seq), {len}, 'v') FROM {};
         CREATE TABLE categories (id BIGINT PRIMARY KEY, name VARCHAR(20) NOT NULL);
         INSERT INTO categories SELECT seq, CONCAT('c', seq) FROM {};
         CREATE TABLE products (id BIGINT PRIMARY KEY, name VARCHAR(20) NOT NULL, category_id BIGINT);
         INSERT INTO products SELECT seq, CONCAT('p', seq), seq % {CATEGORIES} FROM {};
         CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, product_id BIGINT NOT NULL);
         INSERT INTO orders SELECT seq, {FIRST_ID} + seq % {USERS}, seq % {} FROM {};
         CREATE INDEX orders_of_user ON orders (user_id)",
        numbers(FIRST_ID, ROWS),
        numbers(0, CATEGORIES),
        numbers(0, PRODUCTS),
        PRODUCTS - 1,
        numbers(0, USERS * ORDERS_OF_A_USER),
    ));
    database.sql(match engine {
        Engine::MariaDb => "ANALYZE TABLE items, categories, products, orders",
        Engine::Postgres => "VACUUM ANALYZE",
    });
    database
}

/// Has the database count the statements of new connections.
pub fn count_statements(database: &Database) {
    if let Database::Postgres(server) = database {
        server.sql("ALTER ROLE app SET pg_stat_statements.track = 'top'");
    }
}

/// Whether this is the value of that row.
pub fn is_item(id: i64, value: &str) -> bool {
    value.len() == VALUE.len() && value.trim_start_matches('v').parse() == Ok(id)
}

/// Whether this is what [`JOIN`] gives for that user.
pub fn is_purchases(user: i64, value: &str) -> bool {
    let order = |nth: u64| {
        let id = user.cast_unsigned() - FIRST_ID + nth * USERS;
        let product = id % (PRODUCTS - 1);
        (id.cast_signed(), format!("p{product}"), format!("c{}", product % CATEGORIES))
    };
    value == purchases_json((0..ORDERS_OF_A_USER).map(order))
}

fn purchases_json(orders: impl IntoIterator<Item = (i64, String, String)>) -> String {
    let object = |(id, name, category)| format!(r#"{{"id":{id},"name":"{name}","category":"{category}"}}"#);
    format!("[{}]", Vec::from_iter(orders.into_iter().map(object)).join(","))
}

#[derive(Clone, Copy)]
pub enum Queries {
    OneForEachMiss,
    OneForAllMisses,
    JoinForEachMiss,
}

pub struct Pool {
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

/// With a statement for each of [`Queries`].
enum Connection {
    MySql(mysql_async::Conn, [mysql_async::Statement; 3]),
    Postgres(tokio_postgres::Client, [tokio_postgres::Statement; 3]),
}

impl Pool {
    pub async fn connect(engine: Engine, url: &str) -> Result<Self> {
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS {
            idle.push(Connection::open(engine, url).await?);
        }
        Ok(Self { idle: idle.into(), permits: Semaphore::new(CONNECTIONS) })
    }

    /// Gives each row's id and value. It takes a connection once for them all, and never resets one.
    pub async fn select(&self, ids: &[i64], queries: Queries) -> Result<Vec<(i64, String)>> {
        let _permit = self.permits.acquire().await?;
        let idle = || self.idle.lock().expect("nothing panics under it");
        let mut connection = idle().pop().ok_or_else(|| anyhow::anyhow!("a connection has failed"))?;
        let mut rows = Vec::new();
        for ids in ids.chunks(if matches!(queries, Queries::OneForAllMisses) { KEYS_AT_A_TIME } else { 1 }) {
            rows.extend(connection.select(ids, queries).await?);
        }
        idle().push(connection);
        Ok(rows)
    }
}

impl Connection {
    async fn open(engine: Engine, url: &str) -> Result<Self> {
        let mark = |index| if engine == Engine::MariaDb { "?".into() } else { format!("${index}") };
        let marks = Vec::<String>::from_iter((1..=KEYS_AT_A_TIME).map(mark));
        let [one, many] = [format!("= {}", marks[0]), format!("IN ({})", marks.join(", "))]
            .map(|condition| format!("SELECT id, value FROM items WHERE id {condition}"));
        let join = JOIN.replace("{id}", &marks[0]);
        if engine == Engine::MariaDb {
            let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?);
            let mut connection = mysql_async::Conn::new(options.prefer_socket(false)).await?;
            let statements =
                [connection.prep(one).await?, connection.prep(many).await?, connection.prep(join).await?];
            return Ok(Self::MySql(connection, statements));
        }
        let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(socket);
        let statements =
            [client.prepare(&one).await?, client.prepare(&many).await?, client.prepare(&join).await?];
        Ok(Self::Postgres(client, statements))
    }

    async fn select(&mut self, ids: &[i64], queries: Queries) -> Result<Vec<(i64, String)>> {
        let which = queries as usize;
        let is_join = matches!(queries, Queries::JoinForEachMiss);
        Ok(match self {
            Self::MySql(connection, statements) if is_join => {
                vec![(ids[0], purchases_json(connection.exec(&statements[which], (ids[0],)).await?))]
            }
            Self::Postgres(client, statements) if is_join => {
                let rows = client.query(&statements[which], &[&ids[0]]).await?;
                vec![(ids[0], purchases_json(rows.iter().map(|row| (row.get(0), row.get(1), row.get(2)))))]
            }
            Self::MySql(connection, statements) => connection.exec(&statements[which], ids.to_vec()).await?,
            Self::Postgres(client, statements) => {
                let ids = Vec::from_iter(ids.iter().map(|id| id as &(dyn ToSql + Sync)));
                let rows = client.query(&statements[which], &ids).await?;
                rows.iter().map(|row| (row.get(0), row.get(1))).collect()
            }
        })
    }
}
