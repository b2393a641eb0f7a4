//! Which physical GPU each CUDA index means.
//!
//! NVML ignores `CUDA_VISIBLE_DEVICES` and may order the cards differently, so they are matched by
//! UUID. Only without the CUDA library is the variable read here, over NVML's order.

use std::fmt;

use super::card::{Card, Cards};
use super::cuda::Cuda;
use super::fault::{Fault, Kind};
use crate::types::error::{Error, Result};

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// A device that this process can train on.
#[derive(Clone, Debug)]
pub struct Visible {
    /// CUDA's index for it, unless it is known only through Vulkan.
    pub index: Option<usize>,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Place {
    Whole(Card),
    /// With its id, or that of the card that it is part of.
    MigSlice(String),
    /// NVML does not show it, for this reason.
    Unknown(Fault),
}

impl Place {
    pub fn of(card: &Card) -> Place {
        match card.is_split_by_mig() {
            true => Place::MigSlice(card.uuid.clone()),
            false => Place::Whole(card.clone()),
        }
    }

    /// The place of a device that NVML does not show.
    pub fn unseen(cards: &Cards, device: impl fmt::Display) -> Place {
        let mut faults = cards.iter().flatten().filter_map(|card| card.as_ref().err());
        Place::Unknown(cards.as_ref().err().or(faults.next()).cloned().unwrap_or_else(|| {
            let remedy = "`leanburn doctor` lists the GPUs that it shows";
            Fault::new(Kind::Lasting, format!("NVML does not show {device}"), remedy)
        }))
    }
}

/// The visible devices, by CUDA index.
pub fn list(cuda: Option<Cuda>, cards: &Cards) -> Vec<Visible> {
    let variable = std::env::var_os(VARIABLE).map(|text| text.to_string_lossy().into_owned());
    let places: Vec<Place> = match cuda {
        Some(cuda) => {
            let find = |index: usize| {
                let entry =
                    variable.as_deref().and_then(|text| text.split(',').nth(index)).map(str::trim);
                if let Some(id) = entry.filter(|entry| entry.starts_with("MIG-")) {
                    return Place::MigSlice(id.to_owned());
                }
                let uuid = cuda.uuid(index).unwrap_or_default();
                let known = || cards.iter().flatten().flatten();
                match known().find(|card| card.uuid.eq_ignore_ascii_case(&uuid)) {
                    Some(card) => Place::of(card),
                    None if known().any(Card::is_split_by_mig) => Place::MigSlice(uuid),
                    None => Place::unseen(cards, uuid),
                }
            };
            (0..cuda.device_count).map(find).collect()
        }
        None => {
            let cards = cards.as_deref().unwrap_or_default();
            let uuids: Vec<&str> =
                cards.iter().map(|card| card.as_ref().map_or("", |card| &card.uuid)).collect();
            let place = |entry| match entry {
                Entry::Card(index) => cards[index]
                    .as_ref()
                    .map_or_else(|fault| Place::Unknown(fault.clone()), Place::of),
                Entry::Mig(id) => Place::MigSlice(id),
            };
            parse(variable.as_deref(), &uuids).into_iter().map(place).collect()
        }
    };
    places
        .into_iter()
        .enumerate()
        .map(|(index, place)| Visible { index: Some(index), place })
        .collect()
}

/// The devices that the user named, each by CUDA index or by the start of its UUID. The outer error
/// is for a list that is wrong on any machine, and the inner one for a device that is not on this one.
pub fn named(
    visible: &[Visible],
    cards: &Cards,
    ids: &[String],
) -> Result<Result<Vec<Visible>, Fault>> {
    let mut chosen: Vec<Visible> = Vec::new();
    for id in ids {
        let matches: Vec<&Visible> =
            visible.iter().filter(|one| one.answers_to(id.trim())).collect();
        match matches[..] {
            [one] if chosen.iter().all(|other| other.index != one.index) => {
                chosen.push(one.clone())
            }
            [_] => {
                return Err(Error::input(format!(
                    "GPU {id:?} is named twice. Name each GPU once."
                )));
            }
            [] => return Ok(Err(not_visible(id, visible.len(), cards))),
            _ => {
                return Err(Error::input(format!(
                    "{id:?} matches several GPUs. Give more of the UUID."
                )));
            }
        }
    }
    if chosen.is_empty() {
        return Err(Error::input("the list of GPUs is empty. Name at least one, or use `auto`."));
    }
    Ok(Ok(chosen))
}

fn not_visible(id: &str, visible: usize, cards: &Cards) -> Fault {
    let setting = std::env::var(VARIABLE)
        .map(|text| format!(" with {VARIABLE}={text:?}"))
        .unwrap_or_default();
    match cards {
        Err(fault) => Fault {
            remedy: format!("{}, or use `--gpu none`", fault.remedy),
            ..fault.clone().of(format_args!("GPU {id:?} cannot be measured"))
        },
        Ok(_) => Fault::new(
            Kind::Lasting,
            format!("there is no GPU {id:?} among the {visible} visible{setting}"),
            "`leanburn doctor` lists them",
        ),
    }
}

impl Visible {
    /// Empty if it is not known.
    pub fn uuid(&self) -> &str {
        match &self.place {
            Place::Whole(card) => &card.uuid,
            Place::MigSlice(uuid) => uuid,
            Place::Unknown(_) => "",
        }
    }

