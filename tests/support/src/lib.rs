//! What the end-to-end tests and the benchmarks share. Everything here listens on loopback only.

pub mod browser;
pub mod chaos;
pub mod company;
pub mod docker;
pub mod fleet;
pub mod forge;
pub mod model;
pub mod process;
pub mod project;
pub mod server;

use std::time::{Duration, Instant};

pub use fleet::Fleet;
pub use model::{Answer, Api, Call, Model, Reply};
pub use process::{Finished, Process, sh};
pub use project::Project;

pub const BUSYBOX: &str = "muster-busybox:local";
pub const PYTHON: &str = "muster-python:local";
pub const TOOLCHAINS: &str = "muster-toolchains:local";

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(120), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
