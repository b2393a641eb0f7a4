use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use crate::common::postgres::{PASSWORD, Postgres};
use crate::common::site::{Runs, Site, signal, wait_for};
use crate::common::{assert_says, column};
use crate::suite::{FLAGS, assert_files_match_the_history, finished, stored_epochs};

/// A launcher whose first run waits after its first epoch, until the file "go" is there.
fn paused(site: &Site, flags: &str) -> Child {
    let launcher = site.toy(&format!("{FLAGS} {flags}")).env("PAUSE_AFTER", "1").spawn().unwrap();
    wait_for(|| site.path("paused-1").exists());
    launcher
}

/// A launcher whose run has ended its first epoch, and goes on.
fn running(site: &Site, epochs: &str, step_seconds: &str) -> Child {
    let launcher =
        site.toy(FLAGS).env("EPOCHS", epochs).env("STEP_SECONDS", step_seconds).spawn().unwrap();
    wait_for(|| {
        fs::read_to_string(site.path("results/job/epochs.csv"))
            .is_ok_and(|text| text.lines().count() > 1)
    });
    launcher
}

fn unsent(site: &Site) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(site.path("results/job")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.to_string_lossy().contains("unsent-")).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_variable_that_is_refused_stops_only_a_job_with_a_goal_and_no_record_is_lost() {
    let server = Postgres::start();
    let site = Site::on(&server.url());
    let faults = [
        ("PGSERVICE", "other"),
        ("PGSSLROOTCERT", "missing.crt"),
        ("PGTARGETSESSIONATTRS", "unknown"),
        ("LEANBURN_STORE", "garbage"),
    ];
    for (name, value) in faults {
        let ran = site.toy("--batch-size 32 --max-epochs 1").env(name, value).ok();
        assert_eq!(ran.errors.matches("warning: cannot use the history").count(), 1, "{ran:?}");
        assert_says(ran.errors, &[name, "Training goes on"]);
        let refused = site.toy(FLAGS).env(name, value).ran();
        assert!(refused.code == 2 && refused.errors.contains(name), "{refused:?}");
    }
    site.leanburn("history").ok();
    assert_eq!((server.count("runs WHERE outcome = 'completed'"), unsent(&site).len()), (4, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restart_in_the_middle_of_a_run_loses_nothing() {
    let server = Postgres::start();
    let site = Site::on(&server.url());
    let launcher = running(&site, "12", "0.0005");
    server.stop();
    wait_for(|| !unsent(&site).is_empty());
    server.resume();
    let ran = launcher.ok();
    assert_eq!(ran.errors.matches("warning: cannot use the history").count(), 1, "{ran:?}");
    assert_eq!(
        (
            server.count("epochs"),
            server.count("runs WHERE outcome = 'reached'"),
            unsent(&site).len()
        ),
        (12, 1, 0)
    );
    assert_files_match_the_history(&site);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn runs_that_end_while_it_is_away_wait_on_disk_and_arrive_once() {
    let server = Postgres::start();
    let (site, elsewhere) = (Site::on(&server.url()), Site::on(&server.url()));
    let launcher = paused(&site, "--recurrences 3");
    server.stop();
    site.write("go", "");
    let ran = launcher.ok();
    assert_says(&ran.errors, &["Training goes on", "wait in the job's folder"]);
    assert!(!ran.errors.contains(PASSWORD));
    let files: Vec<_> =
        unsent(&site).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert_eq!(files.len(), 3);

    // Another machine takes the number 2 meanwhile, and must not think run 1 dead.
    server.resume();
    let other = elsewhere.toy(FLAGS).ok().output;
    assert_eq!(server.count("runs WHERE outcome IS NULL"), 1);
    for _ in 0..2 {
        assert_eq!(
            stored_epochs(&site).len(),
            finished(&ran.output).count() + finished(&other).count()
        );
        assert_eq!(
            (
                server.count("runs"),
                server.count("runs WHERE outcome = 'reached'"),
                unsent(&site).len()
            ),
            (4, 4, 0)
        );
        // As if the process had died between the commit and the removal.
        files.iter().for_each(|(contents, path)| fs::write(path, contents).unwrap());
    }
    site.toy(FLAGS).ok();
    assert_files_match_the_history(&site);
    assert_eq!(column(&site.table("runs"), "recurrence"), ["1", "2", "3", "4", "5"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_task_of_an_array_waits_for_the_server_and_not_for_a_password() {
    let server = Postgres::start();
    let task = |site: &Site| site.toy(FLAGS).env("SLURM_ARRAY_TASK_ID", "1").spawn().unwrap();
    assert_eq!(task(&Site::on(&server.url().replace(PASSWORD, "wrong"))).ran().code, 1);
    server.stop();
    let site = Site::on(&server.url());
    let mut waiting = task(&site);
    let mut line = String::new();
    BufReader::new(waiting.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_says(line, &["waiting for the history"]);
    server.resume();
    waiting.ok();
    assert_eq!(server.count("runs WHERE outcome = 'reached'"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_kill_while_it_is_away_keeps_the_finished_epochs() {
    let server = Postgres::start();
    let site = Site::on(&server.url());
    let launcher = running(&site, "90", "0.0002");
    server.stop();
    let saved = site.table("epochs").len();
    wait_for(|| site.table("epochs").len() > saved + 2);
    signal(-launcher.id().cast_signed(), libc::SIGKILL);
    let printed = launcher.ran().output;
    server.resume();
    site.toy(FLAGS).ok();
    let stored = stored_epochs(&site);
    assert!(finished(&printed).all(|epoch| stored.contains(&epoch)));
    assert_eq!(column(&site.table("runs"), "outcome"), ["abandoned", "reached"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_hangs_does_not_hold_up_the_epochs() {
    let server = Postgres::start();
    let site = Site::on(&server.url());
    let launcher = paused(&site, "");
    let mut blocker = server.client();
    blocker.batch_execute("BEGIN; LOCK runs").unwrap();
    site.write("go", "");
    wait_for(|| site.table("runs").len() == 1);
    drop(blocker);
    assert_says(launcher.ok().errors, &["no answer in 2 s"]);
    assert_eq!((server.count("epochs"), server.count("runs WHERE outcome = 'reached'")), (3, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_on_another_machine_is_dead_only_after_a_long_silence() {
    let server = Postgres::start();
    let (site, elsewhere) = (Site::on(&server.url()), Site::on(&server.url()));
    let launcher = paused(&site, "");
    assert_says(elsewhere.leanburn("history").ok().output, &["running"]);
    server
        .client()
        .batch_execute("UPDATE heartbeats SET heard_at = now() - interval '2 days'")
        .unwrap();
    elsewhere.toy(FLAGS).ok();
    assert_eq!(column(&elsewhere.table("runs"), "outcome"), ["abandoned", "reached"]);
    // It was only cut off, and its own word stands.
    site.write("go", "");
    launcher.ok();
    assert_eq!(
        (server.count("runs WHERE outcome = 'reached'"), server.count("heartbeats")),
        (2, 0)
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_encrypts_and_verifies_and_no_error_shows_the_password() {
    let server = Postgres::start();
    fs::write(server.path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256\n")
        .unwrap();
    server.stop();
    server.resume();
    let with = |options: &str| format!("{}?{options}", server.url());
    let root = |name: &str| {
        with(&format!("sslmode=verify-full&sslrootcert={}", server.path(name).display()))
    };
    for url in [server.url(), with("sslmode=require"), root("root.crt"), root("data/server.crt")] {
        Site::on(&url).leanburn("history").ok();
    }
    Site::on(&server.url().replace(&format!(":{PASSWORD}"), ""))
        .leanburn("history")
        .env("PGPASSWORD", PASSWORD)
        .ok();
    for (url, cause) in [
        (with("sslmode=disable"), "no encryption"),
        (root("other.crt"), "UnknownIssuer"),
        (root("root.crt").replace("@127.0.0.1", "@localhost"), "not valid for name"),
        (root("missing.crt"), "sslrootcert"),
        (server.url().replace(PASSWORD, "s3cr3t2"), "password authentication failed"),
        (server.url().replace("postgresql", "mysql"), "not a PostgreSQL URL"),
    ] {
        let ran = Site::on(&url).toy(FLAGS).ran();
        assert_says(&ran.errors, &[cause]);
        assert!(
            ran.code != 0 && ran.output.is_empty() && !ran.errors.contains(PASSWORD),
            "{ran:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_format_is_refused() {
    let server = Postgres::start();
    let site = Site::on(&server.url());
    site.leanburn("history").ok();
    server.client().batch_execute("UPDATE format SET version = 99").unwrap();
    assert_says(site.toy(FLAGS).ran().errors, &["has format 99", "Upgrade leanburn"]);
    assert_eq!(server.count("runs"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn libpqs_variables_and_password_file_fill_in_what_the_url_leaves_out() {
    let server = Postgres::start();
    let port = server.url().rsplit_once(':').unwrap().1.replace("/postgres", "");
    let history = |url: &str, variables: &[(&str, &str)]| {
        let site = Site::on(url);
        site.write(".pgpass", format!("*:{port}:postgres:me:{PASSWORD}\r\n"));
        fs::set_permissions(site.path(".pgpass"), fs::Permissions::from_mode(0o600)).unwrap();
        let mut command = site.leanburn("history");
        command
            .env("HOME", site.path(""))
            .env("PGPORT", &port)
            .env("PGUSER", "me")
            .env("PGDATABASE", "postgres");
        command.envs(variables.iter().copied()).ran()
    };
    let [root, other] =
        ["root.crt", "other.crt"].map(|name| server.path(name).display().to_string());
    let verify = |mode, roots| [("PGSSLMODE", mode), ("PGSSLROOTCERT", roots)];
    history("postgresql://", &[("PGHOST", "127.0.0.1")]).ok();
    history("postgresql://127.0.0.1", &verify("verify-full", &*root)).ok();
    history("postgresql://localhost", &verify("verify-ca", &*root)).ok();
    assert_says(
        history("postgresql://localhost", &verify("verify-full", &*root)).errors,
        &["not valid for name"],
    );
    assert_says(
        history("postgresql://localhost", &verify("verify-ca", &*other)).errors,
        &["UnknownIssuer"],
    );
    for name in ["PGSSLCRL", "PGSERVICE", "PGSSLCERT"] {
        assert_says(history("postgresql://127.0.0.1", &[(name, "any")]).errors, &[name]);
    }
    assert_says(history("postgresql://127.0.0.1?sslcert=any", &[]).errors, &["sslcert is set"]);
    history("postgresql://127.0.0.1?gssencmode=disable", &[("PGTARGETSESSIONATTRS", "primary")])
        .ok();
    // The tests' server has no socket in the usual folder, and nothing else listens at its port.
    assert_says(history("postgresql:///runs", &[]).errors, &[&format!(":{port}/runs")]);

    // The two ways of PostgreSQL's manual: signed by itself, and by a root.
    let restart_with = |script: &str| (server.stop(), server.shell(script), server.resume());
    restart_with(
        "openssl req -new -x509 -days 2 -nodes -text -out data/server.crt -keyout data/server.key -subj /CN=localhost",
    );
    let own = server.path("data/server.crt").display().to_string();
    history("postgresql://localhost", &verify("verify-full", &*own)).ok();
    restart_with("openssl req -new -key data/server.key -out csr -subj /CN=localhost
        openssl x509 -req -in csr -text -days 2 -CA root.crt -CAkey root.key -CAcreateserial -out data/server.crt");
    assert_says(
        history("postgresql://localhost", &verify("verify-full", &*root)).errors,
        &["version 3", "subjectAltName"],
    );
}
