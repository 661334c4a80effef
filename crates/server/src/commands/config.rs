//! CONFIG: the table of settings, while the server runs.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_glob::Glob;
use tidewall_settings::Directive;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, Args, BARRIER, NO_MULTI, NO_SCRIPT};

use super::reload::carry_out;
use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::state::reloads::FileJob;

pub(super) const COMMANDS: &[Command] =
    &[row("config", -2, 0, Parent(SUBCOMMANDS, None), Local, "Reads and changes settings.")];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("config|get", -3, ADMIN | NO_SCRIPT, Plain(get), Local, "Gives the settings that match patterns."),
    row("config|set", -4, ADMIN | NO_SCRIPT | BARRIER, Plain(set), Local, "Changes settings: all of those given, or none.").secrets(is_password),
    row("config|resetstat", 2, ADMIN | NO_SCRIPT, Plain(resetstat), Local, "Sets the counts of commands, clients and reads to zero."),
    row("config|rewrite", 2, ADMIN | NO_SCRIPT | NO_MULTI, Plain(rewrite), Local, "Writes the present settings and users into the redis.conf."),
];

/// Whether the argument is the value of a setting whose name suggests a password.
fn is_password(args: Args, position: usize) -> bool {
    position % 2 == 1
        && args[position - 1].to_ascii_lowercase().windows(4).any(|part| part == b"pass" || part == b"auth")
}

/// Each pattern is matched against every name.
const MOST_PATTERNS: usize = 1024;

fn get(call: &mut Call) -> Done {
    if call.args[2..].len() > MOST_PATTERNS {
        return Err(Fail::new(format!("ERR at most {MOST_PATTERNS} settings can be named at once")));
    }
    let mut asked: Vec<_> = Directive::all().map(|setting| (setting, false)).collect();
    for pattern in &call.args[2..] {
        let pattern = pattern.to_ascii_lowercase();
        let pattern = Glob::new(&pattern).map_err(Fail::fixed)?;
        for (setting, is_asked) in &mut asked {
            *is_asked = *is_asked || pattern.matches(setting.name().as_bytes());
        }
    }
    asked.retain(|&(_, is_asked)| is_asked);
    let settings = call.server.settings();
    call.out.map(asked.len());
    for (setting, _) in asked {
        call.out.bulk(setting.name());
        call.out.bulk(setting.get(&settings));
    }
    Ok(())
}

fn set(call: &mut Call) -> Done {
    let (pairs, []) = call.args[2..].as_chunks::<2>() else { return Err(SYNTAX) };
    call.server.configure(|settings| {
        let mut seen = Vec::new();
        for [name, value] in pairs {
            let name = quoted(name);
            let failed = |reason: &dyn Display| {
                Fail::new(format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}"))
            };
            let setting = Directive::find(&name).map_err(|_| {
                Fail::new(format!("ERR Unknown option or number of arguments for CONFIG SET - '{name}'"))
            })?;
            if setting.is_protected() {
                return Err(failed(&"can't set protected config"));
            }
            if setting.is_fixed() {
                return Err(failed(&"can't set immutable config"));
            }
            if seen.contains(&setting.main_name()) {
                return Err(failed(&"duplicate parameter"));
            }
            seen.push(setting.main_name());
            let value = str::from_utf8(value).map_err(|_| failed(&"the value must be UTF-8 text"))?;
            setting.set(settings, value).map_err(|reason| failed(&reason))?;
        }
        Ok(())
    })?;
    call.out.ok();
    Ok(())
}

fn resetstat(call: &mut Call) -> Done {
    call.server.shield.reset_stats();
    call.server.clients.reset_totals();
    call.server.diagnostics.tally.reset();
    call.server.access.reset_denials();
    call.server.persistence.syncs.store(0, Relaxed);
    call.out.ok();
    Ok(())
}

fn rewrite(call: &mut Call) -> Done {
    if call.server.settings().config_file.is_none() {
        return Err(Fail::fixed("ERR The server is running without a config file"));
    }
    carry_out(FileJob::Rewrite, "Rewriting config file")
}
