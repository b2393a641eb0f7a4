//! This node's devices together with the other nodes', of which the script brings news at each edge.
//!
//! Between two edges the others' energy is spread as this node's own is.

use super::interface::{Device, Meter, NotSet, Work};
use super::node_reports::{Node, NodeUsage};
use super::request::Warn;
use crate::types::reading::{EnergyTotal, Hardware};
use crate::types::record::{Disturbance, EnergySource};
use crate::types::units::{Joules, Seconds, Watts};
use crate::types::warning::{Warning, WarningKind};

/// All devices are taken to have used this much each already. Two nodes' marks are some milliseconds
/// apart, so a short span alone would give any ratio.
const PRIOR: Joules = Joules(200.0);

pub struct Nodes {
    local: Box<dyn Device>,
    others: Vec<Node>,
    /// The others' total at the start and at each edge, on the local meter's clock.
    edges: Vec<(Seconds, EnergyTotal)>,
    /// The others' energy and this node's, over the spans in which both are known.
    compared: (Joules, Joules),
    disturbed: Option<(Seconds, Disturbance)>,
    others_shared_time: Seconds,
}

impl Nodes {
    pub fn new(local: Box<dyn Device>, others: &[Node], warn: &Warn) -> Nodes {
        let devices = others.iter().map(|node| node.devices).sum::<usize>();
        let compared = (PRIOR * devices as f64, PRIOR * local.hardware().devices.max(1) as f64);
        let start = local.meter().map_or(Seconds(0.0), |meter| meter.mark(true));
        let edges = vec![(start, EnergyTotal::default())];
        let nodes = Nodes {
            local,
            others: others.to_vec(),
            edges,
            compared,
            disturbed: None,
            others_shared_time: Seconds(0.0),
        };
        if nodes.local.meter().is_some() && nodes.meter().is_none() {
            let message = "only time is measured: another node has no energy meter. Its own warning says why.";
            warn(Warning::new(WarningKind::NoEnergy, message));
        } else if nodes.local.lowest_limit().is_some() && nodes.lowest_limit().is_none() {
            warn(not_set());
        }
        nodes
    }

    fn local_energy(&self, start: Seconds, end: Seconds) -> Option<Joules> {
        let meter = self.local.meter()?;
        meter
            .energy_at(end)?
            .into_iter()
            .zip(meter.energy_at(start)?)
            .map(|(end, start)| end.since(start))
            .sum()
    }

    fn others_at(&self, at: Seconds) -> Option<EnergyTotal> {
        let before = self.edges.partition_point(|edge| edge.0 <= at).saturating_sub(1);
        let (start, total) = *self.edges.get(before)?;
        let ratio = match self.edges.get(before + 1) {
            _ if at <= start => return Some(total),
            Some(&(end, next)) => {
                next.since(total)? / Joules(self.local_energy(start, end)?.0.max(1e-9))
            }
            None => self.compared.0 / self.compared.1,
        };
        Some(EnergyTotal { energy: total.energy + self.local_energy(start, at)? * ratio, ..total })
    }
}

pub fn not_set() -> Warning {
    let message = "the power limit is not tuned on any node, since one cannot set its own. That node's warning says why. Measuring goes on.";
    Warning::new(WarningKind::Limit, message)
}

impl Device for Nodes {
    fn hardware(&self) -> Hardware {
        let (local, others) = (self.local.hardware(), || self.others.iter());
        let mut names: Vec<&str> = others().map(|node| &*node.name).chain([&*local.name]).collect();
        names.sort_unstable();
        let counted =
            names.chunk_by(|a, b| a == b).map(|same| format!("{} x ({})", same.len(), same[0]));
        let has_meter = self.meter().is_some();
        let lower = |a: Watts, node: &Node| Some(Watts(a.0.min(node.found_limit_w?)));
        let more = |a: Watts, node: &Node| Some(a + Watts(node.top_power_w?));
        Hardware {
            name: counted.collect::<Vec<_>>().join(" + "),
            devices: local.devices + others().map(|node| node.devices).sum::<usize>(),
            found_limit: local
                .found_limit
                .filter(|_| has_meter)
                .and_then(|own| others().try_fold(own, lower)),
            top_power: local
                .top_power
                .filter(|_| has_meter)
                .and_then(|own| others().try_fold(own, more)),
        }
    }

