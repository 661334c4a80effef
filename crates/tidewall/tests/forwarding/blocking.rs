//! Commands that wait in the shared Redis.

use tidewall_testkit::{Client, Cluster, Reply, eventually};

use crate::fleet::{Fleet, next, standalone};
use crate::rig::Talk;

fn await_blocked(server: &mut Client, count: usize) {
    eventually("that many clients are blocked", || server.figure("blocked_clients") == count);
}

#[test]
fn a_push_through_another_node_ends_the_wait_and_only_then_do_later_commands_run() {
    let (redis, fleet) = standalone(2);
    let [mut waiter, mut pusher, mut beside] = fleet.clients();
    waiter.send_raw("INCR n\r\nBLPOP jobs 0\r\nCLIENT SETNAME after\r\nINCR n\r\n");
    assert_eq!(next(&mut waiter), "1");
    await_blocked(&mut redis.client(), 1);
    assert!(!beside.ask("CLIENT LIST").text().contains("name=after"));
    pusher.check("GET n => '1'\nRPUSH jobs a => 1");
    assert_eq!([(); 3].map(|()| next(&mut waiter)), ["['jobs', 'a']", "+OK", "2"]);
}

#[test]
fn a_wait_may_outlast_the_limit_on_silence() {
    let (_redis, fleet) = standalone(1);
    fleet.nodes[0].client().check("BLPOP jobs 4.5 => nil");
}

#[test]
fn a_client_that_leaves_or_is_killed_takes_nothing() {
    let (redis, fleet) = standalone(1);
    let [mut leaver, mut victim, mut other] = fleet.clients();
    let id = victim.ask("CLIENT ID").int();
    leaver.send(["BLPOP", "jobs", "0"]);
    victim.send(["BLPOP", "jobs", "0"]);
    await_blocked(&mut redis.client(), 2);
    drop(leaver);
    other.check(&format!("CLIENT KILL ID {id} => 1"));
    await_blocked(&mut redis.client(), 0);
    other.check("RPUSH jobs a => 1\nLLEN jobs => 1");
    eventually("the node lets both go", || other.figure("connected_clients") == 1);
}

#[test]
fn client_unblock_reaches_the_shared_redis() {
    let (redis, fleet) = standalone(1);
    let [mut waiter, mut other] = fleet.clients();
    let id = waiter.ask("CLIENT ID").int();
    for (how, code) in [("TIMEOUT", None), ("ERROR", Some("UNBLOCKED"))] {
        waiter.send(["BLPOP", "jobs", "0"]);
        await_blocked(&mut redis.client(), 1);
        await_blocked(&mut other, 1);
        other.check(&format!("CLIENT UNBLOCK {id} {how} => 1"));
        let reply = waiter.read();
        assert_eq!((reply.error_code(), reply == Reply::Nil), (code, code.is_none()));
        other.check(&format!("CLIENT UNBLOCK {id} => 0"));
    }
}

#[test]
fn a_client_that_may_no_longer_wait_on_its_key_is_closed_and_takes_nothing() {
    let (redis, fleet) = standalone(1);
    let [mut waiter, mut admin] = fleet.clients();
    admin.check("ACL SETUSER app on nopass +@all ~jobs => +OK");
    waiter.check("AUTH app any => +OK");
    waiter.send(["BLPOP", "jobs", "0"]);
    await_blocked(&mut redis.client(), 1);
    eventually("the node knows of the wait", || admin.ask("CLIENT LIST").text().contains("flags=b"));
    admin.check("ACL SETUSER app resetkeys => +OK");
    assert!(waiter.is_closed());
    await_blocked(&mut redis.client(), 0);
    admin.check("RPUSH jobs a => 1\nLLEN jobs => 1");
}

#[test]
fn a_consumer_of_a_stream_waits_in_the_shared_redis_and_in_a_cluster() {
    let (redis, plain) = standalone(2);
    let cluster = Cluster::start();
    let owner = cluster.owner_of(cluster.slot_of("q"));
    for (fleet, mut server) in [(plain, redis.client()), (Fleet::over(&cluster.url(), 2), owner.client())] {
        let [mut consumer, mut producer] = fleet.clients();
        producer.check("XGROUP CREATE {q}a g $ MKSTREAM => +OK\nXGROUP CREATE {q}b g $ MKSTREAM => +OK");
        consumer.send_raw("XREADGROUP GROUP g me BLOCK 0 STREAMS {q}a {q}b > >\r\n");
        await_blocked(&mut server, 1);
        producer.check("XADD {q}b 1 f v => '1-0'");
        assert_eq!(next(&mut consumer), "[['{q}b', [['1-0', ['f', 'v']]]]]");
        consumer.check("XACK {q}b g 1 => 1\nXREAD BLOCK 20 STREAMS {q}b $ => nil\nXGROUP WHAT => -ERR unknown subcommand...");
    }
}
