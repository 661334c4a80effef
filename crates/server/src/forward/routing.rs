//! Which server gets an errand, and when.
//!
//! A client's errands for one slot form a lane, and run in order even while the slot moves. All that are under way
//! are on one line. One that has been redirected, or that might be told to try again, goes alone.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_resp::{Output, Reply};
use tokio::time::Instant;

use super::errand::{Role, Target, backend_down, encoded, error};
use super::fleet::Address;
use super::survey::split_address;
use super::upstream::{Progress, Upstream};

/// How long an errand is redirected or tried again before its client is told.
const PATIENCE: Duration = Duration::from_secs(2);
/// Comes before each attempt but the first two redirections.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Lane {
    address: Address,
    errands: usize,
    is_exclusive: bool,
}

/// Where an errand goes after a server has turned it away.
pub(super) struct Detour {
    /// With whether that server must be told ASKING.
    to: Option<(Address, bool)>,
    turns: usize,
    since: Instant,
    not_before: Instant,
}

/// Whether the client's WATCH holds in the shared Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    None,
    /// On the line of that number.
    On(u64),
    Lost,
}

impl Watch {
    pub(super) fn follow(&mut self, progress: &Progress, answer: Reply) {
        *self = match (progress.errand.role, progress.line.map(Self::On)) {
            (Role::Watches, Some(here)) if answer.error().is_none() && [Self::None, here].contains(self) => {
                here
            }
            (Role::Watches, _) => Self::Lost,
            (Role::Unwatches | Role::Commits, _) => Self::None,
            _ => *self,
        };
    }
}

