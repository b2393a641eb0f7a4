//! Passes events on to `tracing`, under the target `leanburn`.

use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::data::event::{Event, names};

/// `subscriber` is that of the thread that opened the tuner. If it had none, the global one is used.
pub fn forward(subscriber: &Dispatch, event: &Event) {
    let _scope =
        (!subscriber.is::<NoSubscriber>()).then(|| tracing::dispatcher::set_default(subscriber));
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
