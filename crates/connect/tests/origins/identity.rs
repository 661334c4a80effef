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
fn an_identity_needs_no_privilege_and_lasts_while_its_server_runs() {
    let db = Db::private(Kind::Postgres);
    db.sql("CREATE ROLE visitor LOGIN PASSWORD 'p'");
    let url = db.url().replace("app@", "visitor:p@");
    let first = identity(&url).unwrap();
    assert_eq!(identity(&url), Some(first));
    db.postgres().restart_as_standby();
    assert_ne!(identity(&url).unwrap(), first);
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
fn a_mysql_that_starts_from_the_same_files_has_another_identity() {
    let server = MariaDb::start();
    let first = identity(&server.url()).unwrap();
    for _ in 0..8 {
        std::thread::sleep(std::time::Duration::from_millis(150));
        assert_eq!(identity(&server.url()), Some(first));
    }
    server.stop();
    server.start_again();
    assert_ne!(identity(&server.url()).unwrap(), first);
}
