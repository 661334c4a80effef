//! CLIENT TRACKING on keys that have a source.

use tidewall_testclient::pushes::{exchange, invalidation, received, resp3, send_all};
use tidewall_testclient::{Talk, show};

use crate::rig::{HOUR, MILLISECOND, Site};

#[test]
fn a_loaded_value_is_trusted_until_it_is_invalidated() {
    let site = Site::start();
    let mut client = resp3(site.node.client());
    let mut admin = site.node.client();
    assert_eq!(
        exchange(&mut client, "CLIENT TRACKING ON; GET page:1; GET page:none"),
        ["+OK", "'/1'", "nil"]
    );
    assert_eq!(exchange(&mut client, "MULTI; GET page:2; EXEC")[2..], ["['/2']"]);
    admin.check("DEL page:1 page:none page:2 => 2");
    assert_eq!(received(&mut client), ["page:1", "page:none", "page:2"].map(invalidation));
    admin.ask("TW.INVALIDATE page");
    assert_eq!(received(&mut client), [">['invalidate', nil]"]);
}

#[test]
fn an_answer_that_was_invalidated_while_it_loaded_is_not_left_cached() {
    for mode in ["", "BCAST"] {
        let site = Site::start();
        let mut client = resp3(site.node.client());
        let mut admin = site.node.client();
        let hold = site.hold();
        client.check(&format!("CLIENT TRACKING ON {mode} => +OK"));
        send_all(&mut client, "GET page:held");
        assert_eq!(site.origin.running(), 1);
        admin.check("DEL page:held => 0");
        drop(hold);
        let heard = received(&mut client);
        let [.., reply, last] = &heard[..] else { panic!("{heard:?}") };
        assert!(reply.contains("'/held'") && *last == invalidation("page:held"), "{heard:?}");
    }
}

#[test]
fn a_transaction_loads_such_an_answer_again_and_its_key_stays_tracked() {
    let site = Site::start();
    let mut client = resp3(site.node.client());
    let mut admin = site.node.client();
    let hold = site.hold();
    client.check("CLIENT TRACKING ON => +OK");
    send_all(&mut client, "MULTI; GET page:held; EXEC");
    assert_eq!(site.origin.running(), 1);
    admin.check("DEL page:held => 0");
    drop(hold);
    let heard = received(&mut client);
    assert_eq!(heard, ["+OK", "+QUEUED", "['/held']"]);
    assert_eq!(site.origin.request_count(), 2);
    admin.check("DEL page:held => 1");
    assert_eq!(received(&mut client), [invalidation("page:held")]);
}

#[test]
fn a_remembered_null_is_invalidated_when_it_lapses() {
    let site = Site::with(|options| options.null_ttl = 200 * MILLISECOND);
    for mode in ["", "BCAST"] {
        let mut client = resp3(site.node.client());
        client.check(&format!("CLIENT TRACKING ON {mode} => +OK\n GET page:none => nil"));
        assert_eq!(show(&client.read()), invalidation("page:none"));
    }
}

#[test]
fn a_stale_copy_and_a_key_that_is_yet_to_load_are_not_left_cached() {
    let site = Site::with(|options| {
        options.ttl = Some(100 * MILLISECOND);
        options.stale_while_revalidate = HOUR;
        options.refresh_ahead = false;
    });
    let mut client = resp3(site.node.client());
    client.check("GET page:held => '/held'");
    let _hold = site.hold();
    site.node.advance(101 * MILLISECOND);
    client.check("EXISTS page:held => 0");
    assert_eq!(
        exchange(&mut client, "CLIENT TRACKING ON; GET page:held; EXISTS page:1"),
        ["+OK", "'/held'", &invalidation("page:held"), "0", &invalidation("page:1")]
    );
}
