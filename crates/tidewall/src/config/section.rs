//! Walking the TOML document, keeping each setting's line and gathering problems.

use std::cell::RefCell;
use std::path::Path;

use tidewall_settings::{Setting, nearest};
use toml::de::{DeTable, DeValue};

use super::{ConfigError, Place, Problem};

const MAX_NAME_LEN: usize = 64;

/// Whether a name can stand in an INFO line, a metric's label or a message as it is.
pub(super) fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

pub(super) struct Document<'a> {
    text: &'a str,
    path: Option<&'a Path>,
    line_starts: Vec<usize>,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str, path: Option<&'a Path>) -> Self {
        let line_starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(index, _)| index + 1)).collect();
        Self { text, path, line_starts, problems: RefCell::default() }
    }

    /// Only the first error of syntax is reported, as the rest tend to follow from it.
    pub fn parse(&self) -> Result<DeTable<'a>, Problem> {
        DeTable::parse(self.text).map(toml::Spanned::into_inner).map_err(|error| {
            let line = error.span().map(|span| self.line_at(span.start));
            let text = line.and_then(|line| self.text.lines().nth(line - 1)).unwrap_or_default();
            let setting =
                text.split_once('=').map(|(name, _)| name.trim()).filter(|name| is_plain_name(name));
            let remedy = match error.message() {
                "duplicate key" => "give each setting and section once",
                _ if text.contains(['\u{a0}', '“', '”', '‘', '’']) => {
                    "the line has a non-breaking space or a curly quote, so retype it with plain ones"
                }
                _ => "write TOML: [section], then name = \"text\", or name = 'text' if it has backslashes",
            };
            Problem::new(
                self.path,
                line,
                setting.unwrap_or_default(),
                format!("{}; {remedy}", error.message()),
            )
        })
    }

    pub fn finish(self) -> Result<(), ConfigError> {
        ConfigError::unless_empty(self.problems.into_inner())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }
}

/// A table of settings. Those that are never asked for are the unknown ones.
pub(super) struct Section<'a> {
    /// The last part of the section's dotted name.
    pub name: &'a str,
    pub place: Place,
    document: &'a Document<'a>,
    table: Option<&'a DeTable<'a>>,
    /// The top-level section that this is, or is inside.
    family: &'a str,
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub fn root(document: &'a Document<'a>, table: &'a DeTable<'a>) -> Self {
        Self::new(document, Some(table), String::new(), None)
    }

    fn new(
        document: &'a Document<'a>,
        table: Option<&'a DeTable<'a>>,
        title: String,
        line: Option<usize>,
    ) -> Self {
        let names = table.into_iter().flat_map(|table| table.keys());
        let setting_lines =
            names.map(|name| (name.get_ref().to_string(), document.line_at(name.span().start)));
        let file = document.path.map(Path::to_owned);
        let place = Place { file, title, line, setting_lines: setting_lines.collect() };
        Self { name: "", place, document, table, family: "", known: Vec::new() }
    }

    /// The setting as `read` understands it; `None` if it is left out, or is wrong and has been reported.
    pub fn get<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&DeValue) -> Result<T, String>,
    ) -> Option<T> {
        self.known.push(name);
        self.read(name, read)
    }

    /// Replaces a default with the setting, if it is given.
    pub fn update<T>(
        &mut self,
        name: &'static str,
        slot: &mut T,
        read: impl FnOnce(&DeValue) -> Result<T, String>,
    ) {
        if let Some(value) = self.get(name, read) {
            *slot = value;
        }
    }

    /// Every setting of a section whose names are the user's own.
    pub fn get_all<T>(&self, read: impl Fn(&DeValue) -> Result<T, String>) -> Vec<(String, T)> {
        self.names().filter_map(|name| Some((name.to_owned(), self.read(name, &read)?))).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.place.has(name)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.value(name).is_some_and(DeValue::is_table)
    }

    /// A section inside this one, empty if it is left out.
    pub fn section(&mut self, name: &'static str) -> Self {
        self.known.push(name);
        if self.has(name) && !self.has_section(name) {
            self.refuse(
                name,
                format!("must be a section; write [{}] above its settings", self.place.dotted(name)),
            );
        }
        self.child(name)
    }

    /// Each `[family.NAME]`.
    pub fn named_sections(&mut self, family: &'static str) -> Vec<Self> {
        self.known.push(family);
        let misplaced =
            format!("is not inside a named section; write [{family}.NAME] above each one's settings");
        if self.has(family) && !self.has_section(family) {
            self.refuse(family, &misplaced);
        }
        let parent = self.child(family);
        let (sections, strays): (Vec<_>, Vec<_>) = parent.names().partition(|name| parent.has_section(name));
        if let Some(stray) = strays.first() {
            parent.refuse(stray, misplaced);
        }
        for name in sections.iter().filter(|name| !is_plain_name(name)) {
            let rule = format!("up to {MAX_NAME_LEN} letters, digits, `_`, `-` and `.`");
            parent.refuse(name, format!("this name cannot be shown in INFO; use {rule}"));
        }
        sections.into_iter().map(|name| parent.child(name)).collect()
    }

    pub fn require(&self, name: &str, remedy: &str) {
        if !self.has(name) {
            self.refuse(name, format!("is missing; {remedy}"));
        }
    }

    /// Refuses a setting that exists but has no place here, and keeps it out of suggestions.
    pub fn forbid(&mut self, name: &'static str, message: &str) {
        if self.has(name) {
            self.known.push(name);
            self.refuse(name, message);
        }
    }

    pub fn refuse(&self, name: &str, message: impl ToString) {
        self.report(self.place.problem(name, message));
    }

    pub fn report(&self, problem: Problem) {
        self.document.problems.borrow_mut().push(problem);
    }

    /// Refuses the settings that nothing asked for.
    pub fn finish(&self) {
        for name in self.names().filter(|name| !self.known.contains(name)) {
            self.refuse(name, self.unknown(name));
        }
    }

    fn unknown(&self, name: &str) -> String {
        let is_root = self.place.title.is_empty();
        let what = if is_root && self.has_section(name) { "section" } else { "setting" };
        if is_root && Setting::find(name).is_ok() {
            return "is outside any section; write [server] above it".into();
        }
        match nearest(name, self.known.iter().copied()) {
            Some(near) => format!("unknown {what}; did you mean `{near}`?"),
            None if is_root => {
                format!("unknown {what}; a file has [server], [origins.NAME] and [sources.NAME]")
            }
            None if self.family == "server" => "unknown setting; `tidewall serve --help` lists them".into(),
            None => format!("unknown {what}; this section takes {}", self.known.join(", ")),
        }
    }

    fn read<T>(&self, name: &str, read: impl FnOnce(&DeValue) -> Result<T, String>) -> Option<T> {
        read(self.value(name)?).map_err(|message| self.refuse(name, message)).ok()
    }

    fn child(&self, name: &'a str) -> Self {
        let table = self.value(name).and_then(DeValue::as_table);
        let section = Self::new(self.document, table, self.place.dotted(name), self.place.line_of(name));
        Self { name, family: if self.family.is_empty() { name } else { self.family }, ..section }
    }

    fn value(&self, name: &str) -> Option<&'a DeValue<'a>> {
        self.table?.get(name).map(toml::Spanned::get_ref)
    }

    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.table.into_iter().flat_map(|table| table.keys()).map(|name| name.get_ref().as_ref())
    }
}
