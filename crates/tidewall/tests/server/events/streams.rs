//! What others hear of the commands on streams.

use super::assert_plays_as_on_redis;

const CHANGES: &str = "XADD s 1-1 f v; XADD s MAXLEN 1 2-1 f v; XADD s 3-1 f v; XGROUP CREATE s g 0; XGROUP CREATECONSUMER s g a
    XREADGROUP GROUP g b STREAMS s >; XCLAIM s g c 0 2-1; XAUTOCLAIM s g d 0 0; XACK s g 2-1; XGROUP SETID s g 0
    XGROUP DELCONSUMER s g a; XGROUP DELCONSUMER s g a; XGROUP DESTROY s g; XDEL s 9-9; XDEL s 2-1; XTRIM s MAXLEN 5
    XTRIM s MAXLEN 0; XADD s 1-1 f v; DEL s; XGROUP CREATE s g $ MKSTREAM; XSETID s 9";

#[test]
fn notifications_agree_with_redis() {
    for letters in ["Et", "KA", "Eg"] {
        let configure = format!("CONFIG SET notify-keyspace-events {letters}");
        assert_plays_as_on_redis(&[(0, &*configure), (1, "PSUBSCRIBE __key*"), (0, CHANGES), (1, "")]);
    }
}

#[test]
fn tracking_and_watch_follow_entries_and_not_groups() {
    let steps = CHANGES
        .split([';', '\n'])
        .flat_map(|change| [(1, "XLEN s; WATCH s"), (0, change), (1, "MULTI; EXEC")]);
    assert_plays_as_on_redis(&[(1, "CLIENT TRACKING ON")].into_iter().chain(steps).collect::<Vec<_>>());
}
