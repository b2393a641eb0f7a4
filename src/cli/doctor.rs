//! `leanburn doctor`. It changes no setting.

use std::fmt::Display;
use std::process::ExitCode;

use serde_json::{Map, Value, json};

use super::output::{print, say};
use super::self_test;
use crate::device::helper::client::Client;
use crate::device::helper::protocol::{Answer, Request};
use crate::device::nvidia::card::{self, Card};
use crate::device::nvidia::cuda::Cuda;
use crate::device::nvidia::fault::Fault;
use crate::device::nvidia::limit_record::StateDir;
use crate::device::nvidia::visible::{self, Visible};
use crate::device::nvidia::{cuda_timer, limiter};
use crate::device::{self, CONTROL_VARIABLE};
use crate::{PowerControl, Result, Seconds, Watts};

#[derive(clap::Args)]
#[command(after_help = "Example: leanburn doctor --self-test --format json > doctor.json")]
pub struct Args {
    /// Also put a load on each visible GPU, and test its sensors and CUDA events under it
    #[arg(long)]
    self_test: bool,

    /// About how long the self-test takes on each GPU
    #[arg(long, value_name = "N", default_value_t = 60, requires = "self_test", value_parser = clap::value_parser!(u16).range(5..=3600))]
    seconds: u16,

    /// How to write the findings
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// What is found about the machine or about one GPU. As text, each line is printed at once.
struct Findings {
    format: Format,
    indent: &'static str,
    fields: Map<String, Value>,
}

impl Findings {
    fn line(&mut self, label: &str, text: impl Display) {
        self.line_with(label, &text, text.to_string().into());
    }

    fn line_with(&mut self, label: &str, text: impl Display, value: Value) {
        self.say(format_args!("{:<17}{text}", format!("{}{label}", self.indent)));
        self.fields.insert(label.to_lowercase().replace([' ', '/'], "_"), value);
    }

