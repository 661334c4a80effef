//! Snapshots, and stopping the server.

mod extras;
mod file;
mod filter;
mod load;
mod recording;
mod save;
mod status;
mod stop;
mod value;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_resp::Output;
use tidewall_settings::Settings;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, Category, DANGEROUS, FAST, NO_MULTI, NO_SCRIPT, WHILE_BUSY, WRITE};
use tidewall_store::Flushed;
use tokio::sync::watch;

use self::file::Place;
use self::save::Save;
use self::status::Status;
use self::stop::{Stopping, shutdown};
pub(crate) use self::value::{Decoded, encode};
use crate::commands::report::Figures;
use crate::exec::atomic::Pinned;
use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::connection::Resume;
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::server::Server;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("save", 1, ADMIN | NO_MULTI | NO_SCRIPT, Plain(save), Local, "Writes a snapshot, and waits for it."),
    row("bgsave", -1, ADMIN | NO_SCRIPT, Plain(bgsave), Local, "Writes a snapshot in the background."),
    row("lastsave", 1, DANGEROUS | FAST, Plain(lastsave), Local, "Gives the time of the last snapshot.").also_in(&[Category::Admin]),
    row("shutdown", -1, ADMIN | NO_MULTI | NO_SCRIPT | WHILE_BUSY, Plain(shutdown), Local, "Saves if it should, and stops the server."),
];

const ALREADY_SAVING: Fail = Fail::fixed("ERR Background save already in progress");

pub(crate) struct Persistence {
    status: watch::Sender<Status>,
    stopping: Mutex<Stopping>,
    has_rules: AtomicBool,
    began_from_snapshot: AtomicBool,
    is_failing: Arc<AtomicBool>,
}

impl Default for Persistence {
    fn default() -> Self {
        let (status, stopping, has_rules): (Status, _, _) = Default::default();
        let is_failing = Arc::clone(&status.is_failing);
        Self {
            status: watch::Sender::new(status),
            stopping,
            has_rules,
            began_from_snapshot: AtomicBool::new(false),
            is_failing,
        }
    }
}

impl Persistence {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.has_rules.store(!settings.save.is_empty(), Relaxed);
    }

    /// For INFO persistence.
    pub(crate) fn figures(&self, server: &Server) -> Figures {
        let writes = server.clients.totals().writes;
        self.status.borrow().figures(writes)
    }
}

impl Server {
    /// Loads the snapshot, if there is one. Call it within a runtime, before any client is answered.
    pub fn load_snapshot(&self) -> Result<(), String> {
        let place = Place::of(&self.settings());
        if !place.folder.is_dir() {
            tracing::warn!(
                "'dir' is {}, which is not a folder, so no snapshot can be saved",
                place.folder.display()
            );
        }
        let has_loaded = load::load(self)
            .map_err(|error| format!("{error}\nThe file is untouched. To start without it, move it away."))?;
        place.remove_leftovers();
        if !has_loaded {
            return Ok(());
        }
        self.persistence.began_from_snapshot.store(true, Relaxed);
        self.configure(|settings| {
            settings.save_by_default();
            Ok(())
        })
    }

    /// Whether it loaded a snapshot at the start. It then saves by default, or deleted keys would come back.
    pub fn began_from_snapshot(&self) -> bool {
        self.persistence.began_from_snapshot.load(Relaxed)
    }

    /// Has the next save keep the present file under another name.
    pub fn keep_snapshot(&self) {
        self.persistence.status.send_modify(|status| status.must_keep_file = true);
    }

    /// Begins a save in the background, if a rule or a transaction has asked for one. It may block briefly.
    pub fn save_if_due(&self) {
        let status = &self.persistence.status;
        let is_due = self.has_save_rules() && {
            let rules = self.settings().save.clone();
            let writes = self.clients.totals().writes;
            status.borrow().is_due(&rules, writes)
        };
        let is_scheduled = status.borrow().is_scheduled;
        if (is_due || is_scheduled)
            && let Some(save) = Save::begin(self, true)
        {
            status.send_modify(|status| status.is_scheduled &= !is_scheduled);
            save.spawn();
        }
    }

    fn has_save_rules(&self) -> bool {
        self.persistence.has_rules.load(Relaxed)
    }
}

/// Refuses writes while scheduled snapshots fail, so that the failure is noticed.
#[inline(always)]
pub(crate) fn check(call: &Call) -> Done {
    if is_failing(call.server) { check_while_failing(call) } else { Ok(()) }
}

