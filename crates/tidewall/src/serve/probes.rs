//! Trying the origins that nothing has asked yet, so that a wrong address or password shows before the first read.

use std::sync::Arc;
use std::time::Duration;

use tidewall_connect::Connector;
use tidewall_server::Server;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::config::Config;

/// Most origins have had a query by then, and need no probe.
const FIRST_PAUSE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(5);

/// They stop when this is dropped.
pub(super) struct Probes {
    _tasks: JoinSet<()>,
}

impl Probes {
    /// Call it within a runtime. A change stream reports its own failures.
    pub(super) fn start(server: &Arc<Server>, config: &Config) -> Self {
        let has_source = |index| config.sources.iter().any(|source| source.origin == index);
        let origins = config.origins.iter().enumerate();
        let origins = origins.filter(|&(index, origin)| has_source(index) && !origin.follows_changes);
        let tasks = origins
            .map(|(_, origin)| probe(Arc::clone(server), origin.name.clone(), origin.connector.clone()));
        Self { _tasks: tasks.collect() }
    }
}

async fn probe(server: Arc<Server>, name: String, connector: Connector) {
    sleep(FIRST_PAUSE).await;
    if server.shield.origins().iter().any(|origin| origin.name() == name && origin.status().queries > 0) {
        return;
    }
    // It is held through the next try, so that the finding has no gap.
    let mut _outage = None;
    while let Err(cause) = connector.reach().await {
        _outage = Some(server.doctor.report_unreachable(&name, &cause.to_string()));
        sleep(PAUSE).await;
    }
}
