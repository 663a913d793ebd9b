//! Every way to name a repository, and repositories that cannot be used.

use std::{net::TcpStream, process::Command};

use muster_testkit::{
    PYTHON, Process, Project, assert_has,
    forge::{Forge, Kind, Trait},
    server::{Recorder, free_port},
    wait_until,
};
use serde_json::json;

const SCRIPT: &str = "cat a > seen";

#[test]
fn one_bad_repository_ends_its_own_task_only() {
    let project = Project::with_repos(["good", "no_ref", "no_path"]);
    project.sh("git init -q repos/empty; mkdir repos/plain_folder");
    let repos = json!([
        "repos/good", "repos/empty", "repos/missing", "repos/plain_folder", "http://127.0.0.1:1/down",
        {"url": "repos/no_ref", "ref": "nope"}, {"url": "repos/no_path", "path": "nope"},
    ]);
    project.campaign(json!({"repos": repos, "script": SCRIPT}));
    project.run().exits(1);
    let expected = json!({
        "good": "success", "empty": "empty_repository", "missing": "repository_unavailable", "plain_folder": "repository_unavailable",
        "down": "fetch_failed", "no_ref": "ref_not_found", "no_path": "path_not_found",
    });
    assert_eq!(project.endings(), expected);
    let attempts = |name| project.task(name)["earlier_runs"].as_array().unwrap().len() + 1;
    assert_eq!((attempts("down"), attempts("missing")), (3, 1));
}

#[test]
fn refs_folders_lists_and_repeats_each_give_the_right_checkout() {
    let project = Project::default();
    project.repo("one/api", "echo first > a; mkdir -p svc/pay; echo pay > svc/pay/a");
    project.repo("two/api", "echo trunk > a; git checkout -qb trunk");
    let first = project.sh("cd repos/one/api; git rev-parse HEAD; git tag -am t v1; git branch old; echo second > a; git commit -qam 2; echo dirty > a");
    project.write("lists/repos.txt", "\u{feff}# ours\r\n../repos/two/api  # trunk\r\n\r\n ../repos/one/api/ \r\n");
    let at = |name: &str| json!({"url": "repos/one/api", "ref": name});
    let repos = json!(["repos/one/api", "./repos/one/../one/api", {"file": "lists/repos.txt"}, at("v1"), at("old"), at(first.trim()), {"url": "repos/one/api", "path": "./svc/pay/"}]);
    project.campaign(json!({"repos": repos, "script": SCRIPT}));
    project.run().exits(0);
    let added = |task: &serde_json::Value| {
        let patch = project.read(&format!("muster-out/c/{}/change.patch", task["folder"].as_str().unwrap()));
        patch.lines().filter(|line| line.starts_with('+')).collect::<Vec<_>>().join(" ").replace("+++ b/", "")
    };
    let expected = ["seen +second", "seen +trunk", "seen +first", "seen +first", "seen +first", "svc/pay/seen +pay"];
    assert_eq!(project.tasks().iter().map(added).collect::<Vec<_>>(), expected);
    assert_eq!(project.sh("ls muster-out/c/runs | wc -l; cat repos/one/api/a"), "6\ndirty\n");
}

#[test]
fn repo_and_limit_choose_and_redo_nothing() {
    let project = Project::with_repos(["a", "b", "c"]);
    project.campaign(json!({"script": SCRIPT}));
    project.muster("run campaign.yaml --limit 1").exits(0);
    let first = project.task("a")["run_id"].clone();
    project.muster("run campaign.yaml --repo c").exits(0);
    assert_eq!(project.endings(), json!({"a": "success", "c": "success"}));
    assert_has(&project.run().exits(0).stderr, "Results that stand: 2.");
    assert_eq!((project.tasks().len(), &project.task("a")["run_id"]), (3, &first));
    assert_has(
        &project.muster("run campaign.yaml --repo typo").exits(2).stderr,
        "the campaign lists no such repository",
    );
}

