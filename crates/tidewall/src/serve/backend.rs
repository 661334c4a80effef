//! The connections over which commands are forwarded to the shared tier.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use tidewall_connect::redis::{Address, Deployment, TopologyWatch, slot_of};
use tidewall_server::Server;
use tidewall_upstream::{Backend, BoxFuture, Duplex, Slots};
use tokio::sync::Mutex;

use super::shared::unsent::Marker;
use crate::config::SharedConfig;

struct Shared {
    deployment: Deployment,
    topology: Mutex<TopologyWatch>,
}

impl Backend for Shared {
    fn is_cluster(&self) -> bool {
        self.deployment.is_cluster()
    }

    fn slot_of(&self, key: &[u8]) -> u16 {
        slot_of(key)
    }

    fn next_topology(&self) -> BoxFuture<'_, io::Result<Slots>> {
        Box::pin(async {
            let ranges = self.topology.lock().await.next().await.ranges.map_err(io::Error::other)?;
            Ok(ranges.into_iter().map(|range| (range.slots, range.primary.to_string())).collect())
        })
    }

    fn refresh_topology(&self) {
        self.deployment.refresh_topology();
    }

    fn open<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            let (host, port) = address.rsplit_once(':').ok_or(ErrorKind::InvalidInput)?;
            let host = host.trim_matches(['[', ']']).into();
            let port = port.parse().map_err(io::Error::other)?;
            Ok(Box::new(self.deployment.open(&Address { host, port }).await?) as Box<dyn Duplex>)
        })
    }
}

pub(super) fn attach(server: &Arc<Server>, shared: &SharedConfig) {
    let deployment = shared.deployment.clone();
    let topology = Mutex::new(deployment.watch_topology());
    let marker = Marker::take_over(server);
    tokio::spawn(Arc::clone(&marker).maintain(Arc::clone(server)));
    let note_unsent = move || Box::pin(Arc::clone(&marker).write()) as BoxFuture<'static, ()>;
    server.forward_to(Shared { deployment, topology }, &shared.prefix, Box::new(note_unsent));
}
