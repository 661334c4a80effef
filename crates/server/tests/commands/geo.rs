//! The memory of large searches, and searches that meet sources and ACL rules.

use tidewall_testclient::Talk;

use crate::rig::{Site, start};

#[test]
fn a_large_result_needs_room_and_a_counted_one_does_not() {
    let node = start("");
    let mut client = node.client();
    for row in 0..100 {
        let places: String =
            (0..300).map(|column| format!(" {}.5 0.{row:02} {row}:{column}", column - 150)).collect();
        client.check(&format!("GEOADD world{places} => 300"));
    }
    let everywhere = "world FROMLONLAT 0.5 0 BYRADIUS inf km";
    client.check(&format!("GEOSEARCHSTORE copy {everywhere} COUNT 9223372036854775807 => 30000"));
    let limit = client.figure("used_memory") + 100_000;
    client.check(&format!(
        "CONFIG SET maxmemory {limit} => +OK
        GEOSEARCH {everywhere} COUNT 2 => ['0:150', '1:150']
        GEOSEARCH {everywhere} => -OOM...
        GEOSEARCHSTORE copy {everywhere} => -OOM...
        ZCARD copy => 30000"
    ));
}

#[test]
fn a_result_is_stored_only_where_it_may_be() {
    Site::start().node.client().check(
        "GEOADD in 1 1 a => 1
        GEORADIUS in 1 1 5 km STORE page:1 => -ERR GEORADIUS cannot be used...
        GEOSEARCHSTORE page:1 in FROMMEMBER a BYBOX 1 1 m => -ERR GEOSEARCHSTORE cannot be used...
        ACL SETUSER app on nopass %R~in %W~out +@geo => +OK
        AUTH app x => +OK
        GEORADIUS in 1 1 5 km STOREDIST out => 1
        GEORADIUS in 1 1 5 km STORE out STORE in => -NOPERM...
        GEOSEARCHSTORE out in FROMMEMBER a BYBOX 1 1 m => 1
        GEOSEARCHSTORE in out FROMMEMBER a BYBOX 1 1 m => -NOPERM...",
    );
}
