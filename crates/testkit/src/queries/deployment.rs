//! One schema with its sources, and the server that follows it.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;

use super::schema::{Schema, pick};
use super::source::Source;
use super::{Plan, Report, Rule};
use crate::{Client, Database, Node, Reply, Rows, Session};

pub(super) struct Deployment {
    pub schema: Schema,
    pub sources: Vec<Source>,
    pub node: Node,
    pub url: String,
    pub session: Session,
    pub client: Client,
    /// For each source, the rule that it is made to ignore.
    pub removed: Vec<Option<Rule>>,
}

impl Deployment {
    pub fn set_up(plan: &Plan, schema: Schema, database: &Database, binary: &Path, random: &mut Rng) -> Self {
        let url = database.url();
        let mut session = Session::connect(&url).expect("the database is up");
        let name = |number| format!("q{number}");
        let sources: Vec<_> =
            (0..plan.queries).map(|number| Source::generate(&schema, name(number), random)).collect();
        for statement in
            schema.statements(random).iter().chain(sources.iter().flat_map(|source| &source.views))
        {
            session.try_sql(statement).unwrap_or_else(|error| panic!("{error}: {statement}"));
        }

        let mut config = format!("[origins.shop]\nurl = '{url}'\nfollow-changes = true\ntimeout = '25s'\n");
        let mut removed = Vec::new();
        for Source { name, settings, .. } in &sources {
            // Nothing expires or is audited, so a missed invalidation cannot heal by itself.
            config += &format!(
                "\n[sources.{name}]\norigin = 'shop'\nttl = '10h'\nnull-ttl = '10h'\naudit = 0\n{settings}\n"
            );
            let removal = plan.removes_rules.then(|| removal(&sources[removed.len()], random)).flatten();
            if let Some((table, _)) = removal {
                config += &format!("ignore-changes = ['{}']\n", schema.tables[table].name);
            }
            removed.push(removal.map(|(_, rule)| rule));
        }
        let node = Node::builder(binary).flags(["--threads", "2"]).config(config).start();
        Self { client: node.client(), schema, sources, node, url, session, removed }
    }

    /// Waits until the server has acted on every commit so far.
    pub fn sync(&mut self) {
        assert_eq!(self.client.call(["TW.SYNC"]), Reply::ok(), "{}", self.node.stderr());
    }

    /// Compares every key with the database, and so leaves it in memory. Call it while nothing writes.
    pub fn compare(&mut self, cause: &str, report: &mut Report) {
        (0..self.sources.len()).for_each(|source| self.compare_source(source, cause, report));
    }

    pub fn compare_source(&mut self, position: usize, cause: &str, report: &mut Report) {
        let source = &self.sources[position];
        let replies = self.client.pipeline(source.keys.iter().map(|key| ["GET", &key.name]));
        for (key, reply) in source.keys.iter().zip(replies) {
            let truth = self.session.try_sql(&key.sql).unwrap_or_else(|error| panic!("{error}: {}", key.sql));
            report.compared += 1;
            if rows_of(&reply).as_ref() == Some(&truth) {
                continue;
            }
            match self.removed[position] {
                Some(rule) => drop(report.caught.insert((self.schema.prefix.clone() + &source.name, rule))),
                None => report.violations.push(format!(
                    "after {cause}, {} gives {reply:?} but should be {truth:?}: {}",
                    key.name,
                    source.describe()
                )),
            }
            return;
        }
    }

    /// Every table in a query's plan must be one that the server follows for it.
    pub fn cross_check(&mut self, report: &mut Report) {
        let entries = self.client.call(["TW.SOURCES"]);
        for source in &self.sources {
            let is_own = |entry: &&Reply| entry.field("name") == Some(&Reply::bulk(&source.name));
            let entry = format!("{:?}", entries.items().iter().find(is_own).expect("each source is listed"));
            let plan =
                self.session.try_sql(&format!("EXPLAIN {}", source.keys[0].sql)).expect("it has a plan");
            let plan = plan.concat().join(" ");
            for table in self.schema.tables.iter().filter(|table| plan.contains(&table.name)) {
                report.planned_tables += 1;
                if !entry.contains(&table.name) {
                    let violation =
                        format!("{} is in the plan but not followed: {}", table.name, source.describe());
                    report.violations.push(violation);
                }
            }
        }
    }

    pub fn stream_losses(&mut self) -> i64 {
        self.client.source_field(&self.sources[0].name, "stream_losses").int()
    }
}

/// A table that the source reads by one kind of rule only, and that kind.
fn removal(source: &Source, random: &mut Rng) -> Option<(usize, Rule)> {
    let is_only_rule = |&(table, rule): &(usize, Rule)| {
        source.readings.iter().all(|reading| reading.table != table || reading.rule() == rule)
    };
    let each = source.readings.iter().map(|reading| (reading.table, reading.rule())).filter(is_only_rule);
    // A table source cannot ignore its own table.
    let each = each.filter(|&(table, _)| !source.is_table || table != source.readings[0].table);
    let each: Vec<_> = each.collect();
    let rules: Vec<_> = each.iter().map(|&(_, rule)| rule).collect::<BTreeSet<_>>().into_iter().collect();
    let rule = (!rules.is_empty()).then(|| pick(random, &rules))?;
    each.into_iter().find(|&(_, own)| own == rule)
}

/// The rows of a value, whose cells are numbers or nulls. `None` for an error.
fn rows_of(reply: &Reply) -> Option<Rows> {
    let json = match reply {
        Reply::Nil => return Some(Vec::new()),
        Reply::Bulk(_) => reply.text(),
        _ => return None,
    };
    let cell = |member: &str| Some(member.split_once(':')?.1.trim_matches('"').to_uppercase());
    let objects = json.split('{').skip(1);
    objects.map(|object| object.split_once('}')?.0.split(',').map(cell).collect()).collect()
}
