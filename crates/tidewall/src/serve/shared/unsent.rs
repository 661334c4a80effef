//! Recovers from invalidations that a node accepted while it was cut off, and never sent because it stopped.
//!
//! A marker file in `dir` is written before a DEL is refused, and removed once the tier has them all. A node that
//! finds the file at its start empties its sources for the whole fleet, since it no longer knows the keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidewall_server::Server;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Invalidations that take longer to be acknowledged may be on a link that has gone silent.
const ACK_TIMEOUT: Duration = Duration::from_millis(250);
const TEXT: &str =
    "A Tidewall node may owe invalidations to its fleet. It removes this file once it has sent them.\n";

pub struct Marker {
    path: PathBuf,
    /// Locked while the file is written or removed.
    is_written: Mutex<bool>,
}

impl Marker {
    /// Makes up for what the last run owed. Call it before any client is answered.
    pub fn take_over(server: &Server) -> Arc<Self> {
        let folder = server.settings().dir.clone();
        let path = folder.join(format!("tidewall-{}.unsent", server.settings().port));
        let is_written = path.exists();
        if is_written {
            tracing::warn!(
                "the last run may not have sent all of its invalidations, so the fleet's sources are emptied"
            );
            for source in server.shield.sources() {
                let _ = server.shield.invalidate_source(source.name());
            }
        }
        Arc::new(Self { path, is_written: Mutex::new(is_written) })
    }

    pub async fn write(self: Arc<Self>) {
        let mut is_written = self.is_written.lock().await;
        if !*is_written {
            *is_written = true;
            let path = self.path.clone();
            let _ = spawn_blocking(move || mark(&path)).await;
        }
    }

    async fn remove(&self) {
        let mut is_written = self.is_written.lock().await;
        if std::mem::take(&mut *is_written) {
            let path = self.path.clone();
            let _ = spawn_blocking(move || std::fs::remove_file(path)).await;
        }
    }

    pub async fn maintain(self: Arc<Self>, server: Arc<Server>) {
        loop {
            let is_sent = matches!(timeout(ACK_TIMEOUT, server.shield.published()).await, Ok(Ok(())));
            if !is_sent && server.shield.owes_changes() {
                Arc::clone(&self).write().await;
            } else {
                self.remove().await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn mark(path: &Path) {
    if let Err(error) = std::fs::write(path, TEXT) {
        tracing::warn!(
            "cannot note unsent invalidations in {}: {error}; give 'dir' a writable folder",
            path.display()
        );
    }
}
