//! The memory of one query, as its loader sees it.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Purpose};

use super::{Eviction, Kind, Need, Reservation, Room};

/// Unreserved use is charged in steps, which spares small rows the budget's atomics.
const CHARGE_STEP: usize = 16 << 10;
/// An idle connection may keep buffers of this size, or of a 64th of the limit.
const MOST_IDLE_BUFFERS: usize = 2 << 20;

/// Says how much memory a query may take. A loader asks before it takes more, and stops the query if refused.
#[derive(Clone)]
pub struct Allowance(Option<Arc<Account>>);

/// The query must stop. The shield tries its keys again with more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the query needs more memory than it was given")]
pub struct NoRoom;

/// Counts an idle connection's buffers until it is dropped.
#[doc(hidden)]
pub type BufferCharge = Charge;

/// What a query is expected to need.
pub(crate) struct Estimate {
    /// Room is made as if for this key's value.
    pub key: Bytes,
    pub keys: usize,
    pub wanted: Need,
    /// With less, the query is known to be useless.
    pub least: Need,
    pub eviction: Eviction,
}

/// Why a query was stopped.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub least: Need,
    pub guess: Need,
}

struct Account {
    room: Arc<Room>,
    estimate: Estimate,
    usage: Mutex<Usage>,
}

struct Usage {
    reservation: Reservation,
    /// Kept free for the driver, which may fill it without asking.
    granted_buffers: usize,
    /// The most that the driver has needed.
    buffers: usize,
    values: usize,
    /// How many keys the values belong to.
    keys: usize,
    refusal: Option<Refusal>,
    further_statements: u32,
}

impl Usage {
    fn need(&self) -> Need {
        Need { buffers: self.buffers, value: self.values / self.keys.max(1) }
    }
}

impl Allowance {
    /// For a query that no shield runs.
    pub fn unlimited() -> Self {
        Self(None)
    }

    pub fn is_unlimited(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn new(room: Arc<Room>, reservation: Reservation, estimate: Estimate) -> Self {
        let granted_buffers = estimate.wanted.buffers;
        let usage = Usage {
            reservation,
            granted_buffers,
            buffers: 0,
            values: 0,
            keys: 0,
            refusal: None,
            further_statements: 0,
        };
        Self(Some(Arc::new(Account { room, estimate, usage: Mutex::new(usage) })))
    }

    /// What a driver that cannot ask as it reads may fill its buffers with.
    pub fn buffers(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |account| account.usage.lock().granted_buffers)
    }

    /// Records that [`buffers`](Self::buffers) were too small, by an amount that is not known.
    pub fn outgrow_buffers(&self) -> NoRoom {
        if let Some(account) = &self.0 {
            let mut usage = account.usage.lock();
            let tried = Need { buffers: usage.granted_buffers, ..usage.need() };
            // The next try must have markedly more, or tries could creep up on the limit.
            let least = Need { buffers: tried.buffers + tried.buffers / 8, ..tried };
            usage.refusal = Some(Refusal { least, guess: tried.with_more_buffers().max(least) });
        }
        NoRoom
    }

    /// Asks that the driver's buffers may take `bytes` in all.
    pub async fn hold_buffers(&self, bytes: usize) -> Result<(), NoRoom> {
        let Some(account) = &self.0 else { return Ok(()) };
        let grow = |usage: &mut Usage| usage.buffers = usage.buffers.max(bytes);
        account.hold(grow).await.map_err(|NoRoom| account.refuse(Need::with_more_buffers))
    }

    /// Asks that the values so far, which belong to `keys` keys, may take `bytes` in all.
    pub async fn hold_values(&self, bytes: usize, keys: usize) -> Result<(), NoRoom> {
        let Some(account) = &self.0 else { return Ok(()) };
        let grow = |usage: &mut Usage| {
            usage.values = bytes;
            usage.keys = keys;
        };
        let held = account.hold(grow).await;
        // A batch gives a fair average. A lone value may go on growing.
        let guess = |need: Need| if account.estimate.keys == 1 { need.with_longer_value() } else { need };
        held.map_err(|NoRoom| account.refuse(guess))
    }

    /// Counts a statement that the loader sends besides its first, such as a retry. Later queries wait for its
    /// share of `max_rate`.
    pub fn count_statement(&self) {
        if let Some(account) = &self.0 {
            account.usage.lock().further_statements += 1;
        }
    }

