//! The problems that block following, each with the SQL that fixes it. The feed and `check` both use these tests.

use tokio_postgres::error::SqlState;

use super::catalog::{Catalog, Server, Table, TableTree};
use super::connection::ConnectionError;
use crate::DefinitionError;
use crate::follow::Watch;

/// The first version whose pgoutput sends binary values, which is the form that the loader reads.
const OLDEST_VERSION: i32 = 14;

/// The access methods that support logical decoding. Columnar ones do not.
const LOGGED_METHODS: &[&str] = &["heap", "orioledb", "tde_heap", "tde_heap_basic"];

fn blocker(problem: impl ToString, remedy: impl ToString) -> DefinitionError {
    DefinitionError::new("follow-changes", problem, remedy)
}

fn setting_and_restart(name: &str, value: impl ToString) -> String {
    format!("run `ALTER SYSTEM SET {name} = {};` and restart the server", value.to_string())
}

impl Server {
    /// Refuses a server that no setting would mend.
    pub fn verify_kind(&self) -> Result<(), DefinitionError> {
        if self.major_version() < OLDEST_VERSION {
            let problem = format!("the server is PostgreSQL {}", self.major_version());
            return Err(blocker(problem, format!("upgrade to {OLDEST_VERSION} or later")));
        }
        if self.is_standby {
            return Err(blocker("the server is a standby", "set changes-url to its primary"));
        }
        Ok(())
    }

    pub fn verify(&self) -> Result<(), DefinitionError> {
        self.verify_kind()?;
        if self.wal_level != "logical" {
            let problem = format!("wal_level is {}", self.wal_level);
            return Err(blocker(problem, setting_and_restart("wal_level", "logical")));
        }
        if names_standby(&self.synchronous_standbys, &self.application) {
            return Err(blocker(
                "synchronous_standby_names matches Tidewall, so commits would take a cache for a standby",
                "name the real ones: `ALTER SYSTEM SET synchronous_standby_names = 'NAME, ...'; \
                 SELECT pg_reload_conf();`",
            ));
        }
        Ok(())
    }

    pub fn verify_free_slot(&self) -> Result<(), DefinitionError> {
        if self.slots.len() < self.max_slots as usize {
            return Ok(());
        }
        let raise = setting_and_restart("max_replication_slots", self.max_slots + 10);
        let problem = format!("no replication slot is free, of {}", self.max_slots);
        Err(blocker(problem, format!("drop an unused one with pg_drop_replication_slot, or {raise}")))
    }

    /// Managed services grant replication in ways of their own, so it is tried and not looked up.
    pub fn refused_replication(&self, error: &ConnectionError) -> DefinitionError {
        let remedy = match error.code() {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => format!("run `ALTER ROLE {} REPLICATION;`", self.role),
            Some(&SqlState::TOO_MANY_CONNECTIONS) => {
                setting_and_restart("max_wal_senders", self.max_senders + 10)
            }
            _ => "if this is a pooler, set changes-url to the server behind it".into(),
        };
        blocker(format!("a replication connection was refused: {error}"), remedy)
    }
}

/// `list` is such as `a, b` or `ANY 2 (a, "b", *)`.
fn names_standby(list: &str, application: &str) -> bool {
    let names = list.split_once('(').map_or(list, |(_count, names)| names).split([',', ')']);
    let mut names = names.map(|name| name.trim().trim_matches('"')).filter(|name| !name.is_empty());
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(application))
}

