//! An entry of `allow_hosts`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `example.com`, or `*.example.com` for every name below it. Ports 80 and 443, unless it ends in `:port`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("examples" = ["packages.example.com"]))]
pub struct Host {
    name: String,
    port: Option<u16>,
}

impl Host {
    /// `name` is as a parsed URL has it: lower case, and ASCII.
    pub fn covers(&self, name: &str, port: u16) -> bool {
        self.names(name) && self.port.map_or(matches!(port, 80 | 443), |ours| ours == port)
    }

    pub fn names(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name);
        self.name.strip_prefix('*').map_or(name == self.name, |suffix| name.ends_with(suffix))
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.port.map_or([80, 443], |port| [port; 2]).iter().all(|port| self.covers(&other.name, *port))
    }
}

impl TryFrom<String> for Host {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a host: write `example.com`, `*.example.com` or `example.com:8443`");
        let (star, rest) = text.trim().strip_prefix("*.").map_or(("", text.trim()), |rest| ("*.", rest));
        let (name, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| wrong())?)),
            None => (rest, None),
        };
        let name = url::Host::parse(name.strip_suffix('.').unwrap_or(name)).map_err(|_| wrong())?.to_string();
        let plain = name.len() <= 253 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._[:]".contains(c));
        if plain { Ok(Self { name: format!("{star}{name}"), port }) } else { Err(wrong()) }
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_own_name_and_ports_only() {
        let cases = [
            ("Pkg.Test.", "pkg.test", 443, true),
            ("pkg.test", "pkg.test.", 80, true),
            ("pkg.test", "pkg.test", 22, false),
            ("pkg.test", "a.pkg.test", 443, false),
            ("pkg.test:8443", "pkg.test", 443, false),
            ("*.pkg.test", "a.b.pkg.test", 443, true),
            ("*.pkg.test", "pkg.test", 443, false),
            ("*.pkg.test", "evilpkg.test", 443, false),
        ];
        for (entry, name, port, expected) in cases {
            assert_eq!(Host::try_from(entry.to_owned()).unwrap().covers(name, port), expected, "{entry} {name}:{port}");
        }
        for entry in ["", "*", "https://pkg.test", "pkg.test/simple", "a.*.test", "a.test, b.test", "pkg.test:x"] {
            assert!(Host::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}
