//! How the server that answers loads stands to the one whose binlog is followed.

use super::channel::Channel;
use super::visit::Visit;
use crate::DefinitionError;
use crate::follow::{Layout, Relation, Server};
use crate::mysql::plan::text;
use crate::mysql::profile::Replication;
use crate::sql::Fault;

pub(super) async fn layout(loads: &Visit, log: &Visit) -> Result<Layout, Fault> {
    if let (Some(own), Some(theirs)) = (&loads.account.schema, &log.account.schema)
        && !own.eq_ignore_ascii_case(theirs)
    {
        let problem = format!("it names the database `{theirs}`, and url `{own}`");
        return Err(DefinitionError::new("changes-url", problem, "name the same in both").into());
    }
    let log_is_primary = !log.replication.is_replica();
    let layout = |relation, has_primary| Ok(Layout { relation, has_primary });
    if let Replication::Denied { is_replica: true } = log.replication {
        return layout(Relation::Unknown(denied("follow-changes", log)), false);
    }
    if loads.instance() == log.instance() {
        return layout(Relation::OneServer, log_is_primary);
    }
    if is_replica_of(loads, log).await? {
        // Of two servers that are each other's replicas, one is usually kept read-only.
        let is_active_half = loads.profile.is_read_only()
            && log.known_channels().len() == 1
            && Channel::find(log.known_channels(), &loads.profile).is_some();
        return layout(Relation::LoadsFromReplica, log_is_primary || is_active_half);
    }
    if is_replica_of(log, loads).await? {
        return layout(Relation::LogFromReplica, !loads.replication.is_replica());
    }
    let may_be_related =
        loads.replication.is_replica() || loads.profile.is_read_only() || loads.profile.is_clustered();
    let unknown = match &loads.replication {
        _ if !may_be_related => {
            let problem = "it leads neither to the server behind url nor to its primary or replica";
            return Err(DefinitionError::new(
                "changes-url",
                problem,
                "point it at the server that is written to",
            )
            .into());
        }
        Replication::Denied { .. } => denied("url", loads),
        Replication::Channels(_) => DefinitionError::new(
            "changes-url",
            "the server behind url does not replicate straight from this one, so its position cannot be read",
            "point it at that server's primary; if both have the same data, set settle above url's lag",
        ),
    };
    layout(Relation::Unknown(unknown), log_is_primary)
}

async fn is_replica_of(replica: &Visit, source: &Visit) -> Result<bool, Fault> {
    let Some(channel) = Channel::find(replica.known_channels(), &source.profile) else { return Ok(false) };
    if !source.profile.is_mariadb() {
        return Ok(true);
    }
    // MariaDB names a source only by its id, which many share. The replica was asked first, so it cannot be ahead.
    let end = source.log_end().await?;
    let is_in_log = channel.received().is_some_and(|received| received.is_in_log_of(&end) && received <= end);
    Ok(is_in_log && (!channel.is_connected() || may_serve(source, replica).await?))
}

/// Whether the replica may be among those that are connected to a server of MariaDB.
async fn may_serve(source: &Visit, replica: &Visit) -> Result<bool, Fault> {
    match source.ask("SHOW SLAVE HOSTS").await {
        Ok(hosts) => Ok(hosts
            .iter()
            .any(|host| text(host, "Server_id").as_deref() == Some(replica.profile.get("server_id")))),
        // That list takes a privilege, and its length does not.
        Err(Fault::Definition(_)) => {
            let any = "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_connected' AND Value <> '0'";
            Ok(!source.ask(any).await?.is_empty())
        }
        Err(fault) => Err(fault),
    }
}

fn denied(setting: &'static str, replica: &Visit) -> DefinitionError {
    let name = &replica.account.name;
    let privilege = if replica.profile.is_mariadb() { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
    DefinitionError::new(
        setting,
        format!("the server is a replica, and {name} may not read its position"),
        format!("run: GRANT {privilege} ON *.* TO {name}; or set settle above its lag"),
    )
}
