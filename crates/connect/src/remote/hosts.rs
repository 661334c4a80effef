//! The servers that a URL lists, which are tried in order.
//!
//! Each has a share of the timeout to itself. If it has not answered by then, the next is tried beside it. The share
//! is long, since a primary that is merely slow must not lose its place to a replica. A server that was silent goes to
//! the end of the list, and now and then one connection gives it its turn again.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::{Instant, sleep, timeout};

use super::refuse;
use crate::DefinitionError;
use crate::socket::Socket;
use crate::sql::Fault;

const LONGEST_TURN: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// One server, which a cancel request or a change stream can find again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    /// The name is what its certificate must show.
    Tcp {
        name: String,
        address: SocketAddr,
    },
    Unix(PathBuf),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Named { name: String, port: u16 },
    Fixed(Endpoint),
}

/// What becomes of servers that are still silent when the last has had its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stragglers {
    Await,
    Abandon,
}

pub(crate) struct Hosts {
    pub list: Vec<Host>,
    /// The time that the turns share.
    budget: Duration,
    /// The URL's limit on logging in at one address.
    connect_timeout: Option<Duration>,
    /// When each silent host or address next gets its turn.
    silent: Mutex<HashMap<String, Instant>>,
}

/// A label, and a login that has not begun.
type Attempt<'a, T> = (String, BoxFuture<'a, Result<T, Fault>>);

impl Endpoint {
    pub async fn open(
        &self,
        set_up: impl FnOnce(&TcpStream) -> io::Result<()>,
    ) -> io::Result<Box<dyn Socket>> {
        match self {
            Self::Tcp { address, .. } => {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                set_up(&socket)?;
                Ok(Box::new(socket))
            }
            Self::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        }
    }
}

impl Host {
    pub fn parse_port(text: &str, default: u16) -> Result<u16, DefinitionError> {
        match text.trim() {
            "" => Ok(default),
            port => port.parse().ok().filter(|&port| port != 0).ok_or_else(|| {
                refuse("a port is not from 1 to 65535", "write HOST:PORT, with an IPv6 address in brackets")
            }),
        }
    }

    async fn resolve(&self) -> Result<Vec<Endpoint>, Fault> {
        match self {
            Self::Named { name, port } => match lookup_host((name.as_str(), *port)).await {
                Ok(found) => Ok(found.map(|address| Endpoint::Tcp { name: name.clone(), address }).collect()),
                Err(error) => Err(Fault::Unreachable(error.to_string())),
            },
            Self::Fixed(endpoint) => Ok(vec![endpoint.clone()]),
        }
    }
}

impl Hosts {
    pub fn new(list: Vec<Host>, budget: Duration, connect_timeout: Option<Duration>) -> Self {
        Self { list, budget, connect_timeout, silent: Mutex::default() }
    }

    /// Gives the first login that succeeds.
    pub fn connect<'a, T: Send + 'a>(
        &'a self,
        stragglers: Stragglers,
        log_in: impl Fn(Endpoint) -> BoxFuture<'a, Result<T, Fault>> + Clone + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<T, Fault>> {
        // Whoever abandons stragglers has a second choice, and needs time for that.
        let budget = if stragglers == Stragglers::Abandon { self.budget / 2 } else { self.budget };
        let turn = share(budget, self.list.len());
        let mut attempts: Vec<Attempt<'a, T>> = Vec::new();
        for host in &self.list {
            let log_in = log_in.clone();
            let attempt = async move {
                let mut addresses: Vec<Attempt<'a, T>> = Vec::new();
                for endpoint in host.resolve().await? {
                    addresses.push((endpoint.to_string(), self.bounded(log_in(endpoint))));
                }
                self.in_turn(addresses, turn, Stragglers::Await).await
            };
            attempts.push((host.to_string(), attempt.boxed()));
        }
        self.in_turn(attempts, budget, stragglers)
    }

