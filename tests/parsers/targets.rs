//! What each parser must do with any bytes at all. The tests and the fuzzer both call these.

#[allow(dead_code)]
#[path = "../../vision/src/data/cifar_files.rs"]
mod cifar_files;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;

use leanburn::unstable::protocol::{self, Request};
use leanburn::unstable::{self, Conversation, Entry, Rates, Replay, Report, Selection};
use leanburn::{Job, SimulatedGpu, Target, Tuner};

/// Returns whether the input was accepted.
pub type Parser = fn(&[u8]) -> bool;

pub const PARSERS: [(&str, Parser); 6] = [
    ("traces", traces),
    ("result_files", result_files),
    ("protocol", conversation),
    ("visible_devices", visible_devices),
    ("cifar", cifar),
    ("helper", helper),
];

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// An input holds several files, with a `~` between them.
fn files(names: &[&str], input: &[u8]) -> tempfile::TempDir {
    let dir = scratch();
    for (name, contents) in names.iter().zip(input.split(|&byte| byte == b'~')) {
        fs::write(dir.path().join(name), contents).unwrap();
    }
    dir
}

fn unless_refused<T>(result: leanburn::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(error.is_invalid_input(), "{error}")).ok()
}

fn traces(input: &[u8]) -> bool {
    let dir = files(&["train", "power"], input);
    let selection =
        Selection { dataset: None, optimizer: None, target: Some(0.5), lower_is_better: false };
    let read =
        unstable::read_traces(&dir.path().join("train"), &dir.path().join("power"), &selection);
    let replay =
        read.and_then(|recording| Replay::new(&recording, Job::new("fuzz").max_epochs(20), true));
    let Some(mut replay) = unless_refused(replay) else { return false };
    if replay.recur(2).is_ok() && replay.best().is_some() {
        assert!(replay.regret().is_finite());
    }
    true
}

fn result_files(input: &[u8]) -> bool {
    let dir = files(&["runs.csv", "epochs.csv", "windows.csv"], input);
    let Some(records) = unless_refused(unstable::read_result_files(dir.path(), "job")) else {
        return false;
    };
    let report =
        Report::of(&records, Rates { price: Some(0.3), carbon_intensity: Some(400.0), pue: None });
    let page = fs::read_to_string(report.write(dir.path()).unwrap()).unwrap();
    assert!(!page.contains("<script"));
    // The file's own text is shown as it is.
    let text = String::from_utf8_lossy(input).replace(['\0', '"'], "");
    for word in ["NaN", "inf"].into_iter().filter(|word| !text.contains(word)) {
        let mut words = page.split(|letter: char| !letter.is_ascii_alphabetic());
        assert!(!words.any(|shown| shown == word), "the page shows {word}");
    }
    true
}

/// Rank 0 says the lines, after its hello. Each gets one answer, unless that may come later, and the history stays readable.
fn conversation(input: &[u8]) -> bool {
    // A run takes milliseconds, so only lines that all parse get one. A `#` stands for a step.
    let with_steps =
        Vec::from_iter(input.iter().map(|&byte| if byte == b'#' { b'1' } else { byte }));
    if input.is_empty()
        || with_steps
            .split_inclusive(|&byte| byte == b'\n')
            .any(|line| protocol::parse(line).is_err())
    {
        return false;
    }
    let (dir, mut is_accepted) = (scratch(), true);
    let job = Job::new("job").target(Target::at_least(1.0)).batch_sizes([64]).max_epochs(4);
    let mut tuner = Tuner::open(&dir, job).unwrap().gpu(SimulatedGpu::v100()).quiet();
    let ended = tuner.train(|run| {
        let (mut talk, (ours, theirs)) =
            (Conversation::new(run, unstable::SizeSource::Protocol), UnixStream::pair()?);
        talk.join(0, theirs);
        ours.set_nonblocking(true)?;
        let hello = format!(r#"{{"type":"hello","protocol":1,"token":"{}"}}"#, talk.token());
        let (mut answers, mut next_edge) = (BufReader::new(ours).lines(), String::new());
        for line in
            [hello.as_bytes()].into_iter().chain(input.split_inclusive(|&byte| byte == b'\n'))
        {
            // A fuzzer would seldom guess the step that was asked for.
            let parts: Vec<&[u8]> = line.split(|&byte| byte == b'#').collect();
            if next_edge == "null" && parts.len() > 1 && line.starts_with(br#"{"type":"edge""#) {
                continue;
            }
            let line = protocol::parse(&parts.join(next_edge.replace("null", "900").as_bytes()));
            let may_wait = line.as_ref().is_ok_and(|line| {
                matches!(line.request, Request::NextRun(_) | Request::Leave | Request::Describe(_))
            });
            talk.hear(0, line);
            let answer: serde_json::Value = match answers.next().unwrap() {
                Err(_) if may_wait => break,
                answer => serde_json::from_str(&answer.unwrap()).unwrap(),
            };
            next_edge = answer["next_edge"].to_string();
            if answer["error"].is_string() {
                is_accepted = false;
                break;
            }
        }
        Err::<(), _>("the script has ended".into())
    });
    assert!(ended.unwrap_err().training_error().is_some());
    assert!(!fs::read_to_string(tuner.write_report().unwrap()).unwrap().contains("NaN"));
    is_accepted
}

fn visible_devices(input: &[u8]) -> bool {
    let (text, uuids) = (String::from_utf8_lossy(input), ["GPU-aa11", "GPU-aa22", "", "GPU-bb33"]);
    let entries = unstable::parse_visible_devices(Some(&text), &uuids);
    for (place, (entry, said)) in entries.iter().zip(text.split(',').map(str::trim)).enumerate() {
        assert!(!entries[..place].contains(entry));
        match *entry {
            Entry::Mig(ref id) => assert_eq!(id, said),
            Entry::Card(card) => assert!(
                said.parse() == Ok(card)
                    || uuids[card].to_lowercase().starts_with(&said.to_lowercase())
            ),
        }
    }
    !entries.is_empty()
}

/// Each `*` stands for an image's pixels, since a fuzzer would seldom find a whole record's length.
fn cifar(input: &[u8]) -> bool {
    let parts: Vec<&[u8]> = input.split(|&byte| byte == b'*').collect();
    let input = parts.join(&[7; 3 * cifar_files::PLANE][..]);
    let batches = [1, 2, 3, 4, 5].map(|number| format!("data_batch_{number}.bin"));
    let of_ten: Vec<&str> = batches.iter().map(String::as_str).chain(["test_batch.bin"]).collect();
    let is_read = |names: &[&str]| {
        let dir = files(names, &input);
        let read = cifar_files::read_splits(dir.path());
        let names_the_file =
            |error: &leanburn::BoxError| assert!(error.to_string().contains(".bin "));
        let Ok((layout, splits)) = read.inspect_err(names_the_file) else { return false };
        for record in splits.iter().flat_map(|records| records.chunks(layout.record_length())) {
            assert_eq!(record.len(), layout.record_length());
            assert!(usize::from(record[layout.labels.len() - 1]) < layout.classes);
        }
        true
    };
    is_read(&of_ten) | is_read(&["train.bin", "test.bin"])
}

fn helper(input: &[u8]) -> bool {
    use unstable::helper_protocol::{LONGEST_LINE, line, parse};
    let Some(request) = parse(input) else { return false };
    let again = line(&request);
    assert!(
        input.len() <= LONGEST_LINE
            && (again.len() > LONGEST_LINE || parse(&again) == Some(request))
    );
    true
}
