//! The commands that save and load snapshots, and SHUTDOWN.

use std::time::Duration;

use tidewall_persist::{Existing, Save, SaveMode};
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, Category, DANGEROUS, FAST, NO_MULTI, NO_SCRIPT, WHILE_BUSY};
use tidewall_store::Flushed;

use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::exec::hooks::busy;
use crate::exec::wait::{Resume, Wait};
use crate::state::figures::{Figures, figures};
use crate::state::server::Server;
use crate::state::shutdown::ShutdownOptions;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("save", 1, ADMIN | NO_MULTI | NO_SCRIPT, Plain(save), Local, "Writes a snapshot, and waits for it."),
    row("bgsave", -1, ADMIN | NO_SCRIPT, Plain(bgsave), Local, "Writes a snapshot in the background."),
    row("lastsave", 1, DANGEROUS | FAST, Plain(lastsave), Local, "Gives the time of the last snapshot.").also_in(&[Category::Admin]),
    row("shutdown", -1, ADMIN | NO_MULTI | NO_SCRIPT | WHILE_BUSY, Plain(shutdown), Local, "Saves if it should, and stops the server."),
];

const ALREADY_SAVING: Fail = Fail::fixed("ERR Background save already in progress");

/// Under `save` rules FLUSHALL is saved at once, as in Redis, so that a crash does not undo it. No lock may be held.
pub(super) fn save_after_flush(call: &Call) {
    if !call.server.has_save_rules() {
        return;
    }
    if call.connection.is_atomic() {
        call.server.persistence.saver.schedule();
    } else {
        // The flush stands, and the failure is in the log.
        let _ = call.server.save_now();
    }
}

fn save(call: &mut Call) -> Done {
    let outcome = begin_or_wait(call, SaveMode::Foreground)?.spawn();
    let wait = Wait::on(async {
        match outcome.await {
            Ok(Ok(())) => Resume::ok(),
            Ok(Err(error)) => Resume::error(&format!("ERR {error}")),
            Err(_) => Resume::error("ERR the save failed; see the log"),
        }
    });
    Err(wait.into())
}

fn bgsave(call: &mut Call) -> Done {
    match call.args[1..] {
        [] => {}
        [option] if option.eq_ignore_ascii_case(b"schedule") => {}
        _ => return Err(SYNTAX),
    }
    if !call.connection.is_atomic() {
        begin_or_wait(call, SaveMode::Background)?.spawn();
        call.out.status("Background saving started");
        return Ok(());
    }
    // A snapshot from here would hold half of the transaction.
    let saver = &call.server.persistence.saver;
    if saver.status().is_saving_in_background() {
        return Err(ALREADY_SAVING);
    }
    saver.schedule();
    call.out.status("Background saving scheduled");
    Ok(())
}

/// In Redis nothing runs during a SAVE, so clients expect no error from one. They wait for it instead.
fn begin_or_wait(call: &mut Call, mode: SaveMode) -> Result<Save, Fail> {
    if let Some(save) = call.server.begin_save(mode) {
        return Ok(save);
    }
    let saver = &call.server.persistence.saver;
    if saver.status().is_saving_in_background() {
        return Err(ALREADY_SAVING);
    }
    let ended = saver.foreground_ended();
    let wait = Wait::on(async move {
        ended.await;
        Resume::Again
    });
    Err(wait.into())
}

fn lastsave(call: &mut Call) -> Done {
    call.out.integer(call.server.persistence.saver.status().last_save());
    Ok(())
}

/// DEBUG RELOAD: saves, empties the store and loads, while every other client waits. No lock may be held.
pub(super) fn reload(call: &mut Call) -> Done {
    let mut saves = true;
    let mut empties = true;
    let mut existing = Existing::Refuse;
    for option in call.args.get(2..).unwrap_or_default() {
        match word(option).as_slice() {
            b"nosave" => saves = false,
            b"noflush" => empties = false,
            b"merge" => existing = Existing::Replace,
            _ => {
                return Err(Fail::fixed(
                    "ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options.",
                ));
            }
        }
    }
    let server = call.server;
    let _exclusive = server.shield.store().exclusively();
    server.persistence.saver.abandon();
    if saves {
        server.save_now().map_err(|error| Fail::new(format!("ERR {error}")))?;
    }
    if empties {
        empty(server);
    }
    let loaded = server.read_snapshot(existing);
    loaded.map_err(|error| Fail::new(format!("ERR Error trying to load the RDB dump: {error}")))?;
    call.out.ok();
    Ok(())
}

fn empty(server: &Server) {
    let shield = &server.shield;
    let databases = server.settings().databases;
    let mut flushed = Flushed::default();
    let mut locked = shield.store().lock_all(shield.now());
    for db in 0..databases {
        flushed += shield.flush(&mut locked, db);
    }
    // The flushed values are freed after the shards are unlocked.
    drop(locked);
    drop(flushed);
    server.functions.flush(shield.store());
}

fn shutdown(call: &mut Call) -> Done {
    let mut saves = None;
    let mut is_forced = false;
    let mut aborts = false;
    for option in &call.args[1..] {
        match word(option).as_slice() {
            b"save" if saves != Some(false) => saves = Some(true),
            b"nosave" if saves != Some(true) => saves = Some(false),
            b"force" => is_forced = true,
            b"abort" => aborts = true,
            b"now" => {}
            _ => return Err(SYNTAX),
        }
    }
    if aborts {
        return Err(if call.args.len() > 2 { SYNTAX } else { Fail::fixed("ERR No shutdown in progress.") });
    }
    if call.server.clients.is_draining() {
        call.connection.closing = true;
        return Ok(());
    }
    let options = ShutdownOptions { saves: saves.unwrap_or_else(|| call.server.has_save_rules()), is_forced };
    if options.saves && call.server.shield.store().is_held_long() {
        return Err(busy::hold_back(call));
    }
    let accepted = call.server.request_shutdown(options);
    if !options.saves {
        call.connection.closing = true;
        return Ok(());
    }
    let wait = Wait::on(async {
        match accepted.await {
            Ok(()) => Resume::Again,
            Err(_) => Resume::error("ERR Errors trying to SHUTDOWN. Check logs."),
        }
    });
    Err(wait.into())
}

/// For INFO persistence.
pub(super) fn info(server: &Server) -> Figures {
    let changes = server.changes();
    let status = server.persistence.saver.status();
    let seconds = |time: Option<Duration>| time.map_or("-1".into(), |time| time.as_secs().to_string());
    figures! {
        "loading" => false,
        "async_loading" => false,
        "rdb_changes_since_last_save" => status.unsaved_changes(changes),
        "rdb_bgsave_in_progress" => status.is_saving_in_background() || status.is_scheduled,
        "rdb_last_save_time" => status.last_save(),
        "rdb_last_bgsave_status" => if status.has_failed() { "err" } else { "ok" },
        "rdb_last_bgsave_time_sec" => seconds(status.last_in_background),
        "rdb_current_bgsave_time_sec" => seconds(status.background_time()),
        "rdb_saves" => status.saves,
        "rdb_last_load_keys_expired" => status.last_load.expired,
        "rdb_last_load_keys_loaded" => status.last_load.keys,
        "rdb_last_cow_size" => 0_u64,
        "aof_enabled" => false,
        "aof_rewrite_in_progress" => false,
        "aof_rewrite_scheduled" => false,
        "aof_last_rewrite_time_sec" => "-1",
        "aof_current_rewrite_time_sec" => "-1",
        "aof_last_bgrewrite_status" => "ok",
        "aof_last_write_status" => "ok",
    }
}
