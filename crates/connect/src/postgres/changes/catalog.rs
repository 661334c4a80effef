//! One read of the catalog: the server, the publication and every watched table.
//!
//! No query here locks a table, so a migration cannot hold it up, and none has a table's name in its text. A
//! catalog row's `xmin` stands for its contents. That also shows DDL which was undone between two reads, and it
//! ignores VACUUM and ANALYZE, which write in place.

use std::collections::HashMap;

use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Row};

use super::publication::Publication;
use super::version::TableVersion;
use crate::follow::Watch;
use crate::postgres::catalog::Types;
use crate::postgres::types::Kind;
use crate::sql::{self, Fault};

const SERVER: &str = "
SELECT current_setting('server_version_num')::int AS version, current_setting('wal_level') AS wal_level,
       pg_is_in_recovery() AS is_standby, session_user::text AS login,
       quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
       has_database_privilege(current_database(), 'CREATE') AS may_publish,
       current_setting('synchronous_standby_names') AS synchronous_standbys,
       current_setting('application_name') AS application,
       current_setting('max_wal_senders')::int AS most_senders,
       current_setting('max_replication_slots')::int AS most_slots,
       to_regclass('pg_dist_partition') IS NOT NULL AS has_citus,
       ARRAY(SELECT slot_name::text FROM pg_replication_slots) AS slots";

/// The columns of `c`'s replica identity, or NULL. `$1` is the kinds of generated column that, as part of an
/// identity, make a published table refuse updates.
const IDENTITY: &str = "
SELECT array_agg(attname::text ORDER BY attnum) AS columns,
       coalesce(bool_or(attgenerated::text = ANY($1)), false) AS is_unpublishable
FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (relreplident = 'f' OR EXISTS (
    SELECT FROM pg_index
    WHERE indrelid = c.oid AND indisvalid AND indimmediate AND attnum = ANY(indkey[0:indnkeyatts - 1])
      AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))";

/// A table's row type is written when it is renamed, and not by other DDL. A table that a publication names cannot be
/// made unlogged for a moment, and only a partition can be truncated unseen. Types below 16384 are built in.
const TREES: &str = "
WITH RECURSIVE tree(watch, oid, link) AS (
    SELECT watch, c.oid, NULL::text FROM unnest($2, $3) WITH ORDINALITY AS wanted(schema, name, watch)
    JOIN pg_class c ON relname = name::name JOIN pg_namespace n ON n.oid = relnamespace
    WHERE coalesce(nspname = schema::name, pg_table_is_visible(c.oid))
  UNION
    SELECT watch, inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = tree.oid
    WHERE (SELECT relpersistence FROM pg_class WHERE oid = inhrelid) <> 't'
)
SELECT watch, c.oid, c.oid::regclass::text AS name, relkind::text AS kind, relhassubclass,
       relpersistence = 'p' AS is_logged, (SELECT amname::text FROM pg_am WHERE oid = relam) AS access_method,
       pg_has_role(relowner, 'USAGE') AS is_owned, ancestors, identity.columns AS identity, is_unpublishable,
       ARRAY(SELECT relnamespace FROM pg_class WHERE oid = ANY(ancestors || c.oid) ORDER BY oid) AS schemas,
       columns.*, relnatts, relfilenode,
       NOT relispartition AND EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid = $4)
           AS keeps_values_in_new_file,
       concat_ws('/', c.oid, relkind, relam, relrowsecurity, relforcerowsecurity, link, ancestors,
                 (SELECT xmin FROM pg_type WHERE oid = reltype),
                 CASE WHEN relhassubclass OR relispartition OR relkind <> 'r' THEN c.xmin END,
                 ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = c.oid ORDER BY oid)) AS definition
