//! Joins and views over a lending library, whose schema has MySQL's usual habits: narrow unsigned keys, a cascade on
//! every update, a timestamp on every row, and triggers.

use crate::pages::{Pages, numbered};
use crate::rig::{Db, query, source, verdicts};

const TOUCHED: &str =
    "touched TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)";

/// 4 towns, 12 readers, 6 authors, 12 books and 24 loans. Ids above 32767 are in the keys of books.
fn library() -> Db {
    let db = Db::shared();
    db.sql(&format!(
        "CREATE TABLE town (town_id TINYINT UNSIGNED PRIMARY KEY, name VARCHAR(20), centre GEOMETRY, {TOUCHED});
         CREATE TABLE reader (reader_id SMALLINT UNSIGNED PRIMARY KEY, town_id TINYINT UNSIGNED NOT NULL,
             name VARCHAR(20), is_active BOOLEAN DEFAULT TRUE, photo BLOB, {TOUCHED},
             FOREIGN KEY (town_id) REFERENCES town (town_id) ON UPDATE CASCADE) CHARSET utf8mb3;
         CREATE TABLE author (author_id SMALLINT UNSIGNED PRIMARY KEY, name VARCHAR(20), {TOUCHED});
         CREATE TABLE book (book_id SMALLINT UNSIGNED PRIMARY KEY, title VARCHAR(20), printed YEAR,
             binding ENUM('paper', 'cloth', 'e-book'), extras SET('maps', 'index'), fee DECIMAL(4, 2), {TOUCHED},
             KEY (printed));
         CREATE TABLE credit (author_id SMALLINT UNSIGNED, book_id SMALLINT UNSIGNED, {TOUCHED},
             PRIMARY KEY (author_id, book_id),
             FOREIGN KEY (author_id) REFERENCES author (author_id) ON UPDATE CASCADE,
             FOREIGN KEY (book_id) REFERENCES book (book_id) ON UPDATE CASCADE);
         CREATE TABLE loan (loan_id INT PRIMARY KEY, reader_id SMALLINT UNSIGNED, book_id SMALLINT UNSIGNED,
             returned DATETIME, {TOUCHED},
             FOREIGN KEY (reader_id) REFERENCES reader (reader_id) ON UPDATE CASCADE,
             FOREIGN KEY (book_id) REFERENCES book (book_id) ON UPDATE CASCADE);
         CREATE TABLE fine (fine_id INT PRIMARY KEY, loan_id INT, amount DECIMAL(5, 2), {TOUCHED},
             FOREIGN KEY (loan_id) REFERENCES loan (loan_id) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE blurb (book_id SMALLINT UNSIGNED PRIMARY KEY, name TEXT, FULLTEXT (name)) ENGINE = MyISAM;
         CREATE TRIGGER listed AFTER INSERT ON book FOR EACH ROW INSERT INTO blurb VALUES (NEW.book_id, NEW.title);
         CREATE TRIGGER retitled AFTER UPDATE ON book FOR EACH ROW
             UPDATE blurb SET name = NEW.title WHERE book_id = OLD.book_id;

         CREATE TABLE n WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 24) SELECT n FROM r;
         INSERT INTO town (town_id, name, centre) SELECT 200 + n, CONCAT('t', n), POINT(n, n) FROM n WHERE n <= 4;
         INSERT INTO reader (reader_id, town_id, name) SELECT n, 201 + n % 4, CONCAT('r', n) FROM n WHERE n <= 12;
         INSERT INTO author (author_id, name) SELECT n, CONCAT('a', n) FROM n WHERE n <= 6;
         INSERT INTO book (book_id, title, printed, binding, extras, fee)
             SELECT 60000 + n, CONCAT('b', n), 2000 + n % 4, 1 + n % 3, n % 4, n FROM n WHERE n <= 12;
         INSERT INTO credit (author_id, book_id) SELECT 1 + n % 6, 60000 + n FROM n WHERE n <= 12;
         INSERT INTO loan (loan_id, reader_id, book_id) SELECT n, 1 + n % 12, 60001 + (n + n DIV 13) % 12 FROM n;
         INSERT INTO fine (fine_id, loan_id, amount) SELECT n, n, n FROM n;

         CREATE VIEW reader_list AS
             SELECT r.reader_id AS ID, CONCAT(r.name, _utf8mb3' of ', town.name) AS `full name`,
                    IF(r.is_active, _utf8mb3'active', _utf8mb3'') AS notes
             FROM reader AS r JOIN town USING (town_id);
         CREATE SQL SECURITY INVOKER VIEW author_info (id, name, titles) AS
             SELECT a.author_id, UCASE(a.name), GROUP_CONCAT(DISTINCT
                 (SELECT GROUP_CONCAT(b.title ORDER BY b.title SEPARATOR ', ')
                  FROM book b JOIN credit own ON own.book_id = b.book_id WHERE own.author_id = a.author_id)
                 SEPARATOR '; ')
             FROM author a LEFT JOIN credit c ON c.author_id = a.author_id GROUP BY a.author_id, a.name;
         CREATE VIEW open_loan AS
             SELECT loan_id, reader_id FROM loan l WHERE returned IS NULL
             AND NOT EXISTS (SELECT 1 FROM fine f WHERE f.loan_id = l.loan_id AND f.amount > 20)"
    ));
    db
}

