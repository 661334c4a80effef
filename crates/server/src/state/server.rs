//! What all connections share: the shield, the settings, and the clients with their part of memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewall_doctor::Doctor;
use tidewall_settings::Settings;
use tidewall_shield::Shield;
use tidewall_spec::Catalogue;
use tidewall_store::{Budget, Charge, OutOfMemory, Purpose, Tuning};
use tidewall_types::stream::NodeLimits;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use crate::state::access::Access;
use crate::state::clients::{Addresses, Client, Clients, Refusal};
use crate::state::descriptors::FileLimit;
use crate::state::diagnostics::Diagnostics;
use crate::state::fleet::Fleet;
use crate::state::functions::Functions;
use crate::state::observed::Observed;
use crate::state::persistence::Persistence;
use crate::state::reloads::Reloads;
use crate::state::scripts::Scripts;

/// Clients may always hold this much, and a sixteenth of the limit, so that a full cache can still be read.
const LEAST_FOR_CLIENTS: usize = 4 << 20;
/// A client that holds less is not closed to bring the others within their share.
const LEAST_GREEDY: usize = 64 << 10;
/// With no memory limit, the most that one reply may copy.
const LONGEST_REPLY: usize = 2 << 30;
/// A connection's task, socket and record.
const BYTES_PER_CLIENT: usize = 5 << 10;
/// CONFIG SET evicts for this long toward a lower limit, and leaves the rest to upkeep.
const EVICTION_WAIT: Duration = Duration::from_millis(250);

/// The runtimes whose tasks INFO counts. Like resident memory, that is a figure of the whole process.
static RUNTIMES: Mutex<Vec<Weak<Handle>>> = Mutex::new(Vec::new());

pub struct Server {
    pub shield: Shield,
    pub clients: Clients,
    pub doctor: Doctor,
    pub(crate) observed: Arc<Observed>,
    pub(crate) access: Access,
    pub(crate) catalogue: &'static Catalogue,
    pub(crate) diagnostics: Diagnostics,
    pub(crate) file_limit: FileLimit,
    /// Present on a node of a fleet.
    pub(crate) fleet: OnceLock<Fleet>,
    pub(crate) functions: Functions,
    pub(crate) persistence: Persistence,
    pub(crate) reloads: Reloads,
    pub(crate) scripts: Scripts,
    settings: watch::Sender<Settings>,
    /// A copy of a setting that every request needs.
    longest_bulk: AtomicUsize,
    /// Copies of those that every XADD needs.
    stream_node_entries: AtomicUsize,
    stream_node_bytes: AtomicUsize,
    /// Held throughout a change of settings.
    changing: Mutex<()>,
    pub(crate) started: Instant,
    pub(crate) run_id: String,
    /// Told by SHUTDOWN.
    pub shutdown: Notify,
    /// Told as well if nothing is to be saved, so that no script need be waited for.
    pub shutdown_without_saving: Notify,
}

/// The part of the settings that the store keeps to.
pub fn tuning_of(settings: &Settings) -> Tuning {
    let mut tuning = Tuning::default();
    tuning.limit = usize::try_from(settings.maxmemory).ok().filter(|&limit| limit > 0);
    tuning.policy = settings.maxmemory_policy;
    tuning.expire_mode = settings.expire_mode;
    tuning.samples = settings.maxmemory_samples;
    tuning.lfu_log_factor = settings.lfu_log_factor;
    tuning.lfu_decay_minutes = settings.lfu_decay_time;
    tuning
}

impl Server {
    pub(crate) fn with_catalogue(shield: Shield, settings: Settings, catalogue: &'static Catalogue) -> Self {
        let server = Self {
            observed: Observed::start(shield.store()),
            doctor: Doctor::default(),
            access: Access::new(catalogue, &settings),
            catalogue,
            diagnostics: Diagnostics::default(),
            file_limit: FileLimit::default(),
            fleet: OnceLock::new(),
            functions: Functions::default(),
            persistence: Persistence::default(),
            reloads: Reloads::default(),
            scripts: Scripts::default(),
            shield,
            clients: Clients::default(),
            settings: watch::Sender::new(settings.clone()),
            longest_bulk: AtomicUsize::new(0),
            stream_node_entries: AtomicUsize::new(0),
            stream_node_bytes: AtomicUsize::new(0),
            changing: Mutex::new(()),
            started: Instant::now(),
            run_id: std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect(),
            shutdown: Notify::new(),
            shutdown_without_saving: Notify::new(),
        };
        server.apply(settings);
        server
    }

