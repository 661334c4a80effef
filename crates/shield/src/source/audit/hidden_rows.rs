//! Rows that the gate's own audit finds behind it.
//!
//! On a followed source, such a row may be a new one whose change is on its way. So it counts as hidden only if the
//! gate still rejects its key after a barrier.

use tokio::time::sleep;

use crate::source::Source;

impl Source {
    /// The audit of a key that the gate rejected has found a row. The key's shard must not be locked.
    pub(in crate::source) fn note_row_behind_gate(&self, key: &[u8]) {
        if self.barrier.is_some() { self.audit.add_gate_find(key) } else { self.report_hidden_row(key) }
    }

    fn report_hidden_row(&self, key: &[u8]) {
        let Some(gate) = self.gate.load_full() else { return };
        gate.report_hidden_row(key);
        tracing::warn!(
            "source '{}': the gate hid {:?}, a row that it was never told of; DEL a row's key after inserting it",
            self.name(),
            String::from_utf8_lossy(key),
        );
    }
}

pub(super) async fn judge_finds(source: &Source) {
    let Some(barrier) = &source.barrier else { return };
    loop {
        let keys = source.audit.take_gate_finds().await;
        let is_reported = if barrier.is_supported {
            barrier.reported.join().await.is_ok()
        } else {
            // A feed that is further behind counts as lost.
            sleep(source.lane.limits().max_lag).await;
            true
        };
        source.space.until_store_is_free().await;
        source.catch_up(source.space.now());
        let can_judge = is_reported && source.stream.is_live();
        let Some(gate) = source.gate.load_full() else { continue };
        for key in keys.iter().filter(|key| gate.rejects(key)) {
            if can_judge { source.report_hidden_row(key) } else { gate.announce(key) }
        }
    }
}
