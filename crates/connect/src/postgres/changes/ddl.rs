//! DDL that was committed before a barrier. The stream does not carry it, and the next poll may be a second away.
//!
//! A poll is too slow for each barrier. So the barrier reads a digest of the catalog rows that the watched tables
//! rest on, and asks for a poll only if that has changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_postgres::types::Oid;

use super::catalog::Catalog;
use super::control::with_timeout;
use super::rules::SourceRules;
use super::visit::Visit;
use crate::sql::Fault;

/// Any DDL gives a row a new `xmin`, or adds or removes one. A relation's text changes too if its schema is renamed,
/// or another comes to hide it. Partitions have their root's columns. The ids go into the text, since with parameters
/// the server would plan it anew each time, which takes four times as long as running it.
const DIGEST: &str = "
SELECT md5(concat(
    ARRAY(SELECT oid::regclass::text || xmin FROM pg_class WHERE oid = ANY($all)),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = ANY($roots) AND attnum > 0),
    ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = ANY($all)),
    ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = ANY($all)),
    ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = ANY($roots)),
    ARRAY(SELECT xmin FROM pg_proc WHERE oid = ANY($functions)),
    ARRAY(SELECT xmin FROM pg_publication_rel WHERE prrelid = ANY($all)),
    ARRAY(SELECT xmin FROM pg_publication),
    ARRAY(SELECT xmin FROM pg_enum)";
const PUBLISHED_SCHEMAS: &str = ", ARRAY(SELECT xmin FROM pg_publication_namespace)";

pub(crate) struct DdlCheck {
    template: String,
    sql: Mutex<Arc<str>>,
    /// All DDL in this snapshot, and behind this digest, has been noticed.
    noticed: Mutex<Noticed>,
    poll_wanted: Notify,
    /// When the last finished poll began.
    polled: watch::Sender<Instant>,
}

#[derive(Default)]
struct Relations {
    all: BTreeSet<Oid>,
    /// Views count too.
    roots: BTreeSet<Oid>,
    functions: BTreeSet<Oid>,
}

impl Relations {
    fn fill_in(&self, template: &str) -> Arc<str> {
        let array = |oids: &BTreeSet<Oid>| {
            let numbers: Vec<_> = oids.iter().map(Oid::to_string).collect();
            format!("'{{{}}}'::oid[]", numbers.join(","))
        };
        template
            .replace("$all", &array(&self.all))
            .replace("$roots", &array(&self.roots))
            .replace("$functions", &array(&self.functions))
            .into()
    }
}

#[derive(Default)]
struct Noticed {
    snapshot: String,
    digest: String,
}

impl DdlCheck {
    pub fn new(version: i32) -> Self {
        let template = format!("{DIGEST}{}))", if version >= 15_0000 { PUBLISHED_SCHEMAS } else { "" });
        Self {
            sql: Mutex::new(Relations::default().fill_in(&template)),
            template,
            noticed: Mutex::default(),
            poll_wanted: Notify::new(),
            polled: watch::Sender::new(Instant::now()),
        }
    }

    /// `snapshot` was taken for this barrier.
    pub async fn until_noticed(
        &self,
        primary: &Visit,
        snapshot: String,
        limit: Duration,
    ) -> Result<(), Fault> {
        if self.noticed.lock().snapshot == snapshot {
            return Ok(());
        }
        let sql = Arc::clone(&self.sql.lock());
        let digest: String = with_timeout(limit, primary.ask(&sql)).await?.get(0);
        if self.noticed.lock().digest != digest {
            let now = Instant::now();
            self.poll_wanted.notify_one();
            // It cannot fail, since `self` holds the sender. A poll that fails ends the stream.
            let _ = self.polled.subscribe().wait_for(|began| *began >= now).await;
        }
        *self.noticed.lock() = Noticed { snapshot, digest };
        Ok(())
    }

    pub(super) async fn until_poll_is_wanted(&self) {
        self.poll_wanted.notified().await;
    }

    /// Call it before any source is followed by this catalog.
    pub(super) fn watch(&self, catalog: &Catalog, rules: &[Arc<SourceRules>]) {
        let views = || rules.iter().flat_map(|rules| rules.views());
        let roots = || catalog.trees.iter().filter_map(|tree| tree.root());
        let tables = catalog.trees.iter().flat_map(|tree| &tree.tables).map(|table| table.oid);
        let relations = Relations {
            all: tables
                .chain(roots().flat_map(|root| root.ancestors.iter().copied()))
                .chain(views())
                .collect(),
            roots: roots().map(|root| root.oid).chain(views()).collect(),
            functions: rules.iter().flat_map(|rules| rules.functions()).collect(),
        };
        *self.sql.lock() = relations.fill_in(&self.template);
    }

    /// All that the poll found has gone to the tracker.
    pub(super) fn finish_poll(&self, began: Instant) {
        self.polled.send_replace(began);
    }
}
