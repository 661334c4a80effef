//! Which server an origin's URL leads to.
//!
//! After a switchover the name leads elsewhere, while connections that are open stay where they are. Only a new
//! connection can tell. So one is opened every few seconds, and those that are on another server are retired.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How often a new connection asks where the URL leads.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_secs(4);

/// Tells one server from all others, its replicas included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instance(pub String);

/// The server that a connection reached, and when.
#[derive(Clone)]
pub(crate) struct Sighting {
    instance: Instance,
    at: Instant,
}

/// The pool of an origin and its feed share one.
#[derive(Default)]
pub(crate) struct Destination(watch::Sender<State>);

#[derive(Default)]
struct State {
    confirmed: Option<Sighting>,
    moves: u64,
    pins: usize,
}

/// While it lives, loads use no other server without that counting as a move.
pub(crate) struct Pin(Arc<Destination>);

impl Destination {
    /// A probe reached this server.
    pub fn confirm(&self, instance: &Instance) {
        self.0.send_if_modified(|state| state.confirm(instance));
    }

    /// A connection for loads reached this server. That retires no other unless the server is pinned, so that a
    /// balancer over several servers does not make connections come and go all the time.
    pub fn sight(&self, instance: Instance) -> Sighting {
        self.0.send_if_modified(|state| {
            (state.pins > 0 || state.confirmed.is_none()) && state.confirm(&instance)
        });
        Sighting { instance, at: Instant::now() }
    }

    /// Whether loads may go on using a connection.
    pub fn admits(&self, sighting: &Sighting) -> bool {
        let state = self.0.borrow();
        state.confirmed.as_ref().is_none_or(|confirmed| {
            confirmed.instance == sighting.instance || (state.pins == 0 && confirmed.at < sighting.at)
        })
    }

    pub fn next_probe(&self) -> Instant {
        self.0
            .borrow()
            .confirmed
            .as_ref()
            .map_or_else(Instant::now, |confirmed| confirmed.at + PROBE_INTERVAL)
    }

    /// How often the server has changed.
    pub fn moves(&self) -> u64 {
        self.0.borrow().moves
    }

    pub async fn until_moved_after(&self, moves: u64) {
        // It cannot fail, since `self` holds the sender.
        let _ = self.0.subscribe().wait_for(|state| state.moves != moves).await;
    }

    pub fn pin(self: &Arc<Self>) -> Pin {
        self.0.send_modify(|state| state.pins += 1);
        Pin(Arc::clone(self))
    }

    /// How often the server has changed, if it is this one now.
    pub fn moves_if_at(&self, instance: &Instance) -> Option<u64> {
        let state = self.0.borrow();
        state.confirmed.as_ref().filter(|confirmed| confirmed.instance == *instance).map(|_| state.moves)
    }
}

impl State {
    /// Says whether that is a move.
    fn confirm(&mut self, instance: &Instance) -> bool {
        let earlier = self.confirmed.replace(Sighting { instance: instance.clone(), at: Instant::now() });
        let has_moved = earlier.is_some_and(|earlier| earlier.instance != *instance);
        self.moves += u64::from(has_moved);
        has_moved
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.pins -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sight(destination: &Destination, name: &str) -> Sighting {
        std::thread::sleep(Duration::from_millis(1));
        destination.sight(Instance(name.into()))
    }

    #[test]
    fn connections_to_several_servers_are_kept_until_a_probe_picks_one() {
        let destination = Destination::default();
        let connections = ["a", "b", "a"].map(|name| sight(&destination, name));
        assert_eq!(connections.each_ref().map(|connection| destination.admits(connection)), [true; 3]);
        destination.confirm(&Instance("b".into()));
        assert_eq!(
            connections.each_ref().map(|connection| destination.admits(connection)),
            [false, true, false]
        );
    }

    #[test]
    fn a_connection_that_strays_from_a_pinned_server_is_a_move() {
        let destination = Arc::<Destination>::default();
        let first = sight(&destination, "a");
        let unpinned = sight(&destination, "b");
        let _pin = destination.pin();
        assert!(destination.admits(&first) && !destination.admits(&unpinned));
        assert_eq!(destination.moves(), 0);
        sight(&destination, "b");
        assert!(!destination.admits(&first));
        assert_eq!(destination.moves(), 1);
    }
}
