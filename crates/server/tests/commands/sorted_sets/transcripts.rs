//! What Redis 7.0 cannot judge: the replies that changed in 7.2, chance, and limits.

use std::collections::HashSet;

use tidewall_testclient::{MB, Reply, Talk};

use crate::rig::{Client, start};

fn add_numbers(client: &mut Client, key: &str, numbers: std::ops::Range<usize>) -> Reply {
    let pairs = numbers.flat_map(|number| [number.to_string(), format!("m{number}")]);
    client.call(["ZADD".into(), key.into()].into_iter().chain(pairs))
}

#[test]
fn ranks_come_with_scores_in_their_shortest_form() {
    let node = start("");
    let mut client = node.client();
    client.check(
        "ZADD z 0.1 a 1e30 b 0.00000015 c => 3
        ZRANGE z 0 -1 WITHSCORES => ['c', '1.5e-7', 'a', '0.1', 'b', '1e+30']
        ZSCAN z 0 MATCH a => ['0', ['a', '0.1']]
        ZINCRBY z 0.2 a => '0.30000000000000004'
        ZRANK z b WITHSCORE => [2, '1e+30']
        ZREVRANK z b withscore => [0, '1e+30']
        ZRANK z b WITHSCORES => -ERR syntax error
        ZRANK z b WITHSCORE x => -ERR wrong number of arguments for 'zrank' command",
    );
    client.send(["ZRANK", "z", "none", "WITHSCORE"]);
    assert_eq!(client.read_raw(5), b"*-1\r\n");
}

#[test]
fn any_member_may_be_drawn_and_every_member_is_scanned() {
    let node = start("");
    let mut client = node.client();
    let distinct = |items: &[Reply]| items.iter().map(Reply::text).collect::<HashSet<_>>().len();
    for len in [20, 300] {
        add_numbers(&mut client, "z", 0..len);
        assert_eq!(distinct(client.ask("ZRANDMEMBER z -20000").items()), len);
        assert_eq!(distinct(client.ask("ZRANDMEMBER z 15").items()), 15);
        assert_eq!(client.ask("ZRANDMEMBER z 9223372036854775807").items().len(), len);
        let mut cursor = "0".to_owned();
        let mut seen = Vec::new();
        while seen.is_empty() || cursor != "0" {
            let reply = client.call(["ZSCAN", "z", &cursor]);
            cursor = reply.items()[0].text().into();
            seen.extend(reply.items()[1].items().iter().step_by(2).cloned());
        }
        assert_eq!(distinct(&seen), len);
    }
    client.check(
        "ZRANDMEMBER z -9223372036854775807 => -ERR value is out of range...
        ZRANDMEMBER z -9223372036854770000 WITHSCORES => -ERR value is out of range",
    );
}

#[test]
fn a_full_server_refuses_growth_and_can_be_emptied() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    let mut batches = (0..200).map(|batch| add_numbers(&mut client, "z", batch * 2000..(batch + 1) * 2000));
    let len = 2000 * batches.position(|reply| reply.error_code() == Some("OOM")).expect("it fills up");
    assert!(client.figure("used_memory") <= 8 * MB);
    client.check(&format!(
        "ZCARD z => {len}
        ZUNIONSTORE copy 1 z => -OOM...
        ZRANGESTORE copy z 0 -1 => -OOM...
        EXISTS copy => 0
        ZDIFF 2 z z => []
        ZINTERCARD 1 z => {len}
        ZPOPMIN z => ['m0', '0']
        ZREMRANGEBYRANK z 0 -1 => {}
        ZADD z 1 a => 1",
        len - 1
    ));
}
