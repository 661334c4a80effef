//! Barriers when a name moves and the old primary is left writable, or when no new connection can be made.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tidewall_testkit::{Database, Engine, Proxy, Session, eventually};

use crate::rig::{Cache, Pair, followed, on_both, server};

const TERM: Duration = Duration::from_millis(150);
/// After so long without a barrier, the next ones are seldom.
const LULL: Duration = Duration::from_millis(600);
const UNSURE: &str = "no new connection shows";

on_both!(
    a_seldom_barrier_never_passes_on_the_old_primary_even_if_that_is_written_to,
    frequent_barriers_pass_there_for_a_term_at_most_and_open_few_connections,
    without_a_new_connection_only_a_later_commit_lets_a_barrier_pass,
    a_refusal_for_too_many_connections_will_do_only_from_the_same_server,
);

/// Two servers that take writes, so that the name's move is all that a switchover takes.
struct Rivals {
    pair: Pair,
    name: Proxy,
    cache: Cache,
    new_primary: Session,
}

impl Rivals {
    fn start(engine: Engine) -> Self {
        let pair = Pair::start(engine);
        pair.replica.promote();
        let name = Proxy::start(pair.primary.port());
        let cache = Cache::start(followed(&pair.primary.url_through(name.port())));
        assert_eq!(cache.read("1"), "n1");
        let new_primary = Session::connect(&pair.replica.url()).unwrap();
        Self { pair, name, cache, new_primary }
    }
}

fn switch_over(name: &Proxy, to: &Database, session: &mut Session) {
    name.redirect(to.port());
    session.try_sql("UPDATE items SET name = 'new' WHERE id = 1").unwrap();
}

/// Runs `body` while another thread repeats `step`.
fn meanwhile(mut step: impl FnMut(u32) + Send, body: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    let deadline = Instant::now() + Duration::from_secs(60);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..).take_while(|_| !is_done.load(Relaxed) && Instant::now() < deadline).for_each(&mut step)
        });
        body();
        is_done.store(true, Relaxed);
    });
}

fn writer(server: &Database) -> impl FnMut(u32) + Send + use<> {
    let mut session = Session::connect(&server.url()).unwrap();
    move |round| {
        session.try_sql(&format!("UPDATE items SET name = 'w{round}' WHERE id = 2")).unwrap();
        sleep(Duration::from_millis(2));
    }
}

fn a_seldom_barrier_never_passes_on_the_old_primary_even_if_that_is_written_to(engine: Engine) {
    for is_written_to in [false, true] {
        let Rivals { pair, name, cache, mut new_primary } = Rivals::start(engine);
        let mut write = writer(&pair.primary);
        sleep(LULL);
        write(0);
        cache.sync().unwrap();
        let started = Instant::now();
        let step = |round| if is_written_to { write(round + 1) } else { sleep(Duration::from_millis(10)) };
        meanwhile(step, || {
            switch_over(&name, &pair.replica, &mut new_primary);
            // On a machine where a login takes longer than that, a commit is the proof.
            if cache.sync().is_ok() && (!is_written_to || started.elapsed() < TERM) {
                assert_eq!(cache.read("1"), "new");
            }
        });
        cache.becomes("1", "new");
    }
}

fn frequent_barriers_pass_there_for_a_term_at_most_and_open_few_connections(engine: Engine) {
    let Rivals { pair, name, cache, mut new_primary } = Rivals::start(engine);
    let connections = name.connections();
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(1) {
        cache.sync().unwrap();
    }
    let most = 7 + started.elapsed().as_millis() as usize / 100;
    assert!(name.connections() - connections <= most, "{} of {most}", name.connections() - connections);

    meanwhile(
        |_| drop(cache.sync()),
        || {
            switch_over(&name, &pair.replica, &mut new_primary);
            sleep(TERM);
            eventually("a barrier passes", || cache.sync().is_ok());
            assert_eq!(cache.read("1"), "new");
        },
    );
}

fn without_a_new_connection_only_a_later_commit_lets_a_barrier_pass(engine: Engine) {
    let server = server(engine);
    let name = Proxy::start(server.port());
    let cache = Cache::start(followed(&server.url_through(name.port())));
    let dead_end = Proxy::choosing(|| 0);
    server.sql("UPDATE items SET name = 'last' WHERE id = 1");
    cache.sync().unwrap();
    name.redirect(dead_end.port());
    sleep(LULL);
    assert!(cache.sync().unwrap_err().contains(UNSURE));
    assert!(!cache.is_visible_soon());
    meanwhile(writer(&server), || eventually("a barrier passes", || cache.sync().is_ok()));
    name.redirect(server.port());
    sleep(LULL);
    cache.sync().unwrap();
    assert_eq!(cache.stream().flushes, 0);
}

/// Takes every connection that the server has left.
fn fill(server: &Database) -> Vec<Session> {
    if let Database::MariaDb(_) = server {
        server.sql("SET GLOBAL max_connections = 20");
    }
    let mut sessions = Vec::new();
    // A probe may have held one for a moment.
    for _ in 0..3 {
        sessions.extend((0..1000).map_while(|_| Session::connect(&server.url()).ok()));
        sleep(Duration::from_millis(100));
    }
    sessions
}

fn a_refusal_for_too_many_connections_will_do_only_from_the_same_server(engine: Engine) {
    let Rivals { pair, name, cache, mut new_primary } = Rivals::start(engine);
    let mut sessions = fill(&pair.primary);
    let _others = fill(&pair.replica);
    sessions[0].try_sql("UPDATE items SET name = 'last' WHERE id = 1").unwrap();
    sleep(LULL);
    eventually("a barrier passes", || cache.sync().is_ok());
    assert_eq!(cache.read("1"), "last");

    sleep(LULL);
    switch_over(&name, &pair.replica, &mut new_primary);
    let error = cache.sync().unwrap_err();
    assert!(error.contains(UNSURE), "{error}");
    assert_eq!(cache.stream().flushes, 0);
}
