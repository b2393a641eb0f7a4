//! What the user could change, each with the most that it could save by the job's own measurements.

use serde::Serialize;
use serde_json::{Value, json};

use super::breakdown::Breakdown;
use super::{recipe, wording};
use crate::decisions::savings::findings::Findings;
use crate::types::framework::{Precision, Trainer};
use crate::types::setting::{CHECKPOINTING, Choice, MICRO_BATCH_SIZE, PADDING};
use crate::types::text::amounts;
use crate::types::units::{Seconds, Usage};
use crate::types::warning::WarningKind;

const MOST_PIECES: usize = 3;
/// Nothing is advised that could save less than this share of a run.
const LEAST_SHARE: f64 = 0.03;
/// Nor are pauses that take less than this in all, however short the run.
const LEAST_PAUSES: Seconds = Seconds(0.5);

#[derive(Serialize)]
pub struct Advice {
    kind: &'static str,
    pub text: String,
    /// The share of the run's time, or for the limit of its energy. `None` if it has not been measured.
    most_saved: Option<f64>,
}

impl Advice {
    pub fn json(&self) -> Value {
        let changes_model = ["precision", "batch_size"].contains(&self.kind);
        json!({"kind": self.kind, "text": self.text, "most_saved": self.most_saved, "changes_model": changes_model})
    }
}

/// The largest saving comes first, but for that of another batch size, which has not been measured.
pub fn of(findings: &Findings, breakdown: Option<&Breakdown>) -> Vec<Advice> {
    let of_run = breakdown.into_iter().flat_map(|run| {
        let pauses = [loader(run), checkpoints(run), evaluation(run), precision(run)];
        pauses.into_iter().chain(run.run.choices.settings.iter().map(|choice| setting(choice, run)))
    });
    let mut all = Vec::from_iter(of_run.chain([limit(findings)]).flatten());
    all.retain(|advice| advice.most_saved.is_none_or(|share| share >= LEAST_SHARE));
    all.sort_by(|a, b| b.most_saved.unwrap_or(0.0).total_cmp(&a.most_saved.unwrap_or(0.0)));
    all.extend(breakdown.and_then(|run| batch_size(findings, run)));
    all.truncate(MOST_PIECES);
    all
}

fn batch_size(findings: &Findings, breakdown: &Breakdown) -> Option<Advice> {
    let ((size, least), run) = (findings.first_trial()?, breakdown.run);
    let (share, start) = (breakdown.share(run.in_steps?) * (1.0 - least), run.start_size);
    let is_resized = matches!(run.trainer, Some(Trainer::Transformers | Trainer::TrlSft));
    let placeholder = if run.task.is_some() && !is_resized {
        " Pass `{batch_size}` to the script, and name the metric with `--metric`."
    } else {
        ""
    };
    let how = match run.series.goal.is_none() {
        true => format!(
            "To try it, add `--tolerance X --batch-size {start} --batch-sizes {start},{size} --recurrences 2`, \
             where X is how far the final metric may fall short.{placeholder}"
        ),
        false => "The same command tries it next.".to_owned(),
    };
    let text = format!(
        "Batch size {size} is worth a trial, and would save at most {:.0}% of the run. {how}",
        100.0 * share
    );
    (share >= LEAST_SHARE).then_some(Advice { kind: "batch_size", text, most_saved: Some(share) })
}

fn loader(run: &Breakdown) -> Option<Advice> {
    let remedy = format!(
        "Give the loader more workers{}, or read from faster storage",
        recipe::arguments(run.run).workers
    );
    pause(run, "loader", run.data_wait?, "The loop waited for its loader", &remedy)
}

fn checkpoints(run: &Breakdown) -> Option<Advice> {
    let remedy = &format!(
        "Save less often{}, in the background, or to a faster disk",
        recipe::arguments(run.run).saving
    );
    pause(run, "checkpoints", run.checkpoints, "Checkpoints held the training up", remedy)
}

