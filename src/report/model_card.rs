//! The `co2_eq_emissions` block of a Hugging Face model card.

use serde_json::Value;

use super::rates::Rates;
use crate::types::error::{Error, Result};
use crate::types::framework::Trainer;
use crate::types::record::{EnergySource, Records, RunRecord};
use crate::types::text::figure;
use crate::types::units::Usage;

/// The YAML for the job's latest model, with every run and probe that it took.
pub fn of(records: &Records, rates: Rates) -> Result<String> {
    let refusal = |fault: &str| Error::input(format!("the job {:?} {fault}", records.job));
    let model = records.runs.iter().rfind(|run| run.gave_a_model());
    // A command that shows no steps may have trained all the same.
    let model = model.or_else(|| records.runs.iter().rfind(|run| run.is_untrained()));
    let model = model.ok_or_else(|| refusal("has no model yet. Train it to its end first."))?;
    let runs = records.runs.iter().filter(|run| run.recurrence == model.recurrence);
    let is_measured = runs.clone().all(|run| run.energy_source != EnergySource::Simulated);
    let energy = Usage::total(runs.map(RunRecord::spent)).energy.filter(|_| is_measured);
    let energy = energy.ok_or_else(|| {
        refusal("has no measured energy for its latest model. `leanburn doctor` says what can be measured.")
    })?;
    let (grams, intensity) =
        rates.grams(Some(energy)).zip(rates.carbon_intensity).ok_or_else(|| {
            Error::input("a model card needs the grams of CO2 in a kWh. Give --carbon-intensity.")
        })?;
    let building = rates.pue.map_or(String::new(), |pue| format!(" and a PUE of {pue}"));
    let source = format!(
        "leanburn, from {}, at {intensity} g/kWh{building}",
        super::source_of(model.energy_source)
    );
    let kind =
        if model.trainer == Some(Trainer::TrlSft) { "  training_type: fine-tuning\n" } else { "" };
    // JSON's strings are YAML's too.
    let [source, hardware] = [source, model.hardware()].map(Value::from);
    Ok(format!(
        "co2_eq_emissions:\n  emissions: {}\n  source: {source}\n{kind}  hardware_used: {hardware}\n",
        figure(grams, 4)
    ))
}
