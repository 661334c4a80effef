//! Telling one server's data from another's, with no privilege.

use std::collections::{BTreeMap, BTreeSet};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::sql::Fault;

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN \
                         ('gtid_executed', 'server_uuid', 'server_uid', 'server_id', 'hostname', 'port', 'datadir')";
/// The last part of a UUID is the machine's hardware address.
const HARDWARE_ADDRESS: &str = "SELECT RIGHT(CAST(UUID() AS CHAR), 12)";
/// SHOW cuts a value at this length.
const LONGEST_SHOWN: usize = 1024;

pub(super) async fn read(conn: &mut Conn) -> Result<String, Fault> {
    let mut variables: BTreeMap<String, String> = conn.query(VARIABLES).await?.into_iter().collect();
    if let Some(writers) = variables.remove("gtid_executed").as_deref().and_then(writers) {
        return Ok(writers);
    }
    if !variables.contains_key("server_uuid") && !variables.contains_key("server_uid") {
        variables
            .extend(conn.query_first(HARDWARE_ADDRESS).await?.map(|address| ("address".into(), address)));
    }
    Ok(variables.iter().map(|(name, value)| format!("{name} {value}\n")).collect())
}

/// The servers whose writes made the data. A replica has the same, and a copy that is written to gains one.
fn writers(gtid_set: &str) -> Option<String> {
    let uuids: BTreeSet<_> =
        gtid_set.split(',').filter_map(|gtids| Some(gtids.split_once(':')?.0.trim())).collect();
    (!uuids.is_empty() && gtid_set.len() < LONGEST_SHOWN).then(|| Vec::from_iter(uuids).join(","))
}

#[cfg(test)]
mod tests {
    use super::writers;

    #[test]
    fn a_lagging_replica_agrees_and_a_copy_that_was_written_to_does_not() {
        assert_eq!(writers("aa:1-9,\nbb:1-4:7"), writers("bb:1-2,aa:1-9"));
        assert_ne!(writers("aa:1-9"), writers("aa:1-9,\ncc:1"));
        assert_eq!(writers(""), None);
    }
}
