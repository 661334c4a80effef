//! Nodes over one deployment.

use tidewall_testkit::{Client, HttpOrigin, Node, Redis, Reply, Response};

use crate::rig::{builder, show};

/// Each `page:{id}` is `'/id'`, from an origin. `view:{id}` is leased.
pub struct Fleet {
    pub nodes: Vec<Node>,
    pub origin: HttpOrigin,
    config: String,
}

impl Fleet {
    pub fn over(url: &str, nodes: usize) -> Self {
        Self::with(url, nodes, "lease = '25s'\njitter = 0.0")
    }

    /// `settings` begin in the section of the leased source.
    pub fn with(url: &str, nodes: usize, settings: &str) -> Self {
        let origin = HttpOrigin::start(|request| Response::ok(request.path.as_str()));
        let config = format!(
            "[shared]\nurl = '{url}'\n[origins.site]\nurl = '{}'\ntimeout = '25s'\n\
             [sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'\n\
             [sources.view]\nkey = 'view:{{id}}'\n{settings}",
            origin.url()
        );
        let mut fleet = Self { nodes: Vec::new(), origin, config };
        (0..nodes).for_each(|_| _ = fleet.grow());
        fleet
    }

    pub fn grow(&mut self) -> Client {
        self.nodes.push(builder().config(&self.config).start());
        self.nodes[self.nodes.len() - 1].client()
    }

    /// Gives every node the configuration that `edit` makes of the first.
    pub fn reload(&self, edit: impl Fn(&str) -> String) {
        for node in &self.nodes {
            std::fs::write(node.folder().join("tidewall.toml"), edit(&self.config)).unwrap();
            assert_eq!(node.client().call(["TW.RELOAD"]), Reply::ok());
        }
    }

    /// Of each node by turns.
    pub fn clients<const N: usize>(&self) -> [Client; N] {
        std::array::from_fn(|at| self.nodes[at % self.nodes.len()].client())
    }
}

/// For [`Fleet::reload`].
pub fn without_sources(config: &str) -> String {
    config[..config.find("[sources").unwrap()].into()
}

pub fn standalone(nodes: usize) -> (Redis, Fleet) {
    let redis = Redis::start();
    let fleet = Fleet::over(&redis.url(), nodes);
    (redis, fleet)
}

/// The next reply or push, with both shown as arrays.
#[track_caller]
pub fn next(client: &mut Client) -> String {
    match client.read() {
        Reply::Push(items) => show(&Reply::Array(items)),
        reply => show(&reply),
    }
}

/// Every key that a SCAN finds, in order.
pub fn scan_all(client: &mut Client) -> Vec<String> {
    let mut cursor = "0".to_owned();
    let mut found = std::collections::BTreeSet::new();
    loop {
        let reply = client.call(["SCAN", &cursor, "COUNT", "7"]);
        found.extend(reply.items()[1].items().iter().map(|key| key.text().to_owned()));
        cursor = reply.items()[0].text().into();
        if cursor == "0" {
            return found.into_iter().collect();
        }
    }
}

pub fn sorted(reply: &Reply) -> Vec<String> {
    let mut names: Vec<_> = reply.items().iter().map(|name| name.text().to_owned()).collect();
    names.sort();
    names
}