const HISTORY: &str = "
    SELECT l.loan_id, b.title, b.binding, b.extras, b.printed, a.name AS author, f.amount, t.name AS town
    FROM reader r JOIN town t USING (town_id) JOIN loan l USING (reader_id) JOIN book b USING (book_id)
    JOIN credit c USING (book_id) JOIN author a USING (author_id) LEFT JOIN fine f USING (loan_id)
    WHERE r.reader_id = {id} ORDER BY l.loan_id, a.author_id, f.fine_id";

#[test]
fn each_table_of_a_long_join_leads_to_its_own_keys() {
    let db = library();
    assert_eq!(
        verdicts(&db.url(), &query("page:{id:int}", HISTORY)),
        "author:lookup book:lookup credit:lookup fine:lookup loan:key reader:key town:lookup"
    );
    let pages = Pages::numbered(&db, 12, HISTORY);
    for write in [
        "UPDATE town SET name = 'new' WHERE town_id = 202",
        "UPDATE reader SET town_id = 204 WHERE reader_id = 1",
        "UPDATE book SET binding = 'e-book', extras = 'maps,index', printed = 1999 WHERE book_id = 60003",
        "UPDATE author SET name = 'new' WHERE author_id = 2",
        "INSERT INTO credit (author_id, book_id) VALUES (1, 60005)",
        "UPDATE loan SET reader_id = 9 WHERE loan_id = 1",
        "UPDATE fine SET loan_id = 3 WHERE fine_id = 4",
        "DELETE FROM loan WHERE loan_id = 7",
    ] {
        pages.traces_exactly(write);
    }
    let unmentioned =
        "UPDATE town SET centre = POINT(0, 0); UPDATE reader SET photo = 'x', is_active = FALSE;
                       UPDATE book SET fee = fee + 1; UPDATE loan SET returned = NOW()";
    assert_eq!(pages.reloaded_by(unmentioned), "");
    assert_eq!(pages.reloaded_by("UPDATE town SET town_id = 9 WHERE town_id = 203"), "page:2 page:6 page:10");
    pages.traces_exactly("UPDATE author SET name = 'old' WHERE author_id = 3; UPDATE author SET author_id = 9 WHERE author_id = 3");
    pages.traces_exactly("UPDATE reader SET reader_id = 99 WHERE reader_id = 2");
    assert_eq!(pages.cache.stream("page").flushes, 0);
    pages.follows(
        "UPDATE book SET book_id = 1 WHERE book_id = 60004; UPDATE book SET title = 'x' WHERE book_id = 1",
    );
}

#[test]
fn views_are_traced_as_their_queries_are() {
    let db = library();
    let sources = [
        query("reader:{ID:int}", "SELECT * FROM reader_list WHERE ID = {ID}"),
        query("author:{id:int}", "SELECT name, titles FROM author_info WHERE id = {id}"),
        query("open:{id:int}", "SELECT loan_id FROM open_loan WHERE reader_id = {id} ORDER BY 1"),
        source("name:{id:int}", "author_info"),
    ];
    let keys = ["reader", "author", "open", "name"].into_iter().flat_map(|prefix| numbered(prefix, 12));
    let pages = Pages::new(db.cache(&sources), keys);
    pages.traces_exactly("UPDATE town SET name = 'new' WHERE town_id = 203");
    pages.traces_exactly("UPDATE author SET name = 'new' WHERE author_id = 3");
    pages.traces_exactly("UPDATE fine SET amount = 99 WHERE fine_id = 5");
    pages.traces_exactly("DELETE FROM fine WHERE fine_id = 22");
    let reloaded = pages.reloaded_by("UPDATE book SET title = 'new' WHERE book_id = 60001");
    assert!(["author:2", "author:2 name:2"].contains(&reloaded.as_str()), "{reloaded}");
}

#[test]
fn a_list_is_traced_by_a_year_or_a_label_and_through_a_trigger() {
    let db = library();
    let sources = [
        query("year:{y:int}", "SELECT title FROM book WHERE printed = {y} ORDER BY book_id"),
        query(
            "bound:{b}:{y:int}",
            "SELECT title FROM book WHERE binding = {b} AND printed = {y} ORDER BY book_id",
        ),
        source("blurb:{book_id:int}", "blurb"),
    ];
    let keys = "year:2001 year:1 year:2002 bound:cloth:2001 bound:CLOTH:2001 bound:2:2001 bound:cloth:2002 \
                blurb:60001 blurb:60002";
    let pages = Pages::new(db.cache(&sources), keys.split(' '));
    let reloaded = pages.reloaded_by("UPDATE book SET title = 'new' WHERE book_id = 60001");
    assert!(reloaded.contains("year:2001") && reloaded.contains("blurb:60001"), "{reloaded}");
    assert!(!reloaded.contains("2002") && !reloaded.contains("60002"), "{reloaded}");
}
