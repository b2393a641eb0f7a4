//! Cuts the output of a large micro-batch into those of the user's own batches.
//!
//! burn's `LossMetric` counts each output once, whatever its samples. Outputs of several sizes would skew its mean.

use std::any::Any;
use std::ops::Range;

use ::burn::tensor::Tensor;
use ::burn::train::{
    ClassificationOutput, MultiLabelClassificationOutput, RegressionOutput, SequenceOutput,
};

/// Why the micro-batch size stays if an output cannot be cut.
pub const UNKNOWN_OUTPUT: &str = "the training step's output is none of burn's own, such as \
    `ClassificationOutput`, so its metrics may depend on the size of a batch. Return one of those to have it tuned.";

/// The output for these `rows` of a batch of `samples`. It is `None` for a type that is not burn's, or whose tensors
/// do not have a row for each sample.
pub fn cut<Output: 'static>(output: &Output, rows: Range<usize>, samples: usize) -> Option<Output> {
    // A tensor with several rows for each sample, as for its tokens, has them together.
    macro_rules! rows {
        ($tensor:expr) => {{
            let all = $tensor.dims()[0];
            let each = Some(all / samples).filter(|&each| each > 0 && each * samples == all)?;
            $tensor.clone().narrow(0, rows.start * each, rows.len() * each)
        }};
    }
    let loss = |loss: &Tensor<1>| Some(if loss.dims() == [1] { loss.clone() } else { rows!(loss) });
    let any: &dyn Any = output;
    let part: Box<dyn Any> = if let Some(one) = any.downcast_ref::<ClassificationOutput>() {
        Box::new(ClassificationOutput::new(loss(&one.loss)?, rows!(one.output), rows!(one.targets)))
    } else if let Some(one) = any.downcast_ref::<RegressionOutput>() {
        Box::new(RegressionOutput::new(loss(&one.loss)?, rows!(one.output), rows!(one.targets)))
    } else if let Some(one) = any.downcast_ref::<MultiLabelClassificationOutput>() {
        let (output, targets) = (rows!(one.output), rows!(one.targets));
        Box::new(MultiLabelClassificationOutput::new(loss(&one.loss)?, output, targets))
    } else {
        let one = any.downcast_ref::<SequenceOutput>()?;
        let predictions = match &one.predictions {
            Some(predictions) => Some(rows!(predictions)),
            None => None,
        };
        let (logits, targets) = (rows!(one.logits), rows!(one.targets));
        Box::new(SequenceOutput::new(loss(&one.loss)?, logits, predictions, targets))
    };
    part.downcast().ok().map(|part| *part)
}