impl Catalog {
    /// The tables that must still be published for a watch, all of which we may and safely can publish.
    pub fn unpublished<'a>(
        &self,
        watch: &Watch,
        tree: &'a TableTree,
    ) -> Result<Vec<&'a Table>, DefinitionError> {
        let Some(root) = tree.root() else {
            let problem = format!("there is no table `{}`", watch.table);
            return Err(DefinitionError::new(watch.setting, problem, "create it, or correct the name"));
        };
        for leaf in tree.leaves() {
            verify_table(leaf).map_err(|error| DefinitionError { setting: watch.setting, ..error })?;
        }
        self.verify_publication_is_unfiltered(tree)?;
        let missing: Vec<_> = tree.leaves().filter(|leaf| !self.publication.holds(leaf)).collect();
        if self.publication.oid.is_none() || !missing.is_empty() {
            self.verify_may_publish(root, &missing)?;
        }
        Ok(missing)
    }

    pub fn create_publication(&self, tables: &[String]) -> String {
        let tables =
            if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", tables.join(", ")) };
        let options =
            if self.server.major_version() >= 18 { " WITH (publish_generated_columns = stored)" } else { "" };
        format!("CREATE PUBLICATION {}{tables}{options};", self.publication.name)
    }

    /// Partitions are published one by one, so that a new one without a replica identity is not.
    pub fn add_to_publication(&self, tables: &[&Table]) -> String {
        let tables: Vec<_> = tables.iter().map(|table| format!("ONLY {}", table.name)).collect();
        format!("ALTER PUBLICATION {} ADD TABLE {};", self.publication.name, tables.join(", "))
    }

    fn verify_publication_is_unfiltered(&self, tree: &TableTree) -> Result<(), DefinitionError> {
        let name = &self.publication.name;
        if !self.publication.has_all_actions {
            return Err(self.publication_error(
                format!("the publication `{name}` leaves out some kinds of change"),
                format!("run `ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate');`"),
            ));
        }
        let mut entries = tree.leaves().flat_map(|leaf| self.publication.entries_of(leaf));
        match entries.find_map(|entry| entry.filtered_table.as_ref()) {
            None => Ok(()),
            Some(table) => Err(self.publication_error(
                format!("the publication `{name}` has a row filter or a column list for `{table}`"),
                format!(
                    "run `ALTER PUBLICATION {name} DROP TABLE {table}; ALTER PUBLICATION {name} ADD TABLE {table};`"
                ),
            )),
        }
    }

    pub fn verify_may_publish(&self, root: &Table, missing: &[&Table]) -> Result<(), DefinitionError> {
        let Server { role, database, .. } = &self.server;
        let publication = &self.publication;
        let name = &publication.name;
        let exists = publication.oid.is_some();
        let publish = || match missing {
            _ if !exists => self.create_publication(std::slice::from_ref(&root.name)),
            // Publishing a partitioned table covers its future partitions too.
            _ if root.is_partitioned() => format!("ALTER PUBLICATION {name} ADD TABLE {};", root.name),
            tables => self.add_to_publication(tables),
        };
        let (problem, grant) = if !publication.is_ours {
            let problem = match missing.first() {
                Some(table) if exists => format!("`{}` is not in the publication `{name}`", table.name),
                _ => format!("there is no publication `{name}`"),
            };
            return Err(
                self.publication_error(problem, format!("have the table's owner run `{}`", publish()))
            );
        } else if let Some(Table { name: table, .. }) = missing.iter().find(|table| !table.is_owned) {
            (format!("does not own `{table}`"), format!("ALTER TABLE {table} OWNER TO {role};"))
        } else if !publication.is_owned {
            (format!("does not own `{name}`"), format!("ALTER PUBLICATION {name} OWNER TO {role};"))
        } else if !exists && !self.server.may_publish {
            ("may not create a publication".into(), format!("GRANT CREATE ON DATABASE {database} TO {role};"))
        } else {
            return Ok(());
        };
        Err(blocker(
            format!("`{}` must be published, and the role {role} {problem}", root.name),
            format!("have the owner run `{}`, or else run `{grant}`", publish()),
        ))
    }

    fn publication_error(&self, problem: String, remedy: String) -> DefinitionError {
        let setting = if self.publication.is_ours { "follow-changes" } else { "publication" };
        DefinitionError::new(setting, problem, remedy)
    }
}

impl Table {
    pub fn is_in_log(&self) -> bool {
        self.kind == "r" && self.is_logged && !self.is_sharded && self.unlogged_method().is_none()
    }

    fn unlogged_method(&self) -> Option<&str> {
        self.access_method.as_deref().filter(|method| !LOGGED_METHODS.contains(method))
    }
}

fn verify_table(table: &Table) -> Result<(), DefinitionError> {
    let name = &table.name;
    let not_logged = |what| format!("`{name}` is {what}, whose changes are not in the log");
    let use_tables = "name the tables that it reads in its place";
    let use_ttl = "name it in `ignore-changes`, so that `ttl` bounds how stale its rows get";
    let (problem, remedy) = match table.kind.as_str() {
        _ if table.is_sharded => (not_logged("a table of Citus"), use_ttl.into()),
        "r" if let Some(method) = table.unlogged_method() => (
            format!("`{name}` has the access method {method}, whose changes are not known to be in the log"),
            use_ttl.into(),
        ),
        "r" if !table.is_logged => {
            (not_logged("an unlogged table"), format!("run `ALTER TABLE {name} SET LOGGED;`"))
        }
        "r" if table.identity.is_none() => (
            format!("`{name}` has no replica identity, so publishing it makes UPDATE and DELETE fail"),
            format!("give it a primary key, or run `ALTER TABLE {name} REPLICA IDENTITY FULL;`"),
        ),
        "r" if table.identity_is_unpublishable => (
            format!(
                "the replica identity of `{name}` has an unpublished generated column, \
                 so publishing it makes UPDATE and DELETE fail"
            ),
            format!(
                "run `ALTER TABLE {name} REPLICA IDENTITY USING INDEX ...;` with an index of plain columns"
            ),
        ),
        "r" => return Ok(()),
        "v" => (not_logged("a view"), use_tables.into()),
        "m" => (not_logged("a materialized view"), use_ttl.into()),
        "f" => (not_logged("a foreign table"), use_ttl.into()),
        _ => (format!("`{name}` is not a table"), "name a table".into()),
    };
    Err(blocker(problem, remedy))
}

#[cfg(test)]
mod tests {
    use super::names_standby;

    #[test]
    fn a_synchronous_standby_is_matched_by_name_or_by_a_star() {
        for list in ["*", "a, Tidewall", "ANY 2 (a, \"tidewall\")", "1(*)"] {
            assert!(names_standby(list, "tidewall"), "{list}");
        }
        for list in ["", "a, b", "FIRST 1 (tidewall2)"] {
            assert!(!names_standby(list, "tidewall"), "{list}");
        }
    }
}
