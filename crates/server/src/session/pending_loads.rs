//! Loads for a run of reads in a pipeline. They begin together, and their answers are kept for the
//! commands that asked, since memory may have dropped them again by the time those run.
//!
//! A command that reads one key takes its load's answer whatever happened meanwhile, as if it had run when the load
//! began. An answer that waits beside other reads is dropped if its key is invalidated: the client could otherwise
//! see it together with a write that followed the DEL.

use std::collections::VecDeque;

use smallvec::SmallVec;
use tidewall_resp::{Limits, is_wide};
use tidewall_shield::internal::Loads;
use tidewall_spec::LOADS;

use crate::commands::table;
use crate::exec::access;
use crate::exec::connection::Connection;
use crate::exec::pin::Pin;
use crate::session::lookahead::with_request;
use crate::state::server::Server;

/// Further commands are added to a run until it has this many keys or commands.
const LONGEST_RUN: usize = 2048;
/// A run of this many keys is too short to need watching.
const FEW: usize = 4;
/// After this many rounds of loads a command takes what it has, so that often-written keys cannot hold it for ever.
const MOST_ROUNDS: u8 = 3;

pub(super) type CommandPins = SmallVec<[Pin; 1]>;

#[derive(Default)]
pub(super) struct PendingLoads {
    /// One item for each of the next commands.
    commands: VecDeque<CommandPins>,
    /// The version of the routes under which the loads began.
    routes_version: usize,
    /// How often the next command has begun loads again.
    rounds: u8,
}

impl PendingLoads {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.commands = VecDeque::new();
    }

    /// Begins the loads of the reads at the start of `input`. The first keeps the answers that it `had`.
    pub(super) fn begin(
        &mut self,
        server: &Server,
        connection: &mut Connection,
        mut input: &[u8],
        limits: Limits,
        mut had: CommandPins,
    ) {
        let shield = &server.shield;
        let routes = shield.routes();
        let routes_version = routes.version();
        if std::mem::replace(&mut self.routes_version, routes_version) != routes_version {
            self.clear();
            had.clear();
        }
        self.rounds = if had.is_empty() { 0 } else { self.rounds.saturating_add(1) };
        let mut had = Some(had);
        let mut loads = Loads::default();
        let mut commands = 0;
        let mut keys = 0;
        let mut most = LONGEST_RUN;
        // A wide request waits until it is first, when room has been found for it.
        while keys.max(commands) < most && (commands == 0 || !is_wide(input)) {
            let begin_loads = |args: &[&[u8]]| {
                let command = table::resolve(args).filter(|row| row.has(LOADS) && row.accepts(args.len()))?;
                // The first has passed its checks.
                if commands > 0 && !access::allows(server, connection, command, args) {
                    return None;
                }
                if commands == self.commands.len() || had.is_some() {
                    self.commands.insert(commands, had.take().unwrap_or_default());
                }
                let pins = &mut self.commands[commands];
                let positions = command.key_positions(args);
                pins.resize_with(positions.len(), Pin::default);
                let is_final = commands == 0 && (pins.len() == 1 || self.rounds >= MOST_ROUNDS);
                for (pin, name) in pins.iter_mut().zip(positions.map(|position| args[position])) {
                    let Some(source) = routes.source_of(connection.db, name) else {
                        continue;
                    };
                    let key = shield.store().key(source.space(), name);
                    if matches!(pin, Pin::Unneeded) || pin.is_outdated(shield.store(), &key) {
                        let stamp = Some(shield.store().stamp(&key));
                        *pin = loads
                            .begin(source, &key)
                            .map_or(Pin::Unneeded, |waiter| Pin::Waiting(waiter, stamp));
                        if matches!(pin, Pin::Waiting(..)) {
                            keys += 1;
                            most = most.min(source.values_at_once());
                        }
                    }
                    if is_final {
                        pin.ignore_invalidations();
                    }
                }
                Some(())
            };
            let Ok(Some((len, Some(())))) = with_request(input, limits, begin_loads) else { break };
            input = &input[len..];
            commands += 1;
        }
    }

    /// The next command's answers, once they have all come. There are none if a reload has changed the routes,
    /// since they may be another source's. No lock may be held.
    pub(super) fn take_ready(&mut self, routes_version: usize) -> Option<CommandPins> {
        if routes_version != self.routes_version {
            self.clear();
            return Some(CommandPins::new());
        }
        for pin in self.commands.front_mut()? {
            *pin = match std::mem::take(pin) {
                Pin::Waiting(waiter, stamp) if waiter.is_ready() => Pin::Answered(waiter.answer(), stamp),
                other => other,
            };
        }
        let pins = self.commands.pop_front_if(|pins| !pins.iter().any(|pin| matches!(pin, Pin::Waiting(..))));
        if self.commands.is_empty() {
            self.clear();
        }
        pins
    }

    /// The next command has run, so the one after it starts with no rounds.
    #[inline]
    pub(super) fn finish_command(&mut self) {
        self.rounds = 0;
    }

    /// Returns when the next command can run.
    pub(super) async fn wait(&self) {
        for pin in self.commands.front().into_iter().flatten() {
            if let Pin::Waiting(waiter, _) = pin {
                waiter.wait().await;
            }
        }
    }

    pub(super) fn are_many(&self) -> bool {
        self.commands.len() > FEW || self.commands.iter().map(SmallVec::len).sum::<usize>() > FEW
    }

    /// Lets go of loads if more than `most` are done: those of later commands, which can begin again,
    /// or else the next command's own, which refuses it.
    pub(super) fn shed(&mut self, most: usize) {
        let done = |pins: &CommandPins| {
            pins.iter().filter(|pin| matches!(pin, Pin::Waiting(waiter, _) if waiter.is_ready())).count()
        };
        if self.commands.len() > 1 && self.commands.iter().map(done).sum::<usize>() > most {
            self.commands.truncate(1);
        } else if let Some(pins) = self.commands.front_mut().filter(|pins| done(pins) > most) {
            pins.fill_with(|| Pin::Refused);
        }
    }

    pub(super) fn leave(&mut self) {
        for pin in self.commands.iter_mut().flatten() {
            if let Pin::Waiting(waiter, _) = pin {
                waiter.leave();
            }
        }
    }

    pub(super) fn memory(&self) -> usize {
        let spilled =
            |pins: &CommandPins| if pins.spilled() { pins.capacity() * size_of::<Pin>() } else { 0 };
        self.commands.capacity() * size_of::<CommandPins>() + self.commands.front().map_or(0, spilled)
    }
}
