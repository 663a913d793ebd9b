//! `allow_hosts`, and the organisation's proxy and authority.

use muster_testkit::{
    Model, Project, Reply, TOOLCHAINS, assert_has,
    company::{Company, registry},
    forge::{Forge, Kind},
    server::Recorder,
};
use serde_json::{Value, json};

use crate::use_agent;

pub fn connections(project: &Project, task: &str) -> Vec<String> {
    let all =
        project.events(task, "connected").into_iter().flat_map(|it| it["connections"].as_array().unwrap().clone());
    all.map(|it| ["by", "result", "to"].map(|key| it[key].as_str().unwrap()).join(" ")).collect()
}

fn site() -> (Recorder, String) {
    let site = Recorder::start(|request, _| (200, vec![], format!("{} {}", request.method, request.path).into()));
    let host = site.server.address.to_string();
    (site, host)
}

fn campaign(project: &Project, mut keys: Value) {
    keys["sandbox"] = json!({"image": TOOLCHAINS});
    project.campaign(keys);
}

/// The sandbox's own loopback is not sent to the proxy unless curl is told to.
const CURL: &str = "curl -fsS --noproxy ''";

#[test]
fn each_phase_and_the_agent_reach_only_their_own_hosts() {
    let ((first, for_setup), (second, for_agent)) = (site(), site());
    let both = format!("{CURL} http://{for_agent}/b; {CURL} http://{for_setup}/c");
    let model = Model::playing([Reply::shell(&both).and("write_file", json!({"path": "a", "content": "new"}))]);
    let mut project = Project::with_repos(["r"]);
    project.env.insert("MUSTER_NETWORK__ALLOW_PRIVATE".into(), "127.0.0.1/32".into());
    let keys = json!({
        "sandbox": {"image": TOOLCHAINS},
        "setup": {"run": format!("{CURL} --proxytunnel http://{for_setup}/a"), "allow_hosts": [for_setup]},
        "agent": {"allow_hosts": [for_agent]},
        "verify": [
            format!("! {CURL} --proxytunnel http://{for_setup}/d"),
            format!("! curl -fsS --noproxy '*' http://{for_setup}/e"),
            "test \"$(ls /sys/class/net)\" = lo",
        ],
    });
    use_agent(&project, &model, keys);
    project.run().exits(0);

    let expected = [
        format!("setup connected {for_setup}"),
        format!("agent connected {for_agent}"),
        format!("agent refused {for_setup}"),
        format!("setup connected {for_setup}"),
        format!("verify refused {for_setup}"),
    ];
    assert_eq!(connections(&project, "r"), expected);
    let paths = |site: &Recorder| site.seen().into_iter().map(|request| request.path).collect::<Vec<_>>();
    assert_eq!([paths(&first), paths(&second)], [vec!["/a", "/a"], vec!["/b"]]);
    assert_has(&project.results("r")[0], "GET /b");
    assert_has(&project.results("r")[0], &format!("add {for_setup} to `agent.allow_hosts`"));
    assert_has(&project.muster("show c r").stdout, &format!("add {for_setup} to `verify.allow_hosts`"));
}

#[test]
fn a_forgotten_host_and_a_private_address_are_refused_by_name() {
    let ((site, host), project) = (site(), Project::with_repos(["r"]));
    let run = format!("{CURL} http://{host}/");
    for (hosts, remedy) in [(vec![], "to `setup.allow_hosts`"), (vec![&host], "`network.allow_private`")] {
        campaign(&project, json!({"setup": {"run": run, "allow_hosts": hosts}, "script": "echo new > a"}));
        project.run().exits(1);
        assert_eq!(project.endings(), json!({"r": "setup_failed"}));
        let detail = project.task("r")["detail"].to_string();
        assert!(detail.contains(remedy) && detail.contains(&format!("Muster: {host}")), "{detail}");
    }
    assert_eq!(site.seen().len(), 0);

    project.write("muster.toml", "[limits]\nhosts = ['*.example.com']");
    assert_has(&project.run().exits(2).stderr, &format!("{host} is not in this fleet's `limits.hosts`"));
    campaign(&project, json!({"script": {"run": "x", "allow_hosts": ["https://a.example.com/simple"]}}));
    assert_has(&project.run().exits(2).stderr, "is not a host");
}

#[test]
fn large_and_parallel_transfers_come_through_whole_and_end_with_their_command() {
    let mut project = Project::with_repos(["r"]);
    project.env.insert("MUSTER_NETWORK__ALLOW_PRIVATE".into(), "127.0.0.1".into());
    let sum = project.sh("mkdir www; head -c 30000000 /dev/urandom > www/big; echo x > www/small; sha256sum < www/big");
    let site = registry(project.path().join("www"), false);
    let host = site.server.address.to_string();
    let script = [
        format!(
            "{CURL} --limit-rate 1k http://{host}/big > /dev/null 2>&1 & {CURL} -p http://{host}/big | sha256sum > a"
        ),
        format!(
            "{CURL} -Z --parallel-max 300 --parallel-immediate 'http://{host}/small?[1-400]' 2>/dev/null | wc -l >> a"
        ),
    ];
    campaign(&project, json!({"script": {"run": script, "allow_hosts": [host]}}));
    project.run().exits(0);
    assert_eq!(project.in_patched_clone("r", "cat a"), format!("{sum}400\n"));
    assert_eq!(connections(&project, "r").len(), 402);
}