impl Upstream<'_> {
    /// Puts on their lines the errands that may go. Gives the time at which more may, if that is all they need.
    pub(super) fn dispatch(&mut self) -> Option<Instant> {
        let mut halted = HashSet::new();
        let mut retry_at = None::<Instant>;
        for id in std::mem::take(&mut self.unsent) {
            let progress = &self.errands[&id];
            let slot = progress.errand.slot();
            let pause =
                progress.detour.as_ref().map(|detour| detour.not_before).filter(|&at| at > Instant::now());
            retry_at = retry_at.into_iter().chain(pause).min();
            if pause.is_some() || slot.is_some_and(|slot| halted.contains(&slot)) || !self.try_send(id) {
                halted.extend(slot);
                self.unsent.insert(id);
            }
        }
        retry_at
    }

    /// Says whether the errand has been sent, or has failed.
    fn try_send(&mut self, id: u64) -> bool {
        let Progress { errand, detour, .. } = &self.errands[&id];
        let (address, is_asking) = match (detour.as_ref().and_then(|detour| detour.to.as_ref()), &errand.to) {
            (Some((address, is_asking)), _) => (Some(address), *is_asking),
            (None, Target::Slot(slot)) => (self.map.owner_of(*slot).or(self.map.home()), false),
            (None, Target::Home) => (self.map.home(), false),
            (None, Target::Server(address)) => (Some(address), false),
        };
        let slot = errand.slot();
        let must_lead = detour.is_some() || errand.role == Role::Commits;
        let lane = slot.and_then(|slot| self.lanes.get(&slot));
        if lane.is_some_and(|lane| must_lead || lane.is_exclusive || Some(&lane.address) != address) {
            return false;
        }
        let is_exclusive = detour.is_some() || errand.has_several_keys;
        let address = match self.admit(&self.errands[&id], address) {
            Ok(address) => address,
            Err(answer) => {
                self.answer(id, answer);
                return true;
            }
        };
        let at = self.line_to(&address);
        let line = &mut self.lines[at];
        let progress = self.errands.get_mut(&id).expect("it was just read");
        line.send(self.fleet, id, &progress.errand, is_asking);
        progress.line = Some(line.number);
        if is_asking && progress.errand.manner.caching == Some(true) {
            // Its keys will not be tracked. This follows the reply.
            self.invalidate_all();
        }
        if let Some(slot) = slot {
            let lane = self.lanes.entry(slot).or_insert(Lane { address, errands: 0, is_exclusive });
            lane.errands = lane.errands + 1;
            lane.is_exclusive = is_exclusive;
        }
        true
    }

    /// Gives the errand's answer if it is not to be sent.
    fn admit(
        &self,
        Progress { errand, .. }: &Progress,
        address: Option<&Address>,
    ) -> Result<Address, Vec<u8>> {
        let address =
            address.ok_or_else(|| backend_down(self.map.fault.as_deref().unwrap_or("not yet found")))?;
        if self.map.primary(address).is_some_and(|primary| primary.is_silent.load(Relaxed)) {
            return Err(backend_down(format_args!("{address}: it does not answer")));
        }
        let is_watching =
            self.lines.iter().any(|at| at.address == *address && self.watch == Watch::On(at.number));
        if errand.role == Role::Commits && !is_watching {
            // A watched key may have changed unseen.
            return Err(encoded(errand.manner.protocol, Output::null_array));
        }
        Ok(Arc::clone(address))
    }

    pub(super) fn leave_lane(&mut self, id: u64) {
        let Some(slot) = self.errands[&id].errand.slot() else { return };
        let lane = self.lanes.get_mut(&slot).expect("the errand was sent");
        lane.errands -= 1;
        if lane.errands == 0 {
            self.lanes.remove(&slot);
        }
    }

    /// Takes a reply from the line at `line`: as the errand's answer, or as a reason to send it again.
    pub(super) fn judge(&mut self, id: u64, line: usize, answer: Vec<u8>) {
        let progress = self.errands.get_mut(&id).expect("an errand is kept until it is answered");
        let refusal = progress.refusal.take().filter(|_| answer.starts_with(b"-EXECABORT"));
        let Some(text) = Reply(refusal.as_ref().unwrap_or(&answer)).error() else {
            return self.answer(id, answer);
        };
        let text = String::from_utf8_lossy(text).into_owned();
        let from = &self.lines[line].address;
        let slot = progress.errand.slot().filter(|_| self.fleet.is_cluster);
        let is_patient = progress.detour.as_ref().is_none_or(|detour| detour.since.elapsed() < PATIENCE);
        let to = match text.split(' ').collect::<Vec<_>>()[..] {
            [kind @ ("MOVED" | "ASK"), its_slot, target]
                if slot.is_some() && its_slot.parse().ok() == slot =>
            {
                (kind == "MOVED").then(|| self.fleet.doubted.notify_one());
                if !is_patient {
                    return self.answer(id, backend_down(format_args!("no server takes slot {its_slot}")));
                }
                Some((redirected(from, target), kind == "ASK"))
            }
            ["TRYAGAIN", ..] if slot.is_some() && is_patient && !progress.errand.is_impatient => None,
            ["CLUSTERDOWN" | "MASTERDOWN" | "LOADING" | "READONLY", ..] => {
                self.fleet.doubted.notify_one();
                let answer = backend_down(format_args!("{from}: {text}"));
                return self.answer(id, answer);
            }
            _ if refusal.is_some() => return self.answer(id, error(&aborted(&text))),
            _ => return self.answer(id, answer),
        };
        let now = Instant::now();
        let (turns, since) = progress.detour.as_ref().map_or((0, now), |detour| (detour.turns, detour.since));
        let not_before = if to.is_some() && turns < 2 { now } else { now + PAUSE };
        progress.detour = Some(Box::new(Detour { to, turns: turns + 1, since, not_before }));
        progress.line = None;
        self.unsent.insert(id);
    }
}

pub(super) fn aborted(cause: &str) -> String {
    format!("EXECABORT Transaction discarded because of: {}", cause.trim_start_matches("ERR "))
}

/// A cluster leaves the host out when it means the one that was asked.
fn redirected(from: &str, target: &str) -> Address {
    let (host, port) = split_address(target);
    let host = if matches!(host, "" | "?") { split_address(from).0 } else { host };
    if host.contains(':') { format!("[{host}]:{port}").into() } else { format!("{host}:{port}").into() }
}
