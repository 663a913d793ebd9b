//! Commands that hang, flood or run into a cap.

use muster_testkit::{BUSYBOX, Model, PYTHON, Project, Reply, assert_has, wait_until};
use serde_json::{Value, json};

use crate::use_agent;

fn play(sandbox: Value, replies: Vec<Reply>) -> Vec<String> {
    let (project, model) = (Project::with_repos(["x"]), Model::playing(replies));
    use_agent(&project, &model, json!({"sandbox": sandbox}));
    project.run().exits(0);
    assert_eq!(project.events("x", "sandbox_lost"), [Value::Null; 0]);
    project.results("x")
}

fn shell(commands: &[&str]) -> Vec<Reply> {
    commands.iter().map(|command| Reply::shell(command)).collect()
}

fn for_a_second(command: &str) -> Reply {
    Reply::tool("run_command", json!({"command": command, "timeout_seconds": 1}))
}

#[test]
fn nothing_waits_for_input_or_for_the_background() {
    let commands = [
        "sleep 999 &",
        "(while echo tick; do sleep 0.01; done; touch /tmp/died) > /dev/stdout & sleep 0.1 > /dev/null",
        "sleep 0.1; ls /tmp",
        "cat; git -p log --format=%s; git commit -q --amend && git credential fill <<< url=https://git.test 2>&1 | tail -n1",
        "cd /tmp; X=1; set -e; false",
        "ls; echo ${X-unset}",
        "kill -9 0",
        "kill -9 1; kill -9 -1; cat /proc/1/environ",
    ];
    let results = play(json!({"image": PYTHON}), shell(&commands));
    assert_eq!([&results[0], &results[2]], ["exit 0, no output"; 2]);
    assert_has(
        &results[3],
        "exit 0\nbase\nfatal: could not read Username for 'https://git.test': terminal prompts disabled",
    );
    assert_eq!(results[4..7], ["exit 1, no output", "exit 0\na\nunset\n", "exit 137, no output"]);
    assert_has(&results[7], "Permission denied");
}

#[test]
fn a_time_out_kills_the_whole_tree_and_keeps_the_output() {
    for image in [BUSYBOX, PYTHON] {
        let replies = vec![
            for_a_second("echo so far; setsid sh -c 'trap \"\" TERM; sleep 3; touch late' & sleep 3; touch late"),
            for_a_second("trap 'echo got TERM; exit' TERM; sleep 9 & wait"),
            Reply::shell("sleep 2; ls"),
        ];
        let results = play(json!({"image": image}), replies);
        assert_eq!(
            results[0],
            "Error: timed out\nso far\n\n[It was stopped after 1s, with every other process in the sandbox.]"
        );
        assert_has(&results[1], "got TERM");
        assert_eq!(results[2], "exit 0\na\n");
    }
}

#[test]
fn a_flood_of_output_comes_back_as_its_head_and_tail() {
    let mut replies = shell(&[
        "printf start; head -c 1000000000 /dev/zero; printf end",
        r"printf 'a\377b'",
        "printf x; yes é | tr -d '\\n' | head -c 99999",
    ]);
    replies.push(for_a_second("yes"));
    let results = play(json!({"image": PYTHON, "memory": "64MiB"}), replies);
    assert!(results.iter().all(|result| result.len() < 15_000));
    assert!(results[0].starts_with("exit 0\nstart"));
    assert_has(&results[0], "\n[... 999986008 bytes left out ...]\n");
    assert!(results[0].ends_with("end"));
    assert_eq!(results[1], "exit 0\na\u{fffd}b");
    assert_has(&results[2], "é\u{fffd}\n[... 86000 bytes left out");
    assert_has(&results[3], "timed out\ny\ny\n");
}

#[test]
fn the_model_is_told_which_cap_it_hit_and_can_go_on() {
    let mut replies = shell(&[
        "python3 -c 'x = bytearray(500_000_000)'",
        "sh -c 'for i in $(seq 100); do sleep 99 & done'",
        "cat /dev/zero > /tmp/full; cat /dev/zero > /dev/shm/full; cat /dev/zero > ~/full",
    ]);
    replies.push(Reply::tool("write_file", json!({"path": "a", "content": "new"})));
    replies.push(Reply::shell("rm /tmp/full /dev/shm/full ~/full; cat a"));
    let results = play(json!({"image": PYTHON, "memory": "128MiB", "pids": 32}), replies);
    assert_has(&results[0], "[A process was killed at the sandbox's memory cap of 128.0 MiB.]");
    assert_has(&results[1], "[The sandbox's pids cap of 32 processes was reached; all were stopped.]");
    assert_has(&results[2], "[The sandbox's disk cap of 64.0 MiB is reached. Delete something.]");
    assert_eq!(results[3..], ["Error: the sandbox's disk cap is reached", "exit 0\nold\n"]);
}

#[test]
fn a_removed_container_is_restored_and_costs_no_call() {
    let project = Project::with_repos(["x"]);
    let first = Reply::shell("echo 1 >> a; mkdir d; ln -s ../a d/link; touch /tmp/lost");
    let model = Model::playing([first, Reply { held: true, ..Reply::shell("echo 2 >> a; cat d/link; ls /tmp") }]);
    use_agent(&project, &model, json!({"setup": "touch /tmp/set-up"}));
    let run = project.start("run campaign.yaml");
    wait_until("the second call is out", || model.count() == 2);
    project.sh(&format!("docker rm -f {}", project.containers(&project.live_tasks())[0]));
    model.release();
    run.wait().exits(0);
    assert_eq!((model.count(), project.events("x", "sandbox_lost").len()), (3, 1));
    assert_eq!(project.results("x")[1], "exit 0\nold\n1\n2\nset-up\n");
    assert_has(&model.calls()[2].news[0], "Note: the container was replaced.");
}

#[test]
fn no_call_is_sent_for_a_sandbox_that_died_while_the_run_waited() {
    let project = Project::with_repos(["x"]);
    let model = Model::playing([Reply::shell("echo new > a")]);
    use_agent(&project, &model, json!({}));
    project.write("muster.toml", model.config() + "requests_per_minute = 10");
    let run = project.start("run campaign.yaml");
    wait_until("the first step is done", || project.muster("show c").stdout.contains("the tools changed a"));
    project.sh(&format!("docker rm -f {}", project.containers(&project.live_tasks())[0]));
    run.wait().exits(0);
    assert_has(&model.calls()[1].news[1], "the container was replaced");
    assert_eq!(project.task("x")["tokens"]["total"], model.bill(|_| true).0);
}
