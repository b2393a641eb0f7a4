use std::fs;

use rusqlite::Connection;

use super::common::{assert_says, column, table};
use super::*;

fn database(results: &tempfile::TempDir) -> Connection {
    Connection::open(results.path().join("history.db")).unwrap()
}

fn stored(results: &tempfile::TempDir, table: &str) -> i64 {
    database(results)
        .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
        .unwrap()
}

#[test]
fn each_epoch_is_stored_when_it_ends() {
    let results = results();
    let trained = simulated(&results, power_job(3)).train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            let number = epoch.number() as i64;
            epoch.report(0.5)?;
            assert_eq!(stored(&results, "epochs"), number);
        }
        Ok(())
    });
    trained.unwrap();
}

#[test]
fn the_files_start_with_the_fixed_columns() {
    let results = results();
    drop(simulated(&results, power_job(1)));
    for (file, columns) in [
        ("runs", "run,batch_size,power_limit_w,epochs,outcome,time_s,energy_j,cost,energy_source,"),
        ("epochs", "run,epoch,steps,time_s,energy_j,metric,"),
        (
            "windows",
            "run,epoch,first_step,warmup_steps,profile_steps,power_limit_w,time_s,energy_j,",
        ),
    ] {
        assert!(
            fs::read_to_string(results.path().join(format!("job/{file}.csv")))
                .unwrap()
                .starts_with(columns)
        );
    }
}

#[test]
fn a_damaged_foreign_or_newer_history_is_left_as_it_is_and_stops_only_a_job_with_a_goal() {
    type Harm = fn(&tempfile::TempDir, Vec<u8>);
    fn write(results: &tempfile::TempDir, bytes: &[u8]) {
        fs::write(results.path().join("history.db"), bytes).unwrap();
    }
    let cases: [(Harm, &str); 7] = [
        (|results, _| write(results, b"run,batch_size\n1,2\n"), "damaged"),
        (|results, _| write(results, b"\n"), "damaged"),
        (|results, bytes| write(results, &bytes[..bytes.len() / 2]), "damaged"),
        (
            |results, bytes| {
                write(results, &[&bytes[..8192], &vec![0xff; bytes.len() - 8192]].concat())
            },
            "damaged",
        ),
        (
            |results, _| database(results).execute_batch("DROP TABLE epochs").unwrap(),
            "epochs is missing",
        ),
        (
            |results, _| database(results).execute_batch("PRAGMA application_id = 7").unwrap(),
            "not a leanburn",
        ),
        (
            |results, _| database(results).execute_batch("PRAGMA user_version = 99").unwrap(),
            "Upgrade leanburn",
        ),
    ];
    for (harm, says) in cases {
        let results = results();
        let bytes = || fs::read(results.path().join("history.db")).unwrap();
        train_steps(&mut simulated(&results, power_job(2)), 200);
        harm(&results, bytes());
        let before = bytes();
        assert_says(Tuner::open(&results, sized_job()).unwrap_err(), &[says, "left as it is"]);
        let mut tuner = simulated(&results, power_job(2));
        let heard = Heard::from(&tuner);
        assert_eq!(train_steps(&mut tuner, 200), 400);
        drop(tuner);
        let [warning] = &heard.warnings()[..] else { panic!("{:?}", heard.warnings()) };
        assert_says(warning, &[says, "left as it is", "wait in the job's folder"]);
        assert!(bytes() == before);
        assert_eq!(column(&table(&results, "runs"), "run"), ["1", "2"]);

        // Once it is out of the way, a new history takes what has waited.
        fs::remove_file(results.path().join("history.db")).unwrap();
        drop(simulated(&results, sized_job()));
        assert_eq!((stored(&results, "runs"), stored(&results, "epochs")), (1, 2));
    }
}