    /// Has INFO count a runtime's tasks, for as long as the result is held.
    pub fn count_tasks_of(runtime: Handle) -> Arc<Handle> {
        let runtime = Arc::new(runtime);
        RUNTIMES.lock().push(Arc::downgrade(&runtime));
        runtime
    }

    pub(crate) fn live_tasks() -> usize {
        RUNTIMES
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .map(|runtime| runtime.metrics().num_alive_tasks())
            .sum()
    }

    pub fn settings(&self) -> watch::Ref<'_, Settings> {
        self.settings.borrow()
    }

    pub fn watch_settings(&self) -> watch::Receiver<Settings> {
        self.settings.subscribe()
    }

    /// Changes the settings, unless `change` fails.
    pub fn configure<E>(&self, change: impl FnOnce(&mut Settings) -> Result<(), E>) -> Result<(), E> {
        let changing = self.changing.lock();
        let mut settings = self.settings().clone();
        change(&mut settings)?;
        self.apply(settings);
        drop(changing);
        let started = Instant::now();
        while started.elapsed() < EVICTION_WAIT && self.shield.store().trim(self.shield.now()) {}
        Ok(())
    }

    fn apply(&self, mut settings: Settings) {
        settings.maxclients = self.fitting_maxclients(&settings);
        self.shield.store().tune(tuning_of(&settings));
        self.longest_bulk.store(settings.proto_max_bulk_len as usize, Relaxed);
        self.stream_node_entries.store(settings.stream_node_max_entries, Relaxed);
        self.stream_node_bytes.store(settings.stream_node_max_bytes as usize, Relaxed);
        self.access.configure(&settings);
        self.diagnostics.configure(&settings);
        self.persistence.configure(&settings);
        self.observed.events.configure(&settings, self.shield.store());
        self.settings.send_replace(settings);
    }

    /// The limit on open files can change, and so can the number of primaries in a shared cluster.
    pub(crate) fn refit_maxclients(&self) {
        // Whoever is changing the settings fits it too.
        let Some(_changing) = self.changing.try_lock() else { return };
        let fitting = self.fitting_maxclients(&self.settings());
        if fitting != self.settings().maxclients {
            self.settings.send_modify(|settings| settings.maxclients = fitting);
        }
    }

    #[inline]
    pub(crate) fn has_password(&self) -> bool {
        self.access.has_password()
    }

    #[inline]
    pub(crate) fn longest_bulk(&self) -> usize {
        self.longest_bulk.load(Relaxed)
    }

    #[inline]
    pub(crate) fn stream_node_limits(&self) -> NodeLimits {
        NodeLimits {
            entries: self.stream_node_entries.load(Relaxed),
            bytes: self.stream_node_bytes.load(Relaxed),
        }
    }

    /// Whether a script has kept other clients waiting for more than a moment.
    pub fn is_script_slow(&self) -> bool {
        self.shield.store().is_held_long() && self.scripts.running.is_running()
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.shield.store().budget()
    }

    /// Admits a connection, with the charge for what it takes while idle.
    pub fn connect(&self, addresses: Addresses) -> Result<(Arc<Client>, Charge), Refusal> {
        let is_protected = self.settings().protected_mode && !self.has_password();
        let most = self.settings().maxclients;
        let has_room = !self.are_clients_over_share() || self.close_greediest(LEAST_GREEDY);
        let client = match addresses.is_local() {
            false if is_protected => Err(Refusal::NotLocal),
            _ if !has_room => Err(Refusal::TooMany),
            _ => self
                .clients
                .register(addresses, most, self.budget(), self.shield.now())
                .ok_or(Refusal::TooMany),
        };
        let client = client.inspect_err(|&refusal| {
            *self.clients.last_refusal.lock() = Some(refusal);
            self.clients.rejected.fetch_add(1, Relaxed);
        })?;
        Ok((client, self.budget().charge(Purpose::Clients, BYTES_PER_CLIENT)))
    }

    /// The most that all clients' buffers may hold together.
    pub fn clients_share(&self) -> usize {
        share_of(self.budget().limit())
    }

    /// No longer reply could be given room. Unlike finding that room, this may be asked under a lock.
    pub(crate) fn longest_reply(&self) -> usize {
        self.loads_share().min(LONGEST_REPLY)
    }

    /// The most that the values loaded for one request may hold. It is the clients' share, but has a bound with no limit.
    pub(crate) fn loads_share(&self) -> usize {
        share_of(self.budget().source_limit())
    }

    /// Finds room for `bytes` more of a client's buffers: by evicting, or else by closing a greedier client.
    /// No lock may be held.
    pub fn make_buffer_room(&self, client: &Client, bytes: usize) -> Result<Charge, OutOfMemory> {
        let budget = self.budget();
        let charged = || Ok(budget.charge(Purpose::Clients, bytes));
        let Some(limit) = budget.limit() else {
            let fits = bytes <= LONGEST_REPLY && !budget.would_exhaust_machine(bytes);
            return if fits { charged() } else { Err(OutOfMemory) };
        };
        let total = self.in_buffers().saturating_add(bytes);
        if total <= LEAST_FOR_CLIENTS + limit / 16 {
            return charged();
        }
        if total <= self.clients_share()
            && let Ok(charge) = self.shield.store().reserve(Purpose::Clients, bytes, self.shield.now())
        {
            return Ok(charge);
        }
        // A closed client's thread frees its buffers a moment later, and nobody else should pay for the wait.
        let departing = self.clients.departing_bytes().min(self.clients_share());
        let is_coming_free = bytes <= departing && total.saturating_sub(departing) <= self.clients_share();
        if is_coming_free || self.close_greediest(client.buffered().saturating_add(bytes)) {
            charged()
        } else {
            Err(OutOfMemory)
        }
    }

    /// As [`make_buffer_room`](Self::make_buffer_room), for a caller that charges the bytes itself.
    #[inline]
    pub(crate) fn find_buffer_room(&self, client: &Client, bytes: usize) -> Result<(), OutOfMemory> {
        if self.in_buffers().saturating_add(bytes) <= LEAST_FOR_CLIENTS {
            return Ok(());
        }
        self.make_buffer_room(client, bytes).map(drop)
    }

    /// Closes idle clients, keeps the rest within their share, and takes the rates of commands and bytes.
    pub fn tick(&self) {
        self.refit_maxclients();
        let now = self.shield.now();
        let timeout = self.settings().timeout.saturating_mul(1000);
        let is_idle = |client: &&Arc<Client>| client.idle_for(now) > timeout;
        if timeout > 0 {
            for client in self.clients.list().iter().filter(is_idle) {
                client.close();
            }
        }
        // Values that were deleted while slow readers held them count for the clients too.
        while self.are_clients_over_share() && self.close_greediest(LEAST_GREEDY) {}
        self.diagnostics.rates.lock().sample(self.clients.totals());
    }

    /// Counts and logs the closing of a client whose buffers have no room.
    pub fn note_evicted(&self, client: &Client) {
        if !client.mark_closing() {
            return;
        }
        self.clients.evicted.fetch_add(1, Relaxed);
        let peer = client.addresses.peer;
        let bytes = client.buffered();
        tracing::warn!(
            "closing client {peer}: its buffers hold {bytes} bytes, and there is no room for more"
        );
    }

    /// Connections themselves are left out, or many idle ones would use up the share of those that are busy.
    pub(crate) fn in_buffers(&self) -> usize {
        self.budget().held(Purpose::Clients).saturating_sub(self.clients.count() * BYTES_PER_CLIENT)
    }

    fn are_clients_over_share(&self) -> bool {
        let excess = self.in_buffers().saturating_sub(self.clients_share());
        excess > 0 && excess > self.clients.departing_bytes()
    }

    /// Closes the client with the largest buffers, if they hold more than `bytes`.
    fn close_greediest(&self, bytes: usize) -> bool {
        let greediest = self.clients.list().into_iter().max_by_key(|client| client.buffered());
        let Some(client) = greediest.filter(|client| client.buffered() > bytes) else { return false };
        self.note_evicted(&client);
        client.close();
        true
    }
}

/// The part of a limit that clients may hold.
fn share_of(limit: Option<usize>) -> usize {
    limit.map_or(usize::MAX, |limit| LEAST_FOR_CLIENTS + limit / 3)
}