#[inline(always)]
pub(crate) fn is_failing(server: &Server) -> bool {
    server.persistence.is_failing.load(Relaxed)
}

#[cold]
fn check_while_failing(call: &Call) -> Done {
    // A source's keys are not saved, and refusing their DEL would leave stale values.
    let is_saved = call.routes.is_empty()
        || call.routes.iter().any(|route| route.and_then(|route| route.source()).is_none());
    let is_refused = call.command.has(WRITE) && is_saved && call.connection.relay.is_none();
    if is_refused && call.server.has_save_rules() && call.server.settings().stop_writes_on_bgsave_error {
        return Err(Fail::fixed(
            "MISCONF snapshots are scheduled and the last one failed, so writes are refused; \
             see the log for the cause, or set 'stop-writes-on-bgsave-error' to no",
        ));
    }
    Ok(())
}

/// Under `save` rules FLUSHALL is saved at once, as in Redis, so that a crash does not undo it. No lock may be held.
pub(crate) fn save_after_flush(call: &Call) {
    if !call.server.has_save_rules() {
        return;
    }
    if call.connection.is_atomic() {
        call.server.persistence.status.send_modify(|status| status.is_scheduled = true);
    } else {
        // The flush stands, and the failure is in the log.
        let _ = Save::now(call.server);
    }
}

fn save(call: &mut Call) -> Done {
    let outcome = begin_in_turn(call, false)?.spawn();
    Err(call.connection.suspend(async {
        match outcome.await {
            Ok(Ok(())) => Resume::Reply(b"+OK\r\n".into()),
            Ok(Err(error)) => error_reply(&format!("ERR {error}")),
            Err(_) => error_reply("ERR the save failed; see the log"),
        }
    }))
}

fn bgsave(call: &mut Call) -> Done {
    match call.args[1..] {
        [] => {}
        [option] if option.eq_ignore_ascii_case(b"schedule") => {}
        _ => return Err(SYNTAX),
    }
    if !call.connection.is_atomic() {
        begin_in_turn(call, true)?.spawn();
        call.out.status("Background saving started");
        return Ok(());
    }
    // A snapshot from here would hold half of the transaction.
    let status = &call.server.persistence.status;
    if status.borrow().is_saving_in_background() {
        return Err(ALREADY_SAVING);
    }
    status.send_modify(|status| status.is_scheduled = true);
    call.out.status("Background saving scheduled");
    Ok(())
}

/// In Redis nothing runs during a SAVE, so clients expect no error from one. They wait for it instead.
fn begin_in_turn(call: &mut Call, is_background: bool) -> Result<Save, Fail> {
    if let Some(save) = Save::begin(call.server, is_background) {
        return Ok(save);
    }
    let mut status = call.server.persistence.status.subscribe();
    if status.borrow().is_saving_in_background() {
        return Err(ALREADY_SAVING);
    }
    Err(call.connection.suspend(async move {
        let _ = status.wait_for(|status| status.running.is_none_or(|running| running.is_background)).await;
        Resume::Again
    }))
}

fn lastsave(call: &mut Call) -> Done {
    call.out.integer(call.server.persistence.status.borrow().last_save());
    Ok(())
}

/// DEBUG RELOAD [NOSAVE]: saves, empties the store and loads, while every other client waits. No lock may be held.
pub(crate) fn reload(call: &mut Call) -> Done {
    let saves = match call.args.get(2..).unwrap_or_default() {
        [] => true,
        [option] if option.eq_ignore_ascii_case(b"nosave") => false,
        _ => return Err(Fail::fixed("ERR DEBUG RELOAD only supports the NOSAVE option.")),
    };
    let server = call.server;
    let shield = &call.server.shield;
    let _exclusive = shield.store().exclusively();
    Save::abandon(server);
    if saves {
        Save::now(server).map_err(|error| Fail::new(format!("ERR {error}")))?;
    }
    let databases = server.settings().databases;
    let mut flushed = Flushed::default();
    let mut locked = shield.store().lock_all(shield.now());
    (0..databases).for_each(|db| flushed += shield.flush(&mut locked, db));
    drop((locked, flushed));
    call.connection.pinned.iter_mut().for_each(Pinned::clear);
    load::load(server).map_err(|error| Fail::new(format!("ERR {error}")))?;
    call.out.ok();
    Ok(())
}

pub(crate) fn error_reply(text: &str) -> Resume {
    let mut out = Output::default();
    out.error(text);
    Resume::Reply(out.take_bytes())
}
