//! DDL that was committed before a barrier. The stream does not carry it, and the next poll may be a second away.
//!
//! A poll is too slow for each barrier. So the barrier reads a digest of the catalog rows that the watched tables
//! rest on, and asks for a poll only if that has changed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::Instant;
use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Statement};

use super::catalog::Catalog;
use super::control::with_timeout;
use super::rules::SourceRules;
use crate::sql::Fault;

/// Any DDL gives a row a new `xmin`, or adds or removes one. A relation's text changes too if its schema is renamed,
/// or another comes to hide it. Partitions have their root's columns.
const DIGEST: &str = "
SELECT md5(concat(
    ARRAY(SELECT oid::regclass::text || xmin FROM pg_class WHERE oid = ANY($1)),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = ANY($2) AND attnum > 0),
    ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = ANY($1)),
    ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = ANY($1)),
    ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = ANY($2)),
    ARRAY(SELECT xmin FROM pg_proc WHERE oid = ANY($3)),
    ARRAY(SELECT xmin FROM pg_publication_rel WHERE prrelid = ANY($1)),
    ARRAY(SELECT xmin FROM pg_publication),
    ARRAY(SELECT xmin FROM pg_enum)";
const PUBLISHED_SCHEMAS: &str = ", ARRAY(SELECT xmin FROM pg_publication_namespace)";

pub(crate) struct DdlCheck {
    sql: String,
    /// Planning it would take most of a barrier's time. No pooler stands before a server whose log is followed.
    prepared: OnceCell<Statement>,
    relations: Mutex<Relations>,
    /// All DDL in this snapshot, and behind this digest, has been noticed.
    noticed: Mutex<Noticed>,
    poll_wanted: Notify,
    /// When the last finished poll began.
    polled: watch::Sender<Instant>,
}

#[derive(Clone, Default)]
struct Relations {
    all: Vec<Oid>,
    /// Views count too.
    roots: Vec<Oid>,
    functions: Vec<Oid>,
}

#[derive(Default)]
struct Noticed {
    snapshot: String,
    digest: String,
}

impl DdlCheck {
    pub fn new(version: i32) -> Self {
        Self {
            sql: format!("{DIGEST}{}))", if version >= 15_0000 { PUBLISHED_SCHEMAS } else { "" }),
            prepared: OnceCell::new(),
            relations: Mutex::default(),
            noticed: Mutex::default(),
            poll_wanted: Notify::new(),
            polled: watch::Sender::new(Instant::now()),
        }
    }

    /// `snapshot` was taken for this barrier. `client` is the same in every call.
    pub async fn until_noticed(
        &self,
        client: &Client,
        snapshot: String,
        limit: Duration,
    ) -> Result<(), Fault> {
        if self.noticed.lock().snapshot == snapshot {
            return Ok(());
        }
        let Relations { all, roots, functions } = self.relations.lock().clone();
        let types = [Type::OID_ARRAY, Type::OID_ARRAY, Type::OID_ARRAY];
        let prepare = || with_timeout(limit, client.prepare_typed(&self.sql, &types));
        let statement = self.prepared.get_or_try_init(prepare).await?;
        let digest: String =
            with_timeout(limit, client.query_one(statement, &[&all, &roots, &functions])).await?.get(0);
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
        let mut relations = Relations {
            all: tables
                .chain(roots().flat_map(|root| root.ancestors.iter().copied()))
                .chain(views())
                .collect(),
            roots: roots().map(|root| root.oid).chain(views()).collect(),
            functions: rules.iter().flat_map(|rules| rules.functions()).collect(),
        };
        for oids in [&mut relations.all, &mut relations.roots, &mut relations.functions] {
            oids.sort_unstable();
            oids.dedup();
        }
        *self.relations.lock() = relations;
    }

    /// All that the poll found has gone to the tracker.
    pub(super) fn finish_poll(&self, began: Instant) {
        self.polled.send_replace(began);
    }
}
