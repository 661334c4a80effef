//! Transactions and scripts at the memory limit: whole, or not at all.

use tidewall_testclient::{MB, Reply, Talk};

use crate::rig::{Client, start};

const JOBS: i64 = 1000;
const TAKE: &str =
    "local job = redis.call('RPOP', 'waiting') return redis.call('SET', 'active:' .. job, ARGV[1])";

fn fill_up(client: &mut Client) {
    let accepted =
        (0..).take_while(|batch| client.fill(&format!("fill{batch}"), 500, 1000, "") == 500).count();
    assert!(accepted > 0);
}

fn with_jobs(client: &mut Client) {
    let jobs = (0..JOBS).map(|job| job.to_string());
    client.call(["LPUSH".to_owned(), "waiting".to_owned()].into_iter().chain(jobs));
}

fn count_jobs(client: &mut Client) -> i64 {
    client.ask("LLEN waiting").int() + client.ask("KEYS active:*").items().len() as i64
}

#[test]
fn a_script_that_has_written_is_refused_nothing() {
    let node = start("--maxmemory 8mb");
    let client = &mut node.client();
    with_jobs(client);
    fill_up(client);
    let payload = "x".repeat(300);
    let replies = client.pipeline((0..JOBS).map(|_| ["EVAL", TAKE, "0", &payload]));
    assert!(replies.iter().all(|reply| *reply == Reply::ok()));
    assert_eq!(count_jobs(client), JOBS);
    client.check("EVAL return(redis.call('set','new','v')) 0 => -OOM ...\nEXISTS new => 0");
}

#[test]
fn scripts_stop_being_admitted_at_half_of_the_overdraft() {
    let node = start("--maxmemory 8mb");
    let client = &mut node.client();
    with_jobs(client);
    fill_up(client);
    let payload = "x".repeat(100_000);
    let replies: Vec<_> = (0..200).map(|_| client.call(["EVAL", TAKE, "0", &payload])).collect();
    assert_eq!(replies[0], Reply::ok());
    assert_eq!(replies[199].error_code(), Some("OOM"));
    assert_eq!(count_jobs(client), JOBS);
    assert!((16 * MB..18 * MB).contains(&client.figure("used_memory")));
    client.check("EVAL return(redis.call('get','none')) 0 => nil");
    client.check("MULTI => +OK\nDEL waiting => +QUEUED\nEXEC => [1]");
}

#[test]
fn a_transaction_runs_whole_or_is_refused_whole() {
    let node = start("--maxmemory 8mb");
    let client = &mut node.client();
    with_jobs(client);
    fill_up(client);
    client.pipeline((0..300).map(|number| ["DEL".to_owned(), format!("fill0:{number}")]));
    let payload = "x".repeat(3000);
    let mut refused = 0;
    for job in 0..JOBS {
        let key = format!("active:{job}");
        let commands = [vec!["MULTI"], vec!["RPOP", "waiting"], vec!["SET", &key, &payload], vec!["EXEC"]];
        match &client.pipeline(commands)[3] {
            Reply::Error(why) => {
                assert!(why.starts_with("EXECABORT Transaction discarded because of: OOM"), "{why}");
                refused += 1;
            }
            replies => assert_eq!(replies.items()[1], Reply::ok()),
        }
    }
    assert!((1..JOBS).contains(&refused));
    assert_eq!(count_jobs(client), JOBS);
}

#[test]
fn a_script_in_an_admitted_transaction_is_not_judged_again() {
    let node = start("--maxmemory 8mb");
    let client = &mut node.client();
    with_jobs(client);
    fill_up(client);
    client.check(
        "MULTI => +OK
        RPOP waiting => +QUEUED
        EVAL return(redis.call('set','active:0','v')) 0 => +QUEUED
        EXEC => ['0', +OK]",
    );
}

#[test]
fn no_key_is_evicted_during_a_script_under_any_policy() {
    let script = "local before = redis.call('DBSIZE')
        for i = 1, 500 do redis.call('SET', ARGV[1] .. i, string.rep('x', 1000), 'EX', 3600) end
        return redis.call('DBSIZE') - before";
    for policy in ["allkeys-lfu", "allkeys-random", "allkeys-adaptive", "volatile-ttl"] {
        let node = start(&format!("--maxmemory 8mb --maxmemory-policy {policy}"));
        let client = &mut node.client();
        client.fill("fill", 10_000, 1000, "EX 7200");
        for round in 0..8 {
            assert_eq!(client.call(["EVAL", script, "0", &format!("{round}:")]).int(), 500, "{policy}");
        }
        assert!(
            client.figure("used_memory") < 9 * MB,
            "what each script overdrew is evicted before the next"
        );
    }
}

#[test]
fn a_script_that_has_written_may_use_more_memory_than_a_full_store_leaves() {
    let node = start("--maxmemory 8mb");
    let client = &mut node.client();
    with_jobs(client);
    fill_up(client);
    let greedy = "local t = {} for i = 1, 60 do t[i] = string.rep('x', 100000) .. i end return #t";
    assert!(client.call(["EVAL", greedy, "0"]).error_code().is_some());
    assert_eq!(client.call(["EVAL", &format!("redis.call('RPOP', 'waiting') {greedy}"), "0"]).int(), 60);
}