FROM tree JOIN pg_class c USING (oid),
     LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)
              OFFSET 0) AS above(ancestors),
     LATERAL ({IDENTITY}) AS identity,
     LATERAL (SELECT array_agg(attname::text ORDER BY attnum) AS names,
                     array_agg(attnum ORDER BY attnum) AS numbers,
                     array_agg(atttypid ORDER BY attnum) AS types,
                     array_agg(attgenerated::text ORDER BY attnum) AS generated,
                     array_agg(xmin::text ORDER BY attnum) AS xmins,
                     array_agg(concat_ws('/', attnum, atttypid, atttypmod, attcollation,
                         CASE WHEN attgenerated <> '' THEN xmin END,
                         CASE WHEN link IS NULL AND atttypid >= 16384 THEN ARRAY(
                             WITH RECURSIVE used(oid) AS (
                                 SELECT atttypid
                                 UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type JOIN used USING (oid)
                             )
                             SELECT xmin FROM pg_enum WHERE enumtypid = ANY(ARRAY(TABLE used)) ORDER BY oid
                         ) END) ORDER BY attnum) AS definitions,
                     array_agg(concat_ws('/', attnotnull, attstattarget, attstorage, attcompression, attidentity,
                         attacl, attoptions,
                         (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)
                     ) ORDER BY attnum) AS settings
              FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
ORDER BY watch, link NULLS FIRST, c.oid";

const CITUS_TABLES: &str =
    "SELECT ARRAY(SELECT logicalrelid::oid FROM pg_dist_partition WHERE logicalrelid = ANY($1))";

const WITHOUT_IDENTITY: &str = "
SELECT c.oid::regclass::text FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid,
     LATERAL ({IDENTITY}) AS identity
WHERE prpubid = $2 AND relkind = 'r' AND (identity.columns IS NULL OR is_unpublishable)";

pub(super) struct Catalog {
    pub server: Server,
    pub publication: Publication,
    /// One for each watch.
    pub trees: Vec<TableTree>,
    /// Tables in Tidewall's own publication, watched or not, that have no usable replica identity. UPDATE and
    /// DELETE on them fail for as long as they are published.
    pub without_identity: Vec<String>,
    /// The types of the watches' columns, if they have key text.
    pub key_kinds: HashMap<Oid, Kind>,
}

/// Here and below, names are quoted for SQL. `login` is not.
pub(super) struct Server {
    pub version: i32,
    pub wal_level: String,
    pub is_standby: bool,
    pub login: String,
    pub role: String,
    pub database: String,
    pub may_publish: bool,
    pub synchronous_standbys: String,
    pub application: String,
    pub max_senders: i32,
    pub max_slots: i32,
    has_citus: bool,
    pub slots: Vec<String>,
}

/// A table and then its partitions or inheritance children. It is empty if there is no such table.
#[derive(Default)]
pub(super) struct TableTree {
    pub tables: Vec<Table>,
}

pub(super) struct Table {
    pub oid: Oid,
    pub name: String,
    /// `pg_class.relkind`.
    pub kind: String,
    /// Whether it has children, or has had. Its first one changes its definition.
    pub may_have_children: bool,
    pub is_logged: bool,
    pub access_method: Option<String>,
    /// Whether Citus keeps its rows in shards.
    pub is_sharded: bool,
    pub is_owned: bool,
    /// The partitioned tables above it.
    pub ancestors: Vec<Oid>,
    /// The schemas of the table and of its ancestors.
    pub schemas: Vec<Oid>,
    pub identity: Option<Vec<String>>,
    /// Whether the identity has a generated column that the publication cannot send.
    pub identity_is_unpublishable: bool,
    pub columns: Vec<TableColumn>,
    pub version: TableVersion,
}

pub(super) struct TableColumn {
    pub name: String,
    type_oid: Oid,
    /// The stream leaves out generated columns, unless they are stored and the publication asks for them.
    pub is_sent: bool,
}

impl Server {
    pub async fn read(client: &Client) -> Result<Self, Fault> {
        let row = client.query_typed_one(SERVER, &[]).await?;
        Ok(Self {
            version: row.get("version"),
            wal_level: row.get("wal_level"),
            is_standby: row.get("is_standby"),
            login: row.get("login"),
            role: row.get("role"),
            database: row.get("database"),
            may_publish: row.get("may_publish"),
            synchronous_standbys: row.get("synchronous_standbys"),
            application: row.get("application"),
            max_senders: row.get("most_senders"),
            max_slots: row.get("most_slots"),
            has_citus: row.get("has_citus"),
            slots: row.get("slots"),
        })
    }

    pub fn major_version(&self) -> i32 {
        self.version / 10_000
    }
}

impl Catalog {
    pub async fn read(
        client: &Client,
        server: Server,
        publication: Publication,
        watches: &[Watch],
    ) -> Result<Self, Fault> {
        let unpublishable = if server.major_version() >= 18 { publication.unsent_generated() } else { &[] };
        let schemas: Vec<_> = watches.iter().map(|watch| &watch.table.schema).collect();
        let names: Vec<_> = watches.iter().map(|watch| &watch.table.name).collect();
        let unpublishable = (&unpublishable as _, Type::TEXT_ARRAY);
        let parameters = [
            unpublishable.clone(),
            (&schemas as _, Type::TEXT_ARRAY),
            (&names as _, Type::TEXT_ARRAY),
            (&publication.oid as _, Type::OID),
        ];
        let mut trees: Vec<_> = watches.iter().map(|_| TableTree::default()).collect();
        for row in client.query_typed(&TREES.replace("{IDENTITY}", IDENTITY), &parameters).await? {
            trees[row.get::<_, i64>("watch") as usize - 1].tables.push(Table::of(&row, &publication));
        }

        if server.has_citus {
            mark_sharded(client, &mut trees).await?;
        }

        let mut without_identity = Vec::new();
        if publication.is_ours && publication.is_owned {
            let rows = client
                .query_typed(
                    &WITHOUT_IDENTITY.replace("{IDENTITY}", IDENTITY),
                    &[unpublishable, (&publication.oid, Type::OID)],
                )
                .await?;
            without_identity.extend(rows.iter().map(|row| row.get::<_, String>(0)));
        }
        let key_kinds = key_kinds(client, watches, &trees).await?;
        Ok(Self { server, publication, trees, without_identity, key_kinds })
    }

    /// Whether the column's type can be part of a key.
    pub fn has_key_text(&self, column: &TableColumn) -> bool {
        self.key_kinds.contains_key(&column.type_oid)
    }
}

async fn mark_sharded(client: &Client, trees: &mut [TableTree]) -> Result<(), Fault> {
    let oids: Vec<_> = trees.iter().flat_map(|tree| &tree.tables).map(|table| table.oid).collect();
    let sharded: Vec<Oid> = client.query_typed_one(CITUS_TABLES, &[(&oids, Type::OID_ARRAY)]).await?.get(0);
    for table in trees.iter_mut().flat_map(|tree| &mut tree.tables) {
        table.is_sharded = sharded.contains(&table.oid);
    }
    Ok(())
}

async fn key_kinds(
    client: &Client,
    watches: &[Watch],
    trees: &[TableTree],
) -> Result<HashMap<Oid, Kind>, Fault> {
    let oids: Vec<_> = std::iter::zip(watches, trees)
        .flat_map(|(watch, tree)| watch.key_columns().filter_map(|name| tree.root()?.column(name)))
        .map(|column| column.type_oid)
        .collect();
    let types = Types::read(client, &oids).await?;
    let kind = |oid| types.resolve(oid).ok()?.kind.filter(|kind| kind.key_type(sql::KeyType::Text).is_some());
    Ok(oids.iter().filter_map(|&oid| Some((oid, kind(oid)?))).collect())
}

impl TableTree {
    pub fn root(&self) -> Option<&Table> {
        self.tables.first()
    }

    /// The tables that hold rows.
    pub fn leaves(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| !table.is_partitioned())
    }

    /// The columns that every leaf logs of its old rows.
    pub fn common_identity(&self) -> Vec<String> {
        let columns = self.root().into_iter().flat_map(|root| &root.columns).map(|column| &column.name);
        columns.filter(|name| self.leaves().all(|leaf| leaf.logs_old(name))).cloned().collect()
    }
}

