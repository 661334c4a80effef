//! Server settings from any source, applied in order and then checked together.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use tidewall_server::Server;
use tidewall_settings::{Directive, Rename, Settings};

use super::{Place, Problem, tls};

/// Directives that are accepted, so that a stock redis.conf works, but have no effect. Each has its warning.
const DIFFERENCES: &[(&str, &str)] = &[
    ("daemonize", "has no effect: Tidewall stays in the foreground; run it under a service manager"),
    ("pidfile", "has no effect: no such file is written, as the process never detaches"),
    ("logfile", "has no effect: the log goes to standard error"),
    ("syslog-enabled", "has no effect: the log goes to standard error"),
];

const BLOOM_ONLY: &str = "no module is loaded: the BF commands are built in, and CF, CMS, TOPK and TDIGEST are not \
    offered";

/// A directive given on the command line.
#[derive(Clone)]
pub struct Flag {
    pub name: &'static str,
    pub words: Vec<String>,
}

impl Flag {
    /// The flags that are not a [`Directive`].
    pub const OTHER_NAMES: [&str; 5] = ["user", "loadmodule", "rename-command", "include", "http"];
}

#[derive(Default)]
pub(super) struct Directives {
    pub settings: Settings,
    pub problems: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Where each was last given, as a problem without a message.
    places: HashMap<&'static str, Problem>,
    user_places: Vec<Problem>,
    /// How many of the users come from the file, once the flags are being applied.
    users_of_file: usize,
    rename_places: Vec<Problem>,
    /// Values that ask for something that Tidewall does not offer. A later value of the same directive removes the
    /// error.
    pub refusals: BTreeMap<&'static str, Problem>,
    /// The files that are being read, each included by the one before.
    pub include_stack: Vec<PathBuf>,
    /// Whether a further `save` adds to the rules, and does not replace them.
    is_adding_saves: bool,
}

impl Directives {
    /// Makes the next `save` replace the rules so far.
    pub fn reset_save_rules(&mut self) {
        self.is_adding_saves = false;
    }

    pub fn apply(&mut self, name: &str, words: &[String], place: Problem) {
        let applied = match name {
            "user" => {
                // As a flag, it may come as one argument.
                let words = if let [all] = words {
                    all.split(' ').collect()
                } else {
                    Vec::from_iter(words.iter().map(String::as_str))
                };
                self.add_user(words.into_iter().map(Vec::from).collect(), &place);
                Ok(())
            }
            "loadmodule" if words.first().is_some_and(|path| is_bloom_module(path)) => {
                self.warnings.push(place.with_message(BLOOM_ONLY));
                Ok(())
            }
            "loadmodule" => {
                Err("modules cannot be loaded, and only RedisBloom's filters are built in; remove it".into())
            }
            "rename-command" => self.add_rename(words, &place),
            "include" => match words {
                [pattern] => self.include(pattern),
                _ => Err("takes one path; quote one that has spaces".into()),
            },
            _ => self.set(name, words, &place),
        };
        if let Err(message) = applied {
            self.problems.push(place.with_message(message));
        }
    }

    /// A flag's user replaces the file's of that name, which CONFIG REWRITE may have copied from it.
    fn add_user(&mut self, definition: Vec<Vec<u8>>, place: &Problem) {
        let of_file = &self.settings.users[..self.users_of_file];
        if let Some(position) = of_file.iter().position(|earlier| earlier.first() == definition.first()) {
            self.settings.users.remove(position);
            self.user_places.remove(position);
            self.users_of_file -= 1;
        }
        self.settings.users.push(definition);
        self.user_places.push(place.clone());
    }

    fn add_rename(&mut self, words: &[String], place: &Problem) -> Result<(), String> {
        let [from, to] = words else {
            return Err("takes a command and its new name, or \"\" to remove it".into());
        };
        self.settings.renames.push(Rename { from: from.clone(), to: to.clone() });
        self.rename_places.push(place.clone());
        Ok(())
    }