    fn bounded<'a, T: Send + 'a>(
        &self,
        login: BoxFuture<'a, Result<T, Fault>>,
    ) -> BoxFuture<'a, Result<T, Fault>> {
        let Some(limit) = self.connect_timeout else { return login };
        let late = move |_| Err(Fault::Unreachable(format!("no answer within {limit:?}")));
        timeout(limit, login).map(move |outcome| outcome.unwrap_or_else(late)).boxed()
    }

    fn in_turn<'a, T: Send + 'a>(
        &'a self,
        mut attempts: Vec<Attempt<'a, T>>,
        budget: Duration,
        stragglers: Stragglers,
    ) -> BoxFuture<'a, Result<T, Fault>> {
        if attempts.len() == 1 && stragglers == Stragglers::Await {
            return attempts.remove(0).1;
        }
        let turn = share(budget, attempts.len());
        let (mut attempts, mut silent): (Vec<_>, Vec<_>) =
            attempts.into_iter().partition(|(label, _)| self.has_turn(label));
        if stragglers == Stragglers::Await {
            attempts.append(&mut silent);
        }
        let mut waiting = attempts.into_iter();
        Box::pin(async move {
            let mut running = FuturesUnordered::new();
            let mut failures = Vec::new();
            // Whose turn it is.
            let mut current: Option<String> = None;
            let mut turn_ends = pin!(sleep(turn));
            loop {
                if current.is_none() {
                    match waiting.next() {
                        Some((label, attempt)) => {
                            current = Some(label.clone());
                            turn_ends.as_mut().reset(Instant::now() + turn);
                            running.push(labelled(label, attempt));
                        }
                        None if running.is_empty() || stragglers == Stragglers::Abandon => break,
                        None => {}
                    }
                }
                tokio::select! {
                    biased;
                    Some((label, outcome)) = running.next() => {
                        current.take_if(|current| *current == label);
                        self.silent.lock().remove(&label);
                        match outcome {
                            Ok(connection) => return Ok(connection),
                            Err(fault) => failures.push((label, fault)),
                        }
                    }
                    () = &mut turn_ends, if current.is_some() => {
                        let retry_at = Instant::now() + RETRY_INTERVAL;
                        self.silent.lock().extend(current.take().map(|label| (label, retry_at)));
                    }
                }
            }
            Err(combine(failures))
        })
    }

    /// A silent server's next turn goes to one caller, so that the others are not held up.
    fn has_turn(&self, label: &str) -> bool {
        let now = Instant::now();
        let mut silent = self.silent.lock();
        let Some(retry_at) = silent.get_mut(label) else { return true };
        let is_due = *retry_at <= now;
        if is_due {
            *retry_at = now + RETRY_INTERVAL;
        }
        is_due
    }
}

fn labelled<'a, T: 'a>(label: String, attempt: BoxFuture<'a, T>) -> BoxFuture<'a, (String, T)> {
    attempt.map(move |outcome| (label, outcome)).boxed()
}

fn share(budget: Duration, count: usize) -> Duration {
    (budget / count.max(1) as u32).min(LONGEST_TURN)
}

/// Names every server's cause, unless one of them calls for handling of its own.
fn combine(failures: Vec<(String, Fault)>) -> Fault {
    let mut causes = Vec::new();
    for (label, fault) in failures {
        match fault {
            Fault::Unreachable(cause) => causes.push(format!("{label}: {cause}")),
            other => return other,
        }
    }
    Fault::Unreachable(if causes.is_empty() { "no server answers".into() } else { causes.join("; ") })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { address, .. } => write!(f, "{address}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named { name, port } => write!(f, "{name} port {port}"),
            Self::Fixed(endpoint) => endpoint.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const NEVER: Duration = Duration::from_secs(1000);

    fn hosts(count: usize) -> Hosts {
        let list = (0..count).map(|index| Host::Fixed(Endpoint::Unix(index.to_string().into())));
        Hosts::new(list.collect(), 2 * SECOND, None)
    }

    /// Each server answers after its delay, with a login or a refusal. Gives who logged in, and after how long.
    async fn connect(
        hosts: &Hosts,
        stragglers: Stragglers,
        servers: &[(Duration, bool)],
    ) -> (String, Duration) {
        let started = Instant::now();
        let log_in = |endpoint: Endpoint| {
            let name = endpoint.to_string();
            let (delay, accepts) = servers[name.parse::<usize>().unwrap()];
            let outcome = if accepts { Ok(name) } else { Err(Fault::Unreachable("refused".into())) };
            sleep(delay).map(move |()| outcome).boxed()
        };
        let outcome = hosts.connect(stragglers, log_in).await;
        (outcome.unwrap_or_else(|fault| fault.to_string()), started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_costs_one_turn_and_gets_its_place_back() {
        let hosts = hosts(2);
        let first_silent = [(NEVER, true), (Duration::ZERO, true)];
        assert_eq!(connect(&hosts, Stragglers::Await, &first_silent).await, ("1".into(), SECOND));
        assert_eq!(connect(&hosts, Stragglers::Await, &first_silent).await, ("1".into(), Duration::ZERO));
        sleep(RETRY_INTERVAL).await;
        let first_slow = [(SECOND / 2, true), (Duration::ZERO, true)];
        for _ in 0..2 {
            assert_eq!(connect(&hosts, Stragglers::Await, &first_slow).await, ("0".into(), SECOND / 2));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_is_awaited_when_the_others_refuse() {
        let servers = [(3 * SECOND, true), (Duration::ZERO, false)];
        assert_eq!(connect(&hosts(2), Stragglers::Await, &servers).await, ("0".into(), 3 * SECOND));
        assert_eq!(connect(&hosts(2), Stragglers::Abandon, &servers).await.1, SECOND / 2);
    }

    #[tokio::test(start_paused = true)]
    async fn every_refusal_is_named() {
        let (error, _) = connect(&hosts(2), Stragglers::Await, &[(Duration::ZERO, false); 2]).await;
        assert_eq!(error, "cannot connect: 0: refused; 1: refused");
    }
}
