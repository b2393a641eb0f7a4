//! Which way a metric improves.

const FALLING: [&str; 16] = [
    "loss",
    "error",
    "err",
    "perplexity",
    "ppl",
    "nll",
    "bpb",
    "bpc",
    "mse",
    "rmse",
    "mae",
    "mape",
    "wer",
    "cer",
    "fid",
    "ece",
];
const RISING: [&str; 24] = [
    "accuracy",
    "accuracies",
    "acc",
    "f1",
    "auc",
    "auroc",
    "precision",
    "recall",
    "map",
    "ndcg",
    "mrr",
    "iou",
    "miou",
    "dice",
    "bleu",
    "rouge",
    "rougel",
    "psnr",
    "ssim",
    "match",
    "pearson",
    "spearman",
    "correlation",
    "reward",
];

/// Whether a metric of this name is better when it is lower. `None` if its words do not say, or disagree.
pub fn falls_by_name(name: &str) -> Option<bool> {
    let name = name.to_lowercase();
    let words = || name.split(|letter: char| !letter.is_alphanumeric());
    let has = |known: &[&str]| {
        words().any(|word| {
            known.contains(&word) || known.contains(&word.trim_end_matches(char::is_numeric))
        })
    };
    let is_negated = words().any(|word| word.starts_with("neg"));
    (has(&FALLING) != has(&RISING) && !is_negated).then(|| has(&FALLING))
}

/// The direction by the user's flag, by the trainer and by the name. The error says what is in doubt.
pub fn falls(name: &str, by_flag: Option<bool>, by_trainer: Option<bool>) -> Result<bool, String> {
    let way = |falls: bool| if falls { "lower" } else { "higher" };
    match (by_flag, by_trainer, falls_by_name(name)) {
        (Some(flag), Some(trainer), Some(named)) if flag != trainer && flag != named => Err(format!(
            "the metric is `{name}`, which is better when it is {}. Leave --{}-is-better out, or name \
             another metric with --metric",
            way(named),
            way(flag)
        )),
        (None, Some(trainer), Some(named)) if trainer != named => Err(format!(
            "the trainer takes a {} `{name}` as better, and its name says otherwise. Mend the trainer's \
             setting, or give --lower-is-better or --higher-is-better",
            way(trainer)
        )),
        (flag, trainer, named) => flag.or(trainer).or(named).ok_or_else(|| {
            format!("it is not known which way `{name}` improves. Give --lower-is-better or --higher-is-better")
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_direction_is_taken_only_where_nothing_leaves_it_in_doubt() {
        let names =
            ["val loss", "eval_wer", "Acc@1", "val/acc5", "eval_f1", "loss_acc", "neg_mse", "elo"];
        let (low, high) = (Some(true), Some(false));
        assert_eq!(names.map(falls_by_name), [low, low, high, high, high, None, None, None]);
        assert_eq!(falls("elo", None, high), Ok(false));
        assert_eq!(falls("val loss", high, None), Ok(false));
        assert_eq!(falls("eval_wer", low, high), Ok(true));
        for (name, flag, trainer) in [("elo", None, None), ("wer", None, high), ("acc", low, high)]
        {
            assert!(falls(name, flag, trainer).unwrap_err().contains(name));
        }
    }
}
