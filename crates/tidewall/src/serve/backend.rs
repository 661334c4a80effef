//! The connections over which commands are forwarded to the shared tier.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use tidewall_connect::redis::{Address, Deployment, slot_of};
use tidewall_server::{Backend, Coming, Duplex, Server, Slots};

use super::shared::unsent;
use crate::config::SharedConfig;

struct Shared(Deployment);

impl Backend for Shared {
    fn is_cluster(&self) -> bool {
        self.0.is_cluster()
    }

    fn slot_of(&self, key: &[u8]) -> u16 {
        slot_of(key)
    }

    fn slots(&self) -> Coming<'_, io::Result<Slots>> {
        Box::pin(async {
            let ranges = self.0.slots().await?;
            Ok(ranges.into_iter().map(|range| (range.slots, range.primary.to_string())).collect())
        })
    }

    fn open<'a>(&'a self, address: &'a str) -> Coming<'a, io::Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            let (host, port) = address.rsplit_once(':').ok_or(ErrorKind::InvalidInput)?;
            let (host, port) =
                (host.trim_matches(['[', ']']).into(), port.parse().map_err(io::Error::other)?);
            Ok(Box::new(self.0.open(&Address { host, port }).await?) as Box<dyn Duplex>)
        })
    }
}

pub(super) fn attach(server: &Arc<Server>, shared: &SharedConfig) {
    server.forward_to(Shared(shared.deployment.clone()), &shared.prefix);
    tokio::spawn(unsent::keep_track(Arc::clone(server)));
}
