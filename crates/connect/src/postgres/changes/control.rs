//! The ordinary connection beside the stream, which reads the catalog and maintains the publication.
//!
//! Its settings last for one transaction, in case it goes through a pooler.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::types::{Oid, ToSql, Type};
use tokio_postgres::{Client, Row};

use super::ReplicationLog;
use super::catalog::{Catalog, Server};
use super::connection::Connection;
use super::login::log_in;
use super::publication::Publication;
use crate::DefinitionError;
use crate::destination::Instance;
use crate::follow::Watch;
use crate::postgres::instance;
use crate::postgres::session::PostgresSession;
use crate::sql::{Driver, Fault};

/// A catalog that takes longer to read counts as a lost stream.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

/// Compiling these queries would take far longer than running them.
const BEGIN_READ_ONLY: &str = "
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL jit = off; SET LOCAL statement_timeout = '3s'; SET LOCAL idle_in_transaction_session_timeout = '5s'";

/// The lock timeout is short because other DDL would queue behind a waiting ALTER, and the application's queries
/// behind that.
const BEFORE_DDL: &str = "SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = '2s'; SET LOCAL synchronous_commit = local;";

/// Why each table could not be published this time.
pub(super) type PublishErrors = HashMap<Oid, String>;

pub(super) struct ControlConnection<'a> {
    log: &'a ReplicationLog,
    session: PostgresSession,
}

pub(super) async fn with_timeout<T, E: Into<Fault>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    timeout(limit, work).await.map_err(|_| Fault::TimedOut(limit))?.map_err(Into::into)
}

impl<'a> ControlConnection<'a> {
    pub async fn connect(log: &'a ReplicationLog) -> Result<Self, Fault> {
        Ok(Self { log, session: with_timeout(log.step_timeout, log.postgres.connect()).await? })
    }

    /// Connects to the very same server, where the URL stands for several.
    pub async fn connect_walsender(&self, server: &Server) -> Result<Connection, Fault> {
        let login = log_in(&self.session.canceller.route, &server.login);
        with_timeout(self.log.step_timeout, async {
            login.await.map_err(|error| server.refused_replication(&error))
        })
        .await
    }

    pub async fn server(&self) -> Result<Server, Fault> {
        let server = with_timeout(QUERY_TIMEOUT, Server::read(self.client())).await?;
        server.verify()?;
        Ok(server)
    }

    pub async fn instance(&self) -> Result<Instance, Fault> {
        with_timeout(QUERY_TIMEOUT, instance::read(self.client())).await.map(|(instance, _)| instance)
    }

    pub async fn query(
        &self,
        sql: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Fault> {
        with_timeout(QUERY_TIMEOUT, self.client().query_typed(sql, parameters)).await
    }

    pub async fn read_catalog(&self, watches: &[Watch]) -> Result<Catalog, Fault> {
        self.read_catalog_if(Server::verify, watches).await
    }

    /// Also of a server that is not set up for following yet.
    pub async fn read_catalog_before_setup(&self, watches: &[Watch]) -> Result<Catalog, Fault> {
        self.read_catalog_if(Server::verify_kind, watches).await
    }

    async fn read_catalog_if(
        &self,
        verify: fn(&Server) -> Result<(), DefinitionError>,
        watches: &[Watch],
    ) -> Result<Catalog, Fault> {
        let client = self.client();
        let read = async {
            client.batch_execute(BEGIN_READ_ONLY).await?;
            let server = Server::read(client).await?;
            verify(&server)?;
            let name = self.log.publication_name();
            let is_ours = self.log.publication.is_none();
            let publication = Publication::read(client, &server, name, is_ours).await?;
            let catalog = Catalog::read(client, server, publication, watches).await?;
            client.batch_execute("COMMIT").await?;
            Ok::<_, Fault>(catalog)
        };
        with_timeout(QUERY_TIMEOUT, read).await.map_err(|fault| match fault {
            Fault::Definition(_) | Fault::Lost(_) => fault,
            _ => Fault::Origin(format!("the catalogue cannot be read: {fault}")),
        })
    }

    /// Reads the catalog, having brought our own publication up to date as far as it can.
    ///
    /// Other nodes run the same statements concurrently, so the catalog is read again to learn the result.
    pub async fn read_catalog_and_publish(
        &self,
        watches: &[Watch],
    ) -> Result<(Catalog, PublishErrors), Fault> {
        let catalog = self.read_catalog(watches).await?;
        let publication = &catalog.publication;
        let mut publish_errors = PublishErrors::new();
        let mut to_create = publication.oid.is_none().then(|| catalog.create_publication(&[]));
        let mut has_run = false;
        let mut creation_failure = None;
        for table in &catalog.without_identity {
            // A failure is retried at the next poll.
            self.alter(&format!("ALTER PUBLICATION {} DROP TABLE ONLY {table}", publication.name)).await?;
        }
        let mut tried = HashSet::new();
        for (watch, tree) in watches.iter().zip(&catalog.trees) {
            let Ok(mut tables) = catalog.unpublished(watch, tree) else { continue };
            if let Some(create) = to_create.take() {
                has_run = true;
                creation_failure = self.alter(&create).await?;
            }
            tables.retain(|table| tried.insert(table.oid));
            if tables.is_empty() {
                continue;
            }
            has_run = true;
            if let Some(failure) = self.alter(&catalog.add_to_publication(&tables)).await? {
                let failure = creation_failure.as_ref().unwrap_or(&failure);
                publish_errors.extend(tables.iter().map(|table| (table.oid, failure.clone())));
            }
        }
        Ok((if has_run { self.read_catalog(watches).await? } else { catalog }, publish_errors))
    }

    /// Runs DDL. Returns the error message if the server refuses it.
    pub async fn alter(&self, statement: &str) -> Result<Option<String>, Fault> {
        match with_timeout(QUERY_TIMEOUT, self.client().batch_execute(&format!("{BEFORE_DDL} {statement}")))
            .await
        {
            Ok(()) => Ok(None),
            Err(fault @ (Fault::Lost(_) | Fault::TimedOut(_))) => Err(fault),
            Err(error) => Ok(Some(format!("`{statement}` failed, and will be tried again: {error}"))),
        }
    }

    /// Whether `changes-url` is set, so that its role may not be the one that loads.
    pub fn has_own_url(&self) -> bool {
        self.log.url_setting != "url"
    }

    pub fn client(&self) -> &Client {
        &self.session.client
    }
}
