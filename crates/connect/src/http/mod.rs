//! An HTTP service as an origin: one GET for each key.

mod body;
mod client;
mod host;
mod path;
mod retry_after;
mod service;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{Allowance, LoadError, Loaded, Loader, SourceKey};
use tokio::net::TcpStream;

use self::path::PathTemplate;
use self::service::Service;
use crate::cause::root_cause;
use crate::connector::Origin;
use crate::{Definition, DefinitionError, Fetch, Format, Inspection, OriginOptions, Warning};

const UNBATCHED: &str = "each key has a path of its own";

pub(crate) fn open(options: &OriginOptions) -> Result<Arc<dyn Origin>, DefinitionError> {
    Ok(Arc::new(HttpOrigin { service: Arc::new(Service::new(options)?) }))
}

struct HttpOrigin {
    service: Arc<Service>,
}

#[async_trait]
impl Origin for HttpOrigin {
    fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError> {
        Ok(Arc::new(PathLoader { service: Arc::clone(&self.service), path: path_of(&definition)? }))
    }

    async fn check(&self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        let path = path_of(definition)?;
        self.service.reach().await.map_err(|error| {
            let problem = format!("cannot connect: {}", root_cause(&error.without_url()));
            DefinitionError::new("url", problem, "check the address, and that the service is running")
        })?;
        let unused = definition.key.placeholders().iter().enumerate().filter(|(part, _)| !path.uses(*part));
        let mut warnings: Vec<_> =
            unused.map(|(_, p)| Warning::unused_placeholder("path", p.name())).collect();
        if !self.service.options.headers.is_empty() && !self.is_private() {
            warnings.push(Warning::new("headers", "they cross the network unencrypted; use https://"));
        }
        for name in self.service.unsent_headers() {
            let problem = format!("`{name}` is not sent, since only a whole, unencoded body is a value");
            warnings.push(Warning::new("headers", problem));
        }
        Ok(Inspection { warnings, tables: Vec::new(), unbatched_because: Some(UNBATCHED.into()) })
    }

    async fn reach(&self) -> Result<(), LoadError> {
        let base = &self.service.base;
        let port = base.port_or_known_default().unwrap_or_default();
        let connected = TcpStream::connect((self.host(), port)).await;
        connected.map(drop).map_err(|error| LoadError::new(format!("cannot connect: {error}")))
    }
}

impl HttpOrigin {
    fn host(&self) -> &str {
        self.service.base.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    fn is_private(&self) -> bool {
        let host = self.host();
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        is_local || self.service.base.scheme() == "https"
    }
}

fn path_of(definition: &Definition) -> Result<PathTemplate, DefinitionError> {
    let no_sql = |setting, remedy| Err(DefinitionError::new(setting, "an HTTP origin runs no SQL", remedy));
    match &definition.fetch {
        Fetch::Table { .. } => no_sql("table", "give a `path` instead"),
        Fetch::Query { .. } => no_sql("query", "give a `path` instead"),
        Fetch::Path(_) if definition.warm_query.is_some() => no_sql("warm", "remove it"),
        Fetch::Path(_) if matches!(definition.format, Format::JsonRows | Format::Hash) => Err(
            DefinitionError::new("format", "an HTTP body has no rows, and is served as it is", "remove it"),
        ),
        Fetch::Path(_) if !definition.render.is_empty() => Err(DefinitionError::new(
            "render",
            "an HTTP body has no columns, and is served as it is",
            "remove it",
        )),
        Fetch::Path(path) => PathTemplate::parse(path, &definition.key),
    }
}

struct PathLoader {
    service: Arc<Service>,
    path: PathTemplate,
}

#[async_trait]
impl Loader for PathLoader {
    fn unbatched_because(&self) -> Option<String> {
        Some(UNBATCHED.into())
    }

    fn may_have_empty_values(&self) -> bool {
        false
    }

    fn origin_identity(&self) -> Option<u64> {
        self.service.identity.get()
    }

    async fn identify_origin(&self, timeout: Duration) {
        self.service.identity.want(self.service.identify(timeout)).await;
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.load_within(keys, timeout, &Allowance::unlimited()).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        let mut answers = Vec::with_capacity(keys.len());
        for key in keys {
            answers.push(match self.path.fill(&key.parts().collect::<Vec<_>>()) {
                Some(path) => self.service.get(&path, timeout, allowance).await?,
                None => Loaded::Absent,
            });
        }
        Ok(answers)
    }
}
