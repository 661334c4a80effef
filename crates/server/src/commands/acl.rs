//! The ACL command.

use std::path::PathBuf;

use tidewall_acl::{BadRules, Channel, DEFAULT_USER, RuleContext, Selector, User, file, parse_name};
use tidewall_resp::Output;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, BARRIER, Category, Flags, NO_SCRIPT};

use crate::commands::table;
use crate::exec::access::explain;
use crate::exec::call::{Call, integer};
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::access::rule_context;
use crate::state::clients::Client;

pub(super) const COMMANDS: &[Command] =
    &[row("acl", -2, 0, Parent(SUBCOMMANDS, None), Local, "Manages users and their permissions.")];

const MANAGES: Flags = ADMIN | NO_SCRIPT;

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("acl|cat", -2, NO_SCRIPT, Plain(cat), Local, "Names the categories, or the commands in one."),
    row("acl|deluser", -3, MANAGES | BARRIER, Plain(deluser), Local, "Deletes users, and closes their connections."),
    row("acl|dryrun", -4, MANAGES, Plain(dryrun), Local, "Says whether a user may run a command."),
    row("acl|genpass", -2, NO_SCRIPT, Plain(genpass), Local, "Makes a random password, of 256 bits or as many as given."),
    row("acl|getuser", 3, MANAGES, Plain(getuser), Local, "Describes a user."),
    row("acl|list", 2, MANAGES, Plain(list), Local, "Gives every user's rules."),
    row("acl|load", 2, MANAGES | BARRIER, Plain(load), Local, "Replaces the users with those of the ACL file."),
    row("acl|log", -2, MANAGES, Plain(log), Local, "Gives the latest refusals; RESET forgets them."),
    row("acl|save", 2, MANAGES, Plain(save), Local, "Writes the users to the ACL file."),
    row("acl|setuser", -3, MANAGES | BARRIER, Plain(setuser), Local, "Makes or changes a user: by all of the rules, or none.").secrets(|_, position| position > 1),
    row("acl|users", 2, MANAGES, Plain(users), Local, "Names the users."),
    row("acl|whoami", 2, NO_SCRIPT, Plain(whoami), Local, "Names the connection's user."),
];

fn reply_with_all(out: &mut Output, texts: &[impl AsRef<[u8]>]) {
    out.array(texts.len());
    for text in texts.iter() {
        out.bulk(text);
    }
}

fn optional_argument<'a>(call: &Call<'a, '_>) -> Result<Option<&'a [u8]>, Fail> {
    match call.args[2..] {
        [] => Ok(None),
        [argument] => Ok(Some(argument)),
        _ => Err(Fail::new(format!(
            "ERR unknown subcommand or wrong number of arguments for '{}'. Try ACL HELP.",
            quoted(call.args[1])
        ))),
    }
}

fn cat(call: &mut Call) -> Done {
    let Some(name) = optional_argument(call)?.map(quoted) else {
        reply_with_all(call.out, &Category::all().map(Category::name).collect::<Vec<_>>());
        return Ok(());
    };
    let category =
        Category::find(&name).ok_or_else(|| Fail::new(format!("ERR Unknown category '{name}'")))?;
    let members = table::with_subcommands().filter(|command| command.categories.contains(category));
    reply_with_all(call.out, &members.map(|command| command.name).collect::<Vec<_>>());
    Ok(())
}

fn context(call: &Call) -> RuleContext {
    rule_context(call.server.catalogue, &call.server.settings())
}

fn setuser(call: &mut Call) -> Done {
    let name = parse_name(call.args[2]).map_err(|reason| Fail::new(format!("ERR {reason}")))?;
    let rules = &call.args[3..];
    let context = context(call);
    let changed = call.server.access.change(|users| {
        let user =
            users.get(name.as_bytes()).map_or_else(|| User::new(name, context), |user| User::clone(user));
        user.with_rules(rules, context).map(|user| users.put(user))
    });
    changed.map_err(|bad| {
        Fail::new(match bad {
            BadRules::Unclosed { position } => {
                format!(
                    "ERR Unmatched parenthesis in acl selector starting at '{}'.",
                    quoted(rules[position])
                )
            }
            BadRules::Refused { rule, reason, .. } => {
                let shown = if rule.starts_with(b"<") { b"<...".as_slice() } else { &rule };
                format!("ERR Error in ACL SETUSER modifier '{}': {reason}", quoted(shown))
            }
        })
    })?;
    close_disallowed(call);
    call.out.ok();
    Ok(())
}

fn deluser(call: &mut Call) -> Done {
    let names = &call.args[2..];
    if names.contains(&DEFAULT_USER.as_bytes()) {
        return Err(Fail::fixed("ERR The 'default' user cannot be removed"));
    }
    let removed = call.server.access.change(|users| names.iter().filter(|name| users.remove(name)).count());
    close_disallowed(call);
    call.out.integer(removed);
    Ok(())
}

