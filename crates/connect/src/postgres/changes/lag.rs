//! How far behind the database the stream is. No measure compares our clock with the server's.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::pgoutput::{Event, Lsn, StreamMessage, Timestamp};

/// The flushed log can end within a record, which the walsender cannot read yet.
const UNREADABLE_TAIL: Lsn = 256 << 10;

#[derive(Default)]
pub(super) struct LagMeter {
    /// The commit time of the transaction that is being received.
    committed_at: Option<Timestamp>,
    /// Polled ends of the WAL that the stream has not reached, and when each was polled. They reveal a backlog even
    /// while it holds no change for this stream.
    unreached: VecDeque<(Lsn, Instant)>,
    worst: Duration,
}

impl LagMeter {
    pub fn log_ends_at(&mut self, position: Lsn) {
        self.unreached.push_back((position.saturating_sub(UNREADABLE_TAIL), Instant::now()));
    }

    pub fn observe(&mut self, message: &StreamMessage) {
        match message.event {
            Event::Begin { committed_at, .. } => self.committed_at = Some(committed_at),
            Event::Keepalive { .. } => {
                self.unreached.retain(|&(position, _)| position > message.position);
                self.worst = self
                    .unreached
                    .front()
                    .map_or(self.worst, |(_, polled_at)| polled_at.elapsed().max(self.worst));
            }
            _ => {}
        }
        let micros = self.committed_at.map_or(0, |committed_at| message.sent_at.saturating_sub(committed_at));
        self.worst = self.worst.max(Duration::from_micros(micros.try_into().unwrap_or(0)));
        if message.event == Event::Commit {
            self.committed_at = None;
        }
    }

    /// The worst since the last call.
    pub fn take(&mut self) -> Duration {
        mem::take(&mut self.worst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn lag_is_the_age_of_a_commit_or_of_the_log_that_is_still_unread() {
        let mut lag = LagMeter::default();
        lag.observe(&StreamMessage {
            position: 0,
            sent_at: 9,
            event: Event::Begin { committed_at: 7, xid: 1 },
        });
        lag.observe(&StreamMessage { position: 0, sent_at: 12, event: Event::Commit });
        assert_eq!(lag.take(), Duration::from_micros(5));

        lag.unreached.push_back((100, Instant::now() - SECOND));
        let keepalive = |position| StreamMessage {
            position,
            sent_at: 99,
            event: Event::Keepalive { wants_reply: false },
        };
        lag.observe(&keepalive(99));
        assert!(lag.take() >= SECOND);
        lag.observe(&keepalive(100));
        assert_eq!(lag.take(), Duration::ZERO);
    }
}
