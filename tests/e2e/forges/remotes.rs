//! Publishing a branch without a request.

use muster_testkit::{
    Project, assert_has,
    forge::{Interference, Kind},
};
use serde_json::json;

use super::{Site, pulls};

#[test]
fn a_plain_remote_gets_a_signed_branch_for_each_folder_with_its_bytes_intact() {
    let mut project = Project::default();
    let files = "mkdir -p a/b a-b hooks; printf 'old\\r\\n' | tee a/b/go.mod > a-b/go.mod; printf '#!/bin/sh\\ntouch ../ran' > hooks/update";
    project.repo("mono", &format!("{files}; chmod +x hooks/update; git config core.hooksPath $PWD/hooks"));
    project.sh("ssh-keygen -qt ed25519 -N '' -f key; echo \"ann@example.invalid $(cat key.pub)\" > signers");
    let (key, config) = (project.path().join("key"), project.path().join("gitconfig"));
    project.write("gitconfig", format!("[user]\nname = Ann\nemail = ann@example.invalid\nsigningkey = {key:?}\n[gpg]\nformat = ssh\n[core]\nautocrlf = true"));
    project.env.insert("GIT_CONFIG_GLOBAL".into(), config.display().to_string());
    let script = "sed -i s/old/new/ go.mod; printf '\\0\\377' > run; chmod +x run; ln -s run link";
    let repos = json!([{"url": "repos/mono", "marker": "go.mod"}]);
    project.campaign(json!({"repos": repos, "script": script, "verify": "true", "pull_request": {"sign": true}}));
    project.run().exits(0);
    assert_has(&project.muster("publish c").exits(0).stdout, "Pull requests: 2 pushed.");

    let git = |script: &str| project.sh(&format!("cd repos/mono; {script}"));
    assert_eq!(
        git("git branch --format='%(refname:short)' | cut -c-13; git status --porcelain"),
        "main\nmuster/c-a-b\nmuster/c-a-b-\n"
    );
    assert_eq!(
        git("git -c gpg.ssh.allowedSignersFile=../../signers log -1 --format='%an %G? %s' muster/c-a-b
             git ls-tree --format='%(objectmode) %(path)' muster/c-a-b:a-b; git show muster/c-a-b:a-b/{go.mod,run} | od -An -tx1"),
        "Ann G c\n100644 go.mod\n120000 link\n100755 run\n 6e 65 77 0d 0a 00 ff\n"
    );

    git("echo more > b; git add b; git commit -qm more");
    project.muster("upkeep c").exits(0);
    assert_eq!(git("git show muster/c-a-b:b"), "more\n");
    project.muster("close c --delete-branch").exits(0);
    assert_eq!((git("git branch"), pulls(&project.live_tasks(), &[])), ("* main\n".into(), json!({})));
}

#[test]
fn branch_only_opens_no_request_and_a_base_is_never_pushed_to() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({"pull_request": {"branch": "main", "branch_only": true}}));
    assert_has(&site.muster("publish c", 1).stdout, "main is a base branch: name another `pull_request.branch`");
    site.run(json!({"pull_request": {"branch_only": true}}));
    site.muster("publish c", 0);
    assert_eq!(
        (site.pulls(&["state", "branch"]), site.forge.requests("api")),
        (json!({"api": "pushed muster/c"}), vec![])
    );
    site.run(json!({}));
    site.muster("publish c", 0);
    assert_eq!(site.forge.request("api").state, "open");
}

#[test]
fn a_pushed_branch_is_not_taken_for_the_request_that_is_wanted_later() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({"pull_request": {"auto": true, "branch_only": true}}));
    site.forge.interfere(|seen| seen.opens_a_request().then(|| Interference::Answer((422, vec![], b"{}".into()))));
    site.campaign(json!({"pull_request": {"auto": true}}));
    assert_has(&site.project.run().exits(1).stderr, "Not published: 1 task.");
}

#[test]
fn a_held_patch_goes_to_the_branch_that_is_named_now() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    let run = |script: &str, branch: &str, approved_only: bool| {
        let settings = json!({"auto": true, "branch_only": true, "branch": branch, "approved_only": approved_only});
        site.run(json!({"script": script, "pull_request": settings}));
    };
    run("echo new > a", "first", false);
    run("echo newer > a", "first", true);
    run("echo newer > a", "second", false);
    assert_eq!(site.forge.in_clone("api", "git show origin/first:a origin/second:a"), "new\nnewer\n");
}