fn evaluation(run: &Breakdown) -> Option<Advice> {
    let cause = match run.run.in_checkpoints {
        Some(_) => "Evaluation held the training up",
        None => "Evaluation, with any checkpoint that was not marked as one, held the training up",
    };
    let remedy = format!(
        "Evaluate less often{}, or on fewer samples",
        recipe::arguments(run.run).evaluation
    );
    pause(run, "evaluation", run.evaluation, cause, &remedy)
}

fn pause(
    run: &Breakdown,
    kind: &'static str,
    usage: Usage,
    cause: &str,
    remedy: &str,
) -> Option<Advice> {
    let (share, [energy, time]) = (run.share(usage), amounts(Some(usage)));
    let energy = usage.energy.map_or(String::new(), |_| format!(" and {energy}"));
    let text = format!(
        "{cause} for {:.0}% of the run. {remedy}, to save at most {time}{energy}.",
        100.0 * share
    );
    (usage.time >= LEAST_PAUSES).then_some(Advice { kind, text, most_saved: Some(share) })
}

fn precision(run: &Breakdown) -> Option<Advice> {
    let text = format!(
        "The model computes in f32, and this GPU has tensor cores. bf16 or f16{} is often faster there, but it \
                changes the model, and its saving has not been measured.",
        recipe::arguments(run.run).precision
    );
    (run.run.precision == Some(Precision::F32) && has_tensor_cores(&run.run.series.hardware))
        .then_some(Advice { kind: "precision", text, most_saved: None })
}

/// NVIDIA's cards have them from Volta on, but for the GTX and the small T series.
fn has_tensor_cores(hardware: &str) -> bool {
    hardware.to_uppercase().split([' ', '-']).any(|word| {
        let (letters, number) =
            word.split_at(word.find(|c: char| c.is_ascii_digit()).unwrap_or(word.len()));
        let is_data_centre =
            ["A", "B", "GB", "GH", "GV", "H", "L", "V"].contains(&letters) && !number.is_empty();
        is_data_centre || ["RTX", "T4", "T4G"].contains(&word)
    })
}

fn limit(findings: &Findings) -> Option<Advice> {
    let lacks_permission = findings.latest().warnings.contains(WarningKind::NoPermission);
    let (limit, change) = findings.unapplied_change().filter(|_| lacks_permission)?;
    let text = format!(
        "A limit of {limit:.0} was measured to take {}, and only the permission is missing. Have an administrator start \
         `leanburn helper`, or run `nvidia-smi -pl {:.0}`.",
        wording::change(change),
        limit.0
    );
    Some(Advice { kind: "power_limit", text, most_saved: Some(-change.energy?.estimate()) })
}

/// One chosen value in the trainer's own words, with what it saves when nothing else in the recipe changes.
fn setting(choice: &Choice, run: &Breakdown) -> Option<Advice> {
    let time = choice.time_alone?;
    let untuned = run.run.untuned?.plus(run.run.wrap_up());
    let rest = run.run.spent().less(run.run.in_steps?);
    let share = (1.0 - time) * (untuned.less(rest).time / untuned.time);
    let takes_memory = [MICRO_BATCH_SIZE, CHECKPOINTING, PADDING].contains(&choice.name.as_str());
    let condition = if takes_memory { ", if its longest batches then fit" } else { "" };
    let text = format!(
        "To save up to {:.0}% with no tuning, put this in the recipe{condition}: {}",
        100.0 * share,
        recipe::words(run.run, choice)?
    );
    Some(Advice { kind: "settings", text, most_saved: Some(share) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn tensor_cores_are_told_by_the_cards_name() {
        let with = [
            "Tesla V100-PCIE-32GB x1",
            "Tesla T4 x4",
            "NVIDIA L40S x1",
            "NVIDIA GeForce RTX 4090 x1",
            "NVIDIA GH200 480GB x1",
        ];
        let without = [
            "Tesla P100-PCIE-16GB x1",
            "NVIDIA GeForce GTX 1660 x1",
            "NVIDIA T400 4GB x1",
            "unmetered",
        ];
        assert_eq!(
            (with.map(super::has_tensor_cores), without.map(super::has_tensor_cores)),
            ([true; 5], [false; 4])
        );
    }
}
