//! The chaos test at length: `cargo bench --bench chaos`. SEED and ROUNDS change it.

use muster_testkit::chaos::{Plan, run};

fn main() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let (seed, rounds) = (number("SEED", 10) as u64, number("ROUNDS", 4));
    for cluster in [false, true] {
        run(Plan { seed, tasks: 250 * rounds, rounds, cluster });
    }
}
