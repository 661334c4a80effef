//! Made-up tables of several shapes, and the tables of a real SQLite file.

use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, params_from_iter};

/// A real table with fewer rows shows only the servers' fixed costs.
const MIN_REAL_ROWS: usize = 1000;
const MAX_REAL_ROWS: usize = 400_000;

/// A table as a source, whose keys are `row:{id}`.
pub struct Dataset {
    pub ids: Vec<i64>,
    /// The source's settings that say what it reads.
    pub settings: String,
    pub gives_hashes: bool,
}

pub struct Shape {
    pub name: &'static str,
    keys: usize,
    format: &'static str,
    /// The most rows that one key has.
    most_rows: usize,
    row: fn(&mut Maker) -> Row,
}

type Row = Vec<(String, Value)>;

/// The first is the usual row, for which the targets are set.
#[rustfmt::skip]
pub const SHAPES: &[Shape] = &[
    Shape { name: "Customers", keys: 400_000, format: "json", most_rows: 1, row: customer },
    Shape { name: "Customers as hashes", keys: 100_000, format: "hash", most_rows: 1, row: customer },
    Shape { name: "60 columns", keys: 25_000, format: "json", most_rows: 1, row: settings },
    Shape { name: "Numbers", keys: 60_000, format: "json", most_rows: 1, row: readings },
    Shape { name: "UUIDs", keys: 100_000, format: "json", most_rows: 1, row: links },
    Shape { name: "Long text", keys: 12_000, format: "json", most_rows: 1, row: article },
    Shape { name: "Chinese", keys: 70_000, format: "json", most_rows: 1, row: review },
    Shape { name: "`json-rows` of 1 to 20", keys: 15_000, format: "json-rows", most_rows: 20, row: purchase },
    Shape { name: "Random bytes", keys: 80_000, format: "value", most_rows: 1, row: blob },
];

impl Shape {
    pub fn create(&self, file: &Path, seed: u64) -> Result<Dataset> {
        let maker = &mut Maker::new(seed);
        let columns = Vec::from_iter((self.row)(maker).into_iter().map(|(name, _)| name));
        let is_list = self.most_rows > 1;
        let id = if is_list { "id INTEGER" } else { "id INTEGER PRIMARY KEY" };
        let database = Connection::open(file)?;
        database.execute_batch(&format!("BEGIN; CREATE TABLE made_up ({id}, {})", columns.join(", ")))?;
        let mut insert =
            database.prepare(&format!("INSERT INTO made_up VALUES (?{})", ", ?".repeat(columns.len())))?;
        let ids = Vec::from_iter(1..=self.keys as i64);
        for &id in &ids {
            for _ in 0..maker.rng.usize(1..=self.most_rows) {
                let values = (self.row)(maker).into_iter().map(|(_, value)| value);
                insert.execute(params_from_iter(std::iter::once(id.into()).chain(values)))?;
            }
        }
        database.execute_batch(if is_list {
            "CREATE INDEX by_id ON made_up (id); COMMIT"
        } else {
            "COMMIT"
        })?;
        let reads = match self.format {
            "json-rows" => "query = 'SELECT * FROM made_up WHERE id = {id}'".into(),
            "value" => format!("table = 'made_up'\ncolumns = {columns:?}"),
            _ => "table = 'made_up'\ncolumns = '*'".into(),
        };
        let settings = format!("{reads}\nformat = '{}'", self.format);
        Ok(Dataset { ids, settings, gives_hashes: self.format == "hash" })
    }
}

/// Each table that has row ids and enough rows, with its name.
pub fn real_tables(file: &Path) -> Result<Vec<(String, Dataset)>> {
    let database = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut listing =
        database.prepare("SELECT name FROM pragma_table_list WHERE type = 'table' AND NOT wr ORDER BY 1")?;
    let mut tables = Vec::new();
    for name in listing.query_map([], |row| row.get::<_, String>(0))? {
        let name = name?;
        let quoted = format!("\"{}\"", name.replace('"', "\"\""));
        let mut ids = database.prepare(&format!("SELECT rowid FROM {quoted} LIMIT {MAX_REAL_ROWS}"))?;
        let ids: Vec<i64> = ids.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        if ids.len() >= MIN_REAL_ROWS {
            let settings = format!("query = '''SELECT * FROM {quoted} WHERE rowid = {{id}}'''");
            tables.push((name, Dataset { ids, settings, gives_hashes: false }));
        }
    }
    Ok(tables)
}

struct Maker {
    rng: Rng,
    words: Vec<String>,
    chinese_words: Vec<String>,
}

