//! SORT.

use std::time::Duration;

use tidewall_testclient::Talk;

use crate::rig::{HOUR, MILLISECOND, Site};

#[test]
fn by_and_get_read_a_source_through() {
    let site = Site::start();
    site.node.client().check(
        "RPUSH ids b none a => 3
        SORT ids BY page:* ALPHA GET # GET page:*x LIMIT 1 2 => ['a', '/ax', 'b', '/bx']
        SORT ids BY nosort GET page:* => ['/b', nil, '/a']
        SORT ids BY nosort GET page:*y STORE out => 3
        LRANGE out 0 -1 => ['/by', '/noney', '/ay']
        EVAL return(redis.call('sort','ids','by','nosort','get','page:*z')) 0 => -ERR the key is not in memory...
        RPUSH ids bad => 4
        SORT ids BY nosort GET page:* STORE out => -ORIGINDOWN ...
        LLEN out => 3",
    );
    assert_eq!(site.origin.request_count(), 9);
}

#[test]
fn get_takes_a_stale_copy_and_gives_up_on_answers_that_are_not_kept() {
    let site = Site::with(|options| {
        options.null_ttl = Duration::ZERO;
        options.stale_while_revalidate = HOUR;
    });
    let mut client = site.node.client();
    let _held = site.hold();
    client.check("RPUSH ids held => 1\nSET page:held old PX 1 => +OK");
    site.node.advance(2 * MILLISECOND);
    client.check("EXISTS page:held => 0");
    client.check(
        "SORT ids BY nosort GET page:* => ['old']
        RPUSH ids none => 2
        SORT ids BY nosort GET page:* => -ERR the source's keys that BY and GET name did not stay in memory together",
    );
}
