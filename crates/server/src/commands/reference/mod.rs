//! What COMMAND and HELP say of each command beyond its row. Nothing that runs a command reads it.
//!
//! Each group has a file, with a line for each command. Empty fields at the end are left out.
//!
//! ```text
//! name; since[, deprecated VERSION]; complexity; syntax; flags that the row lacks; tips
//! ```

pub(super) mod key_specs;
pub(super) mod replies;
mod syntax;

use std::collections::HashMap;
use std::sync::LazyLock;

use tidewall_spec::{HELPS, Spec};

use self::key_specs::{KeySpecification, Usage};
use self::syntax::Argument;

macro_rules! groups {
    ($($group:literal)*) => {
        &[$(($group, include_str!(concat!("groups/", $group, ".txt")))),*]
    };
}

const GROUPS: &[(&str, &str)] = groups! {
    "bitmap" "cluster" "connection" "generic" "geo" "hash" "hyperloglog" "list" "module" "pubsub" "scripting"
    "server" "set" "sorted-set" "stream" "string" "transactions"
};

#[derive(Clone, Default)]
pub(super) struct Reference {
    group: &'static str,
    since: &'static str,
    deprecated_since: Option<&'static str>,
    complexity: &'static str,
    syntax: &'static str,
    arguments: Vec<Argument>,
    key_specs: Vec<KeySpecification>,
    flags: &'static str,
    tips: &'static str,
}

static BY_NAME: LazyLock<HashMap<&str, Reference>> = LazyLock::new(|| {
    let lines = GROUPS.iter().flat_map(|&(group, text)| text.lines().map(move |line| (group, line)));
    lines.map(|(group, line)| Reference::parse(group, line)).collect()
});

impl Reference {
    /// It is empty for a command that has no line. A HELP needs none.
    pub(super) fn of(command: &Spec) -> Self {
        let find = |name: &str| BY_NAME.get(name).cloned().unwrap_or_default();
        match command.name.split_once('|') {
            Some((parent, _)) if command.has(HELPS) => {
                let Self { group, since, .. } = find(parent);
                Self { group, since, complexity: "O(1)", flags: "loading stale", ..Self::default() }
            }
            _ => find(command.name),
        }
    }

    fn parse(group: &'static str, line: &'static str) -> (&'static str, Self) {
        let mut fields = line.split(';').map(str::trim);
        let [name, versions, complexity, syntax, flags, tips] =
            std::array::from_fn(|_| fields.next().unwrap_or_default());
        let (since, deprecated_since) = match versions.split_once(", deprecated ") {
            Some((since, deprecated_since)) => (since, Some(deprecated_since)),
            None => (versions, None),
        };
        let mut arguments = syntax::parse(syntax);
        let key_specs = key_specs::derive(&mut arguments);
        (name, Self { group, since, deprecated_since, complexity, syntax, arguments, key_specs, flags, tips })
    }

    /// The arguments as a manual shows them.
    pub(super) fn usage(&self) -> String {
        syntax::without_types(self.syntax)
    }

    /// What the command does to each kind of key that it names.
    pub(super) fn key_usages(&self) -> impl Iterator<Item = Usage> {
        self.key_specs.iter().map(|spec| spec.usage).filter(|usage| usage.is_key())
    }

    /// Whether a request may name no key at all, as a script's does.
    pub(super) fn has_optional_keys(&self) -> bool {
        self.has_flag("no_mandatory_keys")
    }

    fn has_flag(&self, name: &str) -> bool {
        self.flags.split(' ').any(|flag| flag == name)
    }
}