impl Maker {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut words = Vec::new();
        let mut chinese_words = Vec::new();
        for _ in 0..5000 {
            let mut word = String::new();
            for _ in 0..rng.usize(2..=3) {
                word.extend(rng.choice("bdfghjklmnprstvwz".as_bytes()).map(|&letter| char::from(letter)));
                word.extend(rng.choice(["a", "e", "i", "o", "u", "an", "er", "in"]));
            }
            words.push(word);
            let characters =
                (0..2).filter_map(|_| char::from_u32(0x4e00 + 7 * skewed(&mut rng, 2500) as u32));
            chinese_words.push(characters.collect());
        }
        Self { rng, words, chinese_words }
    }

    fn name(&mut self) -> String {
        self.words[self.rng.usize(..self.words.len())].clone()
    }

    fn uuid(&mut self) -> Value {
        let hex = format!("{:032x}", self.rng.u128(..));
        format!("{}-{}-4{}-{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[16..20], &hex[20..]).into()
    }

    fn moment(&mut self) -> Value {
        let [year, month, day, hour, minute, second] =
            [2020..2027, 1..13, 1..29, 0..24, 0..60, 0..60].map(|range| self.rng.u32(range));
        format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z").into()
    }

    fn amount(&mut self) -> Value {
        format!("{}.{:02}", self.rng.u32(..1000), self.rng.u32(..100)).into()
    }

    fn one_of(&mut self, texts: &[&str]) -> Value {
        texts[self.rng.usize(..texts.len())].to_owned().into()
    }
}

/// A rank below `count`, with about the weights that words have in prose.
fn skewed(rng: &mut Rng, count: usize) -> usize {
    (count as f64).powf(rng.f64()) as usize - 1
}

fn prose(rng: &mut Rng, words: &[String], count: usize, space: &str) -> Value {
    Vec::from_iter((0..count).map(|_| words[skewed(rng, words.len())].as_str())).join(space).into()
}

fn row<const N: usize>(columns: [(&str, Value); N]) -> Row {
    columns.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn customer(maker: &mut Maker) -> Row {
    let first = maker.name();
    let last = maker.name();
    let email = format!("{first}.{last}{}@example.com", maker.rng.u8(..97));
    row([
        ("public_id", maker.uuid()),
        ("first_name", first.into()),
        ("last_name", last.into()),
        ("email", email.into()),
        ("city", maker.words[maker.rng.usize(..300)].clone().into()),
        ("status", maker.one_of(&["active", "active", "trial", "suspended"])),
        ("balance", maker.amount()),
        ("created_at", maker.moment()),
        ("updated_at", maker.moment()),
        ("deleted_at", Value::Null),
    ])
}

fn settings(maker: &mut Maker) -> Row {
    let column = |number: usize| {
        let value = match maker.rng.u8(..4) {
            0 => Value::Null,
            1 => maker.rng.i64(0..1000).into(),
            _ => maker.rng.bool().into(),
        };
        (format!("{}_{}", maker.words[number / 6], maker.words[100 + number]), value)
    };
    (0..60).map(column).collect()
}

fn readings(maker: &mut Maker) -> Row {
    (0..20)
        .map(|sensor| (format!("s{sensor}"), (f64::from(maker.rng.u32(..10_000_000)) / 1e4).into()))
        .collect()
}

fn links(maker: &mut Maker) -> Row {
    row(["tenant", "owner", "device", "session"].map(|name| (name, maker.uuid())))
}

fn article(maker: &mut Maker) -> Row {
    let words = maker.rng.usize(100..500);
    row([
        ("title", prose(&mut maker.rng, &maker.words, 6, " ")),
        ("body", prose(&mut maker.rng, &maker.words, words, " ")),
        ("published_at", maker.moment()),
    ])
}

fn review(maker: &mut Maker) -> Row {
    let words = maker.rng.usize(10..70);
    row([
        ("author", prose(&mut maker.rng, &maker.chinese_words, 2, "")),
        ("comment", prose(&mut maker.rng, &maker.chinese_words, words, "")),
        ("created_at", maker.moment()),
    ])
}

fn purchase(maker: &mut Maker) -> Row {
    row([
        ("order_id", maker.rng.i64(0..10_000_000).into()),
        ("product", prose(&mut maker.rng, &maker.words, 2, " ")),
        ("quantity", maker.rng.i64(1..5).into()),
        ("price", maker.amount()),
        ("status", maker.one_of(&["paid", "shipped", "delivered"])),
        ("ordered_at", maker.moment()),
    ])
}

fn blob(maker: &mut Maker) -> Row {
    row([("bytes", Vec::from_iter((0..300).map(|_| maker.rng.u8(..))).into())])
}
