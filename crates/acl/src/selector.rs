//! One set of permissions: commands, keys and channels that must allow a request together.

use indexmap::{IndexMap, IndexSet};
use tidewall_glob::Glob;
use tidewall_spec::{
    ADMIN, ANY, ANY_KEY, Catalogue, Category, Channels, HELPS, NO_SCRIPT, NODE_ONLY, PARENT, R, READ, RW,
    Rights, Spec, W,
};

use crate::RuleContext;
use crate::foreign::is_foreign;

/// Why a rule was refused, in Redis's words. It never repeats the rule, which may be a password.
pub type BadRule = &'static str;

pub(crate) const BAD_SYNTAX: BadRule = "Syntax error";
pub(crate) const UNKNOWN_NAME: BadRule = "Unknown command or category name in ACL";
const COSTLY_PATTERN: BadRule = "The pattern is too long or too complex";
const AFTER_ALL_KEYS: BadRule = "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does \
    not have any effect. Try 'resetkeys' to start with an empty list of patterns";
const AFTER_ALL_CHANNELS: BadRule = "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid \
    and does not have any effect. Try 'resetchannels' to start with an empty list of channels";

/// What stopped a request, with the position of the argument. Of several, the greatest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

/// What a client listens to, or publishes on.
#[derive(Clone, Copy)]
pub enum Channel<'a> {
    Name(&'a [u8]),
    Pattern(&'a [u8]),
}

#[derive(Clone)]
pub struct Selector {
    catalogue: &'static Catalogue,
    /// Whether the command rules start from `+@all`, and not from `-@all`.
    starts_open: bool,
    /// Each with its sign, as they are listed.
    command_rules: Vec<String>,
    /// By index in the catalogue.
    allowed: Vec<bool>,
    /// Commands that are allowed only with this first argument, as by `+select|0`.
    first_arguments: Vec<(usize, String)>,
    keys: IndexMap<String, Rights>,
    channels: IndexSet<String>,
}

impl Selector {
    pub(crate) fn new(context: RuleContext) -> Self {
        Self {
            catalogue: context.catalogue,
            starts_open: false,
            command_rules: Vec::new(),
            allowed: vec![false; context.catalogue.all().len()],
            first_arguments: Vec::new(),
            keys: IndexMap::new(),
            channels: IndexSet::from_iter(context.starts_with_all_channels.then(|| "*".into())),
        }
    }

    pub(crate) fn apply(&mut self, rule: &str) -> Result<(), BadRule> {
        if rule.contains(|letter: char| letter.is_ascii_whitespace() || letter == '\0') {
            return Err(BAD_SYNTAX);
        }
        match rule.to_ascii_lowercase().as_str() {
            "allkeys" | "~*" => self.keys = [("*".into(), RW)].into(),
            "resetkeys" => self.keys.clear(),
            "allchannels" | "&*" => self.channels = ["*".into()].into(),
            "resetchannels" => self.channels.clear(),
            "allcommands" | "+@all" => self.start_commands(true),
            "nocommands" | "-@all" => self.start_commands(false),
            lowered => match rule.split_at_checked(1).ok_or(BAD_SYNTAX)? {
                ("~", pattern) => self.add_keys(pattern, RW)?,
                ("%", rest) => {
                    let (letters, pattern) = rest.split_once('~').ok_or(BAD_SYNTAX)?;
                    self.add_keys(pattern, rights_of(letters).ok_or(BAD_SYNTAX)?)?;
                }
                ("&", pattern) => self.add_channels(pattern)?,
                ("+" | "-", _) => self.add_command_rule(lowered)?,
                _ => return Err(BAD_SYNTAX),
            },
        }
        Ok(())
    }

    fn start_commands(&mut self, is_open: bool) {
        self.starts_open = is_open;
        self.allowed.fill(is_open);
        self.command_rules.clear();
        self.first_arguments.clear();
    }

    fn add_keys(&mut self, pattern: &str, rights: Rights) -> Result<(), BadRule> {
        if self.has_all_keys() {
            return Err(AFTER_ALL_KEYS);
        }
        Glob::new(pattern.as_bytes()).map_err(|_| COSTLY_PATTERN)?;
        let granted = self.keys.entry(pattern.into()).or_default();
        *granted = granted.union(rights);
        // What is listed must load again, and nothing may follow `~*`.
        if self.has_all_keys() {
            self.keys = [("*".into(), RW)].into();
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &str) -> Result<(), BadRule> {
        if self.has_all_channels() {
            return Err(AFTER_ALL_CHANNELS);
        }
        Glob::new(pattern.as_bytes()).map_err(|_| COSTLY_PATTERN)?;
        self.channels.insert(pattern.into());
        Ok(())
    }

    fn add_command_rule(&mut self, rule: &str) -> Result<(), BadRule> {
        let allows = rule.starts_with('+');
        let name = &rule[1..];
        let is_covered = |other: &str| covers(name, other);
        if let Some(category) = name.strip_prefix('@') {
            let category = Category::find(category).ok_or(UNKNOWN_NAME)?;
            self.set_allowed(allows, |spec| spec.categories.contains(category));
        } else if self.catalogue.all().iter().any(|spec| is_covered(spec.name)) {
            self.set_allowed(allows, |spec| is_covered(spec.name));
        } else if !is_foreign(name) {
            self.add_first_argument(name, allows)?;
        }
        self.command_rules.retain(|earlier| !is_covered(&earlier[1..]));
        self.command_rules.push(rule.into());
        Ok(())
    }

    fn add_first_argument(&mut self, name: &str, allows: bool) -> Result<(), BadRule> {
        let (command, argument) = name.rsplit_once('|').ok_or(UNKNOWN_NAME)?;
        let spec = self.catalogue.find(command).ok_or(UNKNOWN_NAME)?;
        if command.contains('|') {
            return Err("Allowing first-arg of a subcommand is not supported");
        }
        if argument.is_empty() {
            return Err(BAD_SYNTAX);
        }
        if spec.has(PARENT) || !allows {
            return Err(UNKNOWN_NAME);
        }
        self.first_arguments.push((spec.index, argument.into()));
        Ok(())
    }

    fn set_allowed(&mut self, allows: bool, is_meant: impl Fn(&Spec) -> bool) {
        for spec in self.catalogue.all().iter().filter(|spec| is_meant(spec)) {
            self.allowed[spec.index] = allows;
            self.first_arguments.retain(|(index, _)| *index != spec.index);
        }
    }

    fn has_all_keys(&self) -> bool {
        self.keys.get("*") == Some(&RW)
    }

    fn has_all_channels(&self) -> bool {
        self.channels.len() == 1 && self.channels.contains("*")
    }

    pub(crate) fn is_unrestricted(&self) -> bool {
        self.has_all_keys()
            && self.has_all_channels()
            && self.starts_open
            && self.denied_names().next().is_none()
    }

    /// The commands and categories of its `-` rules.
    fn denied_names(&self) -> impl Iterator<Item = &str> {
        self.command_rules.iter().filter_map(|rule| rule.strip_prefix('-'))
    }

    fn allows_command(&self, spec: &Spec) -> bool {
        self.allowed.get(spec.index).copied().unwrap_or_else(|| self.allows_learned(spec))
    }

    /// A command that was learned from the shared Redis is judged by the last rule that is about it.
    fn allows_learned(&self, spec: &Spec) -> bool {
        let is_about_it = |rule: &&String| match rule[1..].strip_prefix('@') {
            Some(category) => {
                Category::find(category).is_some_and(|category| spec.categories.contains(category))
            }
            None => covers(&rule[1..], spec.name),
        };
        let last = self.command_rules.iter().rfind(is_about_it);
        let has_its_keys =
            !spec.has(ANY_KEY) || self.has_all_keys() || spec.has(READ) && self.reads_every_key();
        has_its_keys && last.map_or(self.starts_open, |rule| rule.starts_with('+'))
    }

    /// Whether it allows all that a script could do.
    pub(crate) fn covers_scripts(&self) -> bool {
        let is_covered = |spec: &&Spec| {
            self.allowed[spec.index] || spec.has(NO_SCRIPT | ADMIN | NODE_ONLY | PARENT | HELPS)
        };
        self.has_all_keys()
            && self.has_all_channels()
            && self.catalogue.all().iter().all(is_covered)
            && !self.denied_names().any(is_foreign)
    }

    pub(crate) fn reads_every_key(&self) -> bool {
        self.keys.get("*").is_some_and(|rights| rights.covers(R))
    }

    /// A client's pattern must be one of the rule's own, as one pattern cannot be tested against another.
    pub(crate) fn allows_channel(&self, channel: Channel) -> bool {
        let allows = |known: &[u8]| match channel {
            Channel::Name(name) => tidewall_glob::matches(known, name),
            Channel::Pattern(pattern) => known == pattern,
        };
        self.has_all_channels() || self.channels.iter().any(|known| allows(known.as_bytes()))
    }

    pub(crate) fn check(&self, spec: &Spec, args: &[&[u8]]) -> Result<(), Denial> {
        let is_excepted = |(index, first): &(usize, String)| {
            *index == spec.index
                && args.get(1).is_some_and(|given| given.eq_ignore_ascii_case(first.as_bytes()))
        };
        if !self.allows_command(spec) && !self.first_arguments.iter().any(is_excepted) {
            return Err(Denial::Command);
        }
        let allows_key = |key, needed: Rights| {
            self.keys.iter().any(|(pattern, rights)| {
                rights.covers(needed) && tidewall_glob::matches(pattern.as_bytes(), key)
            })
        };
        if let Some((position, _)) =
            spec.key_rights(args).find(|&(position, needed)| !allows_key(args[position], needed))
        {
            return Err(Denial::Key(position));
        }
        let denied = match spec.channels(args) {
            Channels::Names(mut positions) => {
                positions.find(|&position| !self.allows_channel(Channel::Name(args[position])))
            }
            Channels::Patterns(mut positions) => {
                positions.find(|&position| !self.allows_channel(Channel::Pattern(args[position])))
            }
        };
        denied.map_or(Ok(()), |position| Err(Denial::Channel(position)))
    }

    pub fn describe_commands(&self) -> String {
        let start = if self.starts_open { "+@all" } else { "-@all" };
        [start].into_iter().chain(self.command_rules.iter().map(String::as_str)).collect::<Vec<_>>().join(" ")
    }

    pub fn describe_keys(&self) -> String {
        let describe = |(pattern, rights): (&String, &Rights)| match *rights {
            R => format!("%R~{pattern}"),
            W => format!("%W~{pattern}"),
            _ => format!("~{pattern}"),
        };
        self.keys.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    pub fn describe_channels(&self) -> String {
        self.channels.iter().map(|pattern| format!("&{pattern}")).collect::<Vec<_>>().join(" ")
    }

    /// The rules that make it.
    pub(crate) fn describe(&self) -> String {
        let reset = if self.has_all_channels() { "" } else { "resetchannels" };
        let parts = [self.describe_keys(), reset.into(), self.describe_channels(), self.describe_commands()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

/// Whether `name` is this command's, or its parent's.
fn covers(name: &str, command: &str) -> bool {
    command.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
}

fn rights_of(letters: &str) -> Option<Rights> {
    let add = |rights: Rights, letter| match letter {
        'R' | 'r' => Some(rights.union(R)),
        'W' | 'w' => Some(rights.union(W)),
        _ => None,
    };
    letters.chars().try_fold(ANY, add).filter(|&rights| rights != ANY)
}
