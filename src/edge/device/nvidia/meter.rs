//! The energy of several cards, and whether anything disturbed them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::card::Card;
use super::cuda::Cuda;
use super::sampler::{Check, Sampler};
use super::signals::Deferred;
use crate::data::event::Warning;
use crate::data::record::{Disturbance, EnergySource};
use crate::data::units::{Joules, Seconds};
use crate::edge::device::{Meter, host};

/// Until a counter's own period is known.
const USUAL_PERIOD: Seconds = Seconds(0.1);

pub struct NvmlMeter {
    cards: Vec<(Card, Sampler, Check)>,
    children: Arc<AtomicUsize>,
}

impl NvmlMeter {
    /// Takes each card with its CUDA index. Returns once every card has given a rate, which takes
    /// two steps of its counter.
    pub fn start(cards: &[(usize, Card)], cuda: Option<Cuda>) -> Result<NvmlMeter, Warning> {
        let (began, children) = (host::now(), Arc::<AtomicUsize>::default());
        let start = |(index, card): &(usize, Card)| {
            let (index, watched, children) = (*index, card.clone(), Arc::clone(&children));
            let check: Check = Arc::new(move || {
                disturbance(
                    &watched,
                    cuda.is_some_and(|cuda| cuda.is_active(index)),
                    children.load(Ordering::Relaxed),
                )
            });
            (
                card.clone(),
                Sampler::start(card, EnergySource::Counter, Some(Arc::clone(&check))),
                check,
            )
        };
        let meter = NvmlMeter { cards: cards.iter().map(start).collect(), children };
        for (card, sampler, _) in &meter.cards {
            sampler.wait_for(2, began);
            let trace = sampler.trace();
            if trace.fault.is_some() || trace.steps.count_after(began) < 2 {
                let cause = trace.fault.as_deref().unwrap_or("it does not answer");
                let message = format!(
                    "{card} gives neither energy nor power ({cause}), so only time is measured. \
                     `leanburn doctor` says what it supports."
                );
                return Err(Warning::new("no_energy", message));
            }
        }
        Ok(meter)
    }
}

impl Meter for NvmlMeter {
    fn source(&self) -> EnergySource {
        let is_sampled = self
            .cards
            .iter()
            .any(|(_, sampler, _)| sampler.trace().source == EnergySource::Sampled);
        if is_sampled { EnergySource::Sampled } else { EnergySource::Counter }
    }

    fn now(&self) -> Seconds {
        host::now()
    }

    fn energy_at(&self, at: Seconds) -> Result<Vec<Joules>, Warning> {
        let energy = |(card, sampler, _): &(Card, Sampler, Check)| {
            let trace = sampler.trace();
            trace.steps.energy_at(at).filter(|_| trace.fault.is_none()).ok_or_else(|| {
                let message = format!(
                    "{card} stopped answering ({}). Its energy is unknown from here on, and this \
                     run will not teach the tuner. Check the card with `nvidia-smi` and `dmesg`.",
                    trace.fault.as_deref().unwrap_or("no readings")
                );
                Warning::new("gpu_lost", message)
            })
        };
        self.cards.iter().map(energy).collect()
    }

    fn lag(&self) -> Seconds {
        let periods = self
            .cards
            .iter()
            .map(|(_, sampler, _)| sampler.trace().period.unwrap_or(USUAL_PERIOD).0);
        Seconds(periods.fold(0.0, f64::max))
    }

    fn wait_until_settled(&self, at: Seconds) {
        // One step closes the span that holds `at`, and two more show the draw that followed.
        self.cards.iter().for_each(|(_, sampler, _)| sampler.wait_for(3, at));
    }

    fn expect_children(&self, count: usize) {
        self.children.store(count, Ordering::Relaxed);
    }

    fn disturbance(&self, since: Seconds) -> Option<Disturbance> {
        let _deferred = Deferred::new();
        self.cards.iter().find_map(|(_, sampler, check)| {
            let seen = sampler.trace().last_disturbance.filter(|&(at, _)| at >= since);
            seen.map(|(_, disturbance)| disturbance).or_else(|| check())
        })
    }
}

fn disturbance(card: &Card, we_compute_on_it: bool, children: usize) -> Option<Disturbance> {
    let processes = card.processes();
    let ours = match processes.iter().filter(|&&process| is_ours(process, children > 0)).count() {
        // In a container NVML shows our processes under other ids, so strangers may be ourselves.
        0 => children.max(usize::from(we_compute_on_it)),
        known => known,
    };
    if processes.len() > ours {
        Some(Disturbance::Shared)
    } else {
        card.is_throttled().then_some(Disturbance::Throttled)
    }
}

fn is_ours(process: u32, with_descendants: bool) -> bool {
    let parent = |process: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let generations = if with_descendants { 32 } else { 1 };
    std::iter::successors(Some(process), parent)
        .take(generations)
        .any(|id| id == std::process::id())
}
