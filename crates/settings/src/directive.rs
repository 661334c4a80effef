//! Every name that a file, a flag or CONFIG may give: the settings, and Redis's directives without effect.

use crate::inert::{INERT, Inert, Kind};
use crate::{InvalidValue, Setting, Settings, UnknownSetting, nearest};

/// They are about the process, which a client cannot change in Redis either.
const FIXED: &str = "always-show-logo appenddirname appendfilename cluster-config-file cluster-enabled \
    cluster-port daemonize disable-thp enable-debug-command enable-module-command enable-protected-configs \
    io-threads logfile pidfile rdbchecksum set-proc-title syslog-enabled syslog-facility syslog-ident";
const SECRET: &str = "masterauth tls-client-key-file-pass tls-key-file-pass";
const SEVERAL_WORDS: &str = "bind client-output-buffer-limit latency-tracking-info-percentiles \
    oom-score-adj-values rdma-bind replicaof save shutdown-on-sigint shutdown-on-sigterm tls-protocols";

/// Valkey's names for settings, and older ones.
const ALIASES: [(&str, &str); 3] = [
    ("lua-time-limit", "busy-reply-threshold"),
    ("commandlog-execution-slower-than", "slowlog-log-slower-than"),
    ("commandlog-slow-execution-max-len", "slowlog-max-len"),
];

/// A setting or an inert directive, under one of its names.
#[derive(Clone, Copy, Debug)]
pub struct Directive {
    name: &'static str,
    row: Row,
}

#[derive(Clone, Copy, Debug)]
enum Row {
    Setting(&'static Setting),
    Inert(&'static Inert),
}

impl Directive {
    /// Once for each name, the settings first.
    pub fn all() -> impl Iterator<Item = Self> {
        let settings = Setting::all().iter().map(|row| Self { name: row.name(), row: Row::Setting(row) });
        let named =
            |row: &'static Inert| row.names.split(' ').map(move |name| Self { name, row: Row::Inert(row) });
        let aliased = |(name, setting)| Some(Self { name, row: Row::Setting(Setting::find(setting).ok()?) });
        settings.chain(ALIASES.into_iter().filter_map(aliased)).chain(INERT.iter().flat_map(named))
    }

    /// Looks a name up, ignoring case.
    pub fn find(name: &str) -> Result<Self, UnknownSetting> {
        Self::all().find(|directive| directive.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            UnknownSetting { name: name.into(), suggestion: nearest(name, Self::all().map(Self::name)) }
        })
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// The name that its aliases share.
    pub fn main_name(self) -> &'static str {
        match self.row {
            Row::Setting(setting) => setting.name(),
            Row::Inert(inert) => inert.name(),
        }
    }

    fn setting(self) -> Option<&'static Setting> {
        if let Row::Setting(setting) = self.row { Some(setting) } else { None }
    }

    fn is_among(self, names: &str) -> bool {
        names.split(' ').any(|name| name == self.main_name())
    }

    pub fn is_fixed(self) -> bool {
        self.setting().map_or_else(|| self.is_among(FIXED), Setting::is_fixed)
    }

    pub fn is_protected(self) -> bool {
        self.setting().is_some_and(Setting::is_protected)
    }

    pub fn is_secret(self) -> bool {
        self.setting().map_or_else(|| self.is_among(SECRET), Setting::is_secret)
    }

    /// Whether its value is a list, which a file or a flag may give as separate words.
    pub fn takes_several_words(self) -> bool {
        self.is_among(SEVERAL_WORDS)
    }

    /// Whether every value but its default is refused.
    pub fn is_refused(self) -> bool {
        matches!(self.row, Row::Inert(Inert { kind: Kind::Only(_), .. }))
    }

    pub fn get(self, settings: &Settings) -> String {
        match self.row {
            Row::Setting(setting) => setting.get(settings),
            Row::Inert(inert) => {
                settings.inert.get(inert.name()).map_or(inert.default, String::as_str).into()
            }
        }
    }

    /// On an error, `settings` is as it was.
    pub fn set(self, settings: &mut Settings, value: &str) -> Result<(), InvalidValue> {
        match self.row {
            Row::Setting(setting) => setting.set(settings, value),
            Row::Inert(inert) => {
                let value = inert.read(value, &self.get(settings))?;
                settings.inert.insert(inert.name(), value);
                Ok(())
            }
        }
    }
}
