//! Reading values so that a profile and the command line accept the same text.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

/// Reads a value through its `FromStr`. A number may be written without quotes.
pub(crate) fn deserialize_parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    struct Parsed<T>(PhantomData<T>);

    impl<T: FromStr<Err: Display>> Visitor<'_> for Parsed<T> {
        type Value = T;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text in quotes, or a whole number")
        }
        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    deserializer.deserialize_any(Parsed(PhantomData))
}

/// Implements `Deserialize` for types by [`deserialize_parsed`].
macro_rules! deserialize_by_parsing {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                $crate::model::parse::deserialize_parsed(deserializer)
            }
        }
    )+};
}
pub(crate) use deserialize_by_parsing;

/// Implements `Serialize` for types by their `Display`.
macro_rules! serialize_by_display {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}
pub(crate) use serialize_by_display;

/// A length of time that a user gave, from `LEAST_MS` milliseconds to `MOST` seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds<const LEAST_MS: u32 = 10, const MOST: u32 = 86_400>(pub Duration);

/// How long a task waits for its turn, which may be not at all.
pub(crate) type ClaimTimeout = Seconds<0, 100_000_000>;

impl<const LEAST_MS: u32, const MOST: u32> TryFrom<f64> for Seconds<LEAST_MS, MOST> {
    type Error = String;
    fn try_from(seconds: f64) -> Result<Self, String> {
        let least = f64::from(LEAST_MS) / 1000.0;
        let checked = (least..=MOST.into()).contains(&seconds).then(|| Self(Duration::from_secs_f64(seconds)));
        checked.ok_or_else(|| format!("expected seconds, from {least} to {MOST}"))
    }
}

impl<const LEAST_MS: u32, const MOST: u32> FromStr for Seconds<LEAST_MS, MOST> {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

/// A string, which a profile may write without quotes if it is a number.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text(#[serde(deserialize_with = "deserialize_parsed")] pub String);
