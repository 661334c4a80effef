//! The demo's database, and the configuration that puts Tidewall before it.

use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::TempDir;

use super::Fallible;
use crate::config::{self, Config, ConfigError};

/// Their ids run from 1.
pub(super) const PRODUCTS: u32 = 10_000;

/// An SQLite file in a temporary folder, which is removed on drop.
pub(super) struct Shop {
    folder: TempDir,
}

impl Shop {
    pub fn create() -> Fallible<Self> {
        let folder = tempfile::Builder::new().prefix("tidewall-demo-").tempdir();
        let folder = folder.map_err(|error| format!("cannot make a folder: {error}; set TMPDIR"))?;
        let shop = Self { folder };
        let mut database = Connection::open(shop.database())?;
        let filling = database.transaction()?;
        filling.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER)", ())?;
        for id in 1..=PRODUCTS {
            let mut insert = filling.prepare("INSERT INTO products VALUES (?, ?, ?)")?;
            insert.execute((id, name(id), cents(id)))?;
        }
        filling.commit()?;
        Ok(shop)
    }

    pub fn database(&self) -> PathBuf {
        self.folder.path().join("shop.db")
    }

    /// `server` is more lines for that section.
    pub fn config(&self, server: &str) -> Result<Config, ConfigError> {
        let path = self.folder.path().join("tidewall.toml");
        let mut config = config::parse(&config_text(server), Some(&path), &[])?;
        // The demo loads no snapshot, so a SAVE must not replace one in the working folder.
        config.settings.dir = self.folder.path().into();
        Ok(config)
    }
}

/// The lines of `[server]` for the server that the user tries.
pub(super) fn serving_at(port: u16, http_port: u16) -> String {
    format!("port = {port}\nhttp = \"127.0.0.1:{http_port}\"\nmaxmemory = \"32mb\"")
}

pub(super) fn config_text(server: &str) -> String {
    format!(
        r#"[server]
{server}
threads = 2
loglevel = "warning"

[origins.shop]
url = "sqlite:shop.db"

[sources.product]
key = "product:{{id:int}}"
origin = "shop"
table = "products"
columns = ["id", "name", "cents"]
ttl = "10m"
bloom = true
"#
    )
}

pub(super) fn key(id: u32) -> String {
    format!("product:{id}")
}

/// The right reply for a product, worked out without the database.
pub(super) fn json(id: u32) -> Option<String> {
    let exists = (1..=PRODUCTS).contains(&id);
    exists.then(|| format!(r#"{{"id":{id},"name":"{}","cents":{}}}"#, name(id), cents(id)))
}

fn name(id: u32) -> String {
    const FINISHES: [&str; 5] = ["Brass", "Copper", "Oak", "Steel", "Walnut"];
    const GOODS: [&str; 7] = ["bucket", "compass", "lamp", "ladle", "shelf", "stool", "tray"];
    format!("{} {}", FINISHES[id as usize % FINISHES.len()], GOODS[id as usize % GOODS.len()])
}

fn cents(id: u32) -> u32 {
    499 + id * 37 % 90 * 100
}
