//! Positions on one server, or on a primary and its replica, either of which may answer the loads.

use std::collections::VecDeque;
use std::time::Duration;

use mysql_async::Row;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::channel::Channel;
use super::position::Position;
use super::primary::{Answer, Primary};
use super::relation;
use super::view::{Commit, CommitId, Committed, View};
use super::visit::Visit;
use crate::DefinitionError;
use crate::follow::{Layout, LogEnd, Relation, Sample, Server, Servers};
use crate::mysql::profile::Replication;
use crate::sql::Fault;

const REPLICA_PAUSE: Duration = Duration::from_millis(1);
/// Later ends are left out, which can only make the lag seem larger.
const MAX_UNAPPLIED: usize = 4096;

pub(crate) struct MySqlServers {
    log: Visit,
    /// If that is another server.
    loads: Option<Visit>,
    layout: Layout,
    pub(super) primary: Primary,
    /// For a log that is a replica's.
    applied: Mutex<Applied>,
}

struct Applied {
    /// Ends of the primary's log that the replica has not reached.
    awaited: VecDeque<Sample<Position>>,
    as_of: Instant,
}

impl Servers for MySqlServers {
    type Server = Visit;
    type Position = Position;
    type Commit = Commit;
    type View = View;

    async fn relate(mut loads: Visit, mut log: Option<Visit>, timeout: Duration) -> Result<Self, Fault> {
        for server in [&mut loads].into_iter().chain(&mut log) {
            server.timeout = timeout;
        }
        let layout = relation::layout(&loads, log.as_ref().unwrap_or(&loads)).await?;
        let (log, loads) = match log {
            Some(log) if log.instance() == loads.instance() => (log, None),
            Some(log) => (log, Some(loads)),
            None => (loads, None),
        };
        let applied = Mutex::new(Applied { awaited: VecDeque::new(), as_of: Instant::now() });
        let primary = Primary::new(!matches!(layout.relation, Relation::LogFromReplica));
        let servers = Self { log, loads, layout, primary, applied };
        if !servers.layout.has_primary {
            lag_of(servers.first().known_channels())?;
        }
        if let Relation::LogFromReplica = servers.layout.relation {
            channel_of(servers.log.known_channels(), servers.first())?.lag().ok_or_else(stopped)?;
        }
        Ok(servers)
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn each(&self) -> impl Iterator<Item = &Visit> {
        [&self.log].into_iter().chain(&self.loads)
    }

    async fn view(&self) -> Result<View, Fault> {
        match (&self.layout.relation, &self.loads) {
            (Relation::LoadsFromReplica, Some(replica)) => {
                let rows = replica.channels().await?;
                let channel = channel_of(&rows, &self.log)?;
                Ok(View::Replica { executed: executed(&channel)?, gtids: channel.gtids() })
            }
            _ => Ok(self.view_of(self.primary.ask(self.first()).await?)),
        }
    }

    async fn log_end(&self) -> Result<LogEnd<Self>, Fault> {
        let answer = self.primary.ask(self.first()).await?;
        let mut end = LogEnd { position: answer.end.clone(), view: None, is_read_only: answer.is_read_only };
        match self.layout.relation {
            Relation::LoadsFromReplica | Relation::Unknown(_) => return Ok(end),
            Relation::OneServer => {}
            Relation::LogFromReplica => {
                self.until_applied(&answer.end).await?;
                end.position = self.log.log_end().await?;
            }
        }
        end.view = Some(self.view_of(answer));
        Ok(end)
    }

    async fn latest_commit(&self) -> Result<Commit, Fault> {
        Ok(Commit::new(self.log.log_end().await?, CommitId::Seen))
    }

    async fn sample(&self) -> Result<Sample<Position>, Fault> {
        let mut as_of = Instant::now();
        if let Relation::LogFromReplica = self.layout.relation {
            as_of = self.applied_as_of().await?;
        }
        if !self.layout.has_primary {
            let lag = self.lag_of_first().await?;
            as_of =
                as_of.checked_sub(lag).ok_or_else(|| Fault::Origin("the replica is far behind".into()))?;
        }
        Ok(Sample { position: self.log.log_end().await?, as_of })
    }
}

impl MySqlServers {
    /// A log that is a replica's is worth following only once it has caught up with its primary.
    pub async fn until_log_is_current(&self) -> Result<(), Fault> {
        if let Relation::LogFromReplica = self.layout.relation {
            self.until_applied(&self.first().log_end().await?).await?;
        }
        Ok(())
    }

    /// The server that has commits before the other.
    fn first(&self) -> &Visit {
        self.loads
            .as_ref()
            .filter(|_| matches!(self.layout.relation, Relation::LogFromReplica))
            .unwrap_or(&self.log)
    }

    fn view_of(&self, Answer { committed, settled_age, prepared, .. }: Answer) -> View {
        let committed = match (&self.layout.relation, committed) {
            (Relation::LogFromReplica, Committed::MySql { gtids, .. }) => Committed::Gtids(gtids),
            (Relation::LogFromReplica, _) => Committed::Unknown,
            (_, committed) => committed,
        };
        View::Primary { committed, settled_age, prepared }
    }

    async fn executed_by_log(&self) -> Result<Position, Fault> {
        executed(&channel_of(&self.log.channels().await?, self.first())?)
    }

    async fn until_applied(&self, end: &Position) -> Result<(), Fault> {
        let started = Instant::now();
        while self.executed_by_log().await? < *end {
            if started.elapsed() >= self.log.timeout {
                return Err(Fault::Origin("the replica behind changes-url is stopped, or far behind".into()));
            }
            sleep(REPLICA_PAUSE.max(started.elapsed() / 8)).await;
        }
        Ok(())
    }

    async fn applied_as_of(&self) -> Result<Instant, Fault> {
        let as_of = Instant::now();
        let position = self.first().log_end().await?;
        let executed = self.executed_by_log().await?;
        let applied = &mut *self.applied.lock();
        applied.awaited.pop_back_if(|last| last.position == position);
        if applied.awaited.len() < MAX_UNAPPLIED {
            applied.awaited.push_back(Sample { position, as_of });
        }
        while let Some(sample) = applied.awaited.pop_front_if(|sample| sample.position <= executed) {
            applied.as_of = sample.as_of;
        }
        Ok(applied.as_of)
    }

    /// How far the first server is behind a primary that cannot be asked.
    async fn lag_of_first(&self) -> Result<Duration, Fault> {
        let first = self.first();
        if let Replication::Channels(_) = first.replication {
            return lag_of(&first.channels().await?);
        }
        let running =
            first.ask("SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value <> '0'").await?;
        if running.is_empty() { Err(stopped()) } else { Ok(Duration::ZERO) }
    }
}

fn channel_of<'a>(rows: &'a [Row], source: &Visit) -> Result<Channel<'a>, Fault> {
    Channel::find(rows, &source.profile)
        .ok_or_else(|| Fault::Origin("the replica has left its primary".into()))
}

fn executed(channel: &Channel) -> Result<Position, Fault> {
    channel.executed().ok_or_else(|| Fault::Origin("the replica's status has no position".into()))
}

fn lag_of(channels: &[Row]) -> Result<Duration, Fault> {
    let worst = channels.iter().try_fold(Duration::ZERO, |worst, row| Some(worst.max(Channel(row).lag()?)));
    worst.ok_or_else(stopped)
}

fn stopped() -> Fault {
    let remedy = "start its replication, or point changes-url at the primary; if it has become the primary, run: \
                  RESET REPLICA ALL";
    DefinitionError::new("follow-changes", "the server is a replica that has stopped", remedy).into()
}