impl Table {
    fn of(row: &Row, publication: &Publication) -> Self {
        let texts = |name| row.get::<_, Option<Vec<String>>>(name).unwrap_or_default();
        let types = row.get::<_, Option<Vec<Oid>>>("types").unwrap_or_default();
        let columns = texts("names").into_iter().zip(types).zip(texts("generated"));
        let columns = columns.map(|((name, type_oid), generated)| {
            let is_sent = !publication.unsent_generated().contains(&generated.as_str());
            TableColumn { name, type_oid, is_sent }
        });
        Self {
            oid: row.get("oid"),
            name: row.get("name"),
            kind: row.get("kind"),
            may_have_children: row.get("relhassubclass"),
            is_logged: row.get("is_logged"),
            access_method: row.get("access_method"),
            is_sharded: false,
            is_owned: row.get("is_owned"),
            ancestors: row.get("ancestors"),
            schemas: row.get("schemas"),
            identity: row.get("identity"),
            identity_is_unpublishable: row.get("is_unpublishable"),
            columns: columns.collect(),
            version: TableVersion::of(row),
        }
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == "p"
    }

    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether an update or a delete logs the key that the row had.
    pub fn logs_old_key(&self, watch: &Watch) -> bool {
        watch.key_columns().all(|name| self.logs_old(name))
    }

    fn logs_old(&self, column: &str) -> bool {
        self.identity.iter().flatten().any(|own| own == column)
    }
}
