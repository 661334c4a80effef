//! A running server codes its sources' values by itself.

use tidewall_testkit::{Reply, eventually};

use crate::rig::{Talk, builder};

const ROWS: usize = 4000;

#[test]
fn rows_shrink_in_the_background_and_their_dictionary_goes_with_them() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    let table = format!(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, shipping_address TEXT, payment_method TEXT, note TEXT);
         WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {ROWS})
         INSERT INTO orders SELECT id, (id * 7919 % 1000) || ' Harbour Road, Northern Industrial Estate, Portsmouth',
             'credit card, paid in three instalments',
             'Leave the parcel with a neighbour if nobody is in, and ring twice, since the bell is quiet. Thank you!'
         FROM ids"
    );
    rusqlite::Connection::open(&file).unwrap().execute_batch(&table).unwrap();
    let config = format!(
        "[origins.db]\nurl = 'sqlite://{}'\ntimeout = '25s'\n\
         [sources.order]\nkey = 'order:{{id:int}}'\norigin = 'db'\ntable = 'orders'\ncolumns = '*'",
        file.display()
    );
    let node = builder().config(config).flags(["--threads", "1"]).start();
    let mut client = node.client();
    let reads = || (1..=ROWS).map(|id| ["GET".to_owned(), format!("order:{id}")]);
    let rows = client.pipeline(reads());
    let json_bytes: usize = rows.iter().map(|row| row.text().len()).sum();
    eventually("the rows are coded", || (client.figure("mem_sources") as usize) < json_bytes / 2);
    assert!(client.figure("mem_dictionaries") > 0);
    assert!(client.pipeline(reads()) == rows);

    assert_eq!(client.call(["TW.INVALIDATE", "order"]), Reply::ok());
    eventually("the dictionary is freed", || client.figure("mem_dictionaries") == 0);
}
