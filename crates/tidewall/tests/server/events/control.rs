//! CLIENT's ways to see and steer connections.

use super::assert_plays_as_on_redis;

#[test]
fn replies_and_bad_arguments_agree_with_redis() {
    assert_plays_as_on_redis(&[
        (0, "CLIENT REPLY OFF; INCR n; GET; CLIENT REPLY SKIP; INCR n; INCR n; CLIENT REPLY ON; GET n"),
        (0, "CLIENT REPLY SKIP; INCR n; INCR n; CLIENT REPLY SKIP; CLIENT REPLY ON; CLIENT REPLY x"),
        (0, "CLIENT REPLY OFF; NOSUCH; BLPOP none 0.01; CLIENT REPLY ON; CLIENT REPLY SKIP; NOSUCH; GET n"),
        (0, "CLIENT REPLY OFF; MULTI; INCR n; EXEC; RESET; GET n"),
        (
            1,
            "CLIENT PAUSE x; CLIENT PAUSE -1; CLIENT PAUSE 1 x; CLIENT PAUSE 0; CLIENT UNPAUSE; CLIENT NO-EVICT x",
        ),
        (
            1,
            "CLIENT NO-EVICT ON; CLIENT UNBLOCK x; CLIENT UNBLOCK $2; CLIENT UNBLOCK $2 x; CLIENT UNBLOCK -1 ERROR",
        ),
    ]);
}
