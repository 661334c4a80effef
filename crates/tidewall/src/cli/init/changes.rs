//! Whether the database's changes can be followed, and what would let them be.

use tidewall_connect::Connector;
use tidewall_connect::schema::Setup;

use super::refusal::{explain, one_line};
use super::source::Source;

pub(super) enum Changes {
    Followed,
    /// One script mends all that is known to be missing. `problem` is the first such thing.
    NeedSetup {
        problem: String,
        script: Vec<String>,
    },
    /// The problems that block following, each with its remedy.
    Blocked(Vec<String>),
    NotLogged,
}

/// Also has each source ignore its table, if that one's changes are never logged.
pub(super) async fn try_following(follower: &Connector, sources: &mut [Source]) -> Changes {
    let mut checker = follower.checker(None);
    let tables: Vec<_> = sources.iter().map(|source| source.table.as_str()).collect();
    let setup = checker.setup(&tables).await.unwrap_or_default();
    for source in sources.iter_mut().filter(|source| setup.unlogged.contains(&source.table)) {
        source.definition.ignore_changes.push(source.table.clone());
        source.notes.push("Its changes are never in the log, so only `ttl` or a DEL renews a row.".into());
    }

    let mut blockers = Vec::new();
    for source in sources.iter() {
        let Err(error) = checker.inspect(&source.definition).await else { continue };
        if !setup.statements.is_empty() || setup.by_hand.is_some() {
            return Changes::NeedSetup { problem: one_line(&error.problem), script: script(setup) };
        }
        let blocker = explain(error);
        // It is the server's, so each further source would only connect to hear it again.
        if blockers.contains(&blocker) {
            break;
        }
        blockers.push(blocker);
    }
    if blockers.is_empty() { Changes::Followed } else { Changes::Blocked(blockers) }
}

fn script(Setup { statements, database, by_hand, .. }: Setup) -> Vec<String> {
    let place = database.map(|name| format!(", in the database {name}")).unwrap_or_default();
    let mut lines = vec![format!("-- As an administrator{place}:")];
    lines.extend(statements);
    lines.extend(by_hand.map(|step| format!("-- By hand: {step}.")));
    lines.iter().map(|line| one_line(line)).collect()
}
