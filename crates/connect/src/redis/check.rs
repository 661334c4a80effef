//! Whether a deployment would work as the shared tier, and at what risk.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, InfoDict};
use tidewall_shield::{Invalidation, Owner, Record, SharedTier, TierError};

use super::{RedisTier, room};
use crate::{DefinitionError, Warning};

const SECOND: Duration = Duration::from_secs(1);

impl RedisTier {
    /// Connects, does what a node does on a key of its own, and reports what is risky but would work.
    pub async fn check(&self) -> Result<Vec<Warning>, DefinitionError> {
        let unreachable =
            |cause| DefinitionError::new("url", cause, "check the URL, and that the servers are up");
        let link = self.link().await.map_err(unreachable)?;
        if let Some(cause) = link.outage() {
            return Err(unreachable(std::io::Error::other(cause)));
        }

        let mut risks = Vec::new();
        for primary in link.primaries() {
            let cannot_measure = |remedy| {
                let problem =
                    "it does not say how much memory it has left, so nodes would store no values there";
                DefinitionError::new("url", primary.error(problem), remedy)
            };
            let info = link.ask(&primary, redis::cmd("INFO")).await;
            let info = info.map_err(|_| cannot_measure("allow INFO, as the ACL rule +info does"))?;
            let info: String = redis::from_redis_value(info).unwrap_or_default();
            room::free_bytes(&InfoDict::new(&info)).ok_or_else(|| cannot_measure("set its maxmemory"))?;
            let info: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
            if info.get("cluster_enabled") == Some(&"1") && !self.deployment.is_cluster() {
                let problem = primary.error("it is part of a cluster");
                return Err(DefinitionError::new("url", problem, "start the URL with redis+cluster://"));
            }
            risks.extend(self.risks(&info));
        }
        risks.sort_unstable();
        risks.dedup();

        let forbidden = |cause| {
            let rules = format!("~{0}* &{0}* +@all -@dangerous +info", self.prefix());
            DefinitionError::new(
                "url",
                cause,
                format!("allow scripts and channels, as the ACL rules {rules} do"),
            )
        };
        self.try_operations().await.map_err(forbidden)?;
        // On a channel of its own, so as not to disturb a fleet that is running.
        let published = link.ask(&link.home, Cmd::publish(self.names.of("check"), "")).await;
        published.map_err(TierError::new).map_err(forbidden)?;
        Ok(risks.into_iter().map(|risk| Warning::new("url", risk)).collect())
    }

    async fn try_operations(&self) -> Result<(), TierError> {
        let owner = Owner::random();
        let key = Bytes::from(format!("check:{owner}"));
        self.subscribe().await?;
        self.lock(std::slice::from_ref(&key), 0, owner, SECOND).await?;
        self.release(&[(key.clone(), Some(Record { bytes: Bytes::new(), ttl: SECOND }))], 0, owner).await?;
        self.invalidate(&[Invalidation::new(key, Duration::ZERO, None)]).await
    }

    fn risks(&self, info: &HashMap<&str, &str>) -> impl Iterator<Item = &'static str> + use<> {
        let is = |field, value| info.get(field) == Some(&value);
        let has_no_limit = is("maxmemory", "0");
        let has_sentinels = self.deployment.has_sentinels();
        let is_redundant = has_sentinels || self.deployment.is_cluster();
        [
            (
                has_no_limit,
                "the server has no maxmemory, so shared entries can take most of its machine's memory; set one",
            ),
            (
                !has_no_limit && is("maxmemory_policy", "volatile-ttl"),
                "the server evicts by volatile-ttl, which takes locks first; set its maxmemory-policy to noeviction",
            ),
            (
                is_redundant && is("connected_slaves", "0"),
                "a primary has no replica, so nothing can take over from it; add one",
            ),
            (
                is_redundant && self.deployment.url.hosts.len() == 1,
                "it lists one host, and a node that starts while that one is down finds no other; list several",
            ),
            (
                has_sentinels && !info.contains_key("min_slaves_good_slaves"),
                "a primary that is cut off goes on serving the nodes on its side, which then miss invalidations; \
                 with two replicas or more, set min-replicas-to-write 1",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, risk)| applies.then_some(risk))
    }
}
