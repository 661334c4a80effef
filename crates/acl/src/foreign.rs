//! The names of commands that Tidewall lacks and a rule may still name, since a node forwards them if its shared Redis
//! has them. Rules are read before that can be asked.

/// The data commands of Redis 8.8 that have no dot.
const LATER: &str = "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset \
    arnext arop arring arscan arseek arset vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange \
    vrem vsetattr vsim xackdel xcfgset xdelex xidmprecord xnack";
/// A name with one of these is Tidewall's, or else mistyped.
const OWN_PREFIXES: [&str; 2] = ["bf", "tw"];

/// Takes a name in lower case, which may be a subcommand's. A module's commands have a dot, as in `json.get`.
pub(crate) fn is_foreign(name: &str) -> bool {
    let command = name.split('|').next().unwrap_or_default();
    match command.split_once('.') {
        Some((prefix, rest)) => !prefix.is_empty() && !rest.is_empty() && !OWN_PREFIXES.contains(&prefix),
        None => LATER.split(' ').any(|later| later == name),
    }
}
