//! Bad input exits 2 before anything starts, and names the file, the line and the key.

use muster_testkit::{Project, assert_has};
use serde_json::json;

const HEAD: &str = "name: c\nrepos: [repos/x]\nsandbox:\n  image: muster-busybox:local\n";

#[track_caller]
fn refused(project: &Project, expected: &str) {
    assert_has(&project.run().exits(2).stderr, &format!("error: {expected}"));
    assert!(!project.path().join(".muster").exists());
}

#[test]
fn a_bad_spec_is_refused() {
    let project = Project::with_repos(["x"]);
    let cases = [
        ("script: x\nverfy: x", "6: `verfy`: unknown key `verfy`; the nearest valid key is `verify`"),
        ("  memroy: 1GiB", "5: `sandbox.memroy`: unknown key `memroy`; the nearest valid key is `memory`"),
        (
            "script:\n  run: x\n  timeuot: 1s",
            "7: `script.timeuot`: unknown key `timeuot`; the nearest valid key is `timeout`",
        ),
        ("  memory: 512", "5: `sandbox.memory`: `512` is not a size"),
        ("  disk: 2GiB\nscript: x", "5: `sandbox.disk`: is held in memory"),
        ("script: x\nbudget:\n  run_time: 20", "7: `budget.run_time`: `20` is not a time"),
        ("script: x\nbudget:\n  run_steps: 0", "7: `budget.run_steps`: invalid value"),
        ("script: x\nbudget: { campaign_usd: -1 }", "6: `budget.campaign_usd`: -1 is not an amount of dollars"),
        ("script: x\nbudget:\n  run_tokens: 400k", "7: `budget.run_tokens`: takes a whole number in digits"),
        ("script: x\nbudget:\n  campaign_usd: $5", "7: `budget.campaign_usd`: takes a number in digits"),
        ("script: x\nverify: true", "6: `verify`: invalid type: boolean `true`, expected a command"),
        ("script: x\nverify:", "6: `verify`: invalid type"),
        ("script: x\nverify:\n  - ! grep -q old a", "7: YAML drops a `!`"),
        ("script: x\nverify: !grep -q old a", "6: unsupported tag `!grep`"),
        ("script: x\nscript: y", "6: "),
        ("script: x\nfiles: [nope.sh]", "6: `files`: "),
        ("verify: x", " `instruction`: give an `instruction`, a `script`, or both"),
        ("instruction: x", " `model`: an `instruction` needs a model"),
        (
            "instruction: x\nmodel: https://elsewhere.test",
            "6: `model`: \"https://elsewhere.test\" is not among the configured models",
        ),
    ];
    for (rest, expected) in cases {
        project.write("campaign.yaml", format!("{HEAD}{rest}\n"));
        refused(&project, &format!("campaign.yaml:{expected}"));
    }
}

