//! `tidewall init`: a first configuration, from a database's schema. It changes nothing in the database.

mod address;
mod changes;
mod choice;
mod file;
mod key;
mod names;
mod offer;
mod refusal;
mod report;
mod secrets;
mod source;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use tidewall_connect::{Connector, FollowOptions};

use self::address::Address;
use self::changes::{Changes, try_following};
use self::names::Names;
use self::refusal::{Refusal, explain, one_line};
use self::source::Source;
use super::{DEFAULT_FILE, Fallible};
use crate::config;

const PERCENT_HINT: &str = "\nin a URL, `%` begins an escape; to have the password taken literally, export it \
                            as NAME and write '${NAME}' in its place";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// mysql://USER:PASSWORD@HOST/DATABASE (also for MariaDB), postgres://..., or sqlite:PATH
    url: String,
    /// A table to serve, as NAME or SCHEMA.NAME; give it once for each. Without it or --all, you pick from a list
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// Serve every table that has a key, and skip the others
    #[arg(long, conflicts_with = "tables")]
    all: bool,
    /// With --all, tables to leave out: names or globs such as 'audit_*', separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "all", conflicts_with = "tables")]
    exclude: Vec<String>,
}

/// All that the file will say.
struct Draft {
    address: Address,
    sources: Vec<Source>,
    /// Each table that `--all` could not serve, with the reason.
    skipped: Vec<String>,
    changes: Changes,
}

pub(super) fn run(arguments: Arguments) -> Fallible<()> {
    let path = Path::new(DEFAULT_FILE);
    if path.symlink_metadata().is_ok() {
        return Err(
            format!("{DEFAULT_FILE} exists already; move it away, or run this in another folder").into()
        );
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let draft = runtime.block_on(async {
        tokio::select! {
            // Ctrl-C is caught from the start, so that the prompt can put the terminal back.
            biased;
            _ = tokio::signal::ctrl_c() => Err(choice::INTERRUPTED.into()),
            draft = draft(arguments) => draft,
        }
    })?;
    // The password's variable need not be set yet.
    let plain_url = format!("url = {}\n", file::string(&draft.address.options.url));
    config::parse(&file::text(&draft, &plain_url), None, &[])?;
    let text = file::text(&draft, &draft.address.settings);
    create(path, &text).map_err(|error| format!("cannot write {DEFAULT_FILE}: {error}"))?;
    Ok(report::print(&draft)?)
}

async fn draft(Arguments { url, tables, all, exclude }: Arguments) -> Fallible<Draft> {
    let address = Address::parse(&url)?;
    let mut options = address.options.clone();
    // However many tables there are, the database runs one statement at a time.
    options.max_connections = 1;
    let connector =
        Connector::new(options.clone()).map_err(|error| format!("the URL: {}", explain(error)))?;
    let hint = if address.has_percent_sign { PERCENT_HINT } else { "" };
    let listed =
        connector.tables().await.map_err(|error| format!("{connector}: {}{hint}", explain(error)))?;
    let tables = if all { choice::all_except(&listed, &exclude)? } else { choice::choose(&listed, &tables)? };

    let mut names = Names::default();
    let mut sources = Vec::new();
    let mut skipped = Vec::new();
    for table in tables {
        match Source::read(&connector, &table, &mut names).await {
            Ok(source) => sources.push(source),
            Err(Refusal::Unfit(reason)) => {
                skipped
                    .push(one_line(&format!("table {table:?}: {}", choice::hint(reason, &table, &listed))));
            }
            Err(Refusal::Unreachable(reason)) => {
                return Err(unwritten(&format!("table {table:?}: {reason}")).into());
            }
        }
    }
    if sources.is_empty() || !all && !skipped.is_empty() {
        return Err(unwritten(&skipped.join("\n")).into());
    }

    options.follow = Some(FollowOptions::default());
    let follower = Connector::new(options).ok();
    let changes = match &follower {
        Some(follower) => try_following(follower, &mut sources).await,
        None => Changes::NotLogged,
    };
    let as_served = follower.filter(|_| matches!(changes, Changes::Followed)).unwrap_or(connector);
    offer::add_to(&mut sources, &as_served, &mut names).await.map_err(|reason| unwritten(&reason))?;
    Ok(Draft { address, sources, skipped, changes })
}

fn unwritten(reason: &str) -> String {
    format!("{reason}\nnothing was written")
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    // A partly written file would make the next run refuse to start.
    let written = File::create_new(path)?.write_all(text.as_bytes());
    if written.is_err() {
        let _ = fs::remove_file(path);
    }
    written
}
