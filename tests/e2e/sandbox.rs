//! Nothing gets out.

use std::net::TcpListener;

use muster_testkit::{Model, PYTHON, Project, Reply, assert_has, model::KEY, wait_until};
use serde_json::{Value, json};

use crate::use_agent;

#[test]
fn a_sandbox_has_no_network_and_no_secret() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!(
        "python3 -c 'import socket; socket.create_connection((\"localhost\", {}))' 2>&1 | tail -n1",
        listener.local_addr().unwrap().port()
    );
    let project = Project::with_repos(["x"]);
    let model = Model::playing([
        Reply::shell("ls /sys/class/net"),
        Reply::shell(&connect),
        Reply::shell("env; cat .git/config"),
    ]);
    use_agent(&project, &model, json!({"sandbox": {"image": PYTHON, "env": {"TZ": "UTC"}}}));
    project.run().exits(0);
    let results = project.results("x");
    assert_eq!(results[..2], ["exit 0\nlo\n", "exit 0\nConnectionRefusedError: [Errno 111] Connection refused\n"]);
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_has(&results[2], "TZ=UTC");
    assert_eq!(project.sh(&format!("grep -rl -e {KEY} -e the-admin-token .muster muster-out || true")), "");
}

#[test]
fn a_sandbox_has_every_default_protection() {
    let project = Project::with_repos(["x"]);
    let inside = "id -un; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; for d in / /etc /muster /data /tmp ~ .; do touch $d/f 2>/dev/null && echo $d; done; rm f";
    let model = Model::playing([Reply { held: true, ..Reply::shell(inside) }]);
    use_agent(&project, &model, json!({"sandbox": {"cpus": 0.5, "memory": "256MiB", "pids": 64}}));
    let run = project.start("run campaign.yaml");
    wait_until("the call is out", || model.count() == 1);
    let id = &project.containers(&project.live_tasks())[0];
    let container: Value =
        serde_json::from_str(&project.sh(&format!("docker inspect --format '{{{{json .}}}}' {id}"))).unwrap();
    assert_eq!(project.sh("stat -c %a .muster .muster/address.json .muster/nats/server.conf"), "700\n600\n600\n");
    model.release();
    run.wait().exits(0);

    let fields =
        ["NetworkMode", "Memory", "MemorySwap", "NanoCpus", "PidsLimit", "ReadonlyRootfs", "Binds", "LogConfig"];
    let expected = json!(["none", 256 << 20, 256 << 20, 500_000_000, 64, true, null, {"Type": "none", "Config": {}}]);
    assert_eq!(json!(fields.map(|field| &container["HostConfig"][field])), expected);
    let mounts = container["Mounts"].as_array().unwrap();
    assert!(mounts.iter().all(|mount| mount["Type"] == "volume" && mount["RW"] == false), "{mounts:?}");
    assert_eq!(
        project.results("x"),
        ["exit 0\nmuster\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n/tmp\n/sandbox/home\n.\n"]
    );
}

#[test]
fn without_docker_or_with_an_unknown_runtime_the_campaign_stops_once() {
    let mut project = Project::numbered(3);
    project.write("muster.toml", "limits.runtimes = ['no-such-runtime']");
    project.campaign(json!({"script": "true", "sandbox": {"runtime": "no-such-runtime"}}));
    assert_has(&project.run().exits(2).stdout, "Paused (setup): No sandbox starts from muster-busybox:local");
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 3}));

    project.env.insert("DOCKER_HOST".into(), format!("unix://{}/none.sock", project.path().display()));
    assert_has(&project.run().exits(2).stderr, "Start it, or set DOCKER_HOST");
    assert_has(&project.muster("doctor").exits(2).stdout, "FAIL  docker");
}

#[test]
fn a_checkout_that_does_not_fit_says_so() {
    let project = Project::default();
    project.repo("x", "head -c 20000000 /dev/zero > big");
    project.campaign(json!({"script": "true", "sandbox": {"disk": "16MiB"}}));
    assert_has(&project.run().exits(1).stdout, "raise `sandbox.disk`");
    assert_eq!(project.task("x")["detail"], "the sandbox's disk cap is reached");
}

#[test]
fn a_shared_scan_sandbox_keeps_nothing_of_the_last_repository_and_does_no_other_work() {
    let project = Project::numbered(6);
    project.sh("cd repos/r004; echo wanted > a; git commit -qam wanted");
    let left = "test -e /tmp/left -o -e ~/left -o -e left -o -e /dev/shm/left && exit 9; pgrep sleep && exit 9";
    let leave = "touch /tmp/left ~/left left /dev/shm/left; sleep 99 &";
    let show = "readlink /proc/self/ns/pid; cut -d' ' -f22 /proc/1/stat";
    project.campaign(json!({"only_if": format!("{left}; {leave} {show}; grep -q wanted a"), "script": format!("{show}; echo new > a")}));
    project.muster("run campaign.yaml --slots 1").exits(0);
    let sandboxes =
        |name: &str| project.events(name, "ran").iter().map(|ran| ran["output"].clone()).collect::<Vec<_>>();
    let (first, wanted) = (sandboxes("r000"), sandboxes("r004"));
    assert_eq!([sandboxes("r001"), sandboxes("r002")], [first.clone(), first]);
    assert_ne!(wanted[0], wanted[1]);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 1, "skipped": 5}));
}
