//! Which panics end a server. Each case runs in a child process, since the policy is the whole process's.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use tidewall_store::{Store, StoreOptions, panics};

const CHILD: &str = "TIDEWALL_PANICS_CHILD";
const SIGABRT: i32 = 6;

/// Runs the calling test again in a child, where `case` runs under the server's policy.
fn in_server(test: &str, case: impl Future<Output = ()>) -> ExitStatus {
    if std::env::var_os(CHILD).is_some() {
        panics::make_fatal();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(case);
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", test]).env(CHILD, "1").current_dir(folder.path()).output().unwrap().status
}

#[test]
fn a_contained_panic_fails_its_own_work() {
    let status = in_server("a_contained_panic_fails_its_own_work", async {
        assert!(panics::contain(async { panic!("a defect") }).await.is_err());
    });
    assert!(status.success());
}

#[test]
fn a_panic_in_any_other_task_ends_the_process() {
    let status = in_server("a_panic_in_any_other_task_ends_the_process", async {
        let _ = panics::contain(async {}).await;
        let _ = tokio::spawn(async { panic!("a defect") }).await;
    });
    assert_eq!(status.signal(), Some(SIGABRT));
}

#[test]
fn a_panic_under_a_lock_ends_the_process_even_if_contained() {
    let status = in_server("a_panic_under_a_lock_ends_the_process_even_if_contained", async {
        let store = Store::new(&StoreOptions::default());
        let work = async {
            let _locked = store.lock_all(0);
            panic!("a defect")
        };
        let _ = panics::contain(work).await;
    });
    assert_eq!(status.signal(), Some(SIGABRT));
}

#[test]
fn so_does_one_between_the_commands_of_a_transaction() {
    let status = in_server("so_does_one_between_the_commands_of_a_transaction", async {
        let store = Store::new(&StoreOptions::default());
        let work = async {
            let _owner = store.exclusively();
            panic!("a defect")
        };
        let _ = panics::contain(work).await;
    });
    assert_eq!(status.signal(), Some(SIGABRT));
}
