//! `[sources.NAME]` with a `lease`: keys that the application loads itself.

use std::time::Duration;

use tidewall_shield::{LeaseOptions, Pattern};

use super::section::Section;
use super::value::{self, HOUR, MILLISECOND, TEN_YEARS};

pub struct LeaseConfig {
    pub name: String,
    pub key: Pattern,
    pub options: LeaseOptions,
}

/// The settings of a source with an origin, which would do nothing here.
const NEEDS_ORIGIN: &[&str] = &[
    "table",
    "columns",
    "where",
    "query",
    "keys-query",
    "invalidated-by",
    "ignore-changes",
    "path",
    "format",
    "ttl",
    "null-ttl",
    "stale-if-error",
    "refresh-ahead",
    "refresh-every",
    "bloom",
    "warm",
];

/// Reads all but `key` and `db`, which every source has.
pub(super) fn read(section: &mut Section) -> Option<LeaseOptions> {
    let lease = section.get("lease", value::duration(MILLISECOND..=HOUR));
    let mut options = LeaseOptions::new(lease.unwrap_or_default());
    section.update("jitter", &mut options.jitter, value::number(0.0..=1.0));
    let window = value::duration(Duration::ZERO..=TEN_YEARS);
    section.update("stale-while-revalidate", &mut options.stale_while_revalidate, window);
    section
        .forbid("origin", "cannot go with `lease`, where the application does the loading; keep one of them");
    section.forbid("take-over", "is not needed with `lease`, where clients' keys stay; remove it");
    for name in NEEDS_ORIGIN {
        section
            .forbid(name, "needs an `origin`: with `lease` the application loads and sets TTLs; remove it");
    }
    lease.map(|_| options)
}
