//! Reads that wait.

use tidewall_testclient::pushes::send_all;
use tidewall_testclient::{Talk, show};

use crate::rig::{Client, MILLISECOND, start};

const CONSUME: &str = "XREADGROUP GROUP g c BLOCK 0 STREAMS s >";

fn next(client: &mut Client) -> String {
    show(&client.read())
}

#[test]
fn an_entry_wakes_every_reader_and_the_oldest_consumer_of_each_group() {
    let node = start("");
    let mut writer = node.client();
    writer.check("XADD s 1 f old => '1-0'\n XGROUP CREATE s g $ => +OK\n XGROUP CREATE s h $ => +OK");
    let [mut ahead, mut first, mut second, mut other_group, mut reader, mut twice] = [
        "XREAD BLOCK 0 STREAMS s 2",
        CONSUME,
        CONSUME,
        "XREADGROUP GROUP h c BLOCK 0 STREAMS s >",
        "XREAD BLOCK 0 STREAMS none s $ $",
        "XREAD BLOCK 0 STREAMS s s 9 $",
    ]
    .map(|command| node.blocked(command));
    writer.check("XADD s 2 f a => '2-0'");
    for client in [&mut first, &mut other_group, &mut reader, &mut twice] {
        assert_eq!(next(client), "[['s', [['2-0', ['f', 'a']]]]]");
    }
    assert_eq!(writer.figure("blocked_clients"), 2);
    send_all(&mut writer, "MULTI; XADD s 3 f b; XADD s 4 f c; EXEC");
    for client in [&mut ahead, &mut second] {
        assert_eq!(next(client), "[['s', [['3-0', ['f', 'b']], ['4-0', ['f', 'c']]]]]");
    }
}

#[test]
fn a_consumer_is_told_when_its_group_is_lost_and_a_plain_reader_waits_on() {
    for (loss, error) in [
        ("DEL s", "NOGROUP"),
        ("UNLINK s", "NOGROUP"),
        ("XGROUP DESTROY s g", "NOGROUP"),
        ("SET s text", "WRONGTYPE"),
        ("MULTI; DEL s; SADD s member; EXEC", "WRONGTYPE"),
        ("FLUSHALL", "NOGROUP"),
        ("SWAPDB 0 1", "NOGROUP"),
        ("MOVE s 1", "NOGROUP"),
        ("RENAME s elsewhere", "NOGROUP"),
        ("XGROUP CREATE other h $ MKSTREAM; RENAME other s", "NOGROUP"),
        ("PEXPIRE s 50", "NOGROUP"),
    ] {
        let node = start("");
        let mut admin = node.client();
        admin.check("XGROUP CREATE s g $ MKSTREAM => +OK");
        let mut reader = node.blocked("XREAD BLOCK 0 STREAMS s $");
        let mut consumers = [CONSUME; 2].map(|command| node.blocked(command));
        assert_eq!(admin.figure("total_blocking_keys_on_nokey"), 1);
        send_all(&mut node.client(), loss);
        for consumer in &mut consumers {
            assert_eq!(consumer.read().error_code(), Some(error), "{loss}");
        }
        assert_eq!(
            ["total_blocking_keys", "total_blocking_keys_on_nokey"].map(|name| admin.figure(name)),
            [1, 0]
        );
        send_all(&mut admin, "DEL s; XADD s 7 f v");
        assert_eq!(next(&mut reader), "[['s', [['7-0', ['f', 'v']]]]]", "{loss}");
    }
}

#[test]
fn a_stream_that_arrives_whole_wakes_a_consumer() {
    for arrival in
        ["RENAME other s", "COPY other s REPLACE", "SELECT 1; XADD s 5 f v; XGROUP CREATE s g 0; SWAPDB 0 1"]
    {
        let node = start("");
        send_all(
            &mut node.client(),
            "XGROUP CREATE s g $ MKSTREAM; XADD other 5 f v; XGROUP CREATE other g 0",
        );
        let mut consumer = node.blocked(CONSUME);
        send_all(&mut node.client(), arrival);
        assert_eq!(next(&mut consumer), "[['s', [['5-0', ['f', 'v']]]]]", "{arrival}");
    }
}

#[test]
fn a_wait_keeps_its_deadline_through_entries_that_are_not_for_it() {
    let node = start("");
    let mut admin = node.client();
    admin.check("XGROUP CREATE s g $ MKSTREAM => +OK");
    let _first = node.blocked(CONSUME);
    let mut second = node.blocked("XREADGROUP GROUP g d BLOCK 100 STREAMS s >");
    node.advance(60 * MILLISECOND);
    send_all(&mut node.client(), "XADD s 1 f v; MULTI; XADD s 2 f v; XDEL s 2; EXEC");
    node.advance(39 * MILLISECOND);
    assert_eq!(admin.figure("blocked_clients"), 1);
    node.advance(3 * MILLISECOND);
    assert_eq!(admin.figure("blocked_clients"), 0);
    assert_eq!(next(&mut second), "nil");
}

#[test]
fn a_wait_for_the_last_entry_gives_only_that() {
    let node = start("");
    let mut reader = node.blocked("XREAD BLOCK 0 STREAMS s +");
    send_all(&mut node.client(), "MULTI; XADD s 1 f a; XADD s 2 f b; EXEC");
    assert_eq!(next(&mut reader), "[['s', [['2-0', ['f', 'b']]]]]");
}

#[test]
fn a_wait_can_be_ended_and_a_script_never_waits() {
    let node = start("");
    let mut admin = node.client();
    let mut reader = node.client();
    let id = reader.ask("CLIENT ID").int();
    for (how, reply) in [("TIMEOUT", "nil"), ("ERROR", "-UNBLOCKED")] {
        send_all(&mut reader, "XREAD BLOCK 0 STREAMS s $");
        admin.check(&format!("CLIENT UNBLOCK {id} {how} => 1"));
        assert!(next(&mut reader).starts_with(reply));
    }
    admin.check("EVAL return(redis.call('xread','block',0,'streams','s','$')) 0 => nil");
}
