//! Faults of the infrastructure, waits for people, and what is kept through both.

use muster_proto::{
    api::{Approval, Selection},
    status::Status,
};

use super::*;

fn agent_campaign() -> (Core, CampaignName) {
    let mut core = lead(Stored::default(), json!({"m": {"model": "m"}}));
    let name = submit(&mut core, "c", 1, json!({"instruction": "i"}));
    (core, name)
}

fn wait(core: &mut Core, seconds: u64) {
    let more = Duration::from_secs(seconds);
    core.set_time(Now { wall: core.now.wall + more, uptime: core.now.uptime + more });
    core.step();
}

/// Pays for one call, and ends the run.
fn fail(core: &mut Core, reason: Reason, steps: u64) -> RunLease {
    let hold = start(core).hold;
    let settle = call(core, hold.clone(), 100);
    core.settle(settle);
    let outcome = Outcome { failure: Some(Failure::new(reason, "")), steps, ..Outcome::default() };
    core.finish(Finish { hold: hold.clone(), outcome });
    hold
}

#[test]
fn a_paid_run_goes_on_from_its_log_after_a_growing_wait_and_in_a_retry() {
    let (mut core, name) = agent_campaign();
    let run = fail(&mut core, Reason::SandboxFailed, 22).run;
    for seconds in [5, 20] {
        wait(&mut core, seconds - 1);
        core.dispatch();
        assert_eq!(core.to_queue, []);
        wait(&mut core, 1);
        assert_eq!(fail(&mut core, Reason::SandboxFailed, 22).run, run);
    }
    let task = first_task(&core, &name);
    assert_eq!((task.status, task.tokens.total, task.tokens_all_runs), (Status::Failed, 600, 600));

    core = successor(&mut core, 100);
    core.retry(&name, &Selection::default(), "test").unwrap();
    let again = start(&mut core);
    assert_eq!((&again.hold.run, again.resumptions.retries), (&run, 3));
    core.finish(Finish { hold: again.hold, outcome: Outcome::default() });
    let task = first_task(&core, &name);
    assert_eq!(
        (task.tokens.total, task.tokens_all_runs, task.earlier_runs, core.ledger.runs.len()),
        (600, 600, vec![], 0)
    );
}

#[test]
fn faults_between_which_a_run_gets_further_do_not_use_up_its_retries() {
    let (mut core, name) = agent_campaign();
    for steps in 1..6 {
        fail(&mut core, Reason::WorkerLost, steps);
        assert_eq!(first_task(&core, &name).status, Status::Pending);
        wait(&mut core, 5);
    }
}

#[test]
fn a_run_that_met_its_cap_goes_on_only_once_that_is_raised() {
    let is_same_run = [50, 51].map(|run_steps| {
        let (mut core, name) = agent_campaign();
        let run = fail(&mut core, Reason::RunSteps, 50).run;
        submit(&mut core, "c", 1, json!({"instruction": "i", "budget": {"run_steps": run_steps}}));
        core.retry(&name, &Selection::default(), "test").unwrap();
        start(&mut core).hold.run == run
    });
    assert_eq!(is_same_run, [false, true]);
}

fn ask(core: &mut Core) {
    let hold = start(core).hold;
    wait(core, 2);
    core.leave(Leave { hold, pause: None, block: Some(Block { number: 1, why: "Which one?".into() }) });
}

#[test]
fn a_wait_for_a_person_is_not_counted_as_work_and_their_answer_outlives_an_edit() {
    let (mut core, name) = agent_campaign();
    ask(&mut core);
    wait(&mut core, 25);
    core.approve(&name, Approval { answer: Some("Only v2.".into()), ..Approval::default() }, "test").unwrap();
    let hold = start(&mut core).hold;
    wait(&mut core, 1);
    core.finish(Finish { hold, outcome: Outcome::default() });
    assert_eq!(first_task(&core, &name).seconds_all_runs, 3.0);

    core.retry(
        &name,
        &Selection { tasks: vec!["0".into()], hint: Some("Look twice.".into()), ..Selection::default() },
        "test",
    )
    .unwrap();
    submit(&mut core, "c", 1, json!({"instruction": "another"}));
    let guidance = start(&mut core).guidance;
    assert_eq!([guidance.answers, guidance.hints], [["Which one?\n  A person answered: Only v2."], ["Look twice."]]);
}

#[test]
fn a_campaign_that_waits_for_people_does_not_expire() {
    let config = serde_json::from_value(json!({"expire_after": "1m"})).unwrap();
    let now = Now { wall: Timestamp::UNIX_EPOCH, uptime: Duration::ZERO };
    let mut core = Core::new(Arc::new(Settings { config, mode: Mode::Shared }), Stored::default(), now);
    submit(&mut core, "blocked", 1, json!({"script": "true"}));
    ask(&mut core);
    submit(&mut core, "done", 1, json!({"script": "true"}));
    succeed(&mut core);
    submit(&mut core, "publishing", 1, automatic("b"));
    succeed(&mut core);
    wait(&mut core, 61);
    assert_eq!(core.state.campaigns.keys().map(CampaignName::as_str).collect::<Vec<_>>(), ["blocked", "publishing"]);
}
