//! Finding the application's keys that a source would hide. A node never forwards a key that a source matches.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::pool::Pool;
use super::{Address, RedisTier, topology};

const KEYS_PER_STEP: usize = 2000;

/// How much of a database was looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scanned {
    Whole,
    Part,
}

impl RedisTier {
    /// Calls `visit` with the keys of a database that are not Tidewall's, for `time_limit` at most on each primary.
    #[doc(hidden)]
    pub async fn scan_keys(
        &self,
        db: usize,
        time_limit: Duration,
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<Scanned> {
        // Its own connections, since it selects a database.
        let pool = Pool::new(self.deployment.clone());
        let mut primaries: Vec<_> =
            topology::locate(&pool).await?.into_iter().map(|range| range.primary).collect();
        primaries.sort();
        primaries.dedup();
        let mut scanned = Scanned::Whole;
        for primary in &primaries {
            if self.scan_primary(&pool, primary, db, time_limit, &mut visit).await? == Scanned::Part {
                scanned = Scanned::Part;
            }
        }
        Ok(scanned)
    }

    async fn scan_primary(
        &self,
        pool: &Pool,
        primary: &Address,
        db: usize,
        time_limit: Duration,
        visit: &mut impl FnMut(&[u8]),
    ) -> io::Result<Scanned> {
        if db != 0 {
            let ((),) = pool.ask(primary, redis::pipe().cmd("SELECT").arg(db)).await?;
        }
        let deadline = Instant::now() + time_limit;
        let mut cursor = 0;
        while Instant::now() < deadline {
            let mut step = redis::pipe();
            step.cmd("SCAN").arg(cursor).arg("COUNT").arg(KEYS_PER_STEP);
            let ((next, keys),): ((u64, Vec<Vec<u8>>),) = pool.ask(primary, &step).await?;
            for key in keys.iter().filter(|key| !key.starts_with(self.prefix().as_bytes())) {
                visit(key);
            }
            if next == 0 {
                return Ok(Scanned::Whole);
            }
            cursor = next;
        }
        Ok(Scanned::Part)
    }
}
