//! Energy and power among the Learner's metrics.

use std::fmt;
use std::sync::Arc;

use ::burn::tensor::TensorReadError;
use ::burn::train::metric::{
    Metric, MetricAttributes, MetricMetadata, MetricName, Numeric, NumericAttributes, NumericEntry,
    SerializedEntry,
};

use crate::tuner::handle::Handle;
use crate::{EnergySource, Run};

/// A Learner metric for a run's energy or power. It never waits for the device.
#[derive(Clone)]
pub struct EnergyMetric {
    run: Handle,
    is_power: bool,
    is_simulated: bool,
    value: Option<f64>,
}

impl EnergyMetric {
    /// "Energy": the joules that the run has used so far.
    pub fn energy(run: &Run) -> EnergyMetric {
        let run = run.handle();
        let is_simulated =
            run.with(|driver| driver.device().source) == Some(EnergySource::Simulated);
        EnergyMetric { run, is_power: false, is_simulated, value: None }
    }

    /// "Power": the mean watts of the epoch so far.
    pub fn power(run: &Run) -> EnergyMetric {
        EnergyMetric { is_power: true, ..EnergyMetric::energy(run) }
    }

    fn unit(&self) -> &'static str {
        if self.is_power { "W" } else { "J" }
    }

    fn read(&mut self, entry: fn(f64) -> NumericEntry) -> SerializedEntry {
        let usage = self.run.with(|driver| driver.usage_so_far()).flatten();
        self.value = usage.and_then(|(run, epoch)| {
            if self.is_power {
                epoch.power().map(|power| power.0)
            } else {
                run.energy.map(|energy| energy.0)
            }
        });
        match self.value {
            Some(value) => SerializedEntry::new(
                format!("{value:.0} {}", self.unit()),
                entry(value).serialize(),
            ),
            None => SerializedEntry::not_available(Some(self.unit())),
        }
    }
}

impl Metric for EnergyMetric {
    type Input = ();

    fn name(&self) -> MetricName {
        let name = if self.is_power { "Power" } else { "Energy" };
        Arc::new(if self.is_simulated { format!("{name} (simulated)") } else { name.to_owned() })
    }

    fn attributes(&self) -> MetricAttributes {
        NumericAttributes { unit: Some(self.unit().to_owned()), higher_is_better: false }.into()
    }

    fn update(&mut self, (): &(), _: &MetricMetadata) -> Result<SerializedEntry, TensorReadError> {
        Ok(self.read(NumericEntry::Value))
    }

    fn compute(&mut self) -> Result<SerializedEntry, TensorReadError> {
        Ok(self.read(NumericEntry::Final))
    }

    fn clear(&mut self) {
        self.value = None;
    }
}

impl Numeric for EnergyMetric {
    fn value(&self) -> Option<NumericEntry> {
        self.value.map(NumericEntry::Value)
    }

    fn running_value(&self) -> Option<NumericEntry> {
        self.value()
    }

    fn final_value(&self) -> NumericEntry {
        NumericEntry::Final(self.value.unwrap_or(f64::NAN))
    }
}

impl fmt::Debug for EnergyMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnergyMetric").field("is_power", &self.is_power).finish_non_exhaustive()
    }
}
