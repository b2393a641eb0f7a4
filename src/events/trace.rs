//! Passes events on to the global `tracing` subscriber, under the target `leanburn`.

use crate::types::event::{Event, names};

pub fn forward(event: &Event) {
    let fields = || {
        let pairs = event.fields().map(|(name, value)| match value.as_str() {
            Some(text) => format!("{}={text:?}", name.escape_debug()),
            None => format!("{}={value}", name.escape_debug()),
        });
        pairs.collect::<Vec<_>>().join(" ")
    };
    match event.name() {
        names::WARNING => tracing::warn!(target: "leanburn", event = event.name(), "{}", fields()),
        name => tracing::info!(target: "leanburn", event = name, "{}", fields()),
    }
}
