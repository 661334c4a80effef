//! The `[shared]` section.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidewall_connect::DefinitionError;
use tidewall_connect::redis::{Deployment, RedisTier};
use tidewall_shield::SharedOptions;

use super::Place;
use super::section::Section;
use super::value::{self, HOUR};

/// A watchdog needs time for a round trip in each third of it.
const MIN_LOCK_TTL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct SharedConfig {
    pub deployment: Deployment,
    pub lock_ttl: Duration,
    /// Begins each of Tidewall's own keys and channels. It is not empty, and has no brace or glob character.
    pub prefix: String,
    pub tier: Arc<RedisTier>,
    pub place: Place,
}

pub(super) fn read(root: &mut Section) -> Option<SharedConfig> {
    let mut section = root.section("shared");
    if !root.has_section("shared") {
        return None;
    }
    let base_dir = root.place.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    section.require("url", "add one such as url = \"redis://10.0.0.5\"");
    let deployment =
        section.get("url", |value| Deployment::new(&value::text(value)?, base_dir).map_err(explain));
    let mut lock_ttl = SharedOptions::default().lock_ttl;
    section.update("lock-ttl", &mut lock_ttl, value::duration(MIN_LOCK_TTL..=HOUR));
    let prefix = section.get("prefix", value::text);
    section.finish();

    let deployment = deployment?;
    let mut tier = RedisTier::new(deployment.clone());
    if let Some(prefix) = prefix {
        tier = tier.with_prefix(&prefix).map_err(|error| section.refuse("prefix", explain(error))).ok()?;
    }
    let prefix = tier.prefix().to_owned();
    Some(SharedConfig { deployment, lock_ttl, prefix, tier: Arc::new(tier), place: section.place })
}

fn explain(error: DefinitionError) -> String {
    format!("{}; {}", error.problem, error.remedy)
}
