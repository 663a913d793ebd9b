//! The names of campaigns, tasks and runs. All are safe in a NATS subject, a URL and a file name.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The first 128 bits of the SHA-256 of `value`'s JSON, in hex.
pub fn digest(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("Muster's own types are valid JSON");
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, &json).as_ref()[..16])
}

/// A new value that sorts by time.
pub fn unique() -> String {
    ulid::Ulid::generate().to_string()
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        $(#[$doc])*
        #[serde(try_from = "String")]
        #[schemars(extend("pattern" = "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"))]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                checked(text).map(Self)
            }
        }

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// A campaign's name.
    #[schemars(rename = "Name")]
    CampaignName
);
id!(
    /// The same for one row, or for one repository, ref and folder, of one campaign.
    TaskId
);
id!(
    /// One attempt at a task. Sorts by time.
    RunId
);

fn checked(text: String) -> Result<String, String> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if starts_well && plain && text.len() <= 64 {
        Ok(text)
    } else {
        Err("use 1 to 64 letters, digits, `-` or `_`, beginning with a letter or a digit".into())
    }
}

impl TaskId {
    pub fn of(campaign: &CampaignName, repo: &crate::repo::Repo) -> Self {
        let whole = match &repo.row {
            Some(row) => digest(&(campaign, &row.id)),
            None => digest(&(campaign, repo.identity())),
        };
        Self(whole[..20].to_owned())
    }
}

impl RunId {
    pub fn generate() -> Self {
        Self(unique())
    }
}
