//! The core's decisions, one request at a time, for a fleet with one slot.

mod edits;
mod faults;

use std::{ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use muster_proto::{
    api,
    ids::CampaignName,
    message::*,
    price::Usage,
    spec::Spec,
    status::{Cause, Failure, Pause, Reason},
    units::Usd,
};
use serde_json::{Value, json};

use crate::{
    Mode, Settings,
    campaigns::Others,
    core::{Core, Now, Refusal},
    policy::admit,
    state::{Delivery, Stored},
};

fn lead(stored: Stored, models: Value) -> Core {
    let config = serde_json::from_value(json!({"models": models})).unwrap();
    let now = Now { wall: Timestamp::UNIX_EPOCH, uptime: Duration::ZERO };
    Core::new(Arc::new(Settings { config, mode: Mode::Shared }), stored, now)
}

fn submit(core: &mut Core, name: &str, repos: usize, spec: Value) -> CampaignName {
    try_submit(core, name, 0..repos, spec, Others::Drop).unwrap()
}

fn try_submit(
    core: &mut Core,
    name: &str,
    repos: Range<usize>,
    mut spec: Value,
    others: Others,
) -> Result<CampaignName, Refusal> {
    spec["name"] = json!(name);
    if spec["sandbox"]["image"].is_null() {
        spec["sandbox"]["image"] = json!("i");
    }
    spec["repos"] = repos.map(|number| format!("https://git.test/{number}")).collect();
    let admitted = admit(&serde_json::from_value(spec).unwrap(), &core.settings)?;
    Ok(core.submit(&name.parse().unwrap(), admitted, others, "test")?.campaign.name)
}

/// Claims the run that the free slot is given.
fn start(core: &mut Core) -> Assignment {
    let worker = Worker {
        id: "w".into(),
        version: String::new(),
        slots: 1,
        busy: 0,
        draining: false,
        fault: None,
        activity: None,
    };
    core.heartbeat(Heartbeat { worker, holds: vec![], verifying: vec![], gone: false });
    core.step();
    let queued = core.to_queue.pop().unwrap();
    match core.claim(Claim { queued, worker: "w".into(), delivery: 1 }) {
        Claimed::Go(assignment) => *assignment,
        other => panic!("{other:?}"),
    }
}

/// Gets a permit for 100 tokens in and 100 out. Gives the settlement of a call that took `input` and those 100.
fn call(core: &mut Core, RunLease { run, epoch }: RunLease, input: u64) -> Settle {
    let call = CallId { epoch, number: 1 };
    let ask = WantPermit { run: run.clone(), call, input_bound: 100, input_estimate: 100, output_wanted: 100 };
    core.want_permit(ask, "w".into());
    core.step();
    let charge = Charge::Used(Usage { input, output: 100, ..Usage::default() });
    Settle { run, settlement: Settlement { call, charge }, signal: Signal::default() }
}

fn first_task(core: &Core, name: &CampaignName) -> api::Task {
    core.task_view(&(name.clone(), 0))
}

#[test]
fn campaigns_take_turns_at_a_slot_however_long_one_has_run() {
    let mut core = lead(Stored::default(), json!({}));
    let mut order = Vec::new();
    for (name, runs) in [("old", 2), ("new", 4)] {
        submit(&mut core, name, 5, json!({"script": "true"}));
        for _ in 0..runs {
            let Assignment { hold, campaign, .. } = start(&mut core);
            order.push(campaign.to_string());
            core.finish(Finish { hold, outcome: Outcome::default() });
        }
    }
    assert_eq!(order, ["old", "old", "new", "old", "new", "old"]);
}

#[test]
fn an_unpriced_model_lower_on_the_ladder_leaves_the_tasks_whole_cost_unknown() {
    let strong = json!({"model": "strong", "usd_per_mtok": {"input": 1, "output": 4}});
    let mut core = lead(Stored::default(), json!({"cheap": {"model": "cheap"}, "strong": strong}));
    let name = submit(&mut core, "c", 1, json!({"instruction": "i", "model": ["cheap", "strong"]}));
    for failure in [Some(Failure::new(Reason::VerifyFailed, "no")), None] {
        let hold = start(&mut core).hold;
        let settle = call(&mut core, hold.clone(), 100);
        core.settle(settle);
        core.finish(Finish { hold, outcome: Outcome { failure, steps: 1, ..Outcome::default() } });
    }
    let task = first_task(&core, &name);
    assert_eq!((task.cost_usd, task.cost_usd_all_runs, task.tokens_all_runs), (Some(Usd(500_000)), None, 400));
}

#[test]
fn a_bill_above_the_reservation_pauses_the_campaign_even_if_the_config_has_lost_the_model() {
    let mut core = lead(Stored::default(), json!({"m": {"model": "m"}}));
    let name = submit(&mut core, "c", 1, json!({"instruction": "i"}));
    let hold = start(&mut core).hold;
    let settle = call(&mut core, hold, 5000);
    let mut stored = Stored::default();
    stored.replay(core.take_batch(true));
    let mut successor = lead(stored, json!({}));
    successor.settle(settle);
    assert_eq!(successor.campaign_view(&name).unwrap().pause.map(|pause| pause.cause), Some(Cause::Overbilled));
}

#[test]
fn a_run_that_ends_without_a_pin_still_gives_its_task_the_base_commit() {
    let mut core = lead(Stored::default(), json!({}));
    let name = submit(&mut core, "c", 1, json!({"script": "true"}));
    let hold = start(&mut core).hold;
    core.finish(Finish { hold, outcome: Outcome { base_commit: Some("abc".into()), ..Outcome::default() } });
    assert_eq!(first_task(&core, &name).base_commit.as_deref(), Some("abc"));
}

/// A campaign of one task that publishes by itself to `branch`.
fn automatic(branch: &str) -> Value {
    json!({"script": "true", "verify": "true", "pull_request": {"auto": true, "branch": branch}})
}

fn succeed(core: &mut Core) {
    let hold = start(core).hold;
    core.finish(Finish { hold, outcome: Outcome { base_commit: Some("abc".into()), ..Outcome::default() } });
}

#[test]
fn a_replay_is_not_published_automatically() {
    let pushes = [Value::Null, json!({})].map(|recordings| {
        let (mut core, mut spec) = (lead(Stored::default(), json!({})), automatic("b"));
        spec["recordings"] = recordings;
        submit(&mut core, "c", 1, spec);
        succeed(&mut core);
        core.next_jobs().len()
    });
    assert_eq!(pushes, [1, 0]);
}

#[test]
fn a_push_that_is_under_way_keeps_its_branch() {
    let mut core = lead(Stored::default(), json!({}));
    let name = submit(&mut core, "c", 1, automatic("first"));
    succeed(&mut core);
    assert_eq!(core.next_jobs().len(), 1);
    submit(&mut core, "c", 1, automatic("second"));
    assert_eq!(first_task(&core, &name).pull_request.unwrap().branch, "first");
}

/// The coordinator that takes over from `core` at this many seconds from the start.
fn successor(core: &mut Core, seconds: u64) -> Core {
    let mut stored = Stored::default();
    stored.replay(core.take_batch(true));
    let (mut core, uptime) = (lead(stored, json!({})), Duration::from_secs(seconds));
    core.set_time(Now { wall: Timestamp::UNIX_EPOCH + uptime, uptime });
    core.step();
    core
}

#[test]
fn deliveries_for_a_receiver_that_has_left_the_config_are_dropped_after_a_day() {
    let mut core = lead(Stored::default(), json!({}));
    let delivery = Delivery { receiver: "gone".into(), body: String::new(), attempts: 0, due: core.now.wall };
    core.state.outbox.insert("id".into(), delivery);
    for (seconds, left) in [(86_399, 1), (86_400, 0)] {
        core = successor(&mut core, seconds);
        assert_eq!(core.state.outbox.len(), left);
    }
}

#[test]
fn an_order_is_known_again_for_an_hour_by_whoever_leads() {
    let mut core = lead(Stored::default(), json!({}));
    let answers = [0, 3599, 3600].map(|seconds| {
        core = successor(&mut core, seconds);
        core.once(Some("key".into()), |_| Ok(seconds)).unwrap()
    });
    assert_eq!(answers, [0, 0, 3600]);
}

#[test]
fn adding_a_task_changes_no_setting() {
    let (mut core, plain) = (lead(Stored::default(), json!({})), json!({"script": "true", "verify": "true"}));
    let mut held = plain.clone();
    (held["pull_request"], held["waves"]) = (json!({"auto": true, "approved_only": true}), json!({"percent": [50]}));
    let name = submit(&mut core, "c", 1, held.clone());
    succeed(&mut core);
    let settings = |core: &Core| (core.publishing.settings_of(&name), core.state.campaigns[&name].waves.clone());
    let before = settings(&core);
    let answers = [plain, held, automatic("b")]
        .map(|spec| try_submit(&mut core, "c", 1..2, spec, Others::Keep).err().map(|refusal| refusal.to_string()));
    assert_eq!(answers, [None, None, Some("the campaign `c` has another `pull_request`".into())]);
    assert_eq!((settings(&core), core.state.tasks.len(), core.next_jobs().len()), (before, 2, 0));
}

#[test]
fn auto_leaves_out_a_task_without_checks_where_others_have_them() {
    let mut core = lead(Stored::default(), json!({}));
    let rows = json!([
        {"id": "checked", "repo": "https://git.test/0", "verify": "true"},
        {"id": "unchecked", "repo": "https://git.test/1"},
    ]);
    let spec = json!({"name": "c", "sandbox": {"image": "i"}, "script": "true", "tasks": rows, "pull_request": {"auto": true}});
    let mut spec: Spec = serde_json::from_value(spec).unwrap();
    spec.list_rows().unwrap();
    core.submit(&spec.name, admit(&spec, &core.settings).unwrap(), Others::Drop, "test").unwrap();
    succeed(&mut core);
    succeed(&mut core);
    assert_eq!(core.next_jobs().iter().map(|job| job.key.1).collect::<Vec<_>>(), [0]);
}

#[test]
fn the_oldest_answers_make_way_when_there_are_too_many_bytes_of_them() {
    let mut core = lead(Stored::default(), json!({}));
    for number in 0..3 {
        core.once(Some(number.to_string()), |_| Ok("x".repeat(3 << 20))).unwrap();
        core = successor(&mut core, number + 1);
    }
    assert_eq!(core.state.receipts.keys().collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn redoing_lifts_no_pause_for_a_bill_above_the_reservation() {
    let left = [Cause::Requested, Cause::Overbilled].map(|cause| {
        let mut core = lead(Stored::default(), json!({}));
        let name = submit(&mut core, "c", 1, json!({"script": "true"}));
        succeed(&mut core);
        core.pause(&name, Pause::new(cause, ""));
        core.resume_for_redoing(&name, "test").unwrap();
        core.state.campaigns[&name].pause.as_ref().map(|pause| pause.cause)
    });
    assert_eq!(left, [None, Some(Cause::Overbilled)]);
}

#[test]
fn a_signed_out_session_is_forgotten_when_it_would_have_ended() {
    let mut core = lead(Stored::default(), json!({}));
    core.sign_out("id".into(), core.now.wall + Duration::from_secs(60));
    assert_eq!([59, 60].map(|seconds| successor(&mut core, seconds).is_signed_out("id")), [true, false]);
}
