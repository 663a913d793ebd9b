//! Times grouping.

fn main() {}
