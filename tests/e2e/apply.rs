//! `muster apply` never overwrites a person's work.

use muster_testkit::{PYTHON, Project, assert_has};
use serde_json::json;

#[test]
fn patches_go_only_where_they_overwrite_nothing() {
    let project = Project::default();
    let names = ["clean", "dirty_elsewhere", "edited", "moved_on", "renamed_edited", "untracked"];
    names.iter().for_each(|name| project.repo(name, "seq 20 > a; seq 30 > from; touch other"));
    project.campaign(json!({"script": "echo new >> a; touch added; mv from to", "verify": "grep new a"}));
    project.run().exits(0);
    project.sh(
        "cd repos; echo mine > dirty_elsewhere/other; sed -i 1d edited/a moved_on/a renamed_edited/from; echo mine > untracked/added
         git -C moved_on commit -qam mine",
    );
    let results = |run: muster_testkit::Finished| {
        json!(run.json().as_array().unwrap().iter().map(|entry| &entry["result"]).collect::<Vec<_>>())
    };
    assert_eq!(
        results(project.muster("apply c --json").exits(1)),
        json!(["applied", "applied", "refused", "refused", "refused", "refused"])
    );
    assert_eq!(project.sh("cd repos; grep -l new */a; cat untracked/added"), "clean/a\ndirty_elsewhere/a\nmine\n");
    assert_eq!(results(project.muster("apply c clean --json").exits(0)), json!(["already applied"]));

    project.sh("git clone -q repos/edited clones/edited");
    assert_has(&project.muster("apply c edited --to clones").exits(0).stdout, "repos/edited: applied");
    assert_has(&project.muster("apply c clean --to clones").exits(1).stdout, "DIR must hold existing clones");
    project.sh("mkdir clones/clean");
    assert_has(&project.muster("apply c clean --to clones").exits(1).stdout, "is not the root of a git checkout");
}

#[test]
fn an_ignored_file_that_a_patch_moves_is_in_the_next_commit() {
    let project = Project::default();
    project.repo("x", "echo '*.jar' > .gitignore; echo 1 > a.jar; git add -f a.jar");
    project.campaign(json!({"sandbox": {"image": PYTHON}, "script": "git mv a.jar b.jar"}));
    project.run().exits(0);
    project.muster("apply c").exits(0);
    assert_eq!(project.sh("cd repos/x; touch mine.jar; git add -A; git status --porcelain"), "R  a.jar -> b.jar\n");
}

#[test]
fn a_mode_change_is_not_taken_for_applied() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "chmod +x a"}));
    project.run().exits(0);
    project.write("repos/x/a", "mine");
    assert_has(&project.muster("apply c").exits(1).stdout, "would overwrite local changes");
}

#[test]
fn of_two_patches_to_one_file_the_first_is_applied_and_the_second_refused() {
    let project = Project::default();
    project.repo("x", "mkdir 1 20; touch 1/keep 20/keep; seq 20 > a");
    let repos = ["1", "20"].map(|path| json!({"url": "repos/x", "path": path}));
    project.campaign(json!({"repos": repos, "script": "sed -i $(basename $PWD)d ../a"}));
    project.run().exits(0);
    let said = project.muster("apply c").exits(1).stdout;
    let (first, _) = said.split_once(": applied").unwrap();
    assert_has(&said, "would overwrite local changes");
    assert_has(&said, &format!("The task {first} has just changed this checkout"));
    assert_eq!(project.read("repos/x/a"), project.sh("seq 2 20"));
}

#[test]
fn a_rejected_patch_is_marked_and_applied_only_by_name() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "echo new > a", "verify": "true"}));
    project.run().exits(0);
    let review = project.muster("review c --json").json();
    project.muster(&format!("review c --reject {}", review["groups"][0]["ticket"].as_str().unwrap()));
    assert_has(&project.muster("status c").stdout, "success, rejected");
    assert_has(&project.muster("diff c").stdout, "# repos/x: success, rejected\n");
    assert_has(&project.muster("apply c").exits(0).stderr, "Left out: 1 rejected.");
    assert_eq!(project.read("repos/x/a"), "old\n");
    project.muster("apply c x").exits(0);
    assert_eq!(project.read("repos/x/a"), "new\n");
}
