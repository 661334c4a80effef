//! Pub/sub and keyspace notifications.

use tidewall_testclient::pushes::{exchange, received, resp3};
use tidewall_testclient::{MB, Talk, show};

use crate::rig::start;

#[test]
fn a_message_to_oneself_follows_the_whole_reply() {
    let node = start("");
    let heard = exchange(&mut resp3(node.client()), "SUBSCRIBE a; MULTI; PUBLISH a hi; PING; EXEC");
    assert_eq!(heard[4..], ["[1, +PONG]", ">['message', 'a', 'hi']"]);
}

#[test]
fn subscriptions_are_bounded_by_memory() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    let mut other = node.client();
    let name = "n".repeat(50_000);
    let refusal = (0..200)
        .map(|at| client.ask(&format!("SUBSCRIBE {at}{name}")))
        .find(|reply| reply.error_code().is_some());
    assert_eq!(refusal.unwrap().error_code(), Some("OOM"));
    assert!(other.figure("mem_clients_normal") > 2 * MB);
    client.check("RESET => +RESET");
    assert!(other.figure("mem_clients_normal") < MB);
}

#[test]
fn expiry_and_eviction_are_announced() {
    let node = start("--notify-keyspace-events Exe --maxmemory 4mb --maxmemory-policy allkeys-lru");
    let mut client = node.client();
    let mut listener = node.client();
    listener.ask("PSUBSCRIBE *");
    client.check("SELECT 3 => +OK\n SET k v PX 1 => +OK");
    assert_eq!(show(&listener.read()), "['pmessage', '*', '__keyevent@3__:expired', 'k']");
    client.fill("k", 80, MB / 10, "");
    let evicted = client.figure("evicted_keys");
    let heard = received(&mut listener);
    assert!(
        evicted > 0 && heard.len() >= evicted && heard.iter().all(|message| message.contains("@3__:evicted"))
    );
}