#[test]
fn the_cache_is_bounded() {
    let project = Project::default();
    ["a", "b", "c"].iter().for_each(|name| project.repo(name, "head -c 600000 /dev/urandom > a"));
    project.write("muster.toml", "cache_size = '1MiB'");
    project.campaign(json!({"script": "touch b"}));
    project.run().exits(0);
    project.run().exits(0);
    assert_eq!(project.sh("ls -d .muster/repos/*/ | wc -l"), "1\n");
}

#[test]
fn ssh_uses_the_users_own_key_and_never_prompts() {
    let mut project = Project::with_repos(["x", "y"]);
    let (port, folder) = (free_port(), project.path().display().to_string());
    project.sh("for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done; mkdir -p /run/sshd || true");
    project.write("sshd", format!("ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPidFile none\n"));
    let _server = Process::start(Command::new("/usr/sbin/sshd").args(["-De", "-f", &format!("{folder}/sshd")]));
    wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    project.write("known", format!("[127.0.0.1]:{port} {}", project.read("host.pub")));
    project.write("ssh", format!("Port {port}\nUserKnownHostsFile {folder}/known\nHost *\nHostName 127.0.0.1\nHost mine\nIdentityFile {folder}/user\nHost keyless\nPubkeyAuthentication no\n"));
    project.env.insert("GIT_SSH_COMMAND".into(), format!("ssh -F {folder}/ssh"));
    project.campaign(json!({"repos": [format!("mine:{folder}/repos/x"), format!("ssh://keyless{folder}/repos/y")], "script": SCRIPT}));
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"x": "success", "y": "repository_unavailable"}));
}

#[test]
fn a_forges_token_reads_its_private_repositories_and_goes_nowhere_else() {
    let mut project = Project::with_repos(["x"]);
    let forge = Forge::start(Kind::Gitea);
    forge.repo("private", &[], "echo old > a");
    forge.repo("archived", &[Trait::Archived], "echo old > a");
    let (url, org, token) = (forge.url(), &forge.org, &forge.token);

    let other = Recorder::start(|_, _| (404, vec![], vec![]));
    let repos = [
        format!("{url}/{org}/private.git"),
        format!("{url}/{org}/archived"),
        format!("{url}/{org}/missing"),
        other.server.url() + "/other",
    ];
    project.campaign(json!({"repos": repos, "script": "touch new"}));
    project.run().exits(1);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"failed": 4}));

    project.write("muster.toml", format!("[forges.work]\nkind = 'gitea'\nurl = '{url}'\ntoken_env = 'FORGE_TOKEN'"));
    project.env.insert("FORGE_TOKEN".into(), token.into());
    project.muster("retry c").exits(1);
    let unavailable = "repository_unavailable";
    assert_eq!(
        project.endings(),
        json!({"private.git": "success", "archived": "success", "missing": unavailable, "other": unavailable})
    );
    assert!(other.seen().iter().all(|request| request.header("authorization").is_empty()));
    assert_eq!(project.sh(&format!("grep -rl {token} .muster muster-out || true")), "");

    project.env.remove("FORGE_TOKEN");
    project.write("muster.toml", "cache_size = '1MiB'");
    project.write(
        "gitconfig",
        format!("[credential]\nhelper = \"!f() {{ echo username=bot; echo password={token}; }}; f\"\n"),
    );
    project.env.insert("GIT_CONFIG_GLOBAL".into(), project.path().join("gitconfig").display().to_string());
    project.muster("retry c private --latest").exits(1);
    assert_eq!(
        (&project.task("private.git")["status"], project.task("private.git")["earlier_runs"].as_array().unwrap().len()),
        (&json!("success"), 2)
    );
}

