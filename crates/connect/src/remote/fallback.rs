//! The mode that prefers TLS, and goes without it where the server cannot or will not use it.
//!
//! A failed attempt is not repeated for each connection. PostgreSQL would log every one, and MySQL blocks a host
//! after a hundred. The pause is short at first, so that a passing fault does not turn TLS off for long.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Endpoint;
use crate::sql::Fault;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

pub(crate) enum LoginError {
    /// The server offers no TLS.
    NoTls(Fault),
    Handshake(Fault),
    /// The server would not let the user in, which it may do on the other transport.
    Denied(Fault),
    Other(Fault),
}

impl From<LoginError> for Fault {
    fn from(error: LoginError) -> Self {
        use LoginError::{Denied, Handshake, NoTls, Other};
        let (NoTls(fault) | Handshake(fault) | Denied(fault) | Other(fault)) = error;
        fault
    }
}

/// The servers with which TLS has failed.
#[derive(Default)]
pub(crate) struct TlsFallback(Mutex<HashMap<Endpoint, Pause>>);

struct Pause {
    length: Duration,
    until: Instant,
    /// Whether the last login without TLS succeeded.
    plain_works: bool,
}

impl TlsFallback {
    pub fn connect<'a, T: Send + 'a>(
        &'a self,
        endpoint: &'a Endpoint,
        log_in: impl Fn(Transport) -> BoxFuture<'a, Result<T, LoginError>> + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<T, Fault>> {
        Box::pin(async move {
            if self.is_paused(endpoint) {
                let outcome = log_in(Transport::Plain).await;
                let has_worked = self.record_plain(endpoint, &outcome);
                match outcome {
                    // The server may have begun to insist on TLS.
                    Err(LoginError::Denied(_)) if has_worked => {}
                    outcome => return Ok(outcome?),
                }
            }
            let tls_error = match log_in(Transport::Tls).await {
                Ok(connection) => {
                    self.0.lock().remove(endpoint);
                    return Ok(connection);
                }
                Err(LoginError::Other(fault)) => return Err(fault),
                Err(error) => error,
            };
            let outcome = log_in(Transport::Plain).await;
            let is_first_pause = match &tls_error {
                LoginError::NoTls(_) => self.pause(endpoint, LONGEST_PAUSE),
                // Both were denied, as for a wrong password. That says nothing against TLS.
                LoginError::Denied(_) if outcome.is_err() => {
                    self.0.lock().remove(endpoint);
                    false
                }
                _ => self.pause(endpoint, FIRST_PAUSE),
            };
            self.record_plain(endpoint, &outcome);
            let (LoginError::Handshake(Fault::Unreachable(cause))
            | LoginError::Denied(Fault::Unreachable(cause))) = tls_error
            else {
                return Ok(outcome?);
            };
            if outcome.is_ok() && is_first_pause {
                tracing::warn!("connections to {endpoint} are not encrypted, since TLS failed: {cause}");
            }
            outcome.map_err(|error| match Fault::from(error) {
                Fault::Unreachable(plain_cause) if plain_cause != cause => {
                    Fault::Unreachable(format!("{cause}; and without TLS: {plain_cause}"))
                }
                fault => fault,
            })
        })
    }

    fn is_paused(&self, endpoint: &Endpoint) -> bool {
        self.0.lock().get(endpoint).is_some_and(|pause| Instant::now() < pause.until)
    }

    /// Says whether it is the first pause since TLS last worked.
    fn pause(&self, endpoint: &Endpoint, at_least: Duration) -> bool {
        let now = Instant::now();
        let mut pauses = self.0.lock();
        let length = match pauses.get(endpoint) {
            // Connections that fail together count once.
            Some(pause) if now < pause.until => return false,
            Some(pause) => (pause.length * 4).clamp(at_least, LONGEST_PAUSE),
            None => at_least,
        };
        pauses.insert(endpoint.clone(), Pause { length, until: now + length, plain_works: false }).is_none()
    }

    /// Says whether the login before this one succeeded.
    fn record_plain<T>(&self, endpoint: &Endpoint, outcome: &Result<T, LoginError>) -> bool {
        let mut pauses = self.0.lock();
        let Some(pause) = pauses.get_mut(endpoint) else { return false };
        let has_worked = pause.plain_works;
        match outcome {
            Ok(_) => pause.plain_works = true,
            Err(LoginError::Denied(_)) => pause.plain_works = false,
            Err(_) => {}
        }
        has_worked
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::sleep;

    use super::Transport::{Plain, Tls};
    use super::*;

    type Answer = Option<fn(Fault) -> LoginError>;

    /// The transports that were tried, where `None` is a login.
    async fn tried(fallback: &TlsFallback, on_tls: Answer, on_plain: Answer) -> Vec<Transport> {
        let endpoint = Endpoint::Unix("server".into());
        let tried = Mutex::new(Vec::new());
        let log_in = |transport| {
            tried.lock().push(transport);
            let answer = if transport == Tls { on_tls } else { on_plain };
            std::future::ready(answer.map_or(Ok(()), |error| Err(error(Fault::Unreachable("no".into())))))
                .boxed()
        };
        let _ = fallback.connect(&endpoint, log_in).await;
        tried.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn tls_returns_after_a_passing_fault() {
        let fallback = TlsFallback::default();
        assert_eq!(tried(&fallback, Some(LoginError::Handshake), None).await, [Tls, Plain]);
        assert_eq!(tried(&fallback, None, None).await, [Plain]);
        sleep(FIRST_PAUSE).await;
        assert_eq!(tried(&fallback, None, None).await, [Tls]);
    }

    #[tokio::test(start_paused = true)]
    async fn tls_returns_at_once_when_the_server_insists() {
        let fallback = TlsFallback::default();
        assert_eq!(tried(&fallback, Some(LoginError::NoTls), None).await, [Tls, Plain]);
        assert_eq!(tried(&fallback, None, Some(LoginError::Denied)).await, [Plain, Tls]);
        assert_eq!(tried(&fallback, None, None).await, [Tls]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_hour_of_wrong_passwords_abandons_few_handshakes() {
        let fallback = TlsFallback::default();
        let mut handshakes = 0;
        for _ in 0..3600 {
            let transports = tried(&fallback, Some(LoginError::Handshake), Some(LoginError::Denied)).await;
            handshakes += usize::from(transports.contains(&Tls));
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(handshakes, 10);
    }
}
