//! Global transaction ids, as events carry them and as servers list them.

use std::ops::RangeInclusive;

use super::cursor::Cursor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gtid {
    MySql {
        server: u128,
        number: u64,
    },
    MariaDb {
        domain: u32,
        sequence: u64,
    },
    /// MySQL gives none while `gtid_mode` is off.
    Anonymous,
}

impl Gtid {
    pub(super) fn of_mysql(mut body: Cursor) -> Option<Self> {
        let _flags = body.byte()?;
        let server = u128::from_be_bytes(body.take(16)?.try_into().ok()?);
        Some(Self::MySql { server, number: body.number(8)? })
    }

    pub(super) fn of_mariadb(mut body: Cursor) -> Option<Self> {
        let sequence = body.number(8)?;
        let domain = body.number(4)? as u32;
        Some(Self::MariaDb { domain, sequence })
    }
}

/// The transactions that a server has committed.
#[derive(Default)]
pub(crate) struct GtidSet {
    of_servers: Vec<(u128, RangeInclusive<u64>)>,
    /// The last of each.
    of_domains: Vec<(u32, u64)>,
}

impl GtidSet {
    /// Reads MySQL's `UUID:1-5:7,UUID:1-3` or MariaDB's `0-1-5,1-2-3`. It leaves out tagged ids, and whatever else it
    /// does not understand.
    pub fn parse(text: &str) -> Self {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim) {
            match item.split_once(':') {
                Some((server, ranges)) => {
                    let Ok(server) = u128::from_str_radix(&server.replace('-', ""), 16) else { continue };
                    set.of_servers.extend(ranges.split(':').map_while(range).map(|range| (server, range)));
                }
                None => set.of_domains.extend(last_of_domain(item)),
            }
        }
        set
    }

    /// `None` if it has no word on such transactions.
    pub fn contains(&self, gtid: Gtid) -> Option<bool> {
        match gtid {
            Gtid::MySql { server, number } => {
                Some(self.of_servers.iter().any(|(own, range)| *own == server && range.contains(&number)))
            }
            Gtid::MariaDb { domain, sequence } => {
                self.of_domains.iter().find(|(own, _)| *own == domain).map(|(_, last)| sequence <= *last)
            }
            Gtid::Anonymous => None,
        }
    }
}

fn range(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn last_of_domain(text: &str) -> Option<(u32, u64)> {
    let (domain, rest) = text.split_once('-')?;
    let (_server, sequence) = rest.split_once('-')?;
    Some((domain.parse().ok()?, sequence.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_mysql_has_holes_and_leaves_tags_out() {
        let set = GtidSet::parse(
            "00000000-0000-0000-0000-00000000000a:1-3:5:batch:6-9,\n00000000-0000-0000-0000-00000000000B:4",
        );
        let held = |server| {
            Vec::from_iter((1..10).filter(|&number| set.contains(Gtid::MySql { server, number }).unwrap()))
        };
        assert_eq!([10, 11, 12].map(held), [vec![1, 2, 3, 5], vec![4], vec![]]);
    }

    #[test]
    fn a_set_of_mariadb_speaks_only_of_its_domains() {
        let set = GtidSet::parse("0-1-5,7-2-3");
        let holds = |(domain, sequence)| set.contains(Gtid::MariaDb { domain, sequence });
        assert_eq!([(0, 5), (7, 4), (1, 1)].map(holds), [Some(true), Some(false), None]);
        assert_eq!(GtidSet::parse("").contains(Gtid::Anonymous), None);
    }
}
