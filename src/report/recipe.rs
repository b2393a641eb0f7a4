//! A run's chosen settings as the arguments of its trainer.

use crate::types::framework::Trainer;
use crate::types::record::RunRecord;
use crate::types::setting::{CHECKPOINTING, MICRO_BATCH_SIZE, PADDING};
use crate::types::text::printable;

const OTHER_LOSS: &str =
    " That batch gives the same model only if no sample's loss depends on its batch.";

/// The arguments in backquotes, and what they leave out. `None` if no change can be written down.
pub fn words(run: &RunRecord) -> Option<String> {
    let changed = |name: &str| {
        run.settings.get(name).filter(|&chosen| Some(chosen) != run.start_settings.get(name))
    };
    let is_packed = changed(PADDING) == Some("packed") && run.trainer == Some(Trainer::TrlSft);
    // A size that was chosen for sorted texts would only add padding without the sorting.
    let needs_leanburn = changed(PADDING).is_some() && !is_packed;
    let size =
        changed(MICRO_BATCH_SIZE).and(run.settings.micro_batch_size()).filter(|_| !needs_leanburn);
    let own_batch = run.batch_size / run.ranks.unwrap_or(1).max(1);
    let parts = size
        .filter(|&size| size > 0 && own_batch.is_multiple_of(size))
        .map(|size| (size, own_batch / size));
    let recomputes_nothing = matches!(changed(CHECKPOINTING), Some("0 layers" | "off"));

    let mut arguments = Vec::new();
    match run.trainer {
        Some(Trainer::Transformers | Trainer::TrlSft) => {
            arguments.extend(parts.into_iter().flat_map(|(size, parts)| {
                [
                    format!("per_device_train_batch_size: {size}"),
                    format!("gradient_accumulation_steps: {parts}"),
                ]
            }));
            arguments
                .extend(recomputes_nothing.then(|| "gradient_checkpointing: false".to_owned()));
            arguments.extend(is_packed.then(|| "padding_free: true".to_owned()));
        }
        Some(Trainer::Lightning) => {
            arguments.extend(parts.into_iter().flat_map(|(size, parts)| {
                [format!("batch_size: {size}"), format!("accumulate_grad_batches: {parts}")]
            }))
        }
        None => {
            arguments.extend(size.map(|size| format!("{MICRO_BATCH_SIZE}: {size}")));
            let others =
                run.settings.iter().filter(|(name, _)| ![MICRO_BATCH_SIZE, PADDING].contains(name));
            arguments.extend(
                others.filter_map(|(name, _)| {
                    Some(printable(&format!("{name}: {}", changed(name)?)))
                }),
            );
        }
    }
    let remark = match (is_packed, needs_leanburn) {
        (true, _) => " TRL supports `padding_free` only with FlashAttention.",
        (_, true) => {
            " The rest of the saving comes from regrouping each step's texts, which takes leanburn."
        }
        _ => "",
    };
    // Under a trainer, leanburn leaves each batch its own loss.
    let caution = if run.trainer.is_some() && parts.is_some() { OTHER_LOSS } else { "" };
    (!arguments.is_empty()).then(|| format!("`{}`.{remark}{caution}", arguments.join("`, `")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::record::Series;
    use crate::types::setting::Values;

    fn words_for(trainer: Trainer, size: usize, padding: &str) -> String {
        let values = |size: usize, padding, layers| {
            let sized = Values::default().with(MICRO_BATCH_SIZE, Some(size));
            sized.with(PADDING, Some(padding)).with(CHECKPOINTING, Some(layers))
        };
        let run = RunRecord {
            trainer: Some(trainer),
            ranks: Some(2),
            start_settings: values(2, "as given", "30 layers"),
            settings: values(size, padding, "0 layers"),
            ..RunRecord::new(Series::default(), 32)
        };
        words(&run).unwrap_or_default()
    }

    #[test]
    fn only_what_keeps_the_batch_and_works_without_leanburn_is_written_down() {
        let all = "`per_device_train_batch_size: 8`, `gradient_accumulation_steps: 2`, `gradient_checkpointing: false`, `padding_free: true`.";
        assert!(words_for(Trainer::TrlSft, 8, "packed").starts_with(all));
        assert!(
            words_for(Trainer::Transformers, 8, "packed")
                .starts_with("`gradient_checkpointing: false`. The rest")
        );
        assert_eq!(
            words_for(Trainer::Transformers, 6, "as given"),
            "`gradient_checkpointing: false`."
        );
        assert_eq!(
            words_for(Trainer::Lightning, 4, "as given"),
            format!("`batch_size: 4`, `accumulate_grad_batches: 4`.{OTHER_LOSS}")
        );
    }
}