    /// Counts buffers that an idle connection keeps. `None` says that they are too large to keep.
    #[doc(hidden)]
    pub fn keep_buffers(&self, bytes: usize) -> Option<BufferCharge> {
        let Some(account) = &self.0 else {
            return (bytes <= MOST_IDLE_BUFFERS)
                .then(|| Arc::<Budget>::default().charge(Purpose::Pending, bytes));
        };
        let intake = &account.room.intake;
        let may_keep = bytes <= MOST_IDLE_BUFFERS.max(intake.limit() / 64);
        may_keep.then(|| intake.budget.charge(Purpose::Pending, bytes))
    }

    /// Makes room for what the query is expected to need, or for as much as there is. Fails if that is known to
    /// be too little.
    pub(crate) async fn prepare(&self) -> Result<(), NoRoom> {
        let Some(account) = &self.0 else { return Ok(()) };
        let Account { room, estimate, usage } = &**account;
        if usage.lock().reservation.kind == Kind::Unreserved {
            return Ok(());
        }
        let intake = &room.intake;
        let wanted = estimate.wanted.bytes_for(estimate.keys);
        let least = estimate.least.bytes_for(estimate.keys);
        if account.charge_up_to(wanted).await.is_ok() {
            return Ok(());
        }
        let available = room.available(estimate.eviction).clamp(least, wanted.max(least));
        if available > intake.unreserved_bytes() && account.charge_up_to(available).await.is_ok() {
            let for_values = (available / 4).max(estimate.least.value);
            let buffers = (available - for_values).min(estimate.wanted.buffers);
            usage.lock().granted_buffers = buffers.max(estimate.least.buffers);
            return Ok(());
        }
        if least > intake.unreserved_bytes() {
            return Err(NoRoom);
        }
        let mut usage = usage.lock();
        usage.reservation = intake.unreserved();
        usage.granted_buffers = intake.usual_buffers().max(estimate.least.buffers);
        Ok(())
    }

    /// For when the driver is done, and the values are counted as arrivals.
    pub(crate) fn end_charge(&self) {
        if let Some(account) = &self.0 {
            account.usage.lock().reservation.charge.set(0);
        }
    }

    pub(crate) fn used(&self) -> Need {
        self.0.as_ref().map_or_else(Need::default, |account| account.usage.lock().need())
    }

    pub(crate) fn further_statements(&self) -> u32 {
        self.0.as_ref().map_or(0, |account| account.usage.lock().further_statements)
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.0.as_ref()?.usage.lock().refusal
    }
}

impl Account {
    async fn hold(&self, grow: impl FnOnce(&mut Usage)) -> Result<(), NoRoom> {
        let bytes = {
            let usage = &mut *self.usage.lock();
            grow(usage);
            let reservation = &mut usage.reservation;
            let bytes = usage.granted_buffers.max(usage.buffers) + usage.values;
            if reservation.kind == Kind::Unreserved && bytes <= reservation.bytes {
                reservation.charge.set((usage.buffers + usage.values).next_multiple_of(CHARGE_STEP));
                return Ok(());
            }
            if bytes <= reservation.charge.bytes() {
                return Ok(());
            }
            let is_too_many = self.estimate.keys > 1 && usage.values > reservation.intake.most_for_a_batch();
            // A little more is taken, so that the next rows need not ask.
            let bytes = bytes + (bytes / 8).min(1 << 20);
            if is_too_many || !reservation.try_grow(bytes) {
                return Err(NoRoom);
            }
            bytes
        };
        self.charge_up_to(bytes).await
    }

    /// Makes room until the reservation's charge is `bytes`.
    async fn charge_up_to(&self, bytes: usize) -> Result<(), NoRoom> {
        let more = bytes.saturating_sub(self.usage.lock().reservation.charge.bytes());
        // Dropped at once, so that the bytes never count twice.
        drop(self.room.make(&self.estimate.key, more, self.estimate.eviction).await?);
        self.usage.lock().reservation.charge.set(bytes);
        Ok(())
    }

    fn refuse(&self, guess: impl FnOnce(Need) -> Need) -> NoRoom {
        let mut usage = self.usage.lock();
        let least = usage.need();
        usage.refusal = Some(Refusal { least, guess: guess(least) });
        NoRoom
    }
}
