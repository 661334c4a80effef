//! CLIENT TRACKING on ordinary keys.

use tidewall_testclient::pushes::{exchange, invalidation, received, resp3};
use tidewall_testclient::{MB, Talk, show};

use crate::rig::start;

#[test]
fn reads_in_scripts_count_and_declared_keys_do_not() {
    let node = start("");
    let mut client = resp3(node.client());
    client.check("CLIENT TRACKING ON => +OK\n EVAL_RO return(redis.call('get','read')) 1 declared => nil");
    node.client().check("MSET read 1 declared 1 => +OK");
    assert_eq!(received(&mut client), [invalidation("read")]);
}

#[test]
fn noloop_spares_only_a_clients_own_writes() {
    let node = start("");
    for mode in ["", "BCAST"] {
        let mut client = resp3(node.client());
        let commands = format!("CLIENT TRACKING ON NOLOOP {mode}; GET k; SET k 1");
        assert_eq!(exchange(&mut client, &commands), ["+OK", "nil", "+OK"]);
        node.client().check("SET k 2 => +OK");
        assert_eq!(received(&mut client), [invalidation("k")]);
        client.check("GET k => '2'\n PEXPIRE k 1 => 1");
        assert_eq!(show(&client.read()), invalidation("k"));
    }
}

#[test]
fn expiry_is_told_even_when_nothing_reclaims_the_key() {
    let node = start("--expire-mode lazy");
    let mut client = resp3(node.client());
    client.check("CLIENT TRACKING ON => +OK\n MULTI => +OK\n SET k v PX 50 => +QUEUED\n GET k => +QUEUED");
    client.check("EXEC => [+OK, 'v']");
    assert_eq!(show(&client.read()), invalidation("k"));
}

#[test]
fn a_broken_redirection_is_reported() {
    let node = start("");
    let mut client = resp3(node.client());
    let mut target = node.client();
    let id = target.ask("CLIENT ID").int();
    target.ask("SUBSCRIBE __redis__:invalidate");
    client.check(&format!("CLIENT TRACKING ON REDIRECT {id} => +OK\n GET k => nil"));
    target.check("QUIT => +OK");
    assert_eq!(exchange(&mut client, "SET k 1"), ["+OK".into(), format!(">['tracking-redir-broken', {id}]")]);
    let line = client.ask("CLIENT INFO");
    assert!(line.text().contains("flags=tR") && line.text().contains(&format!("redir={id} ")));
}

#[test]
fn a_key_that_leaves_a_full_table_is_invalidated() {
    let node = start("--tracking-table-max-keys 10 --maxmemory 8mb");
    let mut client = resp3(node.client());
    let mut admin = node.client();
    let reads = |count| (0..count).map(|at| format!("GET {at:0500};")).collect::<String>();
    let count_pushes = |heard: Vec<String>| heard.iter().filter(|reply| reply.starts_with('>')).count();
    client.check("CLIENT TRACKING ON => +OK");
    assert_eq!(count_pushes(exchange(&mut client, &reads(100))), 90);
    admin.check("CONFIG SET tracking-table-max-keys 1 => +OK");
    assert_eq!(received(&mut client).len(), 9);
    admin.check("CONFIG SET tracking-table-max-keys 0 => +OK");
    assert!(count_pushes(exchange(&mut client, &reads(2000))) > 1000);
    assert!((MB / 3..MB).contains(&admin.figure("mem_clients_normal")));
    drop(client);
    assert!(admin.figure("mem_clients_normal") < MB / 8, "the table goes with its last client");
}

#[test]
fn the_invalidation_of_a_flush_comes_before_its_reply_unless_that_is_part_of_another() {
    let node = start("");
    let client = &mut resp3(node.client());
    let all = ">['invalidate', nil]";
    assert_eq!(exchange(client, "CLIENT TRACKING ON; GET a; FLUSHALL"), ["+OK", "nil", all, "+OK"]);
    assert_eq!(exchange(client, "MULTI; FLUSHDB; EXEC"), ["+OK", "+QUEUED", "[+OK]", all]);
    assert_eq!(exchange(client, "CLIENT REPLY SKIP; FLUSHDB"), [all]);
}
