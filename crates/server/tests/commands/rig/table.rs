//! A source over rows that the test changes, as a table of a database is: it loads in batches and lists its keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::{Builder, KeySink, Listing, LoadError, Loaded, Loader, SourceKey, SourceOptions};

use super::node::SourcePlan;

pub struct Table {
    /// `None` once the table is dropped.
    rows: Mutex<Option<BTreeMap<Vec<u8>, Loaded>>>,
    gives_hashes: bool,
}

impl Table {
    pub fn of_strings() -> Arc<Self> {
        Arc::new(Self { rows: Mutex::new(Some(BTreeMap::new())), gives_hashes: false })
    }

    pub fn of_hashes() -> Arc<Self> {
        Arc::new(Self { rows: Mutex::new(Some(BTreeMap::new())), gives_hashes: true })
    }

    /// Adds a source whose keys are `NAME:{id}`, with an origin of the same name.
    pub fn declare(self: &Arc<Self>, shield: Builder, name: &str, options: SourceOptions) -> Builder {
        SourcePlan { name, origin: name, loader: self.clone(), options }.declare(shield)
    }

    pub fn set(&self, id: u32, value: &str) {
        self.insert(id, Loaded::Found(value.to_owned().into()));
    }

    pub fn set_hash(&self, id: u32, fields: &[(&str, &str)]) {
        self.insert(id, Loaded::hash(fields.iter().copied()));
    }

    /// Makes every query fail.
    pub fn drop_table(&self) {
        *self.rows.lock() = None;
    }

    fn insert(&self, id: u32, row: Loaded) {
        self.rows.lock().as_mut().expect("the table exists").insert(id.to_string().into(), row);
    }

    fn query(&self) -> Result<BTreeMap<Vec<u8>, Loaded>, LoadError> {
        self.rows.lock().clone().ok_or_else(|| LoadError::new("no such table"))
    }
}

#[async_trait]
impl Loader for Table {
    fn batch_limit(&self) -> usize {
        100
    }

    fn gives_hashes(&self) -> bool {
        self.gives_hashes
    }

    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        let rows = self.query()?;
        let find = |key: &SourceKey| rows.get(key.parts().next().unwrap()).cloned().unwrap_or(Loaded::Absent);
        Ok(keys.iter().map(find).collect())
    }

    fn lists(&self, _listing: Listing) -> bool {
        true
    }

    async fn list(&self, _listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        for id in self.query()?.keys() {
            if sink(&[id]).is_break() {
                break;
            }
        }
        Ok(())
    }
}
