//! A shared Redis that stops, goes silent or fails over.

use tidewall_testkit::{Proxy, Redis, Reply, Sentinel, eventually};

use crate::fleet::{Fleet, standalone};
use crate::rig::Talk;

#[test]
fn while_it_is_down_sources_go_on_and_lost_state_is_told() {
    let (redis, fleet) = standalone(1);
    let [mut client, mut watcher, mut subscriber, mut waiter] = fleet.clients();
    watcher.check("WATCH k => +OK");
    subscriber.ask("SUBSCRIBE news");
    waiter.send(["BLPOP", "jobs", "0"]);
    eventually("it is blocked", || redis.client().figure("blocked_clients") == 1);
    redis.kill();
    assert!(subscriber.is_closed());
    assert_eq!(waiter.read().error_code(), Some("BACKENDDOWN"));
    client.check_pipelined(
        "INCR n => -BACKENDDOWN...
        GET page:1 => '/1'
        DEL page:1 => -BACKENDDOWN...
        EXISTS page:1 => 0
        MGET page:1 n => -BACKENDDOWN...
        PING => +PONG",
    );
    assert_eq!(client.info("all", "shared_link").unwrap(), "down");
    redis.start_again();
    eventually("it is back", || client.ask("GET n") == Reply::Nil);
    watcher
        .check("MULTI => +OK\nINCR k => +QUEUED\nEXEC => nil\nMULTI => +OK\nINCR k => +QUEUED\nEXEC => [1]");
}

#[test]
fn a_silent_one_is_given_up_and_no_write_is_sent_twice() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let fleet = Fleet::over(&format!("redis://127.0.0.1:{}", proxy.port()), 1);
    let [mut client, mut subscriber, mut waiter] = fleet.clients();
    client.check("INCR n => 1");
    subscriber.ask("SUBSCRIBE news");
    waiter.send(["BLPOP", "jobs", "0"]);
    eventually("it is blocked", || redis.client().figure("blocked_clients") == 1);
    proxy.hang();
    client.check("INCR n => -BACKENDDOWN...it does not answer");
    assert_eq!(waiter.read().error_code(), Some("BACKENDDOWN"));
    assert!(subscriber.is_closed());
    proxy.resume();
    eventually("it is back, with the write that was held up", || client.ask("GET n") == Reply::bulk("2"));
    client.check("INCR n => 3");
}

#[test]
fn a_sentinel_failover_is_followed() {
    let sentinel = Sentinel::start();
    let fleet = Fleet::over(&sentinel.url(), 1);
    let [mut client, mut subscriber] = fleet.clients();
    subscriber.ask("SUBSCRIBE news");
    client.check("SET before 1 => +OK\nWAIT 1 0 => 1");
    sentinel.fail_over();
    eventually("writes reach the new primary", || {
        client.ask("SET after 1");
        sentinel.primary().run("EXISTS after").int() == 1
    });
    client.check("GET before => '1'");
    assert!(subscriber.is_closed());
}

#[test]
fn a_stop_answers_a_blocked_command_and_one_that_the_shared_redis_has_not() {
    let (redis, fleet) = standalone(1);
    let [mut blocked, mut paused] = fleet.clients();
    blocked.send_raw("BLPOP jobs 0\r\nPING\r\n");
    eventually("it is blocked", || redis.client().figure("blocked_clients") == 1);
    redis.run("CLIENT PAUSE 20000 WRITE");
    paused.send_raw("INCR n\r\nPING\r\n");
    eventually("it is held", || redis.run("CLIENT LIST").text().contains("cmd=incr"));
    assert_eq!(fleet.nodes[0].stop().code(), Some(0));
    assert_eq!(blocked.read().error_code(), Some("UNBLOCKED"));
    assert_eq!(paused.read().error_code(), Some("BACKENDDOWN"));
    for mut client in [blocked, paused] {
        assert_eq!((client.read(), client.is_closed()), (Reply::simple("PONG"), true));
    }
}
