//! Reads a server's binlog settings, and requests the binlog stream.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use futures_util::Stream;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Opts, Row};

use super::catalog::Catalog;
use super::comparison::Flavor;
use super::inspector::{Inspector, within};
use super::log::{self, Item};
use super::login;
use super::plan::Plan;
use super::position::Position;
use super::schema::Schema;
use super::table::TableId;
use super::visit::{binlog_off, end_in, log_status_sql};
use crate::DefinitionError;
use crate::destination::Instance;
use crate::follow::Subscription;
use crate::mysql::plan::text;
use crate::mysql::profile::Profile;
use crate::mysql::{MySql, error};
use crate::sql::{Driver, Fault};
use crate::table_name::TableName;

const HEARTBEAT: Duration = Duration::from_millis(500);
const COM_QUERY: u8 = 0x03;
const COM_BINLOG_DUMP: u8 = 0x12;
const DENIED: &[u16] = &[1045, 1227];
/// Makes SHOW print full definitions with quoted names, and limits how long a query waits for a lock.
pub(super) const SET_UP: &str = "SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1, autocommit = 1, \
                      sql_select_limit = 18446744073709551615, lock_wait_timeout = 3";
/// MySQL can give a table a primary key that SHOW leaves out, and that is the first column of its logged rows.
const SHOW_GENERATED_KEYS: &str =
    "SET autocommit = 1 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";
const SETTINGS: &[&str] = &[
    "log_bin",
    "binlog_format",
    "binlog_row_image",
    "lower_case_table_names",
    "log_slave_updates",
    "log_replica_updates",
    "wsrep_on",
];
/// While all of these stay the same, it is the same server and its log was not reset.
const IDENTITY: &[&str] = &["server_id", "server_uuid", "hostname", "port", "datadir", "Com_reset"];

/// The server's binlog status and the sources' rules, read at one time.
pub(super) struct ServerState {
    pub log: BinlogStatus,
    pub schema: Schema,
}

pub(super) struct BinlogStatus {
    pub identity: Vec<Option<String>>,
    pub end: Position,
    pub row_image: String,
    pub folds_case: bool,
    pub only_schemas: Vec<String>,
    pub ignored_schemas: Vec<String>,
}

impl BinlogStatus {
    pub fn includes_schema(&self, schema: &str) -> bool {
        let is_schema =
            |listed: &String| listed == schema || (self.folds_case && listed.to_lowercase() == schema);
        match self.only_schemas.as_slice() {
            [] => !self.ignored_schemas.iter().any(is_schema),
            only => only.iter().any(is_schema),
        }
    }
}

/// The database account that Tidewall logs in with.
#[derive(Clone)]
pub(super) struct Account {
    /// In the form that GRANT takes: `user`@`host`.
    pub name: String,
    pub schema: Option<String>,
    monitor_privilege: &'static str,
    /// Where and how it logged in.
    login: Opts,
}

impl Account {
    pub async fn read(conn: &mut Conn, profile: &Profile) -> Result<Self, Error> {
        let has_binlog_monitor = profile.is_mariadb() && conn.server_version() >= (10, 5, 2);
        Ok(Self {
            name: account_name(conn).await?,
            schema: conn.opts().db_name().map(String::from),
            monitor_privilege: if has_binlog_monitor { "BINLOG MONITOR" } else { "REPLICATION CLIENT" },
            login: conn.opts().clone(),
        })
    }

    /// The statement that lets it read the binlog.
    pub fn grant(&self) -> String {
        format!("GRANT REPLICATION SLAVE, {} ON *.* TO {}", self.monitor_privilege, self.name)
    }

    /// Adds the remedy to an error that a missing replication privilege causes.
    pub fn explain(&self, error: Error) -> Fault {
        match &error {
            Error::Server(server) if DENIED.contains(&server.code) => config_error(
                format!("{} may not read the binlog", self.name),
                format!("run: {}", self.grant()),
            ),
            Error::Server(_) => Fault::Origin(error::cause(&error)),
            _ => Fault::Lost(error::cause(&error)),
        }
    }

    /// `None` if neither the name nor the URL has a database.
    pub fn resolve(&self, table: &TableName, folds_case: bool) -> Option<TableId> {
        Some(TableId::new(table.schema.as_ref().or(self.schema.as_ref())?, &table.name, folds_case))
    }
}

/// The connection that reads settings and table definitions. It changes nothing.
pub(super) struct ControlConnection {
    conn: Conn,
    pub account: Account,
    profile: Profile,
    schema: Schema,
}

impl ControlConnection {
    pub async fn connect(server: &MySql) -> Result<Self, Fault> {
        Self::start(server.open_connection().await?).await
    }