    fn answers_to(&self, id: &str) -> bool {
        id.parse().is_ok_and(|index| Some(index) == self.index) || is_prefix(id, self.uuid())
    }
}

impl fmt::Display for Visible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "GPU {index}"),
            None => f.write_str(self.uuid()),
        }
    }
}

fn is_prefix(id: &str, uuid: &str) -> bool {
    id.len() > "GPU-".len()
        && uuid.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id))
}

#[derive(Debug, PartialEq)]
#[doc(hidden)]
pub enum Entry {
    Card(usize),
    Mig(String),
}

/// Reads the variable as CUDA does: the first bad entry ends the list.
pub fn parse(variable: Option<&str>, uuids: &[&str]) -> Vec<Entry> {
    let Some(variable) = variable else { return (0..uuids.len()).map(Entry::Card).collect() };
    let entry = |text: &str| {
        if text.starts_with("MIG-") {
            return Some(Entry::Mig(text.to_owned()));
        }
        let mut matches = (0..uuids.len())
            .filter(|&index| text.parse() == Ok(index) || is_prefix(text, uuids[index]));
        matches.next().filter(|_| matches.next().is_none()).map(Entry::Card)
    };
    let mut entries = Vec::new();
    for text in variable.split(',') {
        match entry(text.trim()) {
            Some(entry) if !entries.contains(&entry) => entries.push(entry),
            _ => break,
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::Entry::{Card, Mig};
    use super::*;

    #[test]
    fn reads_every_form_of_the_variable() {
        let read = |variable| parse(variable, &["GPU-aa11", "GPU-aa22", "GPU-bb33"]);
        assert_eq!(read(None), [Card(0), Card(1), Card(2)]);
        assert_eq!(read(Some("2, 0")), [Card(2), Card(0)]);
        assert_eq!(read(Some("GPU-b,GPU-aa2")), [Card(2), Card(1)]);
        assert_eq!(read(Some("MIG-GPU-aa11/1/0")), [Mig("MIG-GPU-aa11/1/0".into())]);
        for none in ["", "-1", "3", "GPU-aa", "GPU-", "NoDevFiles", "é"] {
            assert_eq!(read(Some(none)), [], "{none}");
        }
        for ended in ["1,7,0", "1,-1,0", "1,,0", "1,1,0"] {
            assert_eq!(read(Some(ended)), [Card(1)], "{ended}");
        }
    }
}
