//! A fault of the provider, or of the machine, costs a run time and no work.

use std::{
    sync::Arc,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use muster_testkit::{Answer, Model, Project, Reply, wait_until};
use serde_json::json;

use crate::use_agent;

fn step(number: usize) -> Reply {
    if number < 3 { Reply::shell(&format!("echo {number} >> a")) } else { Reply::done() }
}

fn answered_steps(model: &Model) -> Vec<usize> {
    model.calls().iter().filter(|call| call.billed != (0, 0)).map(|call| call.step).collect()
}

#[test]
fn a_run_that_the_provider_fails_goes_on_from_its_log_in_a_retry() {
    let is_back = Arc::new(AtomicBool::new(false));
    let model = Model::start({
        let is_back = is_back.clone();
        move |call| Reply { breaks_off: call.step == 2 && !is_back.load(Ordering::Relaxed), ..step(call.step) }
    });
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({"verify": "grep 2 a", "budget": {"retries": 0}}));
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"x": "model_failed"}));
    is_back.store(true, Ordering::Relaxed);
    project.muster("retry c").exits(0);
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [0, 1, 2, 2, 2, 2, 2, 2, 3]);
    assert_eq!(project.in_patched_clone("x", "xargs < a"), "old 0 1 2\n");
}

#[test]
fn an_overloaded_model_fails_no_run_though_others_get_answers() {
    let refusals = AtomicUsize::new(0);
    let model = Model::start(move |call| match &*call.repo {
        "x" if call.step == 2 && refusals.fetch_add(1, Ordering::Relaxed) < 6 => {
            Answer::error(529, json!({"type": "overloaded_error", "message": "Overloaded"}))
        }
        "busy" if refusals.load(Ordering::Relaxed) < 6 => {
            Reply { delay: std::time::Duration::from_millis(100), ..Reply::shell(&format!("echo {}", call.step)) }
                .into()
        }
        _ => step(call.step).into(),
    });
    let project = Project::with_repos(["busy", "x"]);
    use_agent(&project, &model, json!({"budget": {"retries": 0, "run_steps": 1000, "run_tokens": 40_000_000}}));
    project.run().exits(0);
    assert_eq!((project.events("x", "call_failed").len(), project.task("x")["steps"].clone()), (6, json!(4)));
}

#[test]
fn a_run_that_is_killed_three_times_in_one_check_repeats_no_call() {
    let (model, project) = (Model::start(|call| step(call.step)), Project::with_repos(["x"]));
    use_agent(&project, &model, json!({"verify": "sleep 2"}));
    for _ in 0..3 {
        let mut run = project.start("run campaign.yaml");
        wait_until("it has begun", || run.stderr().contains("1 task with"));
        wait_until("it verifies", || project.live_tasks().iter().any(|task| task["status"] == "verifying"));
        run.kill();
    }
    project.run().exits(0);
    assert_eq!((answered_steps(&model), project.events("x", "resumed").len()), (vec![0, 1, 2, 3], 1));
}
