//! Each GPU's power, limit and lease, for Prometheus's textfile collector.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::lease::{self, Gpus};
use super::log;
use crate::device::nvidia::card::Card;
use crate::os::mutex::lock;
use crate::os::whole_file;
use crate::types::error::Result;
use crate::types::units::Watts;

const PERIOD: Duration = Duration::from_secs(5);

pub fn keep_writing(path: &Path, gpus: Arc<Gpus>) -> Result<()> {
    let absolute =
        std::path::absolute(path).map_err(|error| whole_file::unwritable(path, &error))?;
    let write = move || whole_file::write(&absolute, text(&gpus).as_bytes());
    let started = write().and_then(|()| {
        thread::Builder::new().spawn::<_, ()>(move || {
            loop {
                thread::sleep(PERIOD);
                write()
                    .unwrap_or_else(|error| log(format_args!("cannot write the metrics: {error}")));
            }
        })
    });
    started.map(drop).map_err(|error| whole_file::unwritable(path, &error))
}

fn text(gpus: &Gpus) -> String {
    let (tenants, cards) = (lock(&gpus.tenants).clone(), lease::cards().unwrap_or_default());
    let gauge = |name: &str, help: &str, value: &dyn Fn(&Card) -> Option<f64>| {
        let line = |card: &Card| {
            Some(format!("leanburn_gpu_{name}{{uuid={:?}}} {}\n", card.uuid, value(card)?))
        };
        let lines: String = cards.iter().filter_map(line).collect();
        format!("# HELP leanburn_gpu_{name} {help}\n# TYPE leanburn_gpu_{name} gauge\n{lines}")
    };
    [
        gauge("power_watts", "The draw.", &|card| Some(card.mean_power().ok()?.0)),
        gauge("power_limit_watts", "The limit in force.", &|card| {
            Some(Watts::from(card.limit().ok()?).0)
        }),
        gauge("leased", "1 while a user has a lease.", &|card| {
            Some(tenants.contains_key(&card.uuid).into())
        }),
        gauge("lease_user_id", "That user.", &|card| {
            tenants.get(&card.uuid).map(|&user| user.into())
        }),
    ]
    .concat()
}