    pub async fn start(mut conn: Conn) -> Result<Self, Fault> {
        conn.query_drop(SET_UP).await?;
        match conn.query_drop(SHOW_GENERATED_KEYS).await {
            Ok(()) | Err(Error::Server(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let profile = Profile::read(&mut conn).await?;
        let account = Account::read(&mut conn, &profile).await?;
        Ok(Self { conn, account, profile, schema: Schema::default() })
    }

    pub fn instance(&self) -> Instance {
        self.profile.instance()
    }

    /// The log's end is read first, so whatever later changes the catalog comes after it in the log.
    /// `timeout` is for each step, since deriving the rules of many sources may take longer.
    pub async fn read_state(
        &mut self,
        subscription: &Subscription,
        timeout: Duration,
    ) -> Result<ServerState, Fault> {
        let log = within(timeout, self.log()).await?;
        let mut schema = mem::take(&mut self.schema);
        let inspector = Inspector { folds_case: log.folds_case, ..self.inspector(timeout) };
        schema.refresh(subscription, inspector).await?;
        self.schema = schema.clone();
        Ok(ServerState { log, schema })
    }

    /// Call it before planning for other sources.
    pub fn forget_rules(&mut self) {
        self.schema.rules.clear();
    }

    pub async fn plan(&mut self, subscription: &Subscription, timeout: Duration) -> Result<Plan, Fault> {
        Ok(Plan::new(self.read_state(subscription, timeout).await?, &self.account))
    }

    /// It knows nothing yet, and keeps names as they are written.
    pub fn inspector(&mut self, timeout: Duration) -> Inspector<'_> {
        Inspector {
            conn: &mut self.conn,
            account: &self.account,
            flavor: if self.profile.is_mariadb() { Flavor::MariaDb } else { Flavor::MySql },
            folds_case: false,
            timeout,
            catalog: Catalog::default(),
            asked: BTreeSet::new(),
        }
    }

    async fn log(&mut self) -> Result<BinlogStatus, Fault> {
        let names = [SETTINGS, IDENTITY].concat().join("', '");
        let mut values = HashMap::<String, String>::new();
        for (kind, names) in [("VARIABLES", names.as_str()), ("STATUS", "Com_reset")] {
            let sql = format!("SHOW GLOBAL {kind} WHERE Variable_name IN ('{names}')");
            values.extend(self.conn.query::<(String, String), _>(sql).await?);
        }
        let value = |name| values.get(name).map_or("", String::as_str);

        if value("log_bin") != "ON" {
            return Err(binlog_off());
        }
        if !matches!(value("binlog_format"), "ROW" | "") {
            let remedy = "run: SET GLOBAL binlog_format = 'ROW'; put it in the server's options too, and \
                          reconnect the applications";
            return Err(config_error(
                format!("binlog_format is {}, not ROW", value("binlog_format")),
                remedy,
            ));
        }
        let status = log_status_sql(&self.conn, &self.profile);
        let status: Option<Row> = self.conn.query_first(status).await.map_err(|e| self.account.explain(e))?;
        let status = status.ok_or_else(binlog_off)?;

        let setting = if values.contains_key("log_replica_updates") {
            "log_replica_updates"
        } else {
            "log_slave_updates"
        };
        if value(setting) != "ON"
            && (value("wsrep_on") == "ON" || self.profile.replication(&mut self.conn).await?.is_replica())
        {
            let remedy =
                format!("set {setting} in its options and restart it, or point changes-url at the primary");
            return Err(config_error(
                format!("the server is a replica that does not log its updates ({setting})"),
                remedy,
            ));
        }

        let field = |name| text(&status, name).unwrap_or_default();
        let schemas = |name| field(name).split_terminator(',').map(String::from).collect();
        Ok(BinlogStatus {
            identity: IDENTITY.iter().map(|&name| values.get(name).cloned()).collect(),
            end: end_in(Some(&status))?,
            row_image: value("binlog_row_image").into(),
            folds_case: value("lower_case_table_names") != "0",
            only_schemas: schemas("Binlog_Do_DB"),
            ignored_schemas: schemas("Binlog_Ignore_DB"),
        })
    }
}

/// What the server does once it has sent all of its log.
#[derive(Clone, Copy)]
pub(super) enum AtEnd {
    /// It notices that its reader has gone only when it next sends something.
    Wait = 0,
    Stop = 1,
}

/// Requests the binlog as a replica does. This leaves no state on the server.
pub(super) async fn stream(
    server: &MySql,
    account: &Account,
    from: &Position,
    at_end: AtEnd,
) -> Result<impl Stream<Item = Result<Item, Error>> + Send + Unpin + use<>, Fault> {
    let mut connection = login::connect(server, &account.login)
        .await
        .map_err(|error| Fault::Unreachable(error::cause(&error)))?;
    let period = HEARTBEAT.as_nanos();
    // Without the capability, MariaDB would rewrite its own events for an old replica.
    let set_up = format!(
        "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, \
         @master_binlog_checksum = @@global.binlog_checksum, @source_binlog_checksum = @@global.binlog_checksum, \
         @mariadb_slave_capability = 4"
    );
    // A server disconnects a replica when another connects with the same id. The high bit avoids ids that people
    // choose.
    let id = RandomState::new().hash_one(0) as u32 | 1 << 31;
    let flags = (at_end as u16).to_le_bytes();
    let request = [&(from.offset as u32).to_le_bytes()[..], &flags, &id.to_le_bytes(), from.file.as_bytes()];
    let request_dump = async {
        connection.command(COM_QUERY, set_up.as_bytes()).await?;
        connection.receive().await?;
        Ok(connection.command(COM_BINLOG_DUMP, &request.concat()).await?)
    };
    request_dump.await.map_err(|error| account.explain(error))?;
    Ok(log::events(connection))
}

/// Reads the name from the column heading of SHOW GRANTS, since its rows may hold a password hash.
async fn account_name(conn: &mut Conn) -> Result<String, Error> {
    let grants: Option<Row> = match conn.query_first("SHOW GRANTS").await {
        Err(Error::Server(_)) => None,
        outcome => outcome?,
    };
    let heading = grants.map(|row| row.columns_ref()[0].name_str().into_owned()).unwrap_or_default();
    let account = heading.strip_prefix("Grants for ").and_then(|account| account.rsplit_once('@'));
    let (user, host) = account.unwrap_or((conn.opts().user().unwrap_or_default(), "%"));
    Ok(format!("{}@{}", MySql::SYNTAX.quote(user), MySql::SYNTAX.quote(host)))
}

fn config_error(problem: impl ToString, remedy: impl ToString) -> Fault {
    DefinitionError::new("follow-changes", problem, remedy).into()
}
