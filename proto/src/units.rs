//! Durations, sizes, money and bytes, as people write them and as they are stored.

use std::{borrow::Cow, fmt, ops, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// A length of time, such as `90s` or `20m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("examples" = ["20m"]))]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Span {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let range = Duration::from_millis(1)..=Duration::from_secs(3650 * 86_400);
        match humantime::parse_duration(&text) {
            // humantime reads `M` as months, where a person who writes `20M` means minutes.
            Ok(duration) if range.contains(&duration) && !text.contains('M') => Ok(Self(duration)),
            _ => Err(format!("`{text}` is not a time from 1ms to 3650d; write it like `90s`, `20m` or `2h`")),
        }
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes, such as `512MiB` or `4GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("examples" = ["2GiB"]))]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(mib: u64) -> Self {
        Self(mib << 20)
    }
}

impl TryFrom<String> for Size {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        // As Docker reads it: `2g` is 2GiB.
        let binary = if text.trim().ends_with(['k', 'm', 'g', 't', 'K', 'M', 'G', 'T']) { "iB" } else { "" };
        match format!("{}{binary}", text.trim()).parse::<bytesize::ByteSize>() {
            Ok(size) if (1 << 20..=1 << 50).contains(&size.0) => Ok(Self(size.0)),
            _ => Err(format!("`{text}` is not a size from 1MiB to 1PiB; write it like `512MiB` or `4GiB`")),
        }
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        format!("{}B", size.0)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

/// US dollars.
// Held in billionths. Written as a number of dollars, which is exact up to nine million.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Usd(pub u64);

impl TryFrom<f64> for Usd {
    type Error = String;
    fn try_from(dollars: f64) -> Result<Self, String> {
        if (0.0..=2e10).contains(&dollars) {
            Ok(Self((dollars * 1e9).round() as u64))
        } else {
            Err(format!("{dollars} is not an amount of dollars"))
        }
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.0 as f64 / 1e9
    }
}

impl ops::Add for Usd {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let places = if (1..100_000_000).contains(&self.0) { 4 } else { 2 };
        write!(f, "${:.places$}", f64::from(*self))
    }
}

/// Any bytes. In JSON, a string if they are UTF-8 and `{"base64": …}` if not.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Encoded", into = "Encoded")]
pub struct Blob(pub Vec<u8>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Encoded {
    Text(String),
    Binary { base64: String },
}

impl From<Blob> for Encoded {
    fn from(blob: Blob) -> Self {
        String::from_utf8(blob.0)
            .map_or_else(|error| Self::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) }, Self::Text)
    }
}

impl TryFrom<Encoded> for Blob {
    type Error = base64::DecodeError;
    fn try_from(encoded: Encoded) -> Result<Self, Self::Error> {
        match encoded {
            Encoded::Text(text) => Ok(Self(text.into_bytes())),
            Encoded::Binary { base64 } => BASE64_STANDARD.decode(base64).map(Self),
        }
    }
}

impl JsonSchema for Blob {
    fn schema_name() -> Cow<'static, str> {
        "Blob".into()
    }
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Encoded::json_schema(generator)
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        String::from_utf8_lossy(&self.0).fmt(f)
    }
}
