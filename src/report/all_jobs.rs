//! One table of the energy that many jobs have spent and saved.

use std::io::Write;

use crate::tuning::savings::findings::Findings;
use crate::types::record::EnergySource;
use crate::types::text::printable;
use crate::types::units::Joules;

const JOULES_IN_A_KWH: f64 = 3.6e6;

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
        let names = [&findings.records.job, &findings.latest().series.hardware]
            .map(|name| printable(name).replace('\t', " "));
        Row { names, source: summary.source, spent, saved }
    }
}

/// Jobs on one cluster may err alike, so the total's interval is the sum of theirs.
pub fn table(rows: &[Row]) -> String {
    let measured = || rows.iter().filter(|row| row.source != EnergySource::Simulated);
    let spent = measured().filter_map(|row| row.spent).reduce(|a, b| a + b);
    let saved = measured()
        .filter_map(|row| row.saved)
        .reduce(|a, b| [0, 1, 2].map(|part| a[part] + b[part]));
    let largest =
        rows.iter().filter_map(|row| row.spent).fold(0.0, |most, spent| spent.0.max(most));
    let (unit, size) =
        if largest < JOULES_IN_A_KWH { ("kJ", 1e3) } else { ("kWh", JOULES_IN_A_KWH) };
    let cells = |spent: Option<Joules>, saved: Option<[Joules; 3]>| {
        let saved = saved.map(|saved| saved.map(|energy| 100.0 * energy.0 / size)).map(
            |[estimate, low, high]| {
                format!(
                    "{:.2}\t{:.2} to {:.2}",
                    estimate / 100.0,
                    low.floor() / 100.0,
                    high.ceil() / 100.0
                )
            },
        );
        format!(
            "{}\t{}",
            spent.map_or("-".into(), |spent| format!("{:.2}", spent.0 / size)),
            saved.as_deref().unwrap_or("-\t-")
        )
    };
    let mut text = format!("job\thardware\tsource\tspent, {unit}\tsaved, {unit}\t95% interval\n");
    for Row { names: [job, hardware], source, spent, saved } in rows {
        text += &format!("{job}\t{hardware}\t{}\t{}\n", source.name(), cells(*spent, *saved));
    }
    text += &format!("all that were measured\t\t\t{}", cells(spent, saved));
    let mut aligned = tabwriter::TabWriter::new(Vec::new());
    let _ = aligned.write_all(text.as_bytes());
    aligned.into_inner().map_or(text, |bytes| String::from_utf8_lossy(&bytes).into_owned())
}
