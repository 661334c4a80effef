//! What a loader learns of the data that its address leads to.

use tidewall_testkit::MariaDb;

use crate::rig::*;

fn identity(url: &str) -> Option<u64> {
    let loader = Source::new(url, table("k:{id}", "any")).loader;
    assert_eq!(loader.origin_identity(), None);
    RUNTIME.block_on(loader.identify_origin(PATIENCE));
    loader.origin_identity()
}

#[test]
fn a_standby_has_its_primarys_identity_until_it_is_promoted() {
    let db = Db::private(Kind::Postgres);
    db.sql("CREATE ROLE visitor LOGIN PASSWORD 'p'");
    let url = db.url().replace("app@", "visitor:p@");
    let primary = identity(&url).unwrap();
    db.postgres().restart_as_standby();
    assert_eq!(identity(&url), Some(primary));
    db.sql("SELECT pg_promote()");
    let promoted = identity(&url).unwrap();
    assert_ne!(promoted, primary);

    db.sql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC");
    assert_ne!(identity(&url).unwrap(), promoted);
    assert_eq!(identity(&url), identity(&url));
}

#[test]
fn a_path_that_leads_to_another_folder_has_another_identity() {
    let dbs = [Db::shared(Kind::Sqlite), Db::shared(Kind::Sqlite)];
    let link = dbs[0].file().with_file_name("current.db");
    let identities = dbs.each_ref().map(|db| {
        db.items(1);
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(db.file(), &link).unwrap();
        identity(&format!("sqlite://{}", link.display())).unwrap()
    });
    assert_ne!(identities[0], identities[1]);
    assert_eq!(identity(&dbs[1].url()), Some(identities[1]));
}

#[test]
fn a_replica_has_its_sources_identity_only_where_gtids_name_their_server() {
    let mut flags = vec!["--log-bin=binlog"];
    if MariaDb::is_mysql() {
        flags.extend(["--gtid-mode=ON", "--enforce-gtid-consistency"]);
    }
    let source = MariaDb::start_with(&flags, None);
    let replica = source.start_replica();
    if MariaDb::is_mysql() {
        // Setting the replica up was a write of its own. The statement was renamed in 8.4.
        replica.try_sql("RESET BINARY LOGS AND GTIDS").or_else(|_| replica.try_sql("RESET MASTER")).unwrap();
    }
    source.sql("CREATE TABLE t (id INT PRIMARY KEY)");
    replica.catch_up_with(&source);
    let of = |server: &MariaDb| identity(&server.url()).unwrap();
    assert_eq!(of(&replica) == of(&source), MariaDb::is_mysql());
    replica.sql("INSERT INTO t VALUES (1)");
    assert_ne!(of(&replica), of(&source));
}
