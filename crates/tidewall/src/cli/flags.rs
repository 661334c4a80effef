//! The flags of `serve` and `check`: one for each directive, written as redis-server's are.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use tidewall_settings::{Directive, Setting, Settings};

use crate::config::{Flag, words_of};

/// Takes out the directives, whose order matters and whose words may start with a hyphen, and gives them
/// with the other arguments. What is misspelt or lacks its value stays, to be reported as wrong usage.
pub fn take_from(arguments: Vec<OsString>) -> (Vec<Flag>, Vec<OsString>) {
    if arguments.get(1).is_none_or(|command| command != "serve" && command != "check") {
        return (Vec::new(), arguments);
    }
    let mut flags = Vec::new();
    let mut others = Vec::new();
    let mut rest = arguments.as_slice();
    while let [argument, after @ ..] = rest {
        rest = after;
        match read_flag(argument, after) {
            Some((flag, taken)) => {
                flags.push(flag);
                rest = &after[taken..];
            }
            None => others.push(argument.clone()),
        }
    }
    (flags, others)
}

/// The flag, and how many of the following arguments are its words.
fn read_flag(argument: &OsString, following: &[OsString]) -> Option<(Flag, usize)> {
    let flag = argument.to_str()?.strip_prefix("--")?;
    let (name, attached) =
        flag.split_once(['=', ' ']).map_or((flag, None), |(name, value)| (name, Some(value)));
    let directive = Directive::find(name).ok();
    let name = directive
        .map(Directive::name)
        .or(Flag::OTHER_NAMES.into_iter().find(|other| other.eq_ignore_ascii_case(name)))?;
    if let Some(value) = attached {
        // A name and its words in one argument, as in many containers' commands, are parsed like a line of
        // redis.conf.
        if flag[name.len()..].starts_with(' ') {
            return Some((Flag { name, words: words_of(value).ok()? }, 0));
        }
        return Some((Flag { name, words: vec![value.into()] }, 0));
    }
    let max_words = match name {
        "include" => 1,
        "rename-command" => 2,
        _ if directive.is_none_or(Directive::takes_several_words) => usize::MAX,
        _ => 1,
    };
    let is_value = |word: &&str| !word.starts_with("--") || directive.is_some_and(Directive::is_secret);
    let words: Vec<_> = following
        .iter()
        .take(max_words)
        .map_while(|word| word.to_str().filter(is_value).map(str::to_owned))
        .collect();
    let taken = words.len();
    (taken > 0 || name == "save").then_some((Flag { name, words }, taken))
}

/// Tells the parser of the settings, for its help and its suggestions.
pub struct FlagHelp;

impl Args for FlagHelp {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, help: String| {
            Arg::new(name)
                .long(name)
                .value_name("VALUE")
                .help(help)
                .help_heading("Settings (these win over the file)")
        };
        let defaults = Settings::default();
        let settings = Setting::all().iter().map(|setting| match setting.get(&defaults).as_str() {
            "" => flag(setting.name(), setting.help().to_owned()),
            default => flag(setting.name(), format!("{} [default: {default}]", setting.help())),
        });
        let user = flag("user", "A user's name and its rules; give it once for each user".into());
        command.args(settings).arg(user).after_help("Redis's other directives are flags too.")
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for FlagHelp {
    /// A flag that reached the parser had no value of its own, and has taken a later argument for one.
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut names = Setting::all().iter().map(Setting::name).chain(["user"]);
        match names.find(|name| matches.contains_id(name)) {
            Some(name) => Err(clap::Error::raw(ErrorKind::InvalidValue, format!("--{name} needs a value"))),
            None => Ok(Self),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}
