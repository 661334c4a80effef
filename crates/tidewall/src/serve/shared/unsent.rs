//! Recovers from invalidations that a node accepted while it was cut off, and never sent because it stopped.
//!
//! A marker file in `dir` is written as soon as the connection is lost, which is before any DEL is refused. A node
//! that finds the file at its start empties its sources for the whole fleet, as it would have on reconnecting.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidewall_server::Server;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Invalidations that take longer to be acknowledged may be on a link that has gone silent.
const ACK_TIMEOUT: Duration = Duration::from_millis(250);
const TEXT: &str =
    "A Tidewall node may owe invalidations to its fleet. It removes this file once it has sent them.\n";

/// Call it before any client is answered.
pub fn maintain_marker(server: Arc<Server>) -> impl Future<Output = ()> {
    let path = server.settings().dir.clone();
    let path = path.join(format!("tidewall-{}.unsent", server.settings().port));
    let mut is_marked = path.exists();
    if is_marked {
        tracing::warn!(
            "the last run may not have sent all of its invalidations, so the fleet's sources are emptied"
        );
        for source in server.shield.sources() {
            let _ = server.shield.invalidate_source(source.name());
        }
    }
    async move {
        while let Some(status) = server.shield.shared_status() {
            let is_sent = matches!(timeout(ACK_TIMEOUT, server.shield.published()).await, Ok(Ok(())));
            let has_lost_link = status.down.is_some() && status.gaps > 0;
            let may_have_unsent = !is_sent || has_lost_link;
            let path = path.clone();
            if may_have_unsent && !is_marked {
                let _ = spawn_blocking(move || mark(&path)).await;
            } else if !may_have_unsent && is_marked {
                let _ = spawn_blocking(move || std::fs::remove_file(path)).await;
            }
            is_marked = may_have_unsent;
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
