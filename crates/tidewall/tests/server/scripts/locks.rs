//! Locks and transfers under contention, from clients on several of the server's threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tidewall_testclient::scripts::eval;
use tidewall_testkit::{Client, Node, Reply};

use crate::rig::{Talk, builder, start};

const CLIENTS: usize = 6;
const TURNS: usize = 40;

const RELEASE_IF_OWNED: &str =
    "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0";

/// A reentrant lock: a hash of its holder's depth. Gives nil, or the time that is left to another holder.
const ACQUIRE: &str = "
    local lock, holder, lease = KEYS[1], ARGV[1], ARGV[2]
    if redis.call('exists', lock) == 1 and redis.call('hexists', lock, holder) == 0 then
        return redis.call('pttl', lock)
    end
    redis.call('hincrby', lock, holder, 1)
    redis.call('pexpire', lock, lease)";
/// Gives the depth that is left, or nil to one who is not the holder. `ARGV[2]` names the command that tells waiters.
const RELEASE: &str = "
    if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return end
    local depth = redis.call('hincrby', KEYS[1], ARGV[1], -1)
    if depth == 0 then
        redis.call('del', KEYS[1])
        redis.call(ARGV[2], KEYS[2], 'free')
    end
    return depth";

fn on_each_client(node: &Node, work: impl Fn(&mut Client, usize) + Sync) {
    let clients = Vec::from_iter((0..CLIENTS).map(|_| node.client()));
    let work = &work;
    thread::scope(|scope| {
        for (number, mut client) in clients.into_iter().enumerate() {
            scope.spawn(move || work(&mut client, number));
        }
    });
}

/// Each holder adds one to a count in two steps, which two holders at once would get wrong.
fn assert_one_holder(acquire: fn(&mut Client, usize) -> bool, release: fn(&mut Client, usize)) {
    let node = builder().flags(["--threads", "4"]).start();
    let is_held = AtomicBool::new(false);
    node.client().check("SET count 0 => +OK");
    on_each_client(&node, |client, holder| {
        for _ in 0..TURNS {
            while !acquire(client, holder) {
                thread::sleep(Duration::from_micros(200));
            }
            let was_held = is_held.swap(true, SeqCst);
            let count: usize = client.ask("GET count").text().parse().unwrap();
            client.ask(&format!("SET count {}", count + 1));
            is_held.store(false, SeqCst);
            release(client, holder);
            assert!(!was_held);
        }
    });
    node.client().check(&format!("GET count => '{}'\nEXISTS lock => 0", CLIENTS * TURNS));
}

#[test]
fn a_lock_made_with_set_has_one_holder() {
    assert_one_holder(
        |client, holder| client.ask(&format!("SET lock {holder} NX PX 60000")) == Reply::ok(),
        |client, holder| {
            assert_eq!(eval(client, RELEASE_IF_OWNED, "1 lock stranger"), Reply::Int(0));
            assert_eq!(eval(client, RELEASE_IF_OWNED, &format!("1 lock {holder}")), Reply::Int(1));
        },
    );
}

#[test]
fn a_reentrant_lock_has_one_holder() {
    assert_one_holder(
        |client, holder| {
            (0..2).all(|_| eval(client, ACQUIRE, &format!("1 lock {holder} 60000")) == Reply::Nil)
        },
        |client, holder| {
            let depths = [(); 3].map(|()| eval(client, RELEASE, &format!("2 lock channel {holder} PUBLISH")));
            assert_eq!(depths, [Reply::Int(1), Reply::Int(0), Reply::Nil]);
        },
    );
}

#[test]
fn no_key_expires_while_a_script_runs() {
    let node = start("");
    let script = "redis.call('set', 'a', 1, 'px', 1) for i = 1, 100000 do end return redis.call('get', 'a')";
    assert_eq!(eval(&mut node.client(), script, "0"), Reply::bulk("1"));
}

#[test]
fn transfers_keep_their_sum() {
    const TRANSFER: &str = "
        local from, to = KEYS[1], 'account:' .. ARGV[1]
        redis.call('set', from, (redis.call('get', from) or 0) - ARGV[2])
        redis.call('set', to, (redis.call('get', to) or 0) + ARGV[2])";
    const SUM: &str =
        "local sum = 0 for i = 0, 15 do sum = sum + (redis.call('get', 'account:' .. i) or 0) end return sum";
    let node = builder().flags(["--threads", "4"]).start();
    let accounts: String = (0..16).map(|number| format!(" account:{number}")).collect();
    on_each_client(&node, |client, number| {
        let rng = &mut Rng::with_seed(number as u64);
        for _ in 0..150 {
            let transfer = format!("1 account:{} {} {}", rng.u8(..16), rng.u8(..16), rng.u8(1..));
            assert_eq!(eval(client, TRANSFER, &transfer), Reply::Nil);
            let balances = client.ask(&format!("MGET {accounts}"));
            let balances = balances.items().iter().filter(|&balance| *balance != Reply::Nil);
            assert_eq!(balances.map(|balance| balance.text().parse::<i64>().unwrap()).sum::<i64>(), 0);
            assert_eq!(eval(client, SUM, "0"), Reply::Int(0));
        }
    });
}
