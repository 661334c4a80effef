//! A Redis Cluster of three primaries.

use crate::{Redis, Reply, eventually, free_port};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

/// It fails over only when told to, so that a busy machine causes no failover of its own.
pub struct Cluster {
    /// The first primaries, and then their replicas in the same order.
    servers: Vec<Redis>,
}

impl Cluster {
    /// Takes about two seconds, which a new primary waits before it serves.
    pub fn start() -> Self {
        Self::launch(PRIMARIES, Redis::start_with)
    }

    /// For commands that the system's Redis may lack.
    pub fn start_recent() -> Self {
        Self::launch(PRIMARIES, Redis::start_recent)
    }

    /// With a replica for each primary.
    pub fn start_with_replicas() -> Self {
        Self::launch(2 * PRIMARIES, Redis::start_with)
    }

    fn launch(count: usize, start_with: fn(&[&str]) -> Redis) -> Self {
        let buses: Vec<_> = (0..count).map(|_| free_port()).collect();
        let start = |bus| {
            let flags = format!(
                "--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout 5000 \
                 --cluster-replica-no-failover yes --cluster-allow-replica-migration no --repl-ping-replica-period 1"
            );
            start_with(&flags.split(' ').collect::<Vec<_>>())
        };
        let servers: Vec<_> = buses.iter().map(start).collect();
        for (index, server) in servers.iter().enumerate() {
            server.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < PRIMARIES {
                let first = index * SLOTS / PRIMARIES;
                let next = (index + 1) * SLOTS / PRIMARIES;
                server.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1));
            }
            for (earlier, bus) in servers[..index].iter().zip(&buses) {
                server.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", earlier.port()));
            }
        }
        for (primary, replica) in servers.iter().zip(&servers[PRIMARIES..]) {
            let command = ["CLUSTER", "REPLICATE", &id_of(primary)];
            eventually("the replica knows its primary", || replica.client().call(command) == Reply::ok());
        }
        for replica in &servers[PRIMARIES..] {
            replica.wait_until_replicating();
        }
        let cluster = Self { servers };
        cluster.wait_until_agreed();
        cluster
    }

    /// It names one node, from which a client must find the rest.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.servers[0].port())
    }

    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    pub fn primaries(&self) -> Vec<&Redis> {
        self.servers.iter().filter(|server| server.is_primary()).collect()
    }

    pub fn slot_of(&self, key: impl AsRef<[u8]>) -> u16 {
        self.any().client().call([b"CLUSTER", b"KEYSLOT", key.as_ref()]).int() as u16
    }

    pub fn owner_of(&self, slot: u16) -> &Redis {
        let ranges = map_of(self.any());
        let range = ranges.iter().find(|[first, last, _]| (first..=last).contains(&&slot));
        let [.., port] = range.expect("every slot is served");
        self.servers.iter().find(|server| server.port() == *port).expect("its owner is a member")
    }

    /// The other server of the same shard.
    pub fn partner_of(&self, server: &Redis) -> &Redis {
        assert!(self.servers.len() > PRIMARIES, "the cluster has no replicas");
        let index = self.servers.iter().position(|member| member.port() == server.port()).expect("a member");
        &self.servers[(index + PRIMARIES) % self.servers.len()]
    }

    /// Promotes the replica of a primary, dead or alive, without waiting for writes that it lacks.
    pub fn fail_over(&self, primary: &Redis) {
        self.partner_of(primary).run("CLUSTER FAILOVER TAKEOVER");
        self.wait_until_agreed();
    }

    /// Marks a slot as moving to another primary. Keys that its owner lacks are redirected with ASK.
    pub fn begin_migration(&self, slot: u16) -> Migration<'_> {
        let from = self.owner_of(slot);
        let to = self.primaries().into_iter().find(|other| other.port() != from.port()).expect("another");
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id_of(from)));
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id_of(to)));
        Migration { cluster: self, slot, from, to }
    }

    fn any(&self) -> &Redis {
        self.servers.iter().find(|server| server.is_running()).expect("a server is running")
    }

    fn wait_until_agreed(&self) {
        eventually("the cluster's nodes agree", || {
            let map = map_of(self.any());
            self.servers.iter().filter(|server| server.is_running()).all(|server| {
                server.run("CLUSTER INFO").text().contains("cluster_state:ok") && map_of(server) == map
            })
        });
    }
}

/// A slot on its way to another primary.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: &'a Redis,
    to: &'a Redis,
}

impl Migration<'_> {
    /// Moves up to `count` keys, and tells how many there were.
    pub fn move_keys(&self, count: usize) -> usize {
        let keys = self.from.run(&format!("CLUSTER GETKEYSINSLOT {} {count}", self.slot));
        let port = self.to.port().to_string();
        for key in keys.items() {
            let Reply::Bulk(key) = key else { panic!("not a key: {key:?}") };
            let command: [&[u8]; 7] =
                [b"MIGRATE", b"127.0.0.1", port.as_bytes(), key, b"0", b"10000", b"REPLACE"];
            let reply = self.from.client().call(command);
            assert!(reply.error_code().is_none(), "{reply:?}");
        }
        keys.items().len()
    }

    /// Moves the remaining keys, and hands the slot over.
    pub fn finish(self) {
        while self.move_keys(100) > 0 {}
        let command = format!("CLUSTER SETSLOT {} NODE {}", self.slot, id_of(self.to));
        for server in [self.to, self.from].into_iter().chain(self.cluster.primaries()) {
            server.run(&command);
        }
        self.cluster.wait_until_agreed();
    }
}

fn id_of(server: &Redis) -> String {
    server.run("CLUSTER MYID").text().into()
}

/// The first slot, the last slot and the primary's port of each range.
fn map_of(server: &Redis) -> Vec<[u16; 3]> {
    let read = |row: &[Reply]| [&row[0], &row[1], &row[2].items()[1]].map(|number| number.int() as u16);
    server.run("CLUSTER SLOTS").items().iter().map(|row| read(row.items())).collect()
}
