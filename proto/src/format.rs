//! The versions of what is stored and of what crosses the wire.

/// The format of every stored record. Any format up to this one is read. Raise it, and add a migration and a fixture,
/// when an older release could no longer read what this one writes.
pub const FORMAT: u32 = 2;

/// The version of the workers' requests and the coordinator's answers. Both sides must have the same. Raise it when a
/// request or an answer changes, and whenever [`FORMAT`] is raised, since workers read each other's logs.
pub const WIRE: u32 = 2;
