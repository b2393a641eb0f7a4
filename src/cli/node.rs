//! `leanburn node`: one node's meter and limit, at the call of the script that started it.
//!
//! It first describes the node. Then each line in gets one line out, until its input ends or
//! has a line that is no call.

use std::process::ExitCode;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::output::say;
use crate::device::node_reports::{Node, NodeUsage};
use crate::device::{self, Request, Subject, Work};
use crate::events::console;
use crate::launcher::child::PASSED_ON;
use crate::launcher::parent::Parent;
use crate::types::reading::Mark;
use crate::types::record::{Disturbance, EnergySource};
use crate::{Gpu, PowerControl, Result, Watts};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "auto")]
    gpu: Gpu,
    #[arg(long, default_value = "tune")]
    power_control: PowerControl,
    /// Those that train on these GPUs
    #[arg(long)]
    ranks: u16,
    /// The id of the script's process
    #[arg(long)]
    parent: Option<u32>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Call {
    Mark,
    /// With no limit, the one found returns.
    Set {
        limit_w: Option<f64>,
    },
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let _alive = args.parent.map(|id| Parent(id).exit_with_it());
    // A scheduler signals every process of a task, and only the script is to end for that. The limit
    // still goes back at once.
    for &signal in PASSED_ON.iter() {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
    let (events, ranks) = (console::warnings(), usize::from(args.ranks));
    let bus = events.clone();
    // The leading node's simulated GPU stands for all, so this one has nothing to measure or set.
    let is_simulated = matches!(args.gpu, Gpu::Simulated(_));
    let mut monitor = device::open(&Request {
        gpu: if is_simulated { &Gpu::None } else { &args.gpu },
        subject: Subject::Script(&[]),
        mode: device::allowed_control(args.power_control)?,
        seed: (0, 0),
        warn: Arc::new(move |warning| bus.warn(warning)),
    })?;
    let (hardware, state) = (monitor.hardware.clone(), monitor.state());
    // The leading node checks for all that the script uses its GPUs.
    monitor.confirm_use(hardware.devices, ranks);
    say(json!(Node {
        name: hardware.name,
        devices: hardware.devices,
        ranks,
        found_limit_w: hardware.found_limit.map(|limit| limit.0),
        top_power_w: hardware.top_power.map(|power| power.0),
        lowest_limit_w: state.lowest_limit.map(|limit| limit.0),
        meter_lag_s: (state.source != EnergySource::None).then_some(state.meter_lag.0),
    }));

    let (mut last, mut wanted) = (monitor.mark(Work::default(), true), None);
    let mut told_shared = state.shared_time;
    let calls = std::io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
    for call in calls {
        let mut news = NodeUsage::default();
        match call {
            Call::Mark => {
                let now = monitor.mark(Work::default(), false);
                let revised = Mark { energy: monitor.energy_at(last.meter_time), ..last.clone() };
                let total = |mark: &Mark| {
                    mark.energy.iter().flatten().map(|total| total.energy.0).sum::<f64>()
                };
                match now.since(&revised).energy.filter(|_| last.energy.is_some()) {
                    Some(energy) => {
                        (news.energy_j, news.correction_j) =
                            (energy.0, total(&revised) - total(&last))
                    }
                    None => news.unmetered = 1.0,
                }
                let disturbance = monitor.disturbance_since(last.meter_time);
                news.shared = f64::from(disturbance == Some(Disturbance::Shared));
                news.throttled = f64::from(disturbance == Some(Disturbance::Throttled));
                let shared_time = monitor.state().shared_time;
                news.shared_s = (shared_time - std::mem::replace(&mut told_shared, shared_time)).0;
                last = now;
            }
            Call::Set { limit_w } => {
                wanted = limit_w.map(Watts).filter(|_| !is_simulated);
                wanted
                    .or(hardware.found_limit)
                    .into_iter()
                    .for_each(|limit| monitor.set_limit(limit));
            }
        }
        news.not_set = f64::from(monitor.lowered_limit() != wanted);
        say(json!(news));
    }
    drop(monitor);
    events.flush();
    Ok(ExitCode::SUCCESS)
}
