//! Three workers against a server that enforces requests and tokens in any 60 seconds.

use std::time::Duration;

use muster_testkit::{Fleet, Model, Project, Reply, wait_until};
use serde_json::json;

const MEASURED: Duration = Duration::from_secs(120);

fn main() {
    let met = std::thread::scope(|scope| {
        let runs = [(600, 50_000_000), (5000, 1_500_000)]
            .map(|(requests, tokens)| scope.spawn(move || measure(requests, tokens)));
        runs.map(|run| run.join().expect("it ran"))
    });
    assert_eq!(met, [true; 2], "the goal is 95% of the limit that binds, with under 1% of calls answered 429");
}

fn measure(requests: usize, tokens: u64) -> bool {
    let model = Model::start(|call| {
        let mut rng = fastrand::Rng::with_seed(
            call.repo.bytes().fold(call.step as u64, |seed, byte| seed * 31 + u64::from(byte)),
        );
        let reply =
            if call.step < 14 { Reply::shell(&format!("seq {} | tee a", rng.u32(1..400))) } else { Reply::done() };
        Reply { delay: Duration::from_millis(rng.u64(100..1500)), output_tokens: Some(rng.u64(20..1500)), ..reply }
    });
    model.enforce(requests, tokens);
    let project = Project::numbered(200);
    project.write(
        "muster.toml",
        format!("{}requests_per_minute = {requests}\ntokens_per_minute = {tokens}", model.config()),
    );
    project.campaign(json!({"instruction": "Count."}));
    let mut fleet = Fleet::start(project);
    (0..3).for_each(|_| fleet.add_worker(8));
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    wait_until("the first call", || model.count() > 0);
    std::thread::sleep(MEASURED);

    let start = model.calls()[0].at;
    let calls: Vec<_> = model.calls().into_iter().filter(|call| call.at - start < MEASURED).collect();
    let throttled = calls.iter().filter(|call| call.throttled).count();
    let share = |used: u64, limit: u64| used as f64 / (limit as f64 * MEASURED.as_secs_f64() / 60.0) * 100.0;
    let of_requests = share((calls.len() - throttled) as u64, requests as u64);
    let of_tokens = share(model.bill(|call| call.at - start < MEASURED).0, tokens);
    println!(
        "{requests} requests and {tokens} tokens a minute: used {of_requests:.1}% and {of_tokens:.1}%; {throttled} of {} calls answered 429",
        calls.len()
    );
    of_requests.max(of_tokens) >= 95.0 && throttled * 100 < calls.len()
}
