//! Binlog positions.

use std::cmp::Ordering;

use mysql_async::Row;

use crate::mysql::plan::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub file: String,
    pub offset: u64,
}

impl Position {
    /// From two columns of a SHOW statement's row.
    pub fn in_row(row: &Row, file: &str, offset: &str) -> Option<Self> {
        Some(Self { file: text(row, file)?, offset: row.get_opt(offset)?.ok()? })
    }

    /// Whether the files' names differ only in their numbers.
    pub fn is_in_log_of(&self, other: &Self) -> bool {
        let base = |position: &Self| position.file.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        self.file[..base(self)] == other.file[..base(other)]
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        // The number in a file's name grows longer after 999999.
        (self.file.len(), &self.file, self.offset).cmp(&(other.file.len(), &other.file, other.offset))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_ordered_by_their_numbers() {
        let position = |file: &str, offset| Position { file: file.into(), offset };
        let ordered =
            [position("log.999999", 900), position("log.1000000", 499), position("log.1000000", 500)];
        assert!(ordered.is_sorted_by(|earlier, later| earlier < later && earlier.is_in_log_of(later)));
        assert!(!ordered[0].is_in_log_of(&position("bin.999999", 900)));
    }
}
