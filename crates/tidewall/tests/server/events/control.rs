//! CLIENT's ways to see and steer connections.

use tidewall_testkit::{Client, eventually};

use super::{assert_plays_as_on_redis, exchange, resp3, shown};
use crate::rig::{Talk, start};

fn await_blocked(admin: &mut Client, count: usize) {
    let is_blocked = |field: &&str| field.starts_with("flags=") && field.contains('b');
    eventually("they wait", || {
        admin.ask("CLIENT LIST").text().split(' ').filter(is_blocked).count() == count
    });
}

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

#[test]
fn pushes_come_while_replies_are_off() {
    let node = start("");
    let heard = exchange(
        &mut resp3(&node),
        "CLIENT NO-TOUCH ON; CLIENT REPLY OFF; SUBSCRIBE a; PUBLISH a hi; CLIENT REPLY ON",
    );
    assert_eq!(heard, ["+OK", ">['subscribe', 'a', 1]", ">['message', 'a', 'hi']", "+OK"]);
}

#[test]
fn a_wait_can_be_ended_from_outside() {
    let node = start("");
    let (mut admin, mut client) = (node.client(), node.client());
    let id = client.ask("CLIENT ID").int();
    for (reason, reply) in [("", "nil"), ("ERROR", "-UNBLOCKED client unblocked via CLIENT UNBLOCK")] {
        client.send(["BLPOP", "list", "0"]);
        eventually("it is unblocked", || admin.ask(&format!("CLIENT UNBLOCK {id} {reason}")).int() == 1);
        assert_eq!(shown(&client.read()), reply);
    }
}

#[test]
fn a_pause_of_writes_lets_reads_through() {
    let node = start("");
    let [mut admin, mut writer, mut publisher, mut queuer] = [(); 4].map(|()| node.client());
    queuer.check("MULTI => +OK\n SET queued 1 => +QUEUED");
    admin.check("CLIENT PAUSE 600000 WRITE => +OK");
    writer.send(["SET", "k", "v"]);
    publisher.send(["PUBLISH", "a", "hi"]);
    queuer.send(["EXEC"]);
    await_blocked(&mut admin, 3);
    admin.check("MULTI => +OK\n MGET k queued => +QUEUED\n EXEC => [[nil, nil]]\n CLIENT UNPAUSE => +OK");
    assert_eq!([writer, publisher, queuer].map(|mut client| shown(&client.read())), ["+OK", "0", "[+OK]"]);
}

#[test]
fn a_pause_of_everything_ends_by_itself() {
    let node = start("");
    node.client().check_pipelined("SET k v PX 100 => +OK\n CLIENT PAUSE 200 => +OK\n GET k => nil");
}

#[test]
fn clients_are_described_and_chosen_by_what_they_do() {
    let node = start("");
    let (mut admin, mut listener, mut queuer) = (node.client(), node.client(), node.client());
    admin.check("ACL SETUSER ada on >secret +@all ~* => +OK");
    exchange(&mut listener, "CLIENT TRACKING ON BCAST; SUBSCRIBE a b; PSUBSCRIBE c; SSUBSCRIBE d");
    queuer.check("AUTH ada secret => +OK\n WATCH a b => +OK\n MULTI => +OK\n GET a => +QUEUED");
    for (filter, fields) in [
        ("TYPE pubsub", ["flags=PtB db=0 sub=2 psub=1 ssub=1 multi=-1 watch=0 ", " user=default redir=0 "]),
        ("USER ada", ["flags=x db=0 sub=0 psub=0 ssub=0 multi=1 watch=2 ", " user=ada redir=-1 "]),
    ] {
        let listed = admin.ask(&format!("CLIENT LIST {filter}"));
        assert!(fields.iter().all(|field| listed.text().contains(field)), "{listed:?}");
        admin.check(&format!("CLIENT KILL {filter} => 1"));
    }
    assert!(listener.is_closed() && queuer.is_closed());
}
