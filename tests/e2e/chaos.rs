//! Every kind of fault once, in a seeded order. `cargo bench --bench chaos` is the long form.

use muster_testkit::chaos::{Plan, run};

#[test]
fn two_hundred_tasks_survive_every_fault() {
    run(Plan { seed: 1, tasks: 200, rounds: 1, cluster: false });
}

#[test]
fn two_hundred_tasks_survive_on_a_cluster_that_loses_a_node() {
    run(Plan { seed: 2, tasks: 200, rounds: 1, cluster: true });
}
