//! The log, on standard error, at a level that CONFIG SET can change.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressDrawTarget};
use tidewall_settings::{LogFormat, LogLevel, Settings};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

/// Progress bars share standard error with the log, and give way to each of its lines.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    /// Call it once.
    pub fn start(settings: &Settings) -> Self {
        let (filter, handle) = reload::Layer::new(targets(settings.loglevel));
        let lines = fmt::layer().with_target(false).with_writer(|| AboveBars);
        let lines = match settings.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => {
                BARS.set_draw_target(ProgressDrawTarget::hidden());
                lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
            }
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
        Self(handle)
    }

    pub(super) async fn follow(&self, mut settings: watch::Receiver<Settings>) -> Infallible {
        while settings.changed().await.is_ok() {
            let level = settings.borrow().loglevel;
            self.0.reload(targets(level)).expect("the subscriber lives as long as the process");
        }
        std::future::pending().await
    }
}

/// Tidewall's own events only: a driver's could quote a query's parameters or a password.
fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Debug => LevelFilter::TRACE,
        LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    };
    Targets::new().with_target("tidewall", level)
}

struct AboveBars;

impl Write for AboveBars {
    /// The subscriber writes each event whole.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = as_one_line(&String::from_utf8_lossy(event));
        BARS.suspend(|| io::stderr().write_all(line.as_bytes())).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes whatever could begin a line, control a terminal or reorder text. The escapes are JSON's, so they serve
/// both formats.
fn as_one_line(event: &str) -> String {
    let mut line = String::with_capacity(event.len());
    for character in event.strip_suffix('\n').unwrap_or(event).chars() {
        match character {
            '\n' => line.push_str("\\n"),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => line.push(character),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::as_one_line;

    #[test]
    fn any_text_becomes_one_harmless_line_and_json_keeps_its_meaning() {
        let alphabet =
            ['a', '"', '\\', '\n', '\r', '\0', '\x1b', '\x7f', '\u{9b}', '\u{2028}', '\u{202e}', '缓'];
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let text: String = (0..rng.usize(..12)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let line = as_one_line(&format!("{text}\n"));
            let is_harmless = |character: char| character.is_ascii_graphic() || character == '缓';
            assert!(line.strip_suffix('\n').unwrap().chars().all(is_harmless), "{line:?}");

            let json = as_one_line(&format!("{}\n", serde_json::Value::from(&*text)));
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
