//! What each release stored opens whole. A folder of `formats` holds a history from each store, a file
//! that waited for the server, and what that release exported from them. They never change.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::common::postgres::{PASSWORD, Postgres};
use crate::common::site::{Runs, Site, signal, wait_for};
use crate::common::{Row, assert_says, parse_csv};
use crate::suite::FLAGS;

fn folder_of(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/formats/{format}"))
}

fn folders() -> impl Iterator<Item = PathBuf> {
    (1..).map(folder_of).take_while(|folder| folder.is_dir())
}

fn assert_opens_whole(site: &Site, exported: &Path) {
    // The files of that release gain columns, and need no copy.
    site.write("results/job/runs.csv", fs::read(exported.join("runs.csv")).unwrap());
    site.leanburn("export").ok();
    assert!(!site.path("results/job/runs.kept-1.csv").exists());
    // The history has held the logs since format 3.
    let logs = exported.join("logs.csv").exists().then_some("logs");
    for name in ["runs", "epochs", "windows"].into_iter().chain(logs) {
        let then = fs::read_to_string(exported.join(format!("{name}.csv"))).unwrap();
        assert!(
            site.read(&format!("results/job/{name}.csv")).starts_with(then.lines().next().unwrap())
        );
        let (then, now) = (parse_csv(&then), site.table(name));
        assert_eq!(then.len(), now.len());
        for (then, now) in then.iter().zip(now) {
            // `kind` has come to say what a `training` has given.
            let stored =
                then.0.iter().filter(|(column, cell)| *column != "kind" || *cell == "probe");
            stored.for_each(|(column, cell)| assert_eq!(now.text(column), cell, "{column}"));
        }
    }
    assert_says(site.leanburn("history").ok().output, &["Next, by the leanburn policy"]);
    assert_says(
        site.leanburn("report").ok().output,
        &["simulated v100", "simulated a40", "1 failed"],
    );

    // A new run follows the old ones, and starts from their windows: its first is part of a comparison.
    site.toy(&format!("{FLAGS} --policy fixed")).ok();
    let runs = site.table("runs");
    let number = runs.len().to_string();
    let is_first = |window: &&Row| (window.text("run"), window.text("block")) == (&number, "1");
    let windows = site.table("windows");
    let limits: BTreeSet<_> =
        windows.iter().filter(is_first).map(|window| window.text("power_limit_w")).collect();
    let earlier = parse_csv(&fs::read_to_string(exported.join("runs.csv")).unwrap()).len();
    // In SQLite one more was running, and has now been abandoned.
    assert_eq!((runs.len(), limits.len()), (earlier + 1 + usize::from(site.store.is_empty()), 2));
}

#[test]
fn an_export_has_the_logs_that_only_the_file_of_an_earlier_release_holds() {
    let site = Site::new();
    site.write("results/history.db", fs::read(folder_of(2).join("history.db")).unwrap());
    site.write(
        "results/job/logs.csv",
        "run,epoch,step,time_s,energy_j,name,value\n1,1,5,0.5,60,loss,-2.5\n",
    );
    site.python("", "import leanburn; leanburn.connect().log('loss', 1.5)").ok();
    site.leanburn("export --job job --output copy").ok();
    let values = parse_csv(&site.read("copy/logs.csv"));
    assert_eq!(crate::common::column(&values, "value"), ["-2.5", "1.5"]);
}

