//! The energy of several cards, and whether anything disturbed them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::card::Card;
use super::cuda::Cuda;
use super::fault::{Fault, Kind};
use super::occupancy::{Occupancy, descends};
use super::sampler::{Check, Sampler};
use super::signals::Deferred;
use crate::device::{Meter, host};
use crate::types::reading::EnergyTotal;
use crate::types::record::{Disturbance, EnergySource};
use crate::types::units::Seconds;
use crate::types::warning::{Warning, WarningKind};

pub struct NvmlMeter {
    cards: Vec<Watched>,
    occupancy: Arc<Occupancy>,
}

struct Watched {
    card: Card,
    sampler: Sampler,
    check: Check,
}

impl NvmlMeter {
    /// Takes each card with its CUDA index, if it has one. Returns once every card has given a rate,
    /// which takes two ticks of its counter.
    pub fn start(
        cards: &[(Option<usize>, Card)],
        cuda: Option<Cuda>,
        is_under_vulkan: bool,
        occupancy: Occupancy,
    ) -> Result<NvmlMeter, Fault> {
        let (occupancy, began) = (Arc::new(occupancy), host::now());
        let watch = |(place, (index, card)): (usize, &(Option<usize>, Card))| {
            let (context, watched) = (cuda.zip(*index), card.clone());
            let (occupancy, cap) = (Arc::clone(&occupancy), card.outside_cap());
            let check: Check = Arc::new(move || {
                occupancy.look(place, &watched);
                if occupancy.is_unused(place) {
                    return None;
                }
                let computes_here = context.is_some_and(|(cuda, index)| cuda.is_active(index))
                    || (is_under_vulkan
                        && !watched.drawing_processes().contains(&std::process::id()));
                let is_newly_capped = || watched.outside_cap().is_some_and(|now| Some(now) != cap);
                disturbance(&watched, computes_here, occupancy.children.load(Ordering::Relaxed))
                    .or_else(|| is_newly_capped().then_some(Disturbance::Throttled))
            });
            let sampler = Sampler::start(card, Some(Arc::clone(&check)))?;
            Ok(Watched { card: card.clone(), sampler, check })
        };
        let cards = cards.iter().enumerate().map(watch).collect::<Result<Vec<_>, Fault>>()?;
        cards.iter().for_each(|one| one.sampler.wait_for_start(began));
        reject_repeated_counters(&cards);
        match cards.iter().find_map(Watched::fault) {
            Some((card, fault)) => {
                Err(fault.of(format_args!("{card} gives neither energy nor power")))
            }
            None => Ok(NvmlMeter { cards, occupancy }),
        }
    }
}

/// Two cards never show the same count of millijoules, unless one counter stands for both.
fn reject_repeated_counters(cards: &[Watched]) {
    let values: Vec<_> =
        cards.iter().map(|one| one.sampler.state().sensors.counter_values()).collect();
    for (one, own) in cards.iter().zip(&values) {
        let sharing = values.iter().filter(|other| other.iter().any(|value| own.contains(value)));
        if sharing.count() > 1 {
            one.sampler
                .state()
                .sensors
                .reject_counter(Fault::implausible("it repeats another card's"));
        }
    }
}

impl Watched {
    /// Why its energy is unknown at present, if it is.
    fn fault(&self) -> Option<(&Card, Fault)> {
        let sensors = &self.sampler.state().sensors;
        let hung = || {
            Fault::new(
                Kind::Transient,
                "the driver does not answer",
                "Check the card with `nvidia-smi`",
            )
        };
        let is_unknown = sensors.reading_at(host::now()).is_none();
        is_unknown.then(|| (&self.card, sensors.fault().cloned().unwrap_or_else(hung)))
    }

    fn disagreement(&self) -> Option<Warning> {
        let sensors = &self.sampler.state().sensors;
        let (counted, sampled) = sensors.disagreement?;
        let believed = if sensors.is_counter_dismissed() { "the power" } else { "the counter" };
        let message = format!(
            "{} drew {counted:.0} by its energy counter and {sampled:.0} by its sampled power, and \
             {believed} is used. Check the card with `leanburn doctor --self-test`.",
            self.card
        );
        Some(Warning::new(WarningKind::SensorsDisagree, message))
    }
}

