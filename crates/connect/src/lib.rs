//! Loaders for MySQL, PostgreSQL, SQLite and HTTP origins, each behind a feature of its name.
//!
//! ```
//! use tidewall_connect::{Columns, Connector, Definition, Fetch, OriginOptions};
//!
//! let shop = Connector::new(OriginOptions::new("postgres://app:secret@localhost/shop"))?;
//! let users = Fetch::Table { table: "users".into(), columns: Columns::All, condition: None };
//! let loader = shop.loader(Definition::new("user:{id:int}".parse()?, users))?;
//!
//! assert_eq!(loader.batch_limit(), 500);
//! assert_eq!(shop.to_string(), "postgres://app@localhost/shop");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// What origins share is written once, and a build with fewer of them uses only part of it.
#![cfg_attr(
    not(all(feature = "http", feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code, unused_imports)
)]

mod cause;
mod checker;
mod connector;
mod definition;
mod destination;
#[cfg(feature = "sql")]
mod follow;
#[cfg(feature = "http")]
mod http;
mod identity;
#[cfg(feature = "mysql")]
mod mysql;
mod options;
mod password;
#[cfg(feature = "postgres")]
mod postgres;
mod redact;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "remote-sql")]
mod remote;
#[doc(hidden)]
pub mod schema;
mod scheme;
#[cfg(feature = "remote-sql")]
mod socket;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod table_name;
#[cfg(any(feature = "http", feature = "redis"))]
mod tls;

#[doc(hidden)]
pub use checker::Checker;
pub use connector::Connector;
pub use definition::{
    Columns, Definition, DefinitionError, Fetch, Format, Inspection, Render, Rule, Warning,
};
pub use options::{FollowOptions, OriginOptions, Password};
#[doc(hidden)]
pub use password::{key_passwords_in, passwords_in, without_password};

const MAX_VALUE_LEN: usize = 16 << 20;
const TOO_LARGE: &str = "the value is larger than 16 MiB";
