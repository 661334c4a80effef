//! Watching a server for trouble, and saying what to do about it.
//!
//! Once a second the [`Watch`] adds a point to the history. The rules are pure functions of that history,
//! and the ledger turns the symptoms that they give into findings that begin, last and end.

mod draw;
mod expiries;
mod history;
mod hot_keys;
mod ledger;
mod memory;
pub mod picture;
mod prefixes;
mod rules;
mod sources;
mod watch;
mod words;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::Route;
use tidewall_store::Key;

use self::history::{Past, Present};
use self::hot_keys::Sampler;
use self::ledger::Ledger;
use self::picture::{Finding, Picture};
use self::watch::Watch;
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::state::server::Server;
use crate::table::Handler::Plain;
use crate::table::{ADMIN, Command, row};

const PERIOD: Duration = Duration::from_secs(1);

pub(crate) const COMMANDS: &[Command] =
    &[row("tw.doctor", 1, ADMIN, Plain(report), "Says what is wrong and what to do about it, as JSON.")];

#[derive(Default)]
pub struct Doctor {
    sampler: Sampler,
    /// Never held while waiting for a shard, since a transaction that owns the store may ask for it.
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    past: Past,
    present: Present,
    ledger: Ledger,
}

impl Doctor {
    pub fn picture(&self) -> Picture {
        let record = self.record.lock();
        draw::picture(&record.past, &record.present, record.ledger.findings())
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.record.lock().ledger.findings()
    }

    /// Sees the keys of each batch of requests.
    #[inline(always)]
    pub(crate) fn sample(&self, keys: &[Key], routes: &[Option<&Route>]) {
        self.sampler.see(keys, routes);
    }
}

/// Takes its first look before it returns, so that what a snapshot brought is where the history begins.
pub fn keep_watch(server: Arc<Server>) -> impl Future<Output = ()> {
    let mut watch = Watch::default();
    examine(&server, &mut watch);
    async move {
        loop {
            tokio::time::sleep(PERIOD).await;
            server.shield.store().released().await;
            examine(&server, &mut watch);
        }
    }
}

fn examine(server: &Server, watch: &mut Watch) {
    let (point, present) = watch.look(server);
    let now = point.at;
    let mut record = server.doctor.record.lock();
    record.past.push(point);
    let symptoms = rules::apply(&record.past.recent, &present);
    record.present = present;
    let news = record.ledger.update(now, symptoms);
    drop(record);
    news.iter().for_each(log);
}

fn log(finding: &Finding) {
    let Finding { kind, message, remedy, .. } = finding;
    if finding.active {
        let evidence = finding.evidence.join(" ");
        let config = finding.config.as_deref();
        tracing::warn!(kind, evidence, remedy, config, "{message}");
    } else {
        tracing::info!(kind, "ended: {message}");
    }
}

fn report(call: &mut Call) -> Done {
    let report =
        serde_json::json!({ "now": call.server.shield.now(), "findings": call.server.doctor.findings() });
    call.out.bulk(report.to_string());
    Ok(())
}
