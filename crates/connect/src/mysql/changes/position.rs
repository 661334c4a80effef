//! Binlog positions, and the lag of the stream behind the server.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub file: String,
    pub offset: u64,
}

impl Position {
    pub fn has_reached(&self, other: &Self) -> bool {
        // The number in a file's name grows longer after 999999.
        (self.file.len(), &self.file, self.offset) >= (other.file.len(), &other.file, other.offset)
    }
}

/// Measures lag as the time since the oldest polled end of the log that the stream has not reached yet. Event
/// timestamps would not do: they are in whole seconds, give the start of the statement, and use the server's clock.
#[derive(Default)]
pub(super) struct LagMeter {
    log_ends: VecDeque<(Position, Instant)>,
}

impl LagMeter {
    pub fn record_log_end(&mut self, end: Position) {
        if self.log_ends.back().is_none_or(|(last, _)| *last != end) {
            self.log_ends.push_back((end, Instant::now()));
        }
    }

    pub fn lag_at(&mut self, position: &Position) -> Duration {
        while self.log_ends.pop_front_if(|(end, _)| position.has_reached(end)).is_some() {}
        self.log_ends.front().map_or(Duration::ZERO, |(_, seen)| seen.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_lasts_until_the_stream_reaches_where_the_log_ended() {
        let position = |file: &str, offset| Position { file: file.into(), offset };
        let minute = Duration::from_secs(60);
        let mut meter = LagMeter::default();
        meter.record_log_end(position("log.1000000", 500));
        meter.log_ends[0].1 -= minute;
        assert!(meter.lag_at(&position("log.999999", 900)) >= minute);
        assert!(meter.lag_at(&position("log.1000000", 499)) >= minute);
        assert_eq!(meter.lag_at(&position("log.1000000", 500)), Duration::ZERO);
    }
}