#[test]
fn a_csv_file_that_is_gone_or_saved_again_is_rebuilt_and_the_saved_one_kept() {
    let results = results();
    train_to_target(&mut simulated(&results, sized_job()), |_| 3).unwrap();
    let tables = || ["runs", "epochs", "windows"].map(|name| table(&results, name));
    let path = |name: &str| results.path().join("job").join(name);
    let before = tables();
    let saved = fs::read_to_string(path("runs.csv")).unwrap().replace(',', ";");
    fs::write(path("runs.csv"), &saved).unwrap();
    fs::remove_file(path("epochs.csv")).unwrap();
    fs::write(path("windows.csv"), fs::read_to_string(path("windows.csv")).unwrap().trim_end())
        .unwrap();

    drop(simulated(&results, sized_job()));
    assert_eq!(tables(), before);
    assert_eq!(fs::read_to_string(path("runs.kept-1.csv")).unwrap(), saved);
}

#[test]
fn a_history_that_fails_mid_run_warns_once_and_catches_up() {
    let results = results();
    let mut tuner = simulated(&results, sized_job().max_epochs(3));
    let heard = Heard::from(&tuner);
    let sql = |statement| database(&results).execute_batch(statement).unwrap();
    // The first run misses the target and the second begins, all with no history to write to.
    let trained = tuner.train(|run| {
        let number = run.number();
        while let Some(epoch) = run.next_epoch()? {
            match (number, epoch.number()) {
                (1, 2) => sql("ALTER TABLE epochs RENAME TO away"),
                (2, 2) => sql("ALTER TABLE away RENAME TO epochs"),
                _ => {}
            }
            assert_eq!(epoch.batches(0..50).count(), 50);
            let is_done = number == 2 && epoch.number() == 3;
            epoch.report(u8::from(is_done))?;
        }
        Ok(())
    });
    trained.unwrap();
    assert_eq!(heard.warnings().len(), 1);
    assert_eq!(
        (stored(&results, "runs WHERE outcome NOT NULL"), stored(&results, "epochs")),
        (2, 6)
    );
}

#[test]
fn a_run_whose_process_died_is_ended_as_abandoned() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(1)), 10);
    database(&results).execute_batch("UPDATE runs SET outcome = NULL").unwrap();
    fs::remove_file(results.path().join("job/runs.csv")).unwrap();
    train_steps(&mut simulated(&results, power_job(1)), 10);
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["abandoned", "completed"]);
}

#[test]
fn tuners_at_the_same_time_lose_and_double_nothing() {
    let results = results();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| train_steps(&mut simulated(&results, power_job(4)), 100));
        }
    });
    let mut numbers = column(&table(&results, "runs"), "run");
    numbers.sort();
    assert_eq!(numbers, ["1", "2", "3", "4", "5", "6"]);
    assert_eq!(table(&results, "epochs").len(), 24);
}

#[test]
fn rows_that_a_kill_kept_from_the_csv_file_are_added_at_the_next_start() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(3)), 10);
    let path = results.path().join("job/epochs.csv");
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, whole.split_inclusive('\n').take(3).collect::<String>()).unwrap();
    drop(simulated(&results, power_job(3)));
    assert_eq!(fs::read_to_string(&path).unwrap(), whole);
    assert!(!results.path().join("job/epochs.kept-1.csv").exists());
}