#[test]
fn each_format_opens_from_sqlite() {
    for folder in folders() {
        let site = Site::new();
        site.write("results/history.db", fs::read(folder.join("history.db")).unwrap());
        assert_opens_whole(&site, &folder.join("sqlite"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_format_opens_from_postgresql_with_what_waited_on_disk() {
    for folder in folders() {
        let server = Postgres::start();
        server
            .client()
            .batch_execute(&fs::read_to_string(folder.join("postgresql.sql")).unwrap())
            .unwrap();
        let site = Site::on(&server.url());
        for file in fs::read_dir(&folder).unwrap().flatten() {
            if let Some(name) = file.file_name().to_str().filter(|name| name.starts_with("unsent-"))
            {
                site.write(&format!("results/job/{name}"), fs::read(file.path()).unwrap());
            }
        }
        assert_opens_whole(&site, &folder.join("postgresql"));
    }
}

#[test]
fn the_tables_do_not_change_without_a_new_format() {
    let site = Site::new();
    site.leanburn("run --gpu none -- true").ok();
    let layout = |path: PathBuf| -> (u32, String) {
        let query = "SELECT user_version, group_concat(t.name || c.name || c.type || c.\"notnull\" ORDER BY t.name, c.name)
                     FROM pragma_user_version, sqlite_schema AS t, pragma_table_info(t.name) AS c";
        let history =
            rusqlite::Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY);
        history.unwrap().query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
    };
    let now = layout(site.path("results/history.db"));
    let released = layout(folders().last().unwrap().join("history.db"));
    let columns = |layout: &(u32, String)| -> BTreeSet<String> {
        layout.1.split(',').map(String::from).collect()
    };
    assert!(
        now == released
            || (now.0 == released.0 + 1 && columns(&now).is_superset(&columns(&released)))
    );
}

#[test]
fn a_migration_of_sqlite_that_is_killed_half_way_changes_nothing() {
    let site = Site::new();
    let path = site.path("results/history.db");
    site.write("results/history.db", fs::read(folder_of(1).join("history.db")).unwrap());
    let history = rusqlite::Connection::open(&path).unwrap();
    let format =
        || history.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0)).unwrap();
    site.leanburn("report").ok();
    assert_eq!(format(), 1, "reading must not shut older programs out");

    // A reader keeps the migration from committing.
    history.execute_batch("BEGIN; SELECT count(*) FROM runs").unwrap();
    let migrating = site.toy(FLAGS).spawn().unwrap();
    wait_for(|| site.path("results/history.db-journal").exists());
    signal(-migrating.id().cast_signed(), libc::SIGKILL);
    migrating.ran();
    history.execute_batch("COMMIT").unwrap();
    assert_eq!(format(), 1);
    assert_opens_whole(&site, &folder_of(1).join("sqlite"));
    assert_eq!(format(), 4);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_of_postgresql_needs_the_owner_and_survives_a_kill() {
    let server = Postgres::start();
    let mut blocker = server.client();
    blocker
        .batch_execute(&fs::read_to_string(folder_of(1).join("postgresql.sql")).unwrap())
        .unwrap();
    let grants = format!(
        "SET search_path = leanburn; CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}';
         GRANT USAGE ON SCHEMA leanburn TO guest;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA leanburn TO guest;
        "
    );
    blocker.batch_execute(&grants).unwrap();
    let guest = Site::on(&server.url().replace("//me:", "//guest:"));
    guest.leanburn("history").ok();
    assert_says(guest.toy(FLAGS).ran().errors, &["only the owner", "left as it is"]);

    // Its last statement waits for this lock.
    blocker.batch_execute("BEGIN; LOCK format IN SHARE MODE").unwrap();
    let site = Site::on(&server.url());
    let migrating = site.toy(FLAGS).spawn().unwrap();
    wait_for(|| server.count("pg_locks WHERE NOT granted") > 0);
    signal(-migrating.id().cast_signed(), libc::SIGKILL);
    migrating.ran();
    blocker.batch_execute("COMMIT").unwrap();
    let indexes = || server.count("pg_indexes WHERE indexname = 'runs_in_progress'");
    assert_eq!((server.count("format WHERE version = 1"), indexes()), (1, 0));
    let runs = server.count("runs");
    site.toy(FLAGS).ok();
    guest.python("", "import leanburn; leanburn.connect().log('loss', 1)").ok();
    assert_eq!(server.count("logs"), 1);
    assert!(
        server.count("format WHERE version = 4") == 1
            && indexes() == 1
            && server.count("runs") >= runs + 2
    );
}
