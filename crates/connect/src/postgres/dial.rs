//! Opening a session: the host, the transport and the login.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use tokio::task::spawn_blocking;
use tokio_postgres::{Client, Config, Error};

use super::cancel::Canceller;
use super::error::{cause, login_fault};
use super::passfile;
use super::session::PostgresSession;
use super::socket::Route;
use super::url::{Role, Target, TlsMode, add_setting};
use crate::remote::{CurrentPassword, Endpoint, LoginError, Stragglers, TlsFallback, Transport, Trust};
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions};

const SEARCH_PATH: &str = "SELECT current_setting('search_path'), current_schema()::text";
const POOLER_REFUSES_SETTINGS: &str = "unsupported startup parameter";
const SEARCH_PATH_IS_LOST: &str =
    "the URL's schema does not get through the pooler; run ALTER ROLE ... SET search_path for this role";

pub(super) struct Dialer {
    target: Target,
    pub password: CurrentPassword,
    fallback: TlsFallback,
    /// Set once a pooler has refused the search path as a startup setting.
    is_pooled: AtomicBool,
}

impl Dialer {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        Ok(Self {
            target: Target::parse(options)?,
            password: CurrentPassword::new(options),
            fallback: TlsFallback::default(),
            is_pooled: AtomicBool::new(false),
        })
    }

    pub async fn connect(&self) -> Result<PostgresSession, Fault> {
        let password = &self.password.read().await?;
        let connect_to = |role, stragglers| {
            self.target
                .hosts
                .connect(stragglers, move |endpoint| self.log_in(endpoint, password, role).boxed())
        };
        let (&last_choice, preferred) = self.target.roles.split_last().expect("some role will do");
        for &role in preferred {
            if let Ok(session) = connect_to(role, Stragglers::Abandon).await {
                return Ok(session);
            }
        }
        connect_to(last_choice, Stragglers::Await).await
    }

    /// Sends a session's cancel request where the URL leads now, which may not be where that session is.
    pub async fn cancel_by_name(&self, canceller: &Canceller) -> Result<(), Fault> {
        self.target.hosts.connect(Stragglers::Await, |endpoint| canceller.cancel_at(endpoint).boxed()).await
    }

    async fn log_in(
        &self,
        endpoint: Endpoint,
        password: &Option<String>,
        role: Role,
    ) -> Result<PostgresSession, Fault> {
        let endpoint = &endpoint;
        let config = &self.config_for(endpoint, password).await;
        let over = move |transport| self.log_in_over(endpoint, config, transport).boxed();
        let session = match (endpoint, self.target.tls_mode) {
            (Endpoint::Unix(_), _) | (_, TlsMode::Disable) => over(Transport::Plain).await?,
            (_, TlsMode::Allow) => match over(Transport::Plain).await {
                Err(LoginError::Denied(denial)) => match over(Transport::Tls).await {
                    Err(LoginError::NoTls(_)) => return Err(denial),
                    outcome => outcome?,
                },
                outcome => outcome?,
            },
            (_, TlsMode::Prefer) => self.fallback.connect(endpoint, over).await?,
            (_, TlsMode::Require) => over(Transport::Tls).await?,
        };
        match self.mismatch(&session.client, role).await {
            Ok(None) => Ok(session),
            Ok(Some(problem)) => Err(Fault::Unreachable(problem.into())),
            Err(error) => Err(login_fault(&error)),
        }
    }

    async fn config_for(&self, endpoint: &Endpoint, password: &Option<String>) -> Config {
        let mut config = self.target.config.clone();
        let user = config.get_user().or(self.target.system_user.as_deref()).unwrap_or_default().to_owned();
        if let Some(password) = password {
            config.password(password);
        } else if let Some(path) = self.target.passfile.clone().filter(|_| config.get_password().is_none()) {
            let endpoint = endpoint.clone();
            let database = config.get_dbname().unwrap_or(&user).to_owned();
            let found = spawn_blocking(move || passfile::find(&path, &endpoint, &database, &user)).await;
            if let Ok(Some(password)) = found {
                config.password(password);
            }
        }
        config
    }

    async fn log_in_over(
        &self,
        endpoint: &Endpoint,
        config: &Config,
        transport: Transport,
    ) -> Result<PostgresSession, LoginError> {
        if let Some(search_path) = self.target.search_path.as_ref().filter(|_| !self.is_pooled.load(Relaxed))
        {
            let mut config = config.clone();
            add_setting(&mut config, "search_path", search_path);
            match self.start_session(endpoint, config, transport).await {
                Err(LoginError::Other(Fault::Unreachable(cause)))
                    if cause.contains(POOLER_REFUSES_SETTINGS) =>
                {
                    self.is_pooled.store(true, Relaxed);
                }
                outcome => return outcome,
            }
        }
        self.start_session(endpoint, config.clone(), transport).await
    }

    async fn start_session(
        &self,
        endpoint: &Endpoint,
        config: Config,
        transport: Transport,
    ) -> Result<PostgresSession, LoginError> {
        let tls = match transport {
            Transport::Tls => Some(self.target.tls.client().await.map_err(LoginError::Other)?),
            Transport::Plain => None,
        };
        let mut route =
            Route { endpoint: endpoint.clone(), tls, negotiation: self.target.negotiation, config };
        let opened = match self.target.tls_mode {
            TlsMode::Prefer => route.open_with_tls_if_offered().await,
            _ => route.open().await,
        };
        let stream = opened.map_err(|error| match error {
            // Where libpq would go on without TLS, a URL that names an authority must not.
            LoginError::Handshake(fault) if self.target.tls.settings.trust != Trust::Anyone => {
                LoginError::Other(fault)
            }
            error => error,
        })?;
        // If the server has no TLS, there is no other transport to try.
        let has_other_transport = transport == Transport::Plain || route.tls.is_some();
        PostgresSession::start(route, stream).await.map_err(|error| match login_fault(&error) {
            fault if has_other_transport && is_denial(&error) => LoginError::Denied(fault),
            fault => LoginError::Other(fault),
        })
    }

    /// Why the session is not the one that the URL asks for.
    async fn mismatch(&self, client: &Client, role: Role) -> Result<Option<&'static str>, Error> {
        let read_only = "current_setting('transaction_read_only')::bool";
        let condition = match role {
            Role::Any => None,
            Role::ReadWrite => Some((format!("NOT {read_only}"), "the database does not allow writes")),
            Role::ReadOnly => Some((read_only.into(), "the database is not read-only")),
            Role::Primary => Some(("NOT pg_is_in_recovery()".into(), "the server is a standby")),
            Role::Standby => Some(("pg_is_in_recovery()".into(), "the server is not a standby")),
        };
        if let Some((condition, problem)) = condition
            && !client.query_typed_one(&format!("SELECT {condition}"), &[]).await?.try_get::<_, bool>(0)?
        {
            return Ok(Some(problem));
        }
        // A pooler may also drop startup settings without a word. The role's own path will do if it begins alike.
        if let Some(wanted) = &self.target.search_path {
            let row = client.query_typed_one(SEARCH_PATH, &[]).await?;
            let first_wanted = wanted.split(',').next().map(|schema| schema.trim().trim_matches('"'));
            if row.try_get::<_, &str>(0)? != wanted && row.try_get::<_, Option<&str>>(1)? != first_wanted {
                return Ok(Some(SEARCH_PATH_IS_LOST));
            }
        }
        Ok(None)
    }
}

/// pgbouncer has one code for all of its refusals, so only the words tell that it insists on TLS.
fn is_denial(error: &Error) -> bool {
    error.code().is_some_and(|code| code.code().starts_with("28")) || cause(error) == "SSL required"
}
