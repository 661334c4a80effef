//! `[server]`.

use tidewall_settings::{Directive, Settings};
use toml::de::DeValue;

use super::section::Section;
use super::{Directives, Flag, Place, Problem, value};

/// Gives the settings, where they were written, and warnings.
pub(super) fn read(mut section: Section, flags: &[Flag]) -> (Settings, Place, Vec<Problem>) {
    let mut directives = Directives::default();
    for directive in Directive::all() {
        let text = section.get(directive.name(), |value| {
            // A password must be a string: as a number, `0x10` would become `16`.
            let text = if directive.is_secret() { value::string(value) } else { as_directive(value) }?;
            if directive.is_secret() && text.is_empty() && value.as_str() != Some("") {
                return Err("its environment variable is empty; set it, or write \"\" for no password".into());
            }
            Ok(text)
        });
        if let Some(text) = text {
            directives.apply(directive.name(), &[text], section.place.problem(directive.name(), ""));
        }
    }
    for user in section.get("user", users).unwrap_or_default() {
        let words: Vec<_> = user.split_whitespace().map(str::to_owned).collect();
        directives.apply("user", &words, section.place.problem("user", ""));
    }
    section.finish();

    directives.reset_save_rules();
    let (settings, problems, warnings) = directives.finish(flags, &section.place);
    for problem in problems {
        section.report(problem);
    }
    (settings, section.place, warnings)
}

fn users(value: &DeValue) -> Result<Vec<String>, String> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| value::text(item.get_ref())).collect(),
        _ => Ok(vec![value::text(value)?]),
    }
}

/// The value as a flag or CONFIG SET would write it.
fn as_directive(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::Boolean(true) => Ok("yes".into()),
        DeValue::Boolean(false) => Ok("no".into()),
        DeValue::Array(items) => {
            let words: Result<Vec<_>, _> = items.iter().map(|item| value::scalar(item.get_ref())).collect();
            Ok(words?.join(" "))
        }
        _ => value::scalar(value),
    }
}
