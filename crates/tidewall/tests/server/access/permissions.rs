//! What commands need of a user, compared with Redis.

use std::collections::BTreeSet;

use tidewall_testkit::{Client, Redis, Reply};

use crate::rig::{Talk, show, start};

fn names(client: &mut Client, line: &str) -> BTreeSet<String> {
    client.ask(line).items().iter().map(|name| name.text().to_owned()).collect()
}

/// The commands that both servers have, without the parents of subcommands.
fn shared_commands(ours: &mut Client, theirs: &mut Client) -> BTreeSet<String> {
    let shared = &names(ours, "COMMAND LIST") & &names(theirs, "COMMAND LIST");
    let is_parent = |name: &String| shared.iter().any(|other| other.starts_with(&format!("{name}|")));
    shared.iter().filter(|name| !is_parent(name)).cloned().collect()
}

#[test]
fn commands_are_in_the_categories_that_redis_gives_them() {
    let node = start("");
    let redis = Redis::start();
    let mut ours = node.client();
    let mut theirs = redis.client();
    let shared = shared_commands(&mut ours, &mut theirs);
    let mut differences = Vec::new();
    assert!(shared.contains("acl|setuser"));
    for category in names(&mut theirs, "ACL CAT") {
        let [ours, theirs] =
            [&mut ours, &mut theirs].map(|at| &names(at, &format!("ACL CAT {category}")) & &shared);
        differences.extend((&ours - &theirs).iter().map(|name| format!("{name} is in @{category}")));
        differences.extend((&theirs - &ours).iter().map(|name| format!("{name} is not in @{category}")));
    }
    // WAIT is there from Redis 7.2 on.
    assert_eq!(differences, ["wait is in @blocking"]);
}

#[test]
fn every_command_needs_of_its_keys_what_redis_asks() {
    let node = start("");
    let redis = Redis::start();
    let mut ours = node.client();
    let mut theirs = redis.client();
    // Small numbers serve as keys and as counts of keys.
    for client in [&mut ours, &mut theirs] {
        client.check("ACL SETUSER app +@all %R~1 %W~2 ~3 &1 => +OK");
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut differences = BTreeSet::new();
    let mut refused = 0;
    for name in shared_commands(&mut ours, &mut theirs) {
        let arity = theirs.call(["COMMAND", "INFO", &name]).items()[0].items()[1].int();
        let mut request = |_| {
            let mut words: Vec<_> = name.split('|').collect();
            let len = arity.unsigned_abs() as usize + if arity < 0 { rng.usize(..3) } else { 0 };
            words.resize_with(len, || ["1", "1", "2", "2", "3", "3", "4"][rng.usize(..7)]);
            words
        };
        let requests: Vec<_> = (0..30).map(&mut request).collect();
        let ask = |client: &mut Client, start: &[&str]| {
            client.pipeline(requests.iter().map(|at| [start, at].concat()))
        };
        let keys = ask(&mut theirs, &["COMMAND", "GETKEYS"]);
        let [our, their] = [&mut ours, &mut theirs].map(|client| ask(client, &["ACL", "DRYRUN", "app"]));
        for (at, request) in requests.iter().enumerate() {
            let is_comparable =
                keys[at].error_code().is_none() || show(&keys[at]).contains("no key arguments");
            refused += usize::from(our[at] != Reply::ok());
            if is_comparable && (our[at] == Reply::ok()) != (their[at] == Reply::ok()) {
                differences.insert(format!("{}: {}", request.join(" "), show(&our[at])));
            }
        }
    }
    assert!(differences.is_empty() && refused > 100, "{differences:#?}");
}
