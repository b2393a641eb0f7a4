//! Advice in the words of a run's trainer.

use crate::types::framework::Trainer;
use crate::types::record::RunRecord;
use crate::types::setting::{
    ATTENTION, CHECKPOINTING, COMPILE, Choice, LAYOUT, MICRO_BATCH_SIZE, PADDING,
};
use crate::types::text::printable;

const OTHER_LOSS: &str =
    " That batch gives the same model only if no sample's loss depends on its batch.";

/// The arguments that govern each thing, as a remark in a sentence. One that is unknown is empty.
#[derive(Default)]
pub struct Arguments {
    pub workers: &'static str,
    pub saving: &'static str,
    pub evaluation: &'static str,
    pub precision: &'static str,
}

pub fn arguments(run: &RunRecord) -> Arguments {
    let of_torch = Arguments {
        workers: " (the DataLoader's `num_workers`)",
        precision: " (`torch.autocast`)",
        ..Arguments::default()
    };
    match run.trainer {
        Some(Trainer::Transformers | Trainer::TrlSft) => Arguments {
            workers: " (`dataloader_num_workers`)",
            saving: " (`save_steps` or `save_strategy`)",
            evaluation: " (`eval_steps` or `eval_strategy`)",
            precision: " (`bf16: true`)",
        },
        Some(Trainer::Lightning) => Arguments {
            saving: " (ModelCheckpoint's `every_n_epochs` or `every_n_train_steps`)",
            evaluation: " (`check_val_every_n_epoch` or `val_check_interval`)",
            precision: " (`precision: bf16-mixed`)",
            ..of_torch
        },
        // Only PyTorch's loops tell these.
        None if run.task.is_some() || run.precision.is_some() => of_torch,
        None => Arguments::default(),
    }
}

/// The arguments that give the chosen value, in backquotes. `None` if only leanburn can give it.
pub fn words(run: &RunRecord, choice: &Choice) -> Option<String> {
    let is_hugging_face = matches!(run.trainer, Some(Trainer::Transformers | Trainer::TrlSft));
    Some(match (choice.name.as_str(), choice.chosen.as_str()) {
        (MICRO_BATCH_SIZE, size) if run.trainer.is_some() => {
            let (size, batch) =
                (size.parse::<usize>().ok()?, run.batch_size / run.ranks.unwrap_or(1).max(1));
            let parts = batch.checked_div(size).filter(|parts| parts * size == batch)?;
            let names = match is_hugging_face {
                true => ["per_device_train_batch_size", "gradient_accumulation_steps"],
                false => ["batch_size", "accumulate_grad_batches"],
            };
            // Under a trainer, leanburn leaves each batch its own loss.
            format!("`{}: {size}`, `{}: {parts}`.{OTHER_LOSS}", names[0], names[1])
        }
        (CHECKPOINTING, "0 layers") if is_hugging_face => "`gradient_checkpointing: false`.".into(),
        (CHECKPOINTING, "0 layers") => "`model.gradient_checkpointing_disable()`.".into(),
        (CHECKPOINTING, value) if value.ends_with(" layers") => return None,
        (PADDING, "packed") if run.trainer == Some(Trainer::TrlSft) => {
            "`padding_free: true`. TRL supports that only with FlashAttention.".into()
        }
        (PADDING, _) => return None,
        (LAYOUT, "channels_last") => {
            "`model.to(memory_format=torch.channels_last)`, with `reshape` for each `view` of its features.".into()
        }
        (ATTENTION, kernel) if kernel == "math" || kernel.ends_with("_attention") => printable(&format!(
            "`with sdpa_kernel(SDPBackend.{}):` around the step, from `torch.nn.attention`.",
            kernel.to_uppercase()
        )),
        (COMPILE, "blocks") => "`block.compile()` for each of the network's repeated blocks.".into(),
        (name, value) => printable(&format!("`{name}: {value}`.")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::record::Series;
    use crate::types::setting::Why;

    fn words_for(trainer: Trainer, name: &str, chosen: &str) -> String {
        let run = RunRecord {
            trainer: Some(trainer),
            ranks: Some(2),
            ..RunRecord::new(Series::default(), 32)
        };
        let (name, chosen) = (name.into(), chosen.into());
        let choice = Choice {
            name,
            own: String::new(),
            chosen,
            why: Why::Cheapest,
            values: Vec::new(),
            time_alone: None,
        };
        words(&run, &choice).unwrap_or_default()
    }

    #[test]
    fn only_what_keeps_the_batch_and_works_without_leanburn_is_written_down() {
        use Trainer::{Lightning, Transformers, TrlSft};
        for (trainer, name, chosen, start) in [
            (
                TrlSft,
                MICRO_BATCH_SIZE,
                "8",
                "`per_device_train_batch_size: 8`, `gradient_accumulation_steps: 2`.",
            ),
            (
                Lightning,
                MICRO_BATCH_SIZE,
                "4",
                "`batch_size: 4`, `accumulate_grad_batches: 4`. That",
            ),
            (TrlSft, PADDING, "packed", "`padding_free: true`."),
            (Lightning, "layout", "channels_last", "`model.to(memory_format=torch.channels_last)`"),
            (Lightning, "attention", "math", "`with sdpa_kernel(SDPBackend.MATH):`"),
            (Transformers, "compile", "blocks", "`block.compile()`"),
            (Transformers, CHECKPOINTING, "0 layers", "`gradient_checkpointing: false`."),
        ] {
            assert!(words_for(trainer, name, chosen).starts_with(start), "{start}");
        }
        for (name, chosen) in
            [(MICRO_BATCH_SIZE, "6"), (PADDING, "packed"), (CHECKPOINTING, "4 layers")]
        {
            assert_eq!(words_for(Transformers, name, chosen), "");
        }
    }
}
