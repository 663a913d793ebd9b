//! Takes tasks from the queue and runs them: the agent loop, its tools, the model clients and the sandbox.

mod action;
mod agent;
mod ask;
mod call;
mod clock;
mod deltas;
mod egress;
mod guard;
mod learn;
mod metrics;
pub mod model;
mod run;
mod sandbox;
mod script;
mod service;
mod survey;
mod tools;
mod verify;
mod workspace;

pub use egress::Gateway;
pub use learn::ast_grep;
pub use metrics::serve as serve_metrics;
pub use sandbox::{Engine, SandboxError};
pub use service::{Error, Options, Worker, repository_cache};