    fn say(&self, text: impl Display) {
        if self.format == Format::Text {
            say(text);
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mode = device::allowed_control(PowerControl::Tune)?;
    let (cards, cuda) = (card::all(), Cuda::load());
    let findings = |indent| Findings { format: args.format, indent, fields: Map::new() };
    let mut machine = findings("");
    let driver = card::driver_version().unwrap_or_else(|| "of unknown version".to_owned());
    machine.line(
        "NVML",
        cards.as_ref().map_or_else(|fault| format!("no: {fault}."), |_| format!("driver {driver}")),
    );
    machine.line(
        "CUDA events",
        match cuda.and_then(cuda_timer::check_events) {
            Ok(()) => "yes".to_owned(),
            Err(cause) => format!(
                "no: {cause}, so the host clock is used. Install or update the NVIDIA driver."
            ),
        },
    );
    machine.line(
        "CPU energy",
        device::cpu_meter()
            .map_or_else(|cause| format!("no: {cause}."), |_| "yes, by RAPL".to_owned()),
    );

    let visible = visible::list(cuda.ok(), &cards);
    let (mut gpus, mut tested, mut have_passed) = (Vec::new(), 0, true);
    for (nvml_index, card) in cards.iter().flatten().enumerate() {
        let mut gpu = findings("  ");
        gpu.say("");
        match card {
            Err(fault) => {
                gpu.say(format_args!("NVML's GPU {nvml_index}"));
                gpu.line("fault", format_args!("it does not answer: {fault}."));
                have_passed = false;
            }
            Ok(card) => {
                let index = describe(&mut gpu, card, &visible, mode);
                if let Some(index) = index.filter(|_| args.self_test) {
                    tested += 1;
                    self_test::run(card, cuda, index, Seconds(args.seconds.into()), |check| {
                        have_passed &= check.has_passed != Some(false);
                        gpu.line_with(check.name, &check, check.json());
                    });
                }
            }
        }
        gpus.push(Value::from(gpu.fields));
    }
    if gpus.is_empty() {
        machine.say("");
        machine.say(
            "No GPU was found. Training can still tune for time, or try the simulated GPU \
             with `--gpu sim`.",
        );
    }
    if args.self_test && tested == 0 {
        machine.say("The self-test did not run: no whole GPU is visible.");
    }
    let has_passed = args.self_test.then_some(tested > 0 && have_passed);
    if args.format == Format::Json {
        let version = env!("CARGO_PKG_VERSION");
        let all = json!({"leanburn": version, "machine": machine.fields, "gpus": gpus, "passed": has_passed});
        print(format!("{all:#}\n").as_bytes());
    }
    Ok(if has_passed == Some(false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Returns the card's CUDA index, if it is whole and visible.
fn describe(
    gpu: &mut Findings,
    card: &Card,
    visible: &[Visible],
    mode: PowerControl,
) -> Option<usize> {
    gpu.say(card);
    gpu.fields.insert("name".to_owned(), card.name.clone().into());
    gpu.fields.insert("uuid".to_owned(), card.uuid.clone().into());
    if card.is_split_by_mig() {
        gpu.line(
            "MIG",
            "on: a slice has no energy or limit of its own, so only time is measured. Use a whole \
             GPU.",
        );
        return None;
    }
    let index = visible.iter().find(|one| one.uuid() == card.uuid).and_then(|one| one.index);
    let hidden = format!("none: hidden from this process. See {}.", visible::VARIABLE);
    gpu.line_with("CUDA index", index.map_or(hidden, |index| index.to_string()), index.into());
    gpu.line("energy", energy(card));
    gpu.line("power limit", limit(card));
    gpu.line("can change", control(card, mode));
    if card.is_throttled() {
        gpu.line("throttled", "yes, by heat or the power supply. Check the cooling.");
    }
    if let count @ 1.. = card.processes().len() {
        let text = format!("{count}. A job's energy includes that of the others on its GPU.");
        gpu.line_with("processes", text, count.into());
    }
    index
}

fn energy(card: &Card) -> String {
    match card.energy_counter().map_err(Fault::from) {
        Ok(_) => "by the counter".to_owned(),
        Err(Fault { cause, .. }) if card.instant_power().is_ok() => {
            format!("by sampling the instant power (the counter: {cause})")
        }
        Err(Fault { cause, .. }) if card.mean_power().is_ok() => format!(
            "by sampling the power, which may be a mean over a second (the counter: {cause}). A \
             newer driver may give the instant value."
        ),
        Err(fault) => format!("no, so only time is measured: {fault}."),
    }
}

fn limit(card: &Card) -> String {
    let Ok(limit) = card.limit() else { return "none is shown".to_owned() };
    let mut text = Watts::from(limit).to_string();
    if let Ok((lowest, highest)) = card.limit_range() {
        text += &format!(", in a range of {} to {}", Watts::from(lowest), Watts::from(highest));
    }
    if let Some(enforced) = card.enforced_limit().ok().filter(|&enforced| enforced != limit) {
        text += &format!(", with {} enforced", Watts::from(enforced));
    }
    let record =
        StateDir::existing().ok().flatten().and_then(|state| state.record(&card.uuid).ok()?);
    if let Some(record) = record.filter(|record| record.explains(limit) && record.found_mw != limit)
    {
        let found = Watts::from(record.found_mw);
        text += &format!(
            ". leanburn lowered it from {found}: if that job is gone, run `leanburn restore`."
        );
    }
    text
}

/// The only sure test would be to set a limit.
fn control(card: &Card, mode: PowerControl) -> String {
    let has_room = card
        .limit()
        .ok()
        .zip(card.limit_range().ok())
        .is_some_and(|(limit, range)| range.0 < limit);
    if mode == PowerControl::Off {
        format!("no: {CONTROL_VARIABLE} is off.")
    } else if !has_room {
        "no: the card offers no lower limit. The batch size is still tuned.".to_owned()
    } else if let Some(client) = Client::find() {
        match client.and_then(|mut client| client.ask(&Request::Range { gpu: card.uuid.clone() })) {
            Ok(Answer::Range { lowest_mw }) => {
                format!(
                    "yes, through the helper, down to {}, while no other user is on it.",
                    Watts::from(lowest_mw)
                )
            }
            Ok(_) => "not now: another job controls it.".to_owned(),
            Err(fault) => format!("no: {fault}."),
        }
    } else if !limiter::has_permission() {
        format!("likely not, for want of permission. {}.", limiter::PERMISSION_REMEDY)
    } else if let Err(error) = StateDir::existing() {
        format!("no: {}.", limiter::state_fault(&error))
    } else {
        "likely: this process has the permission.".to_owned()
    }
}