    fn set(&mut self, name: &str, words: &[String], place: &Problem) -> Result<(), String> {
        let directive = Directive::find(name).map_err(|unknown| {
            let remedy =
                unknown.suggestion.map_or("remove it".into(), |near| format!("did you mean `{near}`?"));
            format!("unknown setting; {remedy}")
        })?;
        if words.len() != 1 && !directive.takes_several_words() {
            return Err("takes one value; quote one that has spaces, and give a comment its own line".into());
        }
        let mut value = words.join(" ");
        if name == "save" && std::mem::replace(&mut self.is_adding_saves, true) && !value.is_empty() {
            value = format!("{} {value}", directive.get(&self.settings));
        }
        match directive.set(&mut self.settings, &value) {
            Ok(()) => _ = self.refusals.remove(directive.main_name()),
            Err(reason) if directive.is_refused() => {
                self.refusals.insert(directive.main_name(), place.with_message(reason.to_string()));
            }
            Err(reason) => return Err(reason.to_string()),
        }
        self.places.insert(directive.main_name(), place.clone());
        Ok(())
    }

    /// Applies the flags, and gives the settings, the problems and the warnings.
    pub fn finish(mut self, flags: &[Flag], file: &Place) -> (Settings, Vec<Problem>, Vec<Problem>) {
        self.users_of_file = self.settings.users.len();
        for Flag { name, words } in flags {
            self.apply(name, words, Problem::new(None, None, &format!("--{name}"), ""));
        }
        self.problems.extend(std::mem::take(&mut self.refusals).into_values());
        for (position, fault) in Server::check_renames(&self.settings.renames) {
            self.problems.push(self.rename_places[position].with_message(fault));
        }
        let mut faults = Vec::from_iter(self.canonicalize_dir().err());
        if faults.is_empty() {
            faults.extend(self.read_users().err());
            if self.settings.tls_port != 0 {
                faults.extend(tls::of(&self.settings).err());
            }
        }
        let problem_for = |name: &str, message: &str| match self.places.get(name) {
            Some(place) => place.with_message(message),
            None => file.problem(name, message),
        };
        self.problems.extend(faults.iter().map(|(name, fault)| problem_for(name, fault)));
        let is_changed = |name: &str| {
            Directive::find(name)
                .is_ok_and(|directive| directive.get(&self.settings) != directive.get(&Settings::default()))
        };
        let differences = DIFFERENCES.iter().filter(|(name, _)| is_changed(name));
        self.warnings.extend(differences.map(|(name, message)| problem_for(name, message)));
        (self.settings, self.problems, self.warnings)
    }

    /// Makes `dir` absolute. Tools that copy the snapshot read it with CONFIG GET, and have another working
    /// directory.
    pub fn canonicalize_dir(&mut self) -> Result<(), (&'static str, String)> {
        let folder = self.settings.dir.join(".").canonicalize();
        self.settings.dir =
            folder.map_err(|error| ("dir", format!("{error}; make the folder, or name another")))?;
        Ok(())
    }

    fn read_users(&mut self) -> Result<(), (&'static str, String)> {
        let Some(path) = self.settings.file(|settings| &settings.aclfile) else {
            let faults = Server::check_users(&self.settings).err().unwrap_or_default();
            self.problems
                .extend(faults.into_iter().map(|(index, fault)| self.user_places[index].with_message(fault)));
            return Ok(());
        };
        if !self.settings.users.is_empty() {
            return Err(("aclfile", "cannot go with `user` directives; move those into the file".into()));
        }
        let text = std::fs::read(&path).map_err(|error| {
            ("aclfile", format!("{} cannot be read: {error}; make it, even if empty", path.display()))
        })?;
        let faults = Server::read_users(&text, &mut self.settings).err().unwrap_or_default();
        self.problems
            .extend(faults.into_iter().map(|(line, fault)| Problem::new(Some(&path), Some(line), "", fault)));
        Ok(())
    }
}

/// RedisBloom under either of its names, or Valkey's module for the same commands.
fn is_bloom_module(path: &str) -> bool {
    Path::new(path)
        .file_name()
        .is_some_and(|name| name.to_string_lossy().to_ascii_lowercase().contains("bloom"))
}
