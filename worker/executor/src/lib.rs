//! The program that is PID 1 in each sandbox, and the messages that it understands.

mod caps;
mod command;
mod edit;
mod excerpt;
mod files;
mod highlights;
mod index;
mod listeners;
mod moves;
pub mod protocol;
mod seen;
mod serve;
mod staged;
mod tree;
pub mod tunnel;
mod unpack;
mod walk;

pub use excerpt::excerpt;
pub use serve::serve;
pub use tree::Tree;
