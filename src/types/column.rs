//! How a record's field becomes a column of the history, of a CSV file and of an event.

use super::error::{Error, Result};
use super::event::Value;
use super::framework::{Precision, Trainer};
use super::goal::Goal;
use super::options::Policy;
use super::reason::Reason;
use super::record::{Disturbance, EnergySource, Outcome};
use super::setting::{Choices, Values};
use super::units::{Joules, Seconds, Usage, Watts};
use super::warning::WarningKinds;

/// The values that a column takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    Count,
    /// A real number of 0 or more.
    Amount,
    /// An amount, where 0 means that there is none.
    Power,
    Real,
    Text,
}

/// A column as the history has it, or as events and files do.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Stored,
    Shown,
}

pub trait Field: Sized + 'static {
    const DOMAIN: Domain;

    /// The value in that form, or `None` if it is unknown.
    fn encode(&self, form: Form) -> Option<Value>;

    fn decode(value: Value, form: Form) -> Result<Self>;

    /// What a missing value means. `None` if one is needed.
    fn missing() -> Option<Self> {
        None
    }
}

type Getter<R> = Box<dyn Fn(&R, Form) -> Option<Value> + Send + Sync>;
type Setter<R> = Box<dyn Fn(&mut R, Option<Value>, Form) -> Result<()> + Send + Sync>;

pub struct Column<R> {
    /// In events and files. `None` if only the history has it.
    pub name: Option<&'static str>,
    /// `None` if the history does not have it.
    pub stored_name: Option<&'static str>,
    pub domain: Domain,
    /// The first format of the history that has it.
    pub since_format: i64,
    /// Whether it has no value until the run has ended.
    pub is_result: bool,
    pub get: Getter<R>,
    pub set: Setter<R>,
}

/// `field!("time_s", usage.time)` is the column of that field.
macro_rules! field {
    ($name:literal, $($path:ident).+) => {
        Column::<Self>::of($name, |record| &record.$($path).+, |record| &mut record.$($path).+)
    };
    ($name:literal, $part:ident of $path:ident) => {
        Column::<Self>::$part($name, |record| record.$path, |record| &mut record.$path)
    };
}
pub(crate) use field;

impl<R: 'static> Column<R> {
    pub fn of<T: Field>(
        name: &'static str,
        field: fn(&R) -> &T,
        slot: fn(&mut R) -> &mut T,
    ) -> Column<R> {
        Column::derived::<T>(
            name,
            move |record, form| field(record).encode(form),
            move |record, value| *slot(record) = value,
        )
    }

    /// The time of a usage that may be unknown.
    pub fn time(
        name: &'static str,
        field: fn(&R) -> Option<Usage>,
        slot: fn(&mut R) -> &mut Option<Usage>,
    ) -> Column<R> {
        Column::derived::<Option<Seconds>>(
            name,
            move |record, form| field(record)?.time.encode(form),
            move |record, time| *slot(record) = time.map(|time| Usage { time, energy: None }),
        )
    }

    /// The energy of such a usage, which must be declared after its time.
    pub fn energy(
        name: &'static str,
        field: fn(&R) -> Option<Usage>,
        slot: fn(&mut R) -> &mut Option<Usage>,
    ) -> Column<R> {
        Column::derived::<Option<Joules>>(
            name,
            move |record, form| field(record)?.energy.encode(form),
            move |record, energy| slot(record).iter_mut().for_each(|usage| usage.energy = energy),
        )
    }

    pub fn derived<T: Field>(
        name: &'static str,
        get: impl Fn(&R, Form) -> Option<Value> + Send + Sync + 'static,
        put: impl Fn(&mut R, T) + Send + Sync + 'static,
    ) -> Column<R> {
        let set = move |record: &mut R, value: Option<Value>, form| {
            let field = match value {
                Some(value) => T::decode(value, form)?,
                None => T::missing().ok_or_else(mismatch)?,
            };
            put(record, field);
            Ok(())
        };
        Column {
            name: Some(name),
            stored_name: Some(name),
            domain: T::DOMAIN,
            since_format: 1,
            is_result: false,
            get: Box::new(get),
            set: Box::new(set),
        }
    }

    pub fn signed(self) -> Self {
        Column { domain: Domain::Real, ..self }
    }

    pub fn result(self) -> Self {
        Column { is_result: true, ..self }
    }

    pub fn since(self, since_format: i64) -> Self {
        Column { since_format, ..self }
    }

    pub fn stored_as(self, name: &'static str) -> Self {
        Column { stored_name: Some(name), ..self }
    }

    pub fn stored_only(self) -> Self {
        Column { name: None, ..self }
    }

    pub fn shown_only(self) -> Self {
        Column { stored_name: None, ..self }
    }
}

fn mismatch() -> Error {
    Error::input("a value is not of its column's type. Correct it.")
}