#[test]
fn a_dangerous_or_circular_list_of_repositories_is_refused() {
    let project = Project::with_repos(["x"]);
    let cases = [
        (json!(["--upload-pack=touch ran"]), "is refused"),
        (json!(["ext::sh -c 'touch ran'"]), "is refused"),
        (json!([{"url": "x", "ref": "--output=ran"}]), "is not a branch"),
        (json!([{"url": "x", "path": "../y"}]), "must be a folder inside"),
        (json!(["https://me:hunter2@git.test/x"]), "an address on git.test holds a credential"),
        (
            json!([{"url": "x", "after": ["y"]}, {"url": "y", "after": ["x"]}, "z"]),
            "`after` makes a cycle, so these could never start: x, y",
        ),
        (json!([{"url": "x", "after": ["y"]}]), "which is not listed"),
        (json!([]), "names no repository"),
    ];
    for (repos, expected) in cases {
        project.campaign(json!({"repos": repos, "script": "true"}));
        let error = project.run().exits(2).stderr;
        assert_has(&error, expected);
        assert!(error.starts_with("error: campaign.yaml:") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_bad_config_is_refused() {
    let project = Project::with_repos(["x"]);
    project.write("campaign.yaml", format!("{HEAD}instruction: x\n"));
    let model = "[models.main]\nmodel = 'm'\nbase_url = 'http://127.0.0.1:1'\n";
    let cases = [
        (
            format!("{model}api_key = 'x'"),
            "muster.toml:4: `models.main.api_key`: unknown key `api_key`; the nearest valid key is `api_key_env`",
        ),
        (
            format!("{model}api_key_env = 'sk-pasted'"),
            "muster.toml:4: `models.main.api_key_env`: must be the name of an environment variable",
        ),
        (format!("{model}extra_body = {{ n = 2 }}"), "muster.toml:4: `models.main.extra_body`: may not set `n`"),
        (
            format!("{model}api_key_env = 'UNSET'"),
            "the model \"main\" cannot be used: the environment variable UNSET is not set",
        ),
        (format!("daily_usd = 5\n{model}"), "campaign.yaml: `model`: \"main\" has no known price"),
        ("\ndefault_model = 'nope'".into(), "muster.toml:2: `default_model`: is neither"),
        ("state_dir = ".into(), "muster.toml:1: "),
    ];
    for (text, expected) in cases {
        project.write("muster.toml", text);
        refused(&project, expected);
    }
}

#[test]
fn files_as_windows_saves_them_mean_the_same() {
    let mut project = Project::with_repos(["x"]);
    let spec = format!("{HEAD}  env: {{ N: 1.10, ON: yes }}\nscript: |\n  echo $N $ON é > a\n  true\n");
    project.write("campaign.yaml", &spec);
    project.env.insert("MUSTER_STATE_DIR".into(), "state".into());
    project.run().exits(0);
    assert_eq!(project.in_patched_clone("x", "cat a; test -d ../state/nats"), "1.10 yes é\n");
    let windows = format!("\u{feff}{}", spec.replace('\n', "\r\n"));
    project.write("muster.toml", "\u{feff}cache_size = '1GiB'\r\n");
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        project.write("campaign.yaml", bytes);
        assert_has(&project.run().exits(0).stderr, "Results that stand: 1.");
    }
    project.write("campaign.yaml", b"name: caf\xe9");
    assert_has(&project.run().exits(2).stderr, "campaign.yaml is not UTF-8 text");
}

#[test]
fn lists_sizes_and_times_as_people_type_them_mean_the_same() {
    let project = Project::with_repos(["x", "y"]);
    let run = |list: &str, memory: &str, timeout: &str| {
        let script = json!({"run": "echo new > a", "timeout": timeout});
        project.campaign(json!({"repos": [{"file": list}], "sandbox": {"memory": memory}, "script": script}));
        project.run()
    };
    project.write("clean.txt", "repos/x\nrepos/y\n");
    run("clean.txt", "2GiB", "90m").exits(0);
    project.write("typed.txt", "\u{feff}# ours\r\n\r\n  repos/x/  # the first\r\n\trepos/y \r\n./repos/x");
    project.write(
        "export.csv",
        "Repositories, May\r\n\r\nName;Clone URL;Stars\r\nx;repos/x;1,5\r\n\"y\";\"repos/y\";\r\n;;\r\n",
    );
    for (list, memory, timeout) in [("typed.txt", "2g", "1h30m"), ("export.csv", "2048 Mi", "1h 30min")] {
        assert_has(&run(list, memory, timeout).exits(0).stderr, "Results that stand: 2.");
    }
    for (line, cause) in
        [("acme/api", "write its whole address"), ("git@h:acme/api.git main", "one address on each line")]
    {
        project.write("bad.txt", format!("repos/x\n{line}\n"));
        let error = run("bad.txt", "2g", "90m").exits(2).stderr;
        assert!(error.contains("bad.txt:2: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_no_break_space_that_spoils_a_line_is_named() {
    let project = Project::with_repos(["x"]);
    for file in ["name:\u{a0}c\n".to_owned(), format!("{HEAD}script: x\nbudget:\n  run_steps:\u{a0}5\n")] {
        project.write("campaign.yaml", file);
        assert_has(&project.run().exits(2).stderr, "The line has a no-break space");
    }
}

#[test]
fn a_command_that_yaml_takes_for_a_key_is_to_be_quoted() {
    let project = Project::with_repos(["x"]);
    project.write("campaign.yaml", format!("{HEAD}script: x\nverify:\n  - echo note: hi\n"));
    assert_has(&project.run().exits(2).stderr, "unknown key `echo note`; put a command that contains \": \" in quotes");
}

#[test]
fn a_config_beside_the_campaign_is_named_if_none_was_read() {
    let project = Project::default();
    project.sh("mkdir -p w/repos/x; touch w/muster.toml");
    project.write("w/campaign.yaml", format!("{HEAD}instruction: x\n"));
    assert_has(&project.muster("run w/campaign.yaml").exits(2).stderr, "only with `--config w/muster.toml`");
    project.write("muster.toml", "");
    let error = project.muster("run w/campaign.yaml").exits(2).stderr;
    assert!(error.contains("needs a model") && !error.contains("--config"), "{error}");
}
