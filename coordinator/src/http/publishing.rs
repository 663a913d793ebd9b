//! The routes for discovery and pull requests.

use muster_proto::spec::Spec;

use super::{App, Failure, openapi::Routes};

pub fn routes(_api: &mut Routes) {}

/// Replaces each entry of `repos` that is a query by the repositories that it finds.
pub async fn discover(_app: &App, _spec: &mut Spec) -> Result<(), Failure> {
    Ok(())
}