impl<T: Field> Field for Option<T> {
    const DOMAIN: Domain = T::DOMAIN;

    fn encode(&self, form: Form) -> Option<Value> {
        self.as_ref()?.encode(form)
    }

    fn decode(value: Value, form: Form) -> Result<Self> {
        T::decode(value, form).map(Some)
    }

    fn missing() -> Option<Self> {
        Some(None)
    }
}

macro_rules! number_field {
    ($($type:ty: $domain:ident, $encode:expr, $decode:expr;)+) => {$(
        impl Field for $type {
            const DOMAIN: Domain = Domain::$domain;

            fn encode(&self, _: Form) -> Option<Value> {
                Some($encode(*self).into())
            }

            fn decode(value: Value, _: Form) -> Result<Self> {
                $decode(&value).ok_or_else(mismatch)
            }
        }
    )+};
}

number_field! {
    usize: Count, |number| number, |value: &Value| usize::try_from(value.as_i64()?).ok();
    u64: Count, u64::cast_signed, |value: &Value| value.as_i64().map(i64::cast_unsigned);
    bool: Count, i64::from, |value: &Value| Some(value.as_i64()? != 0);
    f64: Amount, |number| number, Value::as_f64;
    Seconds: Amount, |time: Seconds| time.0, |value: &Value| value.as_f64().map(Seconds);
    Joules: Amount, |energy: Joules| energy.0, |value: &Value| value.as_f64().map(Joules);
    Watts: Power, |power: Watts| power.0, |value: &Value| value.as_f64().map(Watts);
}

/// Empty text is stored as it is, and shown as unknown.
macro_rules! text_field {
    ($($type:ty: $encode:expr, $decode:expr;)+) => {$(
        impl Field for $type {
            const DOMAIN: Domain = Domain::Text;

            fn encode(&self, form: Form) -> Option<Value> {
                let text: String = $encode(self, form);
                (form == Form::Stored || !text.is_empty()).then(|| text.into())
            }

            fn decode(value: Value, form: Form) -> Result<Self> {
                match value {
                    Value::Text(text) => $decode(text, form),
                    _ => Err(mismatch()),
                }
            }
        }
    )+};
}

text_field! {
    String: written, |text, _| Ok(text);
    Reason: written, |text, _| Ok(Reason::Stored(text));
    Outcome: written, named;
    EnergySource: written, named;
    Disturbance: written, named;
    Policy: written, named;
    Precision: written, named;
    Trainer: written, named;
    Goal: written, |text: String, _| text.parse();
    WarningKinds:
        |kinds: &WarningKinds, _| Vec::from_iter(kinds.0.iter().cloned()).join(" "),
        |text: String, _| Ok(WarningKinds(text.split_whitespace().map(str::to_lowercase).collect()));
    Vec<usize>: |sizes: &[usize], form| listed(sizes, form, usize::to_string), unlisted;
    Vec<Joules>:
        |parts: &[Joules], form| {
            // One device's energy is in another column already.
            let parts = if parts.len() > 1 || form == Form::Stored { parts } else { &[] };
            listed(&Vec::from_iter(parts.iter().map(|part| part.0)), form, |part| format!("{part:.3}"))
        },
        |text, form| Ok(unlisted(text, form)?.into_iter().map(Joules).collect());
}

/// These are JSON in every form, and unknown stands for empty.
macro_rules! json_field {
    ($($type:ty),+) => {$(
        impl Field for $type {
            const DOMAIN: Domain = Domain::Text;

            fn encode(&self, _: Form) -> Option<Value> {
                (*self != Self::default()).then(|| serde_json::json!(self).to_string().into())
            }

            fn decode(value: Value, _: Form) -> Result<Self> {
                serde_json::from_str(&value.to_string()).map_err(|_| mismatch())
            }

            fn missing() -> Option<Self> {
                Some(Self::default())
            }
        }
    )+};
}

json_field!(Values, Choices);

fn written(value: &impl ToString, _: Form) -> String {
    value.to_string()
}

fn named<T: std::str::FromStr<Err = Error>>(text: String, _: Form) -> Result<T> {
    text.replace(' ', "_").parse()
}

/// A list is stored as a JSON array, and shown with spaces between its items.
fn listed<T: serde::Serialize>(items: &[T], form: Form, show: fn(&T) -> String) -> String {
    match form {
        Form::Stored => serde_json::json!(items).to_string(),
        Form::Shown => Vec::from_iter(items.iter().map(show)).join(" "),
    }
}

fn unlisted<T>(text: String, form: Form) -> Result<Vec<T>>
where
    T: serde::de::DeserializeOwned + std::str::FromStr,
{
    match form {
        Form::Stored => serde_json::from_str(&text).map_err(|_| mismatch()),
        Form::Shown => Ok(text.split_whitespace().flat_map(str::parse).collect()),
    }
}
