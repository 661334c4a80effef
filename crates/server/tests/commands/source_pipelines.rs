//! Misses among other commands.

use tidewall_testclient::{Reply, Talk};

use crate::rig::Site;

#[test]
fn consecutive_misses_load_together_and_hold_up_no_earlier_reply() {
    let site = Site::start();
    let held = site.hold();
    let mut client = site.node.client();
    client.send_raw("PING\r\nGET page:held1\r\nGET plain\r\nSTRLEN page:held2\r\nMGET page:held3\r\n");
    assert_eq!(client.read(), Reply::simple("PONG"));
    assert_eq!(site.origin.running(), 3, "all three are asked for");
    site.node.client().check("GET page:other => '/other'");
    drop(held);
    let expected =
        [Reply::bulk("/held1"), Reply::Nil, Reply::Int(6), Reply::Array(vec![Reply::bulk("/held3")])];
    assert_eq!([(); 4].map(|()| client.read()), expected);
}

#[test]
fn misses_keep_their_order_among_writes_selects_and_errors() {
    Site::start().node.client().check_pipelined(
        "GET page:1 => '/1'
        SET page:2 mine => +OK
        GET page:2 => 'mine'
        GET page:bad => -ORIGINDOWN ...
        GET page:3 => '/3'
        GET => -ERR wrong number ...
        GETRANGE page:4 x y => -ERR value is not an integer ...
        MGET page:5 page:bad => -ORIGINDOWN ...
        NOSUCH page:6 => -ERR unknown command ...
        GET page:6 => '/6'
        SELECT 1 => +OK
        GET page:6 => nil
        INCR page:6 => 1
        SELECT 0 => +OK
        DEL page:2 => 1
        GET page:2 => '/2'
        GET page:none => nil",
    );
}

#[test]
fn a_read_after_an_invalidation_in_the_same_pipeline_loads_again() {
    let site = Site::start();
    site.node.client().check_pipelined(
        "GET page:1 => '/1'
        DEL page:1 => 1
        GETEX page:1 PXAT 1 => '/1'
        GET page:1 => '/1'",
    );
    assert_eq!(site.origin.request_count(), 3);
}

#[test]
fn a_random_pipeline_answers_as_one_command_at_a_time_does() {
    let commands =
        ["GET _", "GET _", "MGET _ _ plain _", "STRLEN _", "GETEX _ PXAT 1", "SET _ mine", "DEL _", "GET"];
    let site = Site::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random_command = || -> Vec<String> {
        let words = rng.choice(commands).unwrap().split(' ');
        words.map(|word| word.replace('_', &format!("page:{}", rng.u8(..12)))).collect()
    };
    let commands: Vec<_> = (0..600).map(|_| random_command()).collect();
    let mut client = site.node.client();
    let one_at_a_time: Vec<_> = commands.iter().map(|command| client.call(command)).collect();
    client.check("FLUSHALL => +OK");
    for ((command, reply), expected) in commands.iter().zip(client.pipeline(&commands)).zip(one_at_a_time) {
        // DEL counts what is in memory, and a later read may have loaded it early.
        assert!(command[0] == "DEL" || reply == expected, "{command:?}: {reply:?}, not {expected:?}");
    }
}

#[test]
fn a_wide_read_loads_among_others() {
    let keys: String = (0..1500).map(|at| format!("page:{} ", at % 30)).collect();
    Site::start().node.client().check_pipelined(&format!(
        "GET page:first => '/first'\n MGET {keys} => ['/0', '/1', ...'/29']\n GET page:last => '/last'"
    ));
}
