//! `/metrics`, read afresh for each scrape. It needs no password, so it never holds a key or a prefix.

mod counts;
mod format;
mod server;
mod shield;
mod writer;

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::registry::Registry;
use tidewall_server::Server;

pub(super) use self::counts::CountCache;
use self::counts::Counts;
pub(super) use self::format::Format;
use self::writer::MetricWriter;

pub(super) fn render(server: &Arc<Server>, counts: Arc<Counts>, format: Format) -> String {
    let mut registry = Registry::with_prefix("tidewall");
    let mut page = String::new();
    registry.register_collector(Box::new(Scrape { server: Arc::clone(server), counts }));
    text::encode(&mut page, &registry).expect("a string takes any text");
    format.convert(page)
}

struct Scrape {
    server: Arc<Server>,
    counts: Arc<Counts>,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut writer = MetricWriter(encoder);
        server::write(&mut writer, &self.server, &self.counts)?;
        shield::write(&mut writer, &self.server.shield, &self.counts.sources)
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}