impl Meter for NvmlMeter {
    fn source(&self) -> EnergySource {
        let mut sources =
            self.cards.iter().map(|one| one.sampler.state().sensors.source(host::now()));
        sources.find(|&source| source != EnergySource::Counter).unwrap_or(EnergySource::Counter)
    }

    fn now(&self) -> Seconds {
        host::now()
    }

    fn mark(&self, is_final: bool) -> Seconds {
        let now = host::now();
        self.cards.iter().for_each(|one| one.sampler.mark(now));
        self.cards.iter().filter(|_| is_final).for_each(|one| one.sampler.catch_up(now));
        now
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        let total = |(place, one): (usize, &Watched)| {
            let is_unused = self.occupancy.is_unused(place);
            Some(EnergyTotal { is_unused, ..one.sampler.state().sensors.reading_at(at)? })
        };
        self.cards.iter().enumerate().map(total).collect()
    }

    fn warnings(&self) -> Vec<Warning> {
        let faults = self.cards.iter().filter_map(Watched::fault);
        let outages = faults
            .map(|(card, fault)| fault.of(format_args!("{card} stopped answering")).as_outage());
        outages.chain(self.cards.iter().filter_map(Watched::disagreement)).collect()
    }

    fn lag(&self) -> Seconds {
        self.cards.iter().map(|one| one.sampler.state().lag).fold(Seconds(0.0), Seconds::max)
    }

    fn wait_until_settled(&self, at: Seconds) {
        // One value closes the span that holds `at`, and two more show the draw that followed.
        self.cards.iter().for_each(|one| one.sampler.wait_for(3, at));
    }

    fn expect_children(&self, count: usize) {
        self.occupancy.children.store(count, Ordering::Relaxed);
        // The steps are about to begin, and the samplers may not have looked since the model was moved.
        let _deferred = Deferred::new();
        self.cards
            .iter()
            .enumerate()
            .for_each(|(place, one)| self.occupancy.look(place, &one.card));
    }

    fn expect_process(&self, id: u32) {
        self.occupancy.add_member(id);
    }

    fn shared_time(&self) -> Seconds {
        let used =
            self.cards.iter().enumerate().filter(|&(place, _)| !self.occupancy.is_unused(place));
        used.map(|(_, one)| one.sampler.state().shared_time).sum()
    }

    fn processes(&self) -> Vec<u32> {
        self.cards.iter().flat_map(|one| one.card.processes()).collect()
    }

    fn disturbance(&self, since: Seconds) -> Option<Disturbance> {
        let _deferred = Deferred::new();
        self.cards.iter().find_map(|one| {
            let seen = one.sampler.state().last_disturbance.filter(|&(at, _)| at >= since);
            seen.map(|(_, disturbance)| disturbance).or_else(|| (one.check)())
        })
    }
}

fn disturbance(card: &Card, we_compute_on_it: bool, children: usize) -> Option<Disturbance> {
    let mut processes = card.processes();
    let is_listed = processes.iter().any(|&process| is_ours(process, children > 0));
    processes.retain(|&process| !is_ours(process, children > 0));
    // In a container NVML shows our processes under other ids, so strangers may be ourselves.
    let hidden = if is_listed { 0 } else { children.max(usize::from(we_compute_on_it)) };
    if processes.len() > hidden {
        // One that only holds memory disturbs nothing, and an MPS server works on our behalf.
        let busy = card.busy_processes();
        processes.retain(|&process| {
            busy.as_ref().is_none_or(|busy| busy.contains(&process)) && !card.is_mps_server(process)
        });
    }
    if processes.len() > hidden {
        Some(Disturbance::Shared)
    } else {
        card.is_throttled().then_some(Disturbance::Throttled)
    }
}

fn is_ours(process: u32, with_descendants: bool) -> bool {
    let own = std::process::id();
    process == own || (with_descendants && descends(process, &[own]))
}
