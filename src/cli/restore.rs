//! `leanburn restore`.

use std::process::ExitCode;

use super::output::{complain, say};
use crate::device::nvidia::card::{self, Card};
use crate::device::nvidia::fault::{Fault, Kind};
use crate::device::nvidia::limit_record::{self, StateDir};
use crate::device::nvidia::limiter::{self, Recovery};
use crate::device::{self, CONTROL_VARIABLE};
use crate::{Error, PowerControl, Result, Watts};

pub fn run() -> Result<ExitCode> {
    let may_set = device::allowed_control(PowerControl::Tune)? != PowerControl::Off;
    let state = StateDir::existing()
        .map_err(|error| Error::storage(format!("{}.", limiter::state_fault(&error))))?;
    let Some(state) = state.filter(StateDir::has_records) else {
        let hint = if limit_record::user_id() == 0 {
            ""
        } else {
            " For a job that ran as root, run this as root."
        };
        say(format_args!(
            "Nothing to restore: {} holds no record.{hint}",
            StateDir::path().display()
        ));
        return Ok(ExitCode::SUCCESS);
    };
    let cards = card::all().map_err(|fault| Error::device(format!("{fault}.")))?;
    let (mut status, mut has_spoken) = (ExitCode::SUCCESS, false);
    for (index, card) in cards.into_iter().enumerate() {
        let card = card.map_err(|fault| fault.of(format_args!("GPU {index} does not answer")));
        match card.and_then(|card| restore(&state, &card, may_set)) {
            Ok(None) => continue,
            Ok(Some(news)) => say(news),
            Err(cause) => {
                complain(format_args!("{cause}."));
                status = ExitCode::FAILURE;
            }
        }
        has_spoken = true;
    }
    if !has_spoken {
        say("Nothing to restore: the records are of GPUs that are not here.");
    }
    Ok(status)
}

fn restore(state: &StateDir, card: &Card, may_set: bool) -> Result<Option<String>, Fault> {
    if matches!(state.record(&card.uuid), Ok(None)) {
        return Ok(None);
    }
    let Some(claim) = state.claim(&card.uuid).map_err(|error| limiter::state_fault(&error))? else {
        return Ok(Some(format!(
            "{card}: a running job controls the limit, and will put it back."
        )));
    };
    if !may_set {
        return Err(Fault::new(
            Kind::Lasting,
            format!("{card} has a limit to restore, but {CONTROL_VARIABLE} is off"),
            "Unset it and try again",
        ));
    }
    Ok(Some(match limiter::recover(card, &claim)? {
        Recovery::NothingToDo => format!("{card}: already at the original limit."),
        Recovery::Restored { from, to } => {
            format!("{card}: restored from {} to {}.", Watts::from(from), Watts::from(to))
        }
        Recovery::SetBySomeoneElse(limit) => {
            format!("{card}: left at {}, which someone has set since.", Watts::from(limit))
        }
    }))
}