#[test]
fn a_run_that_an_error_ended_is_resumed_after_its_last_whole_epoch() {
    // The error comes before an epoch's steps, among them, or where a checkpoint is saved.
    for steps_taken in [None, Some(100), Some(300)] {
        let results = results();
        let train = |mut tuner: Tuner, fails_in: usize| {
            tuner.train(|run| {
                let start = (run.number(), run.epochs_done());
                while let Some(epoch) = run.next_epoch()? {
                    let fails = epoch.number() == fails_in;
                    let steps = if fails { steps_taken } else { Some(300) };
                    steps
                        .into_iter()
                        .for_each(|steps| epoch.batches(0..300).take(steps).for_each(drop));
                    if fails {
                        return Err("the disk is full".into());
                    }
                }
                Ok(start)
            })
        };
        train(simulated(&results, power_job(4)), 3).unwrap_err();
        let spent = table(&results, "runs")[0].number("energy_j");
        assert_eq!(train(simulated(&results, power_job(4)).resume(), 0).unwrap(), (1, 2));
        let (runs, epochs) = (table(&results, "runs"), table(&results, "epochs"));
        assert_eq!(column(&runs, "outcome"), ["completed"]);
        assert_eq!(
            (column(&epochs, "epoch").concat(), column(&epochs, "steps")),
            ("1234".into(), vec!["300".into(); 4])
        );
        let later: f64 = epochs[2..].iter().map(|epoch| epoch.number("energy_j")).sum();
        common::assert_close(runs[0].number("energy_j"), spent + later, 1e-6);
        let stored: i64 = database(&results)
            .query_row("SELECT count(*) FROM windows", [], |row| row.get(0))
            .unwrap();
        assert_eq!(table(&results, "windows").len() as i64, stored);
    }
}

#[test]
fn a_run_whose_process_died_is_resumed_with_its_seed_and_its_energy() {
    let results = results();
    let train = |mut tuner: Tuner, dies_after: usize| {
        let trained = tuner.train(|run| {
            let start = (run.number(), run.batch_size(), run.seed(), run.epochs_done());
            while let Some(epoch) = run.next_epoch()?.filter(|epoch| epoch.number() <= dies_after) {
                epoch.batches(0..300).for_each(drop);
                let progress = epoch.number() as f64 / 5.0;
                epoch.report(progress)?;
            }
            Ok(start)
        });
        trained.unwrap()
    };
    let (number, size, seed, _) = train(simulated(&results, sized_job()), 2);
    database(&results).execute_batch("UPDATE runs SET outcome = NULL").unwrap();
    fs::remove_file(results.path().join("job/runs.csv")).unwrap();

    // A checkpoint that will not load does not cost the run.
    let tried =
        simulated(&results, sized_job()).resume().train(|_| Err::<(), _>("no checkpoint".into()));
    assert_says(tried.unwrap_err(), &["no checkpoint"]);
    assert_eq!(
        train(simulated(&results, sized_job().seed(5)).resume(), 9),
        (number, size, seed, 2)
    );
    let (runs, epochs) = (table(&results, "runs"), table(&results, "epochs"));
    assert_eq!(
        (column(&runs, "outcome"), column(&epochs, "epoch").concat()),
        (vec!["reached".into()], "12345".into())
    );
    common::assert_close(
        epochs.iter().map(|epoch| epoch.number("energy_j")).sum(),
        runs[0].number("energy_j"),
        1e-9,
    );

    let tuner = simulated(&results, sized_job()).resume();
    let heard = Heard::from(&tuner);
    assert_eq!(train(tuner, 9).3, 0);
    assert_says(heard.warnings().concat(), &["no run of this job was interrupted"]);
}

#[test]
fn a_run_that_began_with_other_settings_gives_way_to_a_new_one_and_can_still_be_resumed() {
    let job = || power_job(4);
    let others = [
        (job().target(Target::at_least(0.0)), "began with no target"),
        (job().max_epochs(3), "at most 4 epochs"),
        (job().start_at(64), "starting batch size 128"),
    ];
    for ((other, cause), has_died) in others.into_iter().zip([true, false, true]) {
        let results = results();
        let train = |tuner: &mut Tuner, fails_in: usize| {
            tuner.train(|run| {
                let start = (run.number(), run.epochs_done());
                while let Some(epoch) = run.next_epoch()? {
                    if epoch.number() == fails_in {
                        return Err("the node went down".into());
                    }
                    epoch.batches(0..50).for_each(drop);
                    epoch.report(0.5)?;
                }
                Ok(start)
            })
        };
        train(&mut simulated(&results, job()), 3).unwrap_err();
        if has_died {
            database(&results).execute_batch("UPDATE runs SET outcome = NULL").unwrap();
        }
        let mut tuner = simulated(&results, other).resume();
        let heard = Heard::from(&tuner);
        assert_eq!(train(&mut tuner, 0).unwrap(), (2, 0));
        let [warning] = &heard.warnings()[..] else { panic!("{:?}", heard.warnings()) };
        assert_says(warning, &["run 1 cannot be resumed", cause]);
        assert_eq!(train(&mut simulated(&results, job()).resume(), 0).unwrap(), (1, 2));
    }
}

