//! An origin whose answers can be held back, and nodes in front of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use tidewall_testkit::{HttpOrigin, Node, NodeBuilder, Redis, Reply, Response, eventually};

pub const TIDEWALL: &str = env!("CARGO_BIN_EXE_tidewall");
/// The ids of the rows that an origin starts with are below this.
pub const ROWS: usize = 40;

#[derive(Default)]
struct State {
    rows: HashMap<String, String>,
    holds_next: bool,
    is_holding: bool,
}

pub struct Origin {
    pub web: HttpOrigin,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Origin {
    /// Every row is `old` at first.
    pub fn start() -> Self {
        let rows = (0..ROWS).map(|id| (format!("/{id}"), "old".into())).collect();
        let state = Arc::new((Mutex::new(State { rows, ..State::default() }), Condvar::new()));
        let shared = Arc::clone(&state);
        let web = HttpOrigin::start(move |request| {
            let mut state = shared.0.lock();
            let response = state.rows.get(&request.path).map_or(Response::status(404), Response::ok);
            if std::mem::take(&mut state.holds_next) {
                state.is_holding = true;
                shared.1.wait_while(&mut state, |state| state.is_holding);
            }
            response
        });
        Self { web, state }
    }

    pub fn set(&self, id: usize, value: impl ToString) {
        self.state.0.lock().rows.insert(format!("/{id}"), value.to_string());
    }

    pub fn row(&self, id: usize) -> Reply {
        self.state.0.lock().rows.get(&format!("/{id}")).map_or(Reply::Nil, Reply::bulk)
    }

    /// Runs `ask`, and returns once the load that it causes has read its row. The answer waits for `release`.
    pub fn hold(&self, ask: impl FnOnce()) {
        self.state.0.lock().holds_next = true;
        ask();
        eventually("a load begins", || self.state.0.lock().is_holding);
    }

    pub fn release(&self) {
        self.state.0.lock().is_holding = false;
        self.state.1.notify_all();
    }

    pub fn loads(&self) -> usize {
        self.web.request_count()
    }

    /// Values outlive every test, so one that an invalidation misses stays wrong.
    pub fn config(&self, url: &str) -> String {
        format!(
            "[origins.web]
            url = '{}'
            timeout = '25s'

            {}

            [sources.item]
            key = 'item:{{id}}'
            origin = 'web'
            path = '/{{id}}'
            ttl = '1h'
            null-ttl = '1h'",
            self.web.url(),
            shared(url),
        )
    }

    /// Asserts that every node comes to answer as the origin does, from memory too, and that no lock is left.
    pub fn assert_agreed(&self, nodes: &[Node], servers: &[&Redis]) {
        let rows = Reply::Array((0..ROWS).map(|id| self.row(id)).collect());
        let mget = Vec::from_iter(["MGET".into()].into_iter().chain((0..ROWS).map(item)));
        nodes.iter().for_each(Node::wait_until_ready);
        eventually("every node agrees with the origin, and has stopped asking it", || {
            let loads = self.loads();
            nodes.iter().all(|node| node.client().call(&mget) == rows) && self.loads() == loads
        });
        assert_no_lock(servers);
    }
}

/// Locks lapse soon, so that a test need not wait long for a holder that it has killed or cut off.
pub fn shared(url: &str) -> String {
    format!("[shared]\nurl = '{url}'\nlock-ttl = '1500ms'\n")
}

/// For a test that counts loads: a holder that a busy machine delays must not lose its lock.
pub fn with_lock_ttl(config: &str, ttl: &str) -> String {
    config.replace("lock-ttl = '1500ms'", &format!("lock-ttl = '{ttl}'"))
}

pub fn item(id: usize) -> String {
    format!("item:{id}")
}

pub fn get(node: &Node, key: &str) -> Reply {
    node.client().call(["GET", key])
}

pub fn node(config: &str) -> NodeBuilder {
    Node::builder(TIDEWALL).flags(["--threads", "2"]).config(config)
}

/// Starts them all at once.
pub fn nodes<const N: usize>(config: &str) -> [Node; N] {
    thread::scope(|scope| {
        [(); N].map(|()| scope.spawn(|| node(config).start())).map(|start| start.join().unwrap())
    })
}

pub fn is_ready(node: &Node) -> bool {
    node.client().info("shield", "shield_ready").as_deref() == Some("1")
}

pub fn assert_no_lock(servers: &[&Redis]) {
    eventually("no lock is left", || {
        servers.iter().all(|server| server.run("KEYS tw:1:lock:*").items().is_empty())
    });
}
