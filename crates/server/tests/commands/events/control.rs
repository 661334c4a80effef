//! CLIENT's ways to see and steer connections.

use tidewall_testclient::pushes::{exchange, resp3};
use tidewall_testclient::{Talk, show};

use crate::rig::{Client, start};

fn count_blocked(admin: &mut Client) -> usize {
    let is_blocked = |field: &&str| field.starts_with("flags=") && field.contains('b');
    admin.ask("CLIENT LIST").text().split(' ').filter(is_blocked).count()
}

#[test]
fn pushes_come_while_replies_are_off() {
    let node = start("");
    let heard = exchange(
        &mut resp3(node.client()),
        "CLIENT NO-TOUCH ON; CLIENT REPLY OFF; SUBSCRIBE a; PUBLISH a hi; CLIENT REPLY ON",
    );
    assert_eq!(heard, ["+OK", ">['subscribe', 'a', 1]", ">['message', 'a', 'hi']", "+OK"]);
}

#[test]
fn a_wait_can_be_ended_from_outside() {
    let node = start("");
    let mut admin = node.client();
    let mut client = node.client();
    let id = client.ask("CLIENT ID").int();
    for (reason, reply) in [("", "nil"), ("ERROR", "-UNBLOCKED client unblocked via CLIENT UNBLOCK")] {
        client.send(["BLPOP", "list", "0"]);
        assert_eq!(admin.ask(&format!("CLIENT UNBLOCK {id} {reason}")).int(), 1, "it is unblocked");
        assert_eq!(show(&client.read()), reply);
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
    assert_eq!(count_blocked(&mut admin), 3);
    admin.check("MULTI => +OK\n MGET k queued => +QUEUED\n EXEC => [[nil, nil]]\n CLIENT UNPAUSE => +OK");
    assert_eq!([writer, publisher, queuer].map(|mut client| show(&client.read())), ["+OK", "0", "[+OK]"]);
}

#[test]
fn a_pause_of_everything_ends_by_itself() {
    let node = start("");
    node.client().check_pipelined("SET k v PX 100 => +OK\n CLIENT PAUSE 200 => +OK\n GET k => nil");
}

#[test]
fn clients_are_described_and_chosen_by_what_they_do() {
    let node = start("");
    let mut admin = node.client();
    let mut listener = node.client();
    let mut queuer = node.client();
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