#[test]
fn a_later_campaign_fetches_only_what_is_new() {
    let mut project = Project::default();
    project.env.insert("GIT_TRACE_PACKFILE".into(), project.path().join("received").display().to_string());
    project.repo("x", "head -c 1000000 /dev/urandom > large; echo first > a");
    let repos = [format!("file://{}/repos/x", project.path().display())];
    for (name, commit, seen) in
        [("one", "", "first"), ("two", "", "first"), ("c", "echo second > a; git commit -qam 2", "second")]
    {
        project.sh(&format!("cd repos/x; {commit}"));
        let script = format!("git fsck && git diff --exit-code HEAD && grep {seen} a > seen");
        project.campaign(json!({"name": name, "repos": repos, "sandbox": {"image": PYTHON}, "script": script}));
        project.write("received", "");
        project.run().exits(0);
        let received = std::fs::metadata(project.path().join("received")).unwrap().len();
        assert_eq!(received / 10_000, if name == "one" { 100 } else { 0 }, "{name}");
    }
}

#[test]
fn a_cache_that_has_lost_its_packs_is_filled_again() {
    let project = Project::with_repos(["near", "far"]);
    project.write("muster.toml", r#"state_dir = 'odd:"st\ate'"#);
    let repos = ["repos/near".into(), format!("file://{}/repos/far", project.path().display())];
    project.campaign(json!({"repos": repos, "script": SCRIPT, "verify": "test -s seen"}));
    project.run().exits(0);
    assert_eq!(project.sh("find odd* -name '*.pack' -print -delete | wc -l"), "3\n");
    project.muster("retry c near far").exits(0);
    assert_eq!(project.task("far")["earlier_runs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_ref_is_not_taken_for_the_start_of_a_commits_id() {
    let project = Project::with_repos(["x"]);
    let start = project.sh("git -C repos/x rev-parse --short=7 HEAD");
    project.campaign(json!({"repos": [{"url": "repos/x", "ref": start.trim()}], "script": SCRIPT}));
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"x": "ref_not_found"}));
}

#[test]
fn a_git_that_is_killed_is_not_the_repositorys_fault() {
    let mut project = Project::with_repos(["x"]);
    let (folder, git) = (project.path().display().to_string(), project.sh("command -v git"));
    let dies_once =
        format!("case \"$*\" in *' archive '*) mkdir {folder}/died && kill -9 $$;; esac; exec {} \"$@\"", git.trim());
    project.write("bin/git", format!("#!/bin/sh\n{dies_once}\n"));
    project.sh("chmod +x bin/git");
    project.env.insert("PATH".into(), format!("{folder}/bin:{}", std::env::var("PATH").unwrap()));
    project.campaign(json!({"script": SCRIPT}));
    project.run().exits(0);
    assert_eq!(project.task("x")["earlier_runs"].as_array().unwrap().len(), 1);
}

#[test]
fn each_kind_of_local_repository_gives_its_own_commit_and_no_history() {
    let mut project = Project::default();
    // As git was before 2.39.4.
    project.env.insert("GIT_NO_LAZY_FETCH".into(), "0".into());
    project
        .repo("plain", "echo secret > a; git add a; git commit -qm first; echo plain > a; mkdir inner; touch inner/a");
    project.sh(
        "cd repos; git clone -q --bare plain bare; git clone -q --shared plain shared; git -C plain worktree add -q ../tree
         git clone -q --depth=1 file://$PWD/plain shallow; git -C plain config uploadpack.allowFilter true
         git clone -q --no-checkout --filter=blob:none file://$PWD/plain partial
         git -C partial config remote.origin.uploadpack \"touch $PWD/ran; git-upload-pack\"",
    );
    let repos =
        ["plain", "bare", "shared", "tree", "shallow", "partial", "plain/inner"].map(|name| format!("repos/{name}"));
    let script = "git fsck && ! git cat-file --batch --batch-all-objects | grep secret && grep plain a > seen";
    project.campaign(json!({"repos": repos, "sandbox": {"image": PYTHON}, "script": script, "verify": "test -s seen"}));
    project.run().exits(1);
    let expected = json!({
        "plain": "success", "bare": "success", "shared": "success", "tree": "success", "shallow": "success",
        "partial": "repository_unavailable", "inner": "repository_unavailable",
    });
    assert_eq!(project.endings(), expected);
    assert!(!project.path().join("repos/ran").exists());
}