#[test]
fn git_the_model_and_tunnels_go_through_the_organisations_proxy_and_trust_its_authority() {
    let ((tool, _), mut project) = (site(), Project::with_repos(["r"]));
    project.sh("git clone -q --bare repos/r www/r.git; git -C www/r.git update-server-info");
    let git = registry(project.path().join("www"), false);
    let model = Model::playing([Reply::shell("curl -fsS https://127.0.0.2/tool > a")]);
    let keys = json!({
        "repos": ["https://git.example.com/r.git"],
        "sandbox": {"image": TOOLCHAINS},
        "agent": {"allow_hosts": ["127.0.0.2"]},
        "verify": "grep 'GET /tool' a",
    });
    use_agent(&project, &model, keys);
    project.write("muster.toml", model.config().replace(&model.server.url(), "https://model.example.com"));
    let sites = [("git.example.com", &git.server), ("model.example.com", &model.server), ("127.0.0.2", &tool.server)];
    let company = Company::start(&mut project, &sites.map(|(name, server)| (name, server.address)));
    project.env.insert("MUSTER_NETWORK__ALLOW_PRIVATE".into(), "127.0.0.2".into());
    project.run().exits(0);
    assert_eq!(company.visited(), ["127.0.0.2", "git.example.com", "model.example.com"]);

    let failing = |project: &Project| {
        let checks = project.muster("doctor --json").json().as_array().unwrap().clone();
        checks.into_iter().filter(|it| it["ok"] == false).map(|it| it["check"].clone()).collect::<Value>()
    };
    assert_eq!(failing(&project), json!([]));
    let config = project.read("muster.toml");
    project.write("muster.toml", config.replace("ca_file = 'ca.pem'", ""));
    assert_eq!(failing(&project), json!(["model main", "git fetch of https://git.example.com/r.git"]));
    project.write("muster.toml", config.replace(&company.url(), "http://127.0.0.1:1").replace("ca.pem", "muster.toml"));
    assert_eq!(
        failing(&project),
        json!(["ca_file", "proxy", "model main", "git fetch of https://git.example.com/r.git"])
    );
}

#[test]
fn the_login_that_a_proxy_repeats_never_reaches_the_sandbox() {
    let proxy = Recorder::start(|request, _| {
        let login = request.header("proxy-authorization").to_owned();
        let (status, page) = match request.path.rsplit('/').next().unwrap() {
            "error" => (503, login.bytes().map(|byte| format!("%{byte:02X}")).collect()),
            "notice" => (200, format!("Blocked: {login}")),
            _ => (200, "fine\n".into()),
        };
        (status, vec![("x-login", login)], page.into())
    });
    let mut project = Project::with_repos(["r"]);
    project.env.insert("PROXY_PASSWORD".into(), "a-long-password".into());
    let login = "proxy_user = 'me'\nproxy_password_env = 'PROXY_PASSWORD'";
    let network = format!("[network]\nproxy = '{}'\n{login}\nallow_private = ['127.0.0.2']", proxy.server.url());
    project.write("muster.toml", network);
    let get = "curl -s -D /tmp/head --noproxy '' http://127.0.0.2/$page; grep -i x-login /tmp/head";
    let run = format!("for page in file error notice; do {get}; done > a; true");
    campaign(&project, json!({"script": {"run": run, "allow_hosts": ["127.0.0.2"]}}));
    project.run().exits(0);

    assert_eq!(proxy.seen().iter().filter(|it| it.header("proxy-authorization").starts_with("Basic ")).count(), 3);
    assert_eq!(
        project.in_patched_clone("r", "cat a"),
        "fine\nMuster: 503 Service Unavailable. Its page is left out, as it could hold the proxy's login\n"
    );
}

#[test]
fn a_forge_is_reached_through_the_organisations_proxy_too() {
    let (forge, mut project) = (Forge::start(Kind::Github), Project::default());
    let config = forge.config().replace(&forge.url(), "https://forge.example.com");
    project.write("muster.toml", format!("{config}token_env = 'FORGE_TOKEN'\n"));
    project.env.insert("FORGE_TOKEN".into(), forge.token.clone());
    let address = forge.url().trim_start_matches("http://").parse().unwrap();
    let company = Company::start(&mut project, &[("forge.example.com", address)]);
    assert_has(&project.muster("doctor").exits(0).stdout, "ok    forge work");
    assert_eq!(company.visited(), ["forge.example.com"]);
    project.write("muster.toml", project.read("muster.toml").replace("ca_file = 'ca.pem'", ""));
    assert_has(&project.muster("doctor").exits(2).stdout, "FAIL  forge work");
}
