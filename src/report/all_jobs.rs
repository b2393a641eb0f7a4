//! One table of the energy that many jobs have spent and saved.

use crate::decisions::savings::findings::Findings;
use crate::types::record::EnergySource;
use crate::types::text::or_dash;
use crate::types::units::Joules;

/// One job on one hardware, with one goal.
pub struct Row {
    names: [String; 2],
    source: EnergySource,
    spent: Option<Joules>,
    /// The estimate, and the low and high ends of its interval.
    saved: Option<[Joules; 3]>,
}

impl Row {
    pub fn of(findings: &Findings) -> Row {
        let (summary, spent) = (&findings.summary, findings.summary.spent.energy);
        let saved = spent.zip(summary.net_energy_change()).map(|(spent, change)| {
            [change.estimate(), change.high(), change.low()]
                .map(|change| spent * (1.0 / (1.0 + change) - 1.0))
        });
        let names = [findings.records.job.clone(), findings.latest().series.hardware.clone()];
        Row { names, source: summary.source, spent, saved }
    }
}

/// Jobs on one cluster may err alike, so the total's interval is the sum of theirs.
pub fn table(rows: &[Row]) -> Vec<Vec<String>> {
    let measured = || rows.iter().filter(|row| row.source != EnergySource::Simulated);
    let spent = measured().filter_map(|row| row.spent).reduce(|a, b| a + b);
    let saved = measured()
        .filter_map(|row| row.saved)
        .reduce(|a, b| [0, 1, 2].map(|part| a[part] + b[part]));
    let largest =
        rows.iter().filter_map(|row| row.spent).fold(0.0, |most, spent| spent.0.max(most));
    let (unit, size) = if largest < Joules::KWH.0 { ("kJ", 1e3) } else { ("kWh", Joules::KWH.0) };
    // Adding 0 turns -0 into 0.
    let decimal = |hundredths: f64| format!("{:.2}", hundredths / 100.0 + 0.0);
    let line = |labels: [&str; 3], spent: Option<Joules>, saved: Option<[Joules; 3]>| {
        let hundredths = saved.map(|saved| saved.map(|energy| 100.0 * energy.0 / size));
        let figures = [
            spent.map(|spent| format!("{:.2}", spent.0 / size)),
            hundredths.map(|[estimate, ..]| decimal(estimate.round())),
            hundredths.map(|[_, low, high]| {
                format!("{} to {}", decimal(low.floor()), decimal(high.ceil()))
            }),
        ];
        [labels.map(String::from), figures.map(or_dash)].concat()
    };
    let header = [
        "job",
        "hardware",
        "source",
        &format!("spent, {unit}"),
        &format!("saved, {unit}"),
        "95% interval",
    ];
    let mut lines = vec![header.map(String::from).to_vec()];
    for Row { names: [job, hardware], source, spent, saved } in rows {
        lines.push(line([job, hardware, source.name()], *spent, *saved));
    }
    lines.push(line(["all that were measured", "", ""], spent, saved));
    lines
}
