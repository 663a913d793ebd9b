//! Forges to test against.
