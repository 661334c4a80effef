//! One write to a full cache. Every key must then be right, and none may be gone that the write could not bear on.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::Report;
use super::deployment::Deployment;
use super::reach::Change;

pub(super) fn run(deployment: &mut Deployment, random: &mut Rng, report: &mut Report) {
    let held = resident(deployment);
    let losses = deployment.stream_losses();
    let before = deployment.schema.contents(&mut deployment.session);
    let written = random.usize(..deployment.schema.tables.len());
    let mut writes = (0..).map(|_| deployment.schema.write(written, random));
    let write =
        writes.find(|write| deployment.session.try_sql(write).is_ok()).expect("there is no end to them");
    deployment.sync();
    let kept = resident(deployment);
    let after = deployment.schema.contents(&mut deployment.session);
    // A starved machine can silence the stream, and then every key is rightly distrusted.
    let is_spoiled = deployment.stream_losses() != losses;

    let change = Change { schema: &deployment.schema, written, before: &before, after: &after };
    let mut reached = Vec::new();
    for (position, source) in deployment.sources.iter().enumerate() {
        let lost = held[position].difference(&kept[position]).map(|&key| source.keys[key].number);
        let lost: BTreeSet<_> = lost.collect();
        let reach = change.reach(&source.readings);
        if !lost.is_empty()
            || source.readings.iter().any(|reading| before[reading.table] != after[reading.table])
        {
            reached.push(position);
        }
        let Some(reach) = reach.filter(|_| !is_spoiled) else { continue };
        report.held += held[position].len() as u64;
        report.lost += held[position].difference(&kept[position]).count() as u64;
        let needless: Vec<_> = lost.difference(&reach).collect();
        if needless.len() > usize::from(source.has_groups) {
            let name = &source.name;
            report
                .violations
                .push(format!("{write} cost {name} the keys {needless:?}: {}", source.describe()));
        }
    }
    for position in reached {
        deployment.compare_source(position, &write, report);
    }
}

/// For each source, the positions of the keys that have a value in memory.
fn resident(deployment: &mut Deployment) -> Vec<BTreeSet<usize>> {
    let each = deployment.sources.iter().map(|source| {
        let replies = deployment.client.pipeline(source.keys.iter().map(|key| ["EXISTS", &key.name]));
        (0..replies.len()).filter(|&key| replies[key].int() == 1).collect()
    });
    each.collect()
}
