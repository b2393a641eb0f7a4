//! PyTorch's gradients in parts. The scripts hold each tuned training against an untuned one.

use super::common::site::{Runs, Site, left_out};
use super::python::installed;

/// Each script prints a line for each case that has passed.
fn passes(script: &str, cases: usize) {
    let Ok(python) = std::env::var("TORCH_PYTHON") else { return left_out("PyTorch") };
    let script = format!("{}/tests/scripts/{script}.py", env!("CARGO_MANIFEST_DIR"));
    let output = installed(&Site::new(), &python).arg(script).ok().output;
    assert_eq!(output.lines().filter(|line| line.starts_with("passed")).count(), cases, "{output}");
}

#[test]
fn accumulate_gives_the_whole_batchs_weights_on_one_rank_or_two_whatever_fails() {
    passes("parts_loop", 15);
}

#[test]
fn the_trainers_batches_are_regrouped_and_its_weights_stay_the_same() {
    passes("parts_trainers", 6);
}