/// Closes the clients whose user is gone, or may no longer read a channel that they subscribe to, or run the command
/// that they wait in at the shared Redis.
fn close_disallowed(call: &mut Call) {
    for client in call.server.clients.list() {
        let name = client.profile.lock().user_name().to_owned();
        let user = call.server.access.user(name.as_bytes());
        let events = &call.server.observed.events;
        let may_stay = user.is_some_and(|user| {
            user.is_unrestricted()
                || events.listens_only_to(client.id, |name, is_pattern| {
                    user.allows_channel(if is_pattern { Channel::Pattern(name) } else { Channel::Name(name) })
                }) && may_stay_blocked(&client, &user)
        });
        match may_stay {
            true => {}
            false if client.id == call.connection.client.id => call.connection.closing = true,
            false => client.close(),
        }
    }
}

fn may_stay_blocked(client: &Client, user: &User) -> bool {
    if client.blocked_at.lock().is_none() {
        return true;
    }
    client.profile.lock().last_blocking.as_ref().is_none_or(|(command, args)| {
        user.check(command, &args.iter().map(Vec::as_slice).collect::<Vec<_>>()).is_ok()
    })
}

fn getuser(call: &mut Call) -> Done {
    let out = &mut *call.out;
    let Some(user) = call.server.access.user(call.args[2]) else {
        out.null();
        return Ok(());
    };
    let describe = |selector: &Selector, out: &mut Output| {
        let commands = selector.describe_commands();
        let keys = selector.describe_keys();
        let texts = ["commands", &commands, "keys", &keys, "channels", &selector.describe_channels()];
        for text in texts {
            out.bulk(text);
        }
    };
    let flags = user.flags();
    out.map(6);
    out.bulk("flags");
    out.set(flags.len());
    for flag in flags {
        out.bulk(flag);
    }
    out.bulk("passwords");
    reply_with_all(out, &user.passwords);
    describe(&user.root, out);
    out.bulk("selectors");
    out.array(user.selectors.len());
    for selector in &user.selectors {
        out.map(3);
        describe(selector, out);
    }
    Ok(())
}

fn lines(call: &Call) -> Vec<String> {
    call.server.access.all_users().iter().map(|user| user.describe()).collect()
}

fn list(call: &mut Call) -> Done {
    let lines = lines(call);
    reply_with_all(call.out, &lines);
    Ok(())
}

fn users(call: &mut Call) -> Done {
    let users = call.server.access.all_users();
    reply_with_all(call.out, &users.iter().map(|user| &user.name).collect::<Vec<_>>());
    Ok(())
}

fn whoami(call: &mut Call) -> Done {
    call.out.bulk(&call.connection.access.user().name);
    Ok(())
}

fn genpass(call: &mut Call) -> Done {
    let bits = optional_argument(call)?.map_or(Ok(256), integer)?;
    let bits = usize::try_from(bits).ok().filter(|bits| (1..=4096).contains(bits)).ok_or(Fail::fixed(
        "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
    ))?;
    let mut random = vec![0; bits.div_ceil(4)];
    getrandom::fill(&mut random)
        .map_err(|error| Fail::new(format!("ERR the system gave no randomness: {error}")))?;
    call.out.bulk(random.iter().map(|byte| b"0123456789abcdef"[usize::from(byte % 16)]).collect::<Vec<_>>());
    Ok(())
}

fn dryrun(call: &mut Call) -> Done {
    let name = call.args[2];
    let args = &call.args[3..];
    let missing = |kind: &str, name| Fail::new(format!("ERR {kind} '{}' not found", quoted(name)));
    let user = call.server.access.user(name).ok_or_else(|| missing("User", name))?;
    let command = table::resolve(args).ok_or_else(|| missing("Command", args[0]))?;
    if !command.accepts(args.len()) {
        return Err(Fail::arity(command.name));
    }
    match user.check(command, args) {
        Ok(()) => call.out.ok(),
        Err(denial) => call.out.bulk(explain(denial, &user, command, args)),
    }
    Ok(())
}

fn log(call: &mut Call) -> Done {
    let log = &call.server.access.log;
    match optional_argument(call)? {
        Some(option) if option.eq_ignore_ascii_case(b"reset") => {
            log.lock().clear();
            call.out.ok();
        }
        count => {
            let count = count.map_or(Ok(10), integer)?;
            log.lock().reply(count.try_into().unwrap_or(0), call.now, call.out);
        }
    }
    Ok(())
}

fn acl_file(call: &Call) -> Result<PathBuf, Fail> {
    call.server.settings().file(|settings| &settings.aclfile).ok_or(Fail::fixed(
        "ERR This Redis instance is not configured to use an ACL file. Name one with aclfile, and restart.",
    ))
}

fn load(call: &mut Call) -> Done {
    let path = acl_file(call)?;
    let context = context(call);
    let loaded = file::load(&path, context).map_err(|faults| Fail::new(format!("ERR {faults}")))?;
    call.server.access.change(|users| users.replace(loaded, context));
    close_disallowed(call);
    call.out.ok();
    Ok(())
}

fn save(call: &mut Call) -> Done {
    let path = acl_file(call)?;
    let _saving = call.server.access.saving.lock();
    file::save(&path, &lines(call)).map_err(|error| {
        Fail::new(format!("ERR There was an error trying to save the ACLs to {}: {error}", path.display()))
    })?;
    call.out.ok();
    Ok(())
}
