//! The table of server settings behind the file, the flags and CONFIG.
//!
//! A new setting is a field of [`Settings`] and a row in `table.rs`.
//!
//! ```
//! use tidewall_settings::{Setting, Settings};
//!
//! let mut settings = Settings::default();
//! Setting::find("maxmemory")?.set(&mut settings, "2kb")?;
//! assert_eq!(settings.maxmemory, 2048);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod directive;
mod inert;
mod parse;
mod setting;
mod settings;
mod suggest;
mod table;

pub use directive::Directive;
pub use parse::InvalidValue;
pub use setting::{Setting, UnknownSetting};
pub use settings::{ClientCertificates, LogFormat, LogLevel, Rename, Settings};
pub use suggest::nearest;
