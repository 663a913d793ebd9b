//! Real package managers, through the mirror, against a private registry behind the organisation's proxy.

use muster_testkit::{
    Project, TOOLCHAINS, assert_has,
    company::{Company, REGISTRY_TOKEN, registry},
    server::Recorder,
};
use serde_json::json;

use crate::network::connections;

const URL: &str = "https://packages.example.com";

/// The example's repositories and config.
fn organisation() -> (Project, Recorder, Company) {
    let mut project = Project::example("bump", TOOLCHAINS);
    project.sh(concat!("python3 '", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/packages.py' www"));
    project.env.insert("PACKAGES_TOKEN".into(), REGISTRY_TOKEN.into());
    let packages = registry(project.path().join("www"), true);
    let company = Company::start(&mut project, &[("packages.example.com", packages.server.address)]);
    (project, packages, company)
}

fn assert_no_token(project: &Project) {
    assert_eq!(project.sh(&format!("grep -rlF {REGISTRY_TOKEN} muster-out .muster || true")), "");
}

#[test]
fn the_bump_example_changes_four_languages_with_their_lock_files() {
    let (project, packages, _company) = organisation();
    project.muster("run campaign.yaml --out muster-out/c").exits(0);
    let expected = json!({"api": "success", "web": "success", "agent": "success", "gateway": "success"});
    assert_eq!(project.endings(), expected);
    let locks = [
        ("api", "requirements.txt", "+acme-lib==1.1.0"),
        ("web", "package-lock.json", "\"https://packages.example.com/npm/files/lib-1.1.0.tgz\""),
        ("agent", "Cargo.lock", "+version = \"1.1.0\"\n source = \"sparse+https://packages.example.com/cargo/index/\""),
        ("gateway", "go.sum", "+acme.example/lib v1.1.0 h1:"),
    ];
    for (repo, lock, line) in locks {
        let patch = project.patch(repo);
        assert_has(&patch, &format!("+++ b/{lock}"));
        assert_has(&patch, line);
        assert!(!patch.contains("127.") && !patch.contains("localhost"), "{patch}");
        let checks = project.events(repo, "ran").into_iter().filter(|ran| ran["phase"] == "must_fail_before");
        assert_eq!(checks.map(|ran| ran["exit"].clone()).collect::<Vec<_>>(), [1, 0], "{repo} uses the new version");
        assert_eq!(project.task(repo)["verified"], true);
    }
    let files = [
        "pypi/files/acme_lib-1.1.0-py3-none-any.whl",
        "npm/files/lib-1.1.0.tgz",
        "cargo/crates/acme-lib/1.1.0/download",
        "go/acme.example/lib/@v/v1.1.0.zip",
    ];
    for ((repo, ..), file) in locks.iter().zip(files) {
        let of_file: Vec<_> = connections(&project, repo).into_iter().filter(|line| line.ends_with(file)).collect();
        assert_eq!(of_file, [format!("script downloaded GET {URL}/{file}"), format!("setup cached GET {URL}/{file}")]);
        assert_eq!(packages.seen().iter().filter(|request| request.path.ends_with(file)).count(), 1);
    }
    assert_no_token(&project);
}

#[test]
fn the_profiles_that_init_offers_fetch_and_test_in_all_six_languages() {
    let (project, packages, _company) = organisation();
    let parent = "<parent><groupId>acme</groupId><artifactId>parent</artifactId><version>1.0.0</version></parent>";
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>a</artifactId><packaging>pom</packaging></project>"
    );
    project.repo("maven", &format!("echo '{pom}' > pom.xml"));
    let build =
        r#"apply plugin: "java"; repositories { mavenCentral() }; dependencies { implementation "acme:lib:1.0.0" }"#;
    project.repo(
        "gradle",
        &format!("echo '{build}' > build.gradle; mkdir -p src/main/java; echo 'class A {{}}' > src/main/java/A.java"),
    );
    project.repo("api", "printf 'import api\\ndef test_it(): assert api.acme_lib.VERSION\\n' > test_api.py");
    project.sh("rm campaign.yaml");
    project.muster("init --profiles").exits(0);
    project.use_image(TOOLCHAINS);
    project.sh("sed -i -e 's/^instruction:.*/script: echo x > NOTE/; /^only_if/d; /^learn/d' campaign.yaml");
    let repos = ["api", "web", "agent", "gateway", "maven", "gradle"];
    project.muster(&format!(
        "run campaign.yaml --out muster-out/c {}",
        repos.map(|it| format!("--repo repos/{it}")).join(" ")
    ));
    for repo in repos {
        assert_eq!(project.task(repo)["status"], "success", "{}", project.task(repo));
        assert_eq!(project.task(repo)["files_changed"], 1, "{}", project.patch(repo));
    }
    let paths: Vec<String> = packages.seen().into_iter().map(|request| request.path).collect();
    for file in ["/maven/acme/parent/1.0.0/parent-1.0.0.pom", "/maven/acme/lib/1.0.0/lib-1.0.0.jar"] {
        assert!(paths.iter().any(|path| path == file), "{file} is not among {paths:?}");
    }
}

#[test]
fn the_mirror_only_reads_packages_and_never_shows_the_token() {
    let (mut project, packages, _company) = organisation();
    project.write("www/npm/echo", format!("you sent {REGISTRY_TOKEN}"));
    let status = |options: &str, path: &str| {
        format!("curl -s --path-as-is -o /tmp/out -w '%{{http_code}} ' {options} '{URL}{path}' >> a")
    };
    let script = [
        status("", "/npm/@acme%2flib"),
        status("-X PUT -d x", "/npm/@acme%2flib"),
        status("-F content=x", "/pypi/"),
        status("", "/api/v1/user"),
        status("", "/npm/../api/v1/user"),
        status("", "/npm/..%2fapi/v1/user"),
        status("", "/npm/-/npm/v1/tokens"),
        format!("! curl -sf {URL}/npm/echo"),
        "! curl -sf https://other.example.com/".into(),
        // Split, so that the command itself does not hold it.
        format!(
            "! grep -rsF '{}''{}' /proc/[0-9]*/environ /sandbox /tmp /muster /etc",
            &REGISTRY_TOKEN[..9],
            &REGISTRY_TOKEN[9..]
        ),
    ];
    project.repo("handbook", "touch a");
    project.campaign(json!({"repos": ["repos/handbook"], "sandbox": {"image": TOOLCHAINS}, "script": script}));
    project.run().exits(0);
    assert_eq!(project.in_patched_clone("handbook", "cat a"), "200 403 403 403 403 403 403 ");
    let reached: Vec<String> = packages.seen().iter().map(|it| format!("{} {}", it.method, it.path)).collect();
    assert_eq!(reached, ["GET /npm/@acme%2flib", "GET /npm/echo"]);
    assert_has(&project.muster("show c --full").stdout, "The mirror is read-only");
    assert_no_token(&project);

    assert_has(&project.muster("doctor").exits(0).stdout, "ok    registry node: answers");
    project.env.insert("PACKAGES_TOKEN".into(), "an-expired-token".into());
    assert_has(
        &project.muster("doctor").exits(2).stdout,
        "the registry `node` answered 401 Unauthorized. Check its `token_env`",
    );
}

#[test]
fn the_cache_is_bounded_and_sees_a_new_release() {
    let project = Project::with_repos(["r"]);
    project.sh(
        "mkdir www; for n in 1 2 3 4 5 6; do head -c 500000 /dev/zero > www/lib-$n.tgz; done; echo one > www/index",
    );
    let files = registry(project.path().join("www"), false);
    let url = files.server.url();
    project
        .write("muster.toml", format!("download_cache_size = '2MiB'\n[registries.f]\nkind = 'files'\nurl = '{url}'"));
    let run = |names: &str| {
        project.campaign(json!({"script": format!("for name in {names}; do wget -q -O a {url}/$name; done")}));
        project.run().exits(0);
        connections(&project, "r").iter().map(|line| line.split(' ').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(run("lib-1.tgz lib-1.tgz index index"), "downloaded cached downloaded cached");
    project.write("www/index", "two\n");
    assert_eq!(run("lib-1.tgz index"), "cached downloaded");
    assert_eq!(project.in_patched_clone("r", "cat a"), "two\n");
    run("lib-2.tgz lib-3.tgz lib-4.tgz lib-5.tgz lib-6.tgz");
    assert!(project.sh("cat .muster/downloads/* | wc -c").trim().parse::<u64>().unwrap() <= 2 << 20);
    assert_eq!(run("lib-6.tgz lib-1.tgz"), "cached downloaded");
}
