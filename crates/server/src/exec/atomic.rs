//! Running several commands as one: the common ground of transactions and scripts.
//!
//! A run owns the store, or holds the shards of its keys if those are all known. Nothing may wait meanwhile, so the
//! source keys that will be read are loaded first. Nothing may be evicted or refused halfway either, so memory is
//! judged once, and the run may then overdraw it.

use tidewall_shield::internal::Route;
use tidewall_spec::{GROWS, WRITE};
use tidewall_store::{OutOfMemory, Overdraft, Pressure};

use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::nested::Context;
use crate::exec::preload::{self, PreloadedValues};

/// What a run keeps other clients from.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Store,
    /// The shards of the keys that the connection's transaction names or watches.
    QueuedKeys,
}

/// What some commands may do to the memory that cannot be evicted.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Writes {
    #[default]
    None,
    NeverGrow,
    /// A script, whose later commands are not known.
    MayGrow,
    Grow,
}

impl Writes {
    pub(crate) fn of(call: &Call) -> Self {
        let is_sources = |route: &Option<&Route>| route.and_then(Route::source).is_some();
        let are_evictable = !call.routes.is_empty() && call.routes.iter().all(is_sources);
        if !call.command.has(WRITE) {
            Self::None
        } else if call.command.has(GROWS) && !are_evictable {
            Self::Grow
        } else {
            Self::NeverGrow
        }
    }
}

/// A transaction or a script that is running.
#[derive(Default)]
pub(crate) struct AtomicRun {
    pub values: PreloadedValues,
    /// How memory stood when it began.
    pressure: Pressure,
    /// The bytes by which it may pass the limit.
    pub overdraft: usize,
    /// How many commands of the transaction may write, scripts included. It is 0 outside one.
    pub writers: usize,
    /// Its writes have been allowed, and must now all be made.
    is_admitted: bool,
}

impl Call<'_, '_> {
    pub(crate) fn atomic_run(&mut self) -> &mut AtomicRun {
        self.connection.atomic.as_mut().expect("a transaction or a script is running")
    }

    /// Judges the first writes of the running transaction or script. Once they are allowed, so are all others.
    pub(crate) fn admit(&mut self, writes: Writes) -> Result<(), OutOfMemory> {
        let run = self.atomic_run();
        let lacks_room = match writes {
            Writes::None => return Ok(()),
            Writes::NeverGrow => false,
            Writes::MayGrow => run.pressure >= Pressure::Overdrawn,
            Writes::Grow => run.pressure >= Pressure::Full,
        };
        // A source read that failed after a write would leave the run half done.
        let is_refused = lacks_room || run.values.is_refused();
        if is_refused && !run.is_admitted {
            return Err(OutOfMemory);
        }
        run.is_admitted = true;
        Ok(())
    }
}

/// Runs `body` with its time standing still. `reads` are the databases and names of keys that it may read. If some
/// must be loaded first, the command waits and runs again.
pub(crate) fn atomically<'k, 's>(
    call: &mut Call<'_, 's>,
    scope: Scope,
    reads: impl IntoIterator<Item = (usize, &'k [u8])>,
    body: impl FnOnce(&mut Call<'_, 's>) -> Done,
) -> Done {
    if call.connection.is_atomic() {
        return body(call);
    }
    let shield = &call.server.shield;
    let store = shield.store();
    match scope {
        Scope::Store => {
            let _exclusive = store.exclusively();
            call.now = shield.now();
            shield.routes().catch_up(call.now);
            run(call, &store.overdraft(call.now), reads, body)
        }
        Scope::QueuedKeys => {
            // Both of these may lock any shard, so they come first.
            shield.routes().catch_up(call.now);
            let overdraft = store.overdraft(call.now);
            let mut locked = store.lock(&call.connection.transaction.keys(call), shield.now());
            call.now = locked.now();
            // The keys are routed only now, so a reload that came before the lock does no harm.
            let command = call.command;
            let args = call.args;
            let context = Context { held: Some(&mut locked), ..call.context() };
            context.call(command, args, |call| run(call, &overdraft, reads, body))
        }
    }
}

fn run<'k, 's>(
    call: &mut Call<'_, 's>,
    overdraft: &Overdraft,
    reads: impl IntoIterator<Item = (usize, &'k [u8])>,
    body: impl FnOnce(&mut Call<'_, 's>) -> Done,
) -> Done {
    let values = preload::pin(call, reads)?;
    call.connection.atomic = Some(AtomicRun {
        values,
        pressure: overdraft.pressure(),
        overdraft: overdraft.bytes(),
        writers: 0,
        is_admitted: false,
    });
    let done = body(call);
    call.connection.atomic = None;
    done
}