    fn wait(&mut self, done: Work) -> (Seconds, Option<Warning>) {
        self.local.wait(done)
    }

    fn meter(&self) -> Option<&dyn Meter> {
        let have_meters = self.others.iter().all(|node| node.meter_lag_s.is_some());
        self.local.meter().filter(|_| have_meters).map(|_| self as &dyn Meter)
    }

    fn lowest_limit(&self) -> Option<Watts> {
        let higher = |a: Watts, node: &Node| Some(Watts(a.0.max(node.lowest_limit_w?)));
        self.meter().and(self.others.iter().try_fold(self.local.lowest_limit()?, higher))
    }

    /// The script takes the limit to the other nodes.
    fn set_limit(&mut self, limit: Watts) -> Result<(), NotSet> {
        let is_found = self.hardware().found_limit.is_none_or(|found| limit >= found);
        self.local
            .set_limit(self.local.hardware().found_limit.filter(|_| is_found).unwrap_or(limit))
    }

    fn is_as_found(&self) -> bool {
        self.local.is_as_found()
    }

    fn restore_limit(&mut self) -> Result<(), NotSet> {
        self.local.restore_limit()
    }

    fn hear(&mut self, news: &NodeUsage) {
        let (now, is_first) = (self.mark(false), self.edges.len() == 1);
        let Some(last) = self.edges.last_mut() else { return };
        last.1.energy += Joules(if is_first { 0.0 } else { news.correction_j });
        let (then, mut total) = *last;
        if is_first {
            // The others' span began before this run did.
            total = self.others_at(now).unwrap_or(total);
        } else if news.unmetered > 0.0 {
            total.gaps += 1;
        } else {
            total.energy += Joules(news.energy_j);
            if let Some(own) = self.local_energy(then, now) {
                self.compared = (self.compared.0 + Joules(news.energy_j), self.compared.1 + own);
            }
        }
        self.edges.push((now, total));
        self.others_shared_time += Seconds(news.shared_s);
        let kinds = [(news.shared, Disturbance::Shared), (news.throttled, Disturbance::Throttled)];
        self.disturbed = kinds.into_iter().find(|kind| kind.0 > 0.0).map(|kind| (now, kind.1));
    }
}

impl Meter for Nodes {
    fn source(&self) -> EnergySource {
        self.local.meter().map_or(EnergySource::None, Meter::source)
    }

    fn now(&self) -> Seconds {
        self.local.meter().map(Meter::now).unwrap_or_default()
    }

    fn mark(&self, is_final: bool) -> Seconds {
        self.local.meter().map(|meter| meter.mark(is_final)).unwrap_or_default()
    }

    /// The other nodes count as one more device.
    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        Some([self.local.meter()?.energy_at(at)?, vec![self.others_at(at)?]].concat())
    }

    fn warnings(&self) -> Vec<Warning> {
        self.local.meter().map(Meter::warnings).unwrap_or_default()
    }

    fn lag(&self) -> Seconds {
        let others = self.others.iter().filter_map(|node| node.meter_lag_s);
        Seconds(others.fold(self.local.meter().map_or(0.0, |meter| meter.lag().0), f64::max))
    }

    fn wait_until_settled(&self, at: Seconds) {
        self.local.meter().iter().for_each(|meter| meter.wait_until_settled(at));
    }

    fn expect_children(&self, count: usize) {
        let own = count.saturating_sub(self.others.iter().map(|node| node.ranks).sum());
        self.local.meter().iter().for_each(|meter| meter.expect_children(own));
    }

    fn expect_process(&self, id: u32) {
        self.local.meter().iter().for_each(|meter| meter.expect_process(id));
    }

    fn shared_time(&self) -> Seconds {
        self.local.meter().map(Meter::shared_time).unwrap_or_default() + self.others_shared_time
    }

    fn disturbance(&self, since: Seconds) -> Option<Disturbance> {
        let of_others = self.disturbed.filter(|seen| seen.0 > since).map(|seen| seen.1);
        self.local.meter()?.disturbance(since).or(of_others)
    }
}
