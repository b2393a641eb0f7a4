//! PyTorch's gradients in parts. The scripts hold each tuned training against an untuned one.

use super::common::site::{Runs, Site, left_out};
use super::python::installed;

/// Each script prints a line for each of its cases.
pub fn passes(script: &str) {
    let Ok(python) = std::env::var("TORCH_PYTHON") else { return left_out("PyTorch") };
    let script = format!("{}/tests/scripts/{script}.py", env!("CARGO_MANIFEST_DIR"));
    let cases = std::fs::read_to_string(&script).unwrap().matches("\n@case\n").count();
    let output = installed(&Site::new(), &python).arg(script).ok().output;
    assert_eq!(output.lines().filter(|line| line.starts_with("passed")).count(), cases, "{output}");
}

#[test]
fn accumulate_gives_the_same_weights_on_one_rank_or_two_whatever_fails() {
    passes("regrouping_loop");
}

#[test]
fn hugging_faces_trainers_give_the_same_weights_and_figures() {
    passes("regrouping_transformers");
}

#[test]
fn lightning_gives_the_same_weights_and_its_hooks_see_the_same() {
    passes("regrouping_lightning");
}
