//! The routes for recipes and waves.

use super::openapi::Routes;

pub fn routes(_api: &mut Routes) {}