#[test]
fn a_history_that_another_program_holds_stops_no_job_that_can_read_it() {
    let cases = [
        ("BEGIN EXCLUSIVE", power_job(30)),
        ("BEGIN; SELECT * FROM runs", power_job(30)),
        ("BEGIN; SELECT * FROM runs", power_job(30).tolerance(0.1)),
    ];
    std::thread::scope(|scope| {
        for (statements, job) in cases {
            scope.spawn(move || {
                let results = results();
                train_steps(&mut simulated(&results, power_job(1)), 10);
                let other = database(&results);
                statements.split("; ").for_each(|one| _ = other.query_row(one, [], |_| Ok(())));
                let mut tuner = simulated(&results, job);
                let heard = Heard::from(&tuner);
                assert_eq!(train_steps(&mut tuner, 10), 300);
                drop((tuner, other));
                let about_it = heard.warnings().into_iter().filter(|text| text.contains("history"));
                assert_eq!(about_it.count(), 1, "{:?}", heard.warnings());
                drop(simulated(&results, power_job(1)));
                assert_eq!((stored(&results, "runs"), stored(&results, "epochs")), (2, 31));
            });
        }
    });
}

#[test]
fn a_results_folder_that_hangs_does_not_hold_up_the_training() {
    let results = results();
    let mut tuner = simulated(&results, power_job(40));
    let heard = Heard::from(&tuner);
    // Reading a pipe with no writer never ends, as on a file server that has gone.
    let pipe = results.path().join("job/unsent-1.json");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert_eq!(train_steps(&mut tuner, 10), 400);
    assert_eq!(tuner.summary().unwrap().models(), 1);
    assert_says(heard.warnings().concat(), &["does not answer"]);
    fs::write(&pipe, "").and_then(|()| fs::remove_file(&pipe)).unwrap();
    let has_caught_up = |_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        stored(&results, "epochs") == 40
    };
    assert!((0..3000).any(has_caught_up));
}

#[test]
fn windows_and_usage_are_stored_within_a_long_epoch() {
    let results = results();
    let wait_for = |rows: &str| {
        let is_there = |_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            stored(&results, rows) > 0
        };
        assert!((0..3000).any(is_there), "no {rows}");
    };
    let trained = simulated(&results, power_job(1))
        .gpu(leanburn::Gpu::None)
        .window_steps(1, 5)
        .train(|run| {
            for _ in run.next_epoch()?.unwrap().batches(0..50).skip(40).take(1) {
                wait_for("windows");
                wait_for("runs WHERE time_s >= 4 AND epochs = 0");
            }
            Ok(())
        });
    trained.unwrap();
}

#[test]
fn a_later_run_does_not_read_the_old_ones_again() {
    let results = results();
    let mut tuner = simulated(&results, power_job(1));
    let heard = Heard::from(&tuner);
    (0..60).for_each(|_| _ = train_steps(&mut tuner, 5));
    database(&results)
        .execute_batch("UPDATE runs SET outcome = 'unreadable' WHERE run = 1")
        .unwrap();
    train_steps(&mut tuner, 5);
    assert_eq!((heard.warnings(), tuner.summary().unwrap().models()), (vec![], 61));
}

#[test]
fn the_store_is_chosen_in_code_and_its_password_is_not_shown() {
    let job = power_job(1).store(leanburn::Store::Postgres("mysql://me:s3cr3t@db".into()));
    let shown = format!("{job:?} {}", Tuner::open(results(), job.clone()).unwrap_err());
    assert!(
        shown.contains("`Store::Postgres` is not a PostgreSQL URL") && !shown.contains("s3cr3t")
    );
}
