//! What is wrong, and where it was written.

use std::fmt;
use std::path::{Path, PathBuf};

/// A message about one setting. Problems sort by their place in the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    file: Option<PathBuf>,
    line: Option<usize>,
    /// A dotted name or a flag; empty when the problem is the file's.
    setting: String,
    /// The problem and its remedy.
    message: String,
}

impl Problem {
    pub(super) fn new(
        file: Option<&Path>,
        line: Option<usize>,
        setting: &str,
        message: impl ToString,
    ) -> Self {
        Self { file: file.map(Path::to_owned), line, setting: setting.into(), message: message.to_string() }
    }

    /// About a file as a whole.
    pub fn of_file(file: &Path, message: impl ToString) -> Self {
        Self::new(Some(file), None, "", message)
    }

    /// Another message about the same place.
    pub(super) fn with_message(&self, message: impl ToString) -> Self {
        Self { message: message.to_string(), ..self.clone() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file.as_deref().map(Path::to_string_lossy), self.line) {
            (Some(file), _) if file.contains("://") => f.write_str("the URL given as the file: ")?,
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if !self.setting.is_empty() {
            write!(f, "{}: ", self.setting)?;
        }
        // A database's own message may run over several lines.
        f.write_str(&self.message.lines().collect::<Vec<_>>().join(" "))
    }
}

/// Everything that is wrong with a configuration, shown one problem a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError(Vec<Problem>);

impl ConfigError {
    pub fn unless_empty(mut problems: Vec<Problem>) -> Result<(), Self> {
        problems.sort();
        problems.dedup();
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// Where a section and its settings are, kept for problems that are found after reading.
#[derive(Clone, Debug)]
pub struct Place {
    pub(super) file: Option<PathBuf>,
    /// The section's dotted name; empty for the top of the file.
    pub(super) title: String,
    pub(super) line: Option<usize>,
    pub(super) setting_lines: Vec<(String, usize)>,
}

impl Place {
    pub fn has(&self, setting: &str) -> bool {
        self.line_of(setting).is_some()
    }

    /// This place, unless the setting was written in `other` alone.
    pub fn or<'a>(&'a self, other: &'a Self, setting: &str) -> &'a Self {
        if other.has(setting) && !self.has(setting) { other } else { self }
    }

    /// A problem at the setting's line, or at the section's if the setting was left out.
    pub fn problem(&self, setting: &str, message: impl ToString) -> Problem {
        Problem::new(
            self.file.as_deref(),
            self.line_of(setting).or(self.line),
            &self.dotted(setting),
            message,
        )
    }

    pub(super) fn dotted(&self, setting: &str) -> String {
        // What has a URL's punctuation was probably pasted in the wrong place, password and all.
        let setting = if setting.contains(['@', '?']) { "(name hidden)" } else { setting };
        let dot = if self.title.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.title, setting.escape_debug())
    }

    pub(super) fn line_of(&self, setting: &str) -> Option<usize> {
        self.setting_lines.iter().find(|(name, _)| name == setting).map(|&(_, line)| line)
    }
}
