//! Leases, for an application that does its own loading.

mod shared;

use std::sync::Arc;

use tidewall_shield::internal::{Clock, LeaseRead, LeaseReader, LeaseWait};
use tidewall_shield::{LeaseOptions, LeaseSource, Shield};
use tidewall_store::{Key, Locked, Purpose};

use crate::rig::{ms, pass, store, timed};

#[derive(Debug, PartialEq)]
enum Got {
    Text(String),
    Nil,
    Wait,
}

struct App {
    shield: Shield,
    pages: Arc<LeaseSource>,
}

impl App {
    /// Leases last a second.
    fn start(stale_ms: u64, memory: Option<usize>) -> Self {
        let mut options = LeaseOptions::new(ms(1000));
        options.stale_while_revalidate = ms(stale_ms);
        let builder = Shield::builder(store(memory)).clock(Clock::following_tokio());
        let shield = builder.lease_source("pages", "page:{name}".parse().unwrap(), options).start().unwrap();
        Self { pages: shield.lease_sources().remove(0), shield }
    }

    fn with_key<T>(&self, name: &str, act: impl FnOnce(&mut Locked, &Key) -> T) -> T {
        let name = format!("page:{name}");
        let store = self.shield.store();
        let key = store.key(self.shield.routes().route(0, name.as_bytes()).unwrap().space(), name.as_bytes());
        act(&mut store.lock(&[key], self.shield.now()), &key)
    }

    fn read(&self, name: &str) -> LeaseRead<String> {
        let text =
            |entry: tidewall_store::Entry| String::from_utf8_lossy(&entry.text().unwrap()).into_owned();
        self.with_key(name, |locked, key| self.pages.read(locked, key, LeaseReader::default(), text))
    }

    fn get(&self, name: &str) -> Got {
        match self.read(name) {
            LeaseRead::Found(text) => Got::Text(text),
            LeaseRead::Missing => Got::Nil,
            LeaseRead::Wait(_) => Got::Wait,
        }
    }

    fn waiter(&self, name: &str) -> LeaseWait {
        let LeaseRead::Wait(wait) = self.read(name) else { panic!("{name} is not leased") };
        wait
    }

    fn set(&self, name: &str, text: &str, ttl: u64) -> bool {
        self.with_key(name, |locked, key| locked.put(key, text.as_bytes(), Some(locked.now() + ttl)).is_ok())
    }

    fn del(&self, name: &str) {
        self.shield.invalidate(0, format!("page:{name}").as_bytes());
    }
}

fn text(text: &str) -> Got {
    Got::Text(text.into())
}

#[tokio::test(start_paused = true)]
async fn the_first_miss_holds_the_lease_and_a_write_ends_it() {
    let app = App::start(0, None);
    assert_eq!((app.get("a"), app.get("b")), (Got::Nil, Got::Nil));
    let waiter = app.waiter("a");
    pass(300).await;
    assert!(!waiter.has_ended());
    app.set("a", "html", 60_000);
    assert_eq!((timed(waiter.wait()).await.1, app.get("a"), app.get("b")), (ms(0), text("html"), Got::Wait));
    pass(2000).await;
    assert_eq!(app.get("a"), text("html"));
    let reads = app.pages.status().reads;
    assert_eq!((reads.loaded, reads.joined, reads.hit), (2, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn after_a_lapse_the_key_passes_for_thirty_seconds_or_until_it_is_set() {
    let app = App::start(0, None);
    assert_eq!((app.get("a"), app.get("b")), (Got::Nil, Got::Nil));
    assert_eq!(timed(app.waiter("a").wait()).await.1, ms(1000));
    pass(29_000).await;
    assert_eq!((app.get("a"), app.get("a")), (Got::Nil, Got::Nil));
    app.set("b", "html", 10);
    pass(20).await;
    assert_eq!((app.get("b"), app.get("b")), (Got::Nil, Got::Wait));
    pass(1000).await;
    assert_eq!((app.get("a"), app.get("a")), (Got::Nil, Got::Wait));
}

#[tokio::test(start_paused = true)]
async fn others_get_the_stale_copy_while_one_recomputes_unless_it_was_deleted() {
    let app = App::start(60_000, None);
    app.set("a", "old", 100);
    pass(200).await;
    assert_eq!((app.get("a"), app.get("a"), app.pages.status().keys), (Got::Nil, text("old"), 0));
    app.del("a");
    assert_eq!(app.get("a"), Got::Wait);
}

#[tokio::test(start_paused = true)]
async fn a_del_or_a_flush_during_a_lease_is_repeated_when_it_would_have_lapsed() {
    let deletions: [fn(&App); 2] = [|app| app.del("a"), |app| assert!(app.shield.invalidate_source("pages"))];
    for delete in deletions {
        let app = App::start(60_000, None);
        assert_eq!(app.get("a"), Got::Nil);
        pass(100).await;
        delete(&app);
        app.set("a", "computed before", 60_000);
        pass(890).await;
        assert_eq!(app.get("a"), text("computed before"));
        pass(20).await;
        assert_eq!((app.get("a"), app.get("a")), (Got::Nil, Got::Wait));
    }
}

#[tokio::test(start_paused = true)]
async fn a_del_after_the_lease_was_filled_is_not_repeated() {
    let app = App::start(0, None);
    app.get("a");
    app.set("a", "first", 60_000);
    app.del("a");
    app.get("a");
    app.set("a", "second", 60_000);
    pass(2000).await;
    assert_eq!(app.get("a"), text("second"));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_misses_takes_bounded_memory_and_gives_it_back() {
    let app = App::start(0, Some(16 << 20));
    assert!((0..50_000).all(|name| app.get(&name.to_string()) == Got::Nil));
    let budget = app.shield.store().budget();
    assert!(budget.held(Purpose::Pending) <= 1 << 20 && app.pages.status().reads.shed > 0);
    pass(1001).await;
    assert_eq!((budget.held(Purpose::Pending), app.pages.status().loading), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn leased_values_are_the_applications_own_so_noeviction_spares_them() {
    let app = App::start(0, Some(4 << 20));
    let stored = (0..10_000).take_while(|name| app.set(&name.to_string(), &"v".repeat(1000), 60_000)).count();
    assert!((3000..4200).contains(&stored), "{stored}");
    assert_eq!(app.pages.status().keys, stored);
}
