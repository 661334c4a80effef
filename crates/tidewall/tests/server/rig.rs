//! Starting servers.

use std::sync::{Arc, RwLock};

pub use tidewall_testclient::{MB, Talk, show, words};
use tidewall_testkit::{HttpOrigin, Node, NodeBuilder, Response};

pub fn builder() -> NodeBuilder {
    Node::builder(env!("CARGO_BIN_EXE_tidewall")).flags(["--threads", "2"])
}

/// Unless `flags` say otherwise, only a script that hangs reaches its timeout.
pub fn start(flags: &str) -> Node {
    builder().flags(["--script-timeout", "25s"]).flags(flags.split_whitespace()).start()
}

/// A figure of the process's status in bytes: `VmRSS` now, or `VmHWM` at its peak.
pub fn resident(node: &Node, figure: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

/// A server whose `page:{id}` keys come from an HTTP origin, where each is `'/id'`. Some ids are special:
/// `none` is absent, `bad` fails, `big…` is long, and `held…` is not answered while `hold` is locked.
pub struct Site {
    pub node: Node,
    pub origin: HttpOrigin,
    pub hold: Arc<RwLock<()>>,
}

impl Site {
    pub fn start(origin_settings: &str, source_settings: &str) -> Self {
        let hold = Arc::new(RwLock::new(()));
        let held = Arc::clone(&hold);
        let origin = HttpOrigin::start(move |request| match request.path.as_str() {
            "/none" => Response::status(404),
            "/bad" => Response::status(500),
            path if path.starts_with("/big") => Response::ok(vec![b'v'; MB / 2]),
            path => {
                let _released = path.starts_with("/held").then(|| held.read());
                Response::ok(path)
            }
        });
        let config = format!(
            "[origins.site]\nurl = '{}'\ntimeout = '25s'\n{origin_settings}\n\
             [sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'\n{source_settings}",
            origin.url()
        );
        Self { node: builder().config(config).start(), origin, hold }
    }
}
