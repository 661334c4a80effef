//! CLIENT TRACKING on ordinary keys.

use tidewall_testclient::pushes::{exchange, invalidation, received, resp3};
use tidewall_testkit::{Reply, eventually};

use super::assert_plays_as_on_redis;
use crate::rig::{Talk, show, start};

#[test]
fn options_and_their_errors_agree_with_redis() {
    #[rustfmt::skip]
    const OPTIONS: [&str; 12] =
        ["", "", "", "", "BCAST", "BCAST PREFIX a", "PREFIX ab", "PREFIX b", "OPTIN", "OPTOUT", "NOLOOP", "REDIRECT 999"];
    let mut rng = fastrand::Rng::with_seed(1);
    let random = (0..500).map(|_| match rng.u8(..6) {
        0 => "CLIENT TRACKING OFF".into(),
        1 => format!("CLIENT CACHING {}", ["YES", "NO", "x"][rng.usize(..3)]),
        _ => {
            format!("CLIENT TRACKING ON {}", [(); 3].map(|()| OPTIONS[rng.usize(..OPTIONS.len())]).join(" "))
        }
    });
    let mut steps: Vec<_> = random.map(|step| (0, step + "; CLIENT GETREDIR; CLIENT TRACKINGINFO")).collect();
    let wrong = ["x", "ON x", "ON PREFIX", "ON REDIRECT", "ON REDIRECT x", "ON REDIRECT $2 REDIRECT $2"];
    steps.extend(wrong.map(|options| (1, format!("CLIENT TRACKING {options}"))));
    assert_plays_as_on_redis(&steps);
}

#[test]
fn each_mode_agrees_with_redis() {
    let mut steps = vec![(2, "SUBSCRIBE __redis__:invalidate".to_string())];
    for redirect in ["", "REDIRECT $2"] {
        for mode in ["", "OPTIN", "OPTOUT", "BCAST", "BCAST PREFIX a PREFIX c"] {
            let reads = "GET a; CLIENT CACHING YES; CLIENT CACHING NO; MGET b ab; EXISTS c; GETEX d
                CLIENT CACHING YES; CLIENT CACHING NO; MULTI; GET e; TTL f; EXEC; MULTI; GET g; DISCARD";
            for write in ["MSET a 1 ab 1 b 1 c 1 d 1 e 1 f 1 g 1", "SELECT 1; SET a 2; SELECT 0", "FLUSHALL"]
            {
                steps.push((0, format!("CLIENT TRACKING ON {mode} {redirect}; {reads}")));
                steps.extend([(1, write), (0, ""), (2, "")].map(|(who, step)| (who, step.into())));
            }
            steps.extend(
                [(0, "CLIENT TRACKING OFF"), (1, "SET a 1; DEL a"), (2, "")]
                    .map(|(who, step)| (who, step.into())),
            );
        }
    }
    assert_plays_as_on_redis(&steps);
}

#[test]
fn a_blocked_client_hears_of_writes_made_on_its_thread() {
    let node = crate::rig::builder().flags(["--threads", "1"]).start();
    let mut client = resp3(node.client());
    let mut writer = node.client();
    client.check("CLIENT TRACKING ON NOLOOP => +OK\n GET k => nil");
    client.send(["BLPOP", "list", "0"]);
    eventually("it blocks", || writer.ask("CLIENT LIST").text().contains("flags=bt"));
    writer.check("SET k 1 => +OK");
    assert_eq!(show(&client.read()), invalidation("k"));
}

#[test]
fn a_near_cache_ends_up_current_under_concurrent_writes() {
    let node = start("");
    let mut writer = node.client();
    let mut reader = resp3(node.client());
    reader.check("CLIENT TRACKING ON => +OK");
    for _ in 0..200 {
        (0..20).for_each(|_| writer.send(["INCR", "k"]));
        let heard = exchange(&mut reader, "GET k; GET k; GET k");
        let last = (0..20).map(|_| writer.read()).last().as_ref().map(Reply::int).unwrap();
        let heard = [heard, received(&mut reader)].concat();
        assert!([invalidation("k"), format!("'{last}'")].contains(&heard[heard.len() - 1]), "{heard:?}");
    }
}
