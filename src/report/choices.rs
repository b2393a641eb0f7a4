//! Each setting in words and as data: the user's value, the chosen one, the cost by value, and why.

use serde_json::{Value, json};

use crate::types::setting::{Choice, MICRO_BATCH_SIZE, POWER_LIMIT, Why};
use crate::types::text::printable;

/// "Micro-batch size", or a user's own name for a setting.
pub fn title(choice: &Choice) -> String {
    match choice.name.as_str() {
        POWER_LIMIT => "Power limit".into(),
        MICRO_BATCH_SIZE => "Micro-batch size".into(),
        name => format!("Setting {}", printable(name)),
    }
}

/// The choice and its reason, as in "16, in place of 2. A step costs 100% at 2, 61% at 8, 55% at 16."
pub fn sentence(choice: &Choice, all: &[Choice]) -> String {
    let costs = choice.values.iter().filter_map(|one| {
        Some(format!("{:.0}% at {}", 100.0 * one.cost?, label(choice, &one.value)))
    });
    let costs = Vec::from_iter(costs);
    let costs = if costs.len() > 1 {
        let has_company =
            all.iter().any(|other| other.name != choice.name && other.chosen != other.own);
        let others = if has_company { ", with the other settings as chosen" } else { "" };
        format!(" A step costs {}{others}.", costs.join(", "))
    } else {
        String::new()
    };
    match choice.why {
        Why::Cheapest => format!(
            "{}, in place of {}.{costs}",
            label(choice, &choice.chosen),
            label(choice, &choice.own)
        ),
        _ => format!("{}{costs}", kept(choice)),
    }
}

/// "250 W is kept: no other value is cheaper."
pub fn kept(choice: &Choice) -> String {
    format!("{} is kept: {}", label(choice, &choice.own), reason(&choice.why))
}

pub fn json(choice: &Choice) -> Value {
    let values = choice
        .values
        .iter()
        .map(|one| json!({"value": one.value, "cost": one.cost, "start_s": one.start_s}));
    let why =
        if let Why::RuledOut(_) = choice.why { json!("ruled_out") } else { json!(choice.why) };
    json!({
        "name": choice.name,
        "own": choice.own,
        "chosen": choice.chosen,
        "why": why,
        "reason": reason(&choice.why),
        "values": Vec::from_iter(values),
    })
}

fn label(choice: &Choice, value: &str) -> String {
    printable(value) + if choice.name == POWER_LIMIT { " W" } else { "" }
}

fn reason(why: &Why) -> String {
    printable(match why {
        Why::Cheapest => "it is the cheapest that was found.",
        Why::NoGain => "no other value was clearly cheaper.",
        Why::TooShort => "the run was too short to find a cheaper value.",
        Why::TooDearToStart => "the steps ahead could not repay the start of another value.",
        Why::OutOfMemory => "other values do not fit in memory.",
        Why::Failed => "a recent training failed at each other value.",
        Why::TooSlow => "a cheaper value would pass the bound on the slowdown.",
        Why::Asked => "it was not open to change.",
        Why::NoControl => "it cannot be set here. `leanburn doctor` says why.",
        Why::RuledOut(cause) => cause,
    })
}
