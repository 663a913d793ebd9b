//! The version of what is stored.

/// The format of every stored record. Raise it, and add a migration and a fixture, when an older release could no
/// longer read what this one writes.
pub const FORMAT: u32 = 1;
