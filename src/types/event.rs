//! Named, timestamped things that happen during training.

use std::fmt;
use std::time::SystemTime;

/// The value of one field of an [`Event`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Text.
    Text(String),
    /// A real number.
    Float(f64),
    /// A whole number.
    Integer(i64),
    /// True or false.
    Bool(bool),
}

impl Value {
    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if this is a float or an integer.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Float(number) => Some(number),
            Value::Integer(number) => Some(number as f64),
            _ => None,
        }
    }

    /// The number, if this is an integer.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// The truth value, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Value::Bool(truth) => Some(truth),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($type:ty),+ => $convert:expr) => {
        $(impl From<$type> for Value {
            fn from(value: $type) -> Value {
                $convert(value)
            }
        })+
    };
}

value_from!(String => Value::Text);
value_from!(&str => |text: &str| Value::Text(text.to_owned()));
value_from!(f64 => Value::Float);
value_from!(f32 => |number| Value::Float(f64::from(number)));
value_from!(i64 => Value::Integer);
value_from!(i32, u32 => |number| Value::Integer(i64::from(number)));
value_from!(u64, usize => |number| Value::Integer(i64::try_from(number).unwrap_or(i64::MAX)));
value_from!(bool => Value::Bool);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(text) => text.fmt(f),
            Value::Float(number) => number.fmt(f),
            Value::Integer(number) => number.fmt(f),
            Value::Bool(truth) => truth.fmt(f),
        }
    }
}

/// Something that happened: a name, a timestamp and typed fields.
///
/// `docs/rust.md` lists the events that the tuner sends. Their names start with
/// `leanburn.`, and a field whose value is unknown is left out.
///
/// ```
/// let event = leanburn::Event::new("checkpoint").with("path", "best.bin").with("loss", 0.31);
/// assert_eq!(event.get("loss").and_then(|loss| loss.as_f64()), Some(0.31));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    name: String,
    timestamp: SystemTime,
    fields: Vec<(String, Value)>,
}

impl Event {
    /// An event with no fields. It gets its timestamp when it is logged.
    pub fn new(name: impl Into<String>) -> Event {
        Event { name: name.into(), timestamp: SystemTime::UNIX_EPOCH, fields: Vec::new() }
    }

    /// Sets a field, replacing any of the same name.
    #[must_use]
    pub fn with(mut self, field: impl Into<String>, value: impl Into<Value>) -> Event {
        let field = field.into();
        self.fields.retain(|(name, _)| *name != field);
        self.fields.push((field, value.into()));
        self
    }

    /// The event's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When the event was logged.
    pub fn timestamp(&self) -> SystemTime {
        self.timestamp
    }

    /// The value of a field.
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.fields().find(|(name, _)| *name == field).map(|(_, value)| value)
    }

    /// All fields, in the order in which they were set.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The fields' names must differ.
    pub(crate) fn with_fields<'a>(
        name: &str,
        fields: impl Iterator<Item = (&'a str, Value)>,
    ) -> Event {
        let fields = fields.map(|(field, value)| (field.to_owned(), value)).collect();
        Event { fields, ..Event::new(name) }
    }

    pub(crate) fn with_known(self, field: &str, value: Option<impl Into<Value>>) -> Event {
        match value {
            Some(value) => self.with(field, value),
            None => self,
        }
    }

    pub(crate) fn stamped(self, timestamp: SystemTime) -> Event {
        Event { timestamp, ..self }
    }
}

/// The names of the tuner's own events.
pub mod names {
    pub const LOGGED: &str = "leanburn.logged";
    pub const RUN_STARTED: &str = "leanburn.run_started";
    pub const RUN_ENDED: &str = "leanburn.run_ended";
    pub const EPOCH_STARTED: &str = "leanburn.epoch_started";
    pub const EPOCH_ENDED: &str = "leanburn.epoch_ended";
    pub const WINDOW_ENDED: &str = "leanburn.window_ended";
    pub const LIMIT_CHOSEN: &str = "leanburn.limit_chosen";
    pub const WARNING: &str = "leanburn.warning";
}
