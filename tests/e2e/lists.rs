//! Lists of repositories, as people keep them.

use muster_testkit::{
    Process, Project, assert_has,
    forge::{Forge, Kind},
};
use serde_json::{Value, json};

fn sources(project: &Project, keys: &[&str]) -> Value {
    project.tasks().iter().map(|task| keys.iter().map(|key| task["source"][key].clone()).collect::<Value>()).collect()
}

#[test]
fn short_names_and_their_columns_lead_to_the_forge_the_branch_and_the_folder() {
    let (mut project, forge) = (Project::with_repos(["x"]), Forge::start(Kind::Github));
    ["api", "web"].iter().for_each(|name| forge.repo(name, &[], "echo main > a"));
    forge.push("api", "dev", "mkdir pay; echo dev > pay/a");
    project.env.insert("FORGE_TOKEN".into(), forge.token.clone());
    project.write("other.toml", forge.config() + "token_env = 'FORGE_TOKEN'");
    let [api, web] = ["api", "web"].map(|name| forge.full_name(name));
    project.write("list.csv", format!("cloneUrl,branch,folder,name,dependsOn\n{api},dev,pay,,mine\nrepos/x,,,mine,\n"));
    project.campaign(json!({"repos": [{"file": "list.csv"}], "script": "cp a copy"}));

    assert_has(
        &project.run().exits(2).stderr,
        &format!("list.csv:2: {api} is not a folder here, and muster.toml has no"),
    );
    let remote = project.muster("run campaign.yaml --server http://127.0.0.1:1").exits(2).stderr;
    assert_has(&remote, "this command cannot see the coordinator's forges");
    project.muster(&format!("run campaign.yaml --config other.toml --repo {api} --repo {web}")).exits(0);
    assert_eq!(
        sources(&project, &["name", "ref", "path", "after"]),
        json!([[api, "dev", "pay", ["mine"]], [web, null, null, null], ["mine", null, null, null]])
    );
    assert_has(&project.patch("api"), "+++ b/pay/copy\n@@ -0,0 +1 @@\n+dev\n");
}

#[test]
fn a_rows_branch_is_its_ref_unless_the_campaign_uses_it_as_a_variable() {
    let project = Project::with_repos(["x"]);
    project.sh("cd repos/x; git checkout -qb dev; echo dev > a; git commit -qam dev; git checkout -q main");
    project.write("t.csv", "id,cloneUrl,Branch\n1,repos/x,dev\n");
    let run = |script: &str| {
        project.write("fix.sh", script);
        project
            .campaign(json!({"repos": [], "tasks": "t.csv", "files": ["fix.sh"], "script": "sh /muster/files/fix.sh"}));
        project.run()
    };
    run("cp a b").exits(0);
    assert_eq!(sources(&project, &["ref"]), json!([["dev"]]));
    assert_has(&project.patch("1"), "+dev\n");

    assert_has(&run("echo $(cat a) $TASK_BRANCH > b").exits(0).stderr, "choose no branch, folder or order: `branch`.");
    assert_eq!(sources(&project, &["ref"]), json!([[null]]));
    assert_has(&project.patch("1"), "+old dev\n");

    project.write("t.csv", "id,repo,verfy\n1,repos/x,false\n");
    assert_has(&run("true").exits(2).stderr, "the column `verfy` looks like `verify`");
}

/// `id`, `repo` and `columns` more, of which a row fills one. `pad` is whether a row has a comma for each of the rest.
fn wide_table(columns: usize, rows: usize, pad: bool) -> String {
    let head: String = (0..columns).map(|number| format!(",column{number}")).collect();
    let rest = ",".repeat(if pad { columns - 1 } else { 0 });
    format!("id,repo{head}\n") + &(0..rows).map(|id| format!("{id},repos/x,first{rest}\n")).collect::<String>()
}

#[test]
fn a_wide_table_takes_memory_for_its_filled_cells_only() {
    let project = Project::with_repos(["x"]);
    let run = |keys: Value| {
        project.campaign(keys);
        let muster = project.command("run campaign.yaml --limit 1");
        let mut limited = std::process::Command::new("prlimit");
        limited.arg("--data=600000000").arg(muster.get_program()).args(muster.get_args()).current_dir(project.path());
        Process::start(limited.env_clear().envs(muster.get_envs().filter_map(|(name, it)| Some((name, it?))))).wait()
    };
    let script = r#"set -u; echo "$TASK_COLUMN0|$TASK_COLUMN7|" > a"#;
    let as_tasks = json!({"repos": [], "tasks": "t.csv", "script": script, "pull_request": {"body": "{{ column9 }}"}});
    project.write("t.csv", wide_table(400, 22_000, true));
    run(as_tasks.clone()).exits(0);
    assert_has(&project.patch("0"), "+first||\n");
    assert_eq!(
        project.task("0")["source"]["row"]["variables"],
        json!({"column0": "first", "column7": "", "column9": ""})
    );

    project.write("t.csv", wide_table(5000, 22_000, false));
    assert_has(&run(as_tasks).exits(2).stderr, "t.csv: the column \"column498\" cannot be used: a row has at most 500");
    run(json!({"repos": [{"file": "t.csv"}], "script": "echo new > a"})).exits(0);
    assert_eq!(project.endings(), json!({"x": "success"}));
}
