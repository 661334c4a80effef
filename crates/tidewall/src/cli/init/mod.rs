//! `tidewall init`: a first configuration, from a database's schema. It changes nothing in the database.

mod address;
mod choice;
mod file;
mod key;
mod report;
mod secrets;
mod source;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use tidewall_connect::{Connector, DefinitionError, FollowOptions};

use self::address::Address;
use self::source::Source;
use super::{DEFAULT_FILE, Fallible};
use crate::config;

const PERCENT_HINT: &str = "\nin a URL, `%` begins an escape; to have the password taken literally, export it \
                            as NAME and write '${NAME}' in its place";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// mysql://USER:PASSWORD@HOST/DATABASE (also for MariaDB), postgres://..., or sqlite:PATH
    url: String,
    /// A table to serve, as NAME or SCHEMA.NAME; give it once for each. Without it, you pick from a list
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
}

/// All that the file will say.
struct Draft {
    address: Address,
    sources: Vec<Source>,
    changes: Changes,
}

enum Changes {
    Followed,
    /// The problems that block following, each with its remedy.
    Blocked(Vec<String>),
    NotLogged,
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

async fn draft(Arguments { url, tables }: Arguments) -> Fallible<Draft> {
    let address = Address::parse(&url)?;
    let mut options = address.options.clone();
    let connector =
        Connector::new(options.clone()).map_err(|error| format!("the URL: {}", one_line(error)))?;
    let hint = if address.has_percent_sign { PERCENT_HINT } else { "" };
    let listed =
        connector.tables().await.map_err(|error| format!("{connector}: {}{hint}", one_line(error)))?;

    let mut sources = Vec::new();
    let mut refusals = Vec::new();
    for table in choice::choose(&listed, &tables)? {
        match Source::read(&connector, &table, &sources).await {
            Ok(source) => sources.push(source),
            Err(reason) => {
                refusals.push(format!("table {table:?}: {}", choice::hint(reason, &table, &listed)))
            }
        }
    }
    if !refusals.is_empty() {
        return Err(format!("{}\nnothing was written", refusals.join("\n")).into());
    }

    options.follow = Some(FollowOptions::default());
    let changes = match Connector::new(options) {
        Ok(follower) => try_following(&follower, &sources).await,
        Err(_) => Changes::NotLogged,
    };
    Ok(Draft { address, sources, changes })
}

async fn try_following(follower: &Connector, sources: &[Source]) -> Changes {
    let mut checker = follower.checker(None);
    let mut blockers = Vec::new();
    for source in sources {
        if let Err(error) = checker.inspect(&source.definition).await {
            let blocker = one_line(error);
            if !blockers.contains(&blocker) {
                blockers.push(blocker);
            }
        }
    }
    if blockers.is_empty() { Changes::Followed } else { Changes::Blocked(blockers) }
}

/// On one line, whatever a name or a database's message holds.
fn one_line(DefinitionError { problem, remedy, .. }: DefinitionError) -> String {
    format!("{problem}; {remedy}").replace(char::is_control, " ")
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    // A partly written file would make the next run refuse to start.
    let written = File::create_new(path)?.write_all(text.as_bytes());
    if written.is_err() {
        let _ = fs::remove_file(path);
    }
    written
}
