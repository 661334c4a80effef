//! Rows for the data commands that only the shared Redis has, such as its modules'. Each is made from what Redis says
//! of the command when a client first sends it. With a row, its keys are checked and routed like any others.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::RwLock;
use tidewall_resp::Reply;
use tidewall_spec::{ANY_KEY, Args, BLOCKS, FAST, Flags, GROWS, PARTIAL, READ, Routing, WRITE};

use super::catalogue;
use super::description::{CountedKeys, Description};
use crate::exec::call::Call;
use crate::exec::command::Handler::Unlocked;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

const LONGEST_NAME: usize = 64;
const FLAGS: [(&str, Flags); 3] = [("denyoom", GROWS), ("fast", FAST), ("blocking", BLOCKS)];

/// By the name that requests give, in lower case. Like the table of names, it belongs to the process.
static LEARNED: RwLock<BTreeMap<Vec<u8>, &Learned>> = RwLock::new(BTreeMap::new());

struct Learned {
    command: Command,
    counted_keys: Option<CountedKeys>,
}

/// Whether the shared Redis is worth asking about this name.
pub(crate) fn may_learn(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    matches!(name, [first, ..] if first.is_ascii_alphabetic())
        && name.len() <= LONGEST_NAME
        && name.iter().all(is_plain)
}

/// Takes Redis's description of the command of this name, and keeps it and its subcommands if they can be forwarded.
pub(crate) fn learn(name: &[u8], description: Reply, is_cluster: bool) {
    let Some(parent) = Description::parse(description) else { return };
    let name = name.to_ascii_lowercase();
    let subcommands = parent.subcommands.iter().filter_map(|&subcommand| Description::parse(subcommand));
    let named = subcommands.filter_map(|subcommand| {
        let own_name = &subcommand.name[subcommand.name.find('|')?..];
        Some(([&name, own_name.as_bytes()].concat(), subcommand))
    });
    let mut all: Vec<_> = named.collect();
    if parent.subcommands.is_empty() {
        all.push((name, parent));
    }
    let mut learned = LEARNED.write();
    for (name, description) in all {
        let is_partial = is_cluster && description.is_for_all_servers();
        if description.is_about_data()
            && !is_partial
            && !learned.contains_key(&name)
            && let Some(made) = catalogue().next_index().and_then(|index| make(description, index))
        {
            let made: &Learned = Box::leak(Box::new(made));
            catalogue().add_learned(&made.command.spec);
            learned.insert(name, made);
        }
    }
}

fn make(description: Description, index: usize) -> Option<Learned> {
    let (mut keys, arity) = description.fixed_keys()?;
    let mut flags = if description.has_flag("readonly") { READ } else { WRITE | PARTIAL };
    for (name, flag) in FLAGS {
        flags |= if description.has_flag(name) { flag } else { 0 };
    }
    let are_movable = description.has_flag("movablekeys");
    let counted_keys = description.counted_keys().filter(|_| are_movable);
    let mut routing = Routing::ByKeys;
    if counted_keys.is_some() {
        keys = keys.and(find_counted_keys);
    } else if are_movable {
        flags |= ANY_KEY;
    } else if keys.last == 0 {
        flags |= ANY_KEY;
        routing = Routing::Home;
    }
    let (first, others) = description.rights();
    let categories = description.categories();
    let handler = Unlocked(keys.needs(first).then(others), refuse);
    let spec = row(description.name.leak(), arity, flags, handler, routing, "").also_in(&categories).spec;
    Some(Learned { command: Command { spec: spec.registered(index, None), handler }, counted_keys })
}

fn entry(args: Args) -> Option<&'static Learned> {
    let short = |position: usize| args.get(position).filter(|word| word.len() <= LONGEST_NAME);
    let name = short(0).filter(|name| !name.contains(&b'|'))?.to_ascii_lowercase();
    let learned = LEARNED.read();
    let subcommand = || learned.get(&[&name, &b"|"[..], &short(1)?.to_ascii_lowercase()].concat());
    learned.get(&name).or_else(subcommand).copied()
}

#[inline(never)]
pub(crate) fn find(args: Args) -> Option<&'static Command> {
    entry(args).map(|learned| &learned.command)
}

fn find_counted_keys(args: Args) -> Range<usize> {
    entry(args).and_then(|learned| learned.counted_keys).map_or(0..0, |keys| keys.positions(args))
}

/// It is reached only for a source's keys.
fn refuse(call: &mut Call) -> Done {
    let name = call.command.name.to_ascii_uppercase().replace('|', " ");
    Err(Fail::new(format!("ERR {name} runs only in the shared Redis, and cannot be used on a source's key")))
}
