use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use leanburn::{Gpu, Value};

use super::common::{assert_says, table};
use super::*;

#[test]
fn a_users_event_arrives_typed_and_stamped_from_any_thread() {
    let results = results();
    let events = simulated(&results, power_job(1)).events();
    let (sender, receiver) = mpsc::channel();
    let (elsewhere, before) = (events.clone(), SystemTime::now());
    let add = move || elsewhere.add_handler(move |event| sender.send(event.clone()).unwrap());
    let id = std::thread::spawn(add).join().unwrap();

    events.log(
        Event::new("mine")
            .with("text", "a")
            .with("float", 0.5)
            .with("integer", 3)
            .with("bool", true),
    );
    assert!(std::thread::scope(|scope| scope.spawn(|| events.remove_handler(id)).join().unwrap()));
    events.log(Event::new("too late"));
    assert!(!events.remove_handler(id));

    let heard: Vec<Event> = receiver.iter().collect();
    let values: Vec<&Value> = heard[0].fields().map(|(_, value)| value).collect();
    assert_eq!(
        values,
        [&Value::Text("a".into()), &Value::Float(0.5), &Value::Integer(3), &Value::Bool(true)]
    );
    assert!(heard.len() == 1 && heard[0].timestamp() >= before);
}

#[test]
fn a_stuck_handler_holds_up_neither_training_nor_the_csv_files() {
    let results = results();
    let mut tuner = simulated(&results, power_job(3));
    let (_release, stuck) = mpsc::channel::<()>();
    tuner.events().add_handler(move |_| _ = stuck.recv());
    assert_eq!(train_steps(&mut tuner, 100), 300);
    assert_eq!(table(&results, "epochs").len(), 3);
}

#[test]
fn a_panicking_handler_is_removed_with_one_warning() {
    let results = results();
    let mut tuner = simulated(&results, power_job(3));
    let heard = Heard::from(&tuner);
    let id = tuner.events().add_handler(|_| panic!("oops"));
    assert_eq!(train_steps(&mut tuner, 100), 300);
    assert_eq!((heard.warnings().len(), heard.named("leanburn.epoch_ended").len()), (1, 3));
    assert_says(&heard.warnings()[0], &["oops", "removed"]);
    assert!(!tuner.events().remove_handler(id));
}

#[test]
fn no_handler_starts_while_a_window_is_profiled() {
    let results = results();
    let mut tuner = simulated(&results, power_job(1)).gpu(Gpu::None).window_steps(0, 10);
    let (events, (sender, receiver)) = (tuner.events(), mpsc::channel());
    events.add_handler(move |event| {
        if event.name() == "mine" {
            sender.send(()).unwrap();
        }
    });
    let trained = tuner.train(|run| {
        for step in run.next_epoch()?.unwrap().batches(0..30) {
            match step {
                8 => events.log(Event::new("mine")),
                9 => assert!(receiver.recv_timeout(Duration::from_millis(200)).is_err()),
                20 => receiver.recv()?,
                _ => {}
            }
        }
        Ok(())
    });
    trained.unwrap();
}

#[test]
fn a_users_event_cannot_add_a_csv_row() {
    let results = results();
    let mut tuner = simulated(&results, power_job(1));
    tuner.events().log(Event::new("leanburn.run_ended").with("run", 7));
    train_steps(&mut tuner, 10);
    assert_eq!(table(&results, "runs").len(), 1);
}

#[test]
fn events_reach_tracing() {
    let (results, log) = (results(), tempfile::NamedTempFile::new().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let mut tuner = simulated(&results, power_job(1).start_at(4321));
    tuner.events().log(Event::new("mine").with("note", "two\nlines"));
    train_steps(&mut tuner, 2);
    let says = ["leanburn.run_ended", "batch_size=4321", "WARN", r#"note="two\nlines""#];
    assert_says(std::fs::read_to_string(log).unwrap(), &says);
}
