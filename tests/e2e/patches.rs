//! Whatever changes in a tree, the patch holds exactly that.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::Path,
};

use fastrand::Rng;
use muster_testkit::{Model, PYTHON, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

/// Every name, kind, executable bit and byte of a tree.
const DIGEST: &str = r#"find . -name .git -prune -o \( -type f -o -type l \) -print0 | LC_ALL=C sort -z | xargs -0 sh -c 'for f; do
    printf "%s " "$f"; if test -L "$f"; then readlink "$f"; else stat -c %A "$f" | cut -c4; cat "$f"; fi; done' - | sha256sum"#;

fn plant(rng: &mut Rng, root: &Path, changes: usize) {
    let names: [&[u8]; 12] = [
        b"a",
        b"b",
        b"B",
        b"with space",
        b"-dash",
        b"q\"uote",
        b"new\nline",
        b"t\tab",
        "é日".as_bytes(),
        b"\xff",
        b"*",
        &[b'n'; 120],
    ];
    let pieces: [&[u8]; 9] =
        [b"line\n", b"line\r\n", b"\0", b"\xe9", b"\xef\xbb\xbf", b"x ", b"--- a/b\n", b"\r", b"\n"];
    for _ in 0..changes {
        let mut path = root.to_owned();
        for _ in 0..rng.usize(1..4) {
            if path.is_symlink() || !path.is_dir() {
                let _ = fs::remove_file(&path);
                fs::create_dir_all(&path).unwrap();
            }
            path.push(OsStr::from_bytes(names[rng.usize(..names.len())]));
        }
        let old = fs::read(&path).ok().filter(|_| !path.is_symlink()).unwrap_or_default();
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        match rng.u8(..6) {
            0 => {}
            1 => symlink(["seed", "../..", "/etc/passwd", "no where"][rng.usize(..4)], path).unwrap(),
            _ => {
                let more: Vec<u8> =
                    (0..rng.usize(..6)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect();
                fs::write(&path, [old, more].concat()).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode([0o644, 0o755][rng.usize(..2)])).unwrap();
            }
        }
    }
}

#[test]
fn any_change_to_a_tree_survives_as_a_patch() {
    let project = Project::default();
    let seeds = 0..std::env::var("PATCH_CASES").map_or(24, |count| count.parse().unwrap());
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        project.write(&format!("repos/{seed}/seed"), seed.to_string());
        plant(&mut rng, &project.path().join(format!("repos/{seed}")), 25);
        project.sh(&format!("mkdir -p goals files; cp -a repos/{seed} goals/; touch goals/{seed}/changed"));
        project.repo(&seed.to_string(), "");
        plant(&mut rng, &project.path().join(format!("goals/{seed}")), 25);
        project.sh(&format!("cd goals/{seed}; tar cf ../../files/{seed}.tar .; {DIGEST} > ../../files/{seed}.sum"));
    }
    project.campaign(json!({
        "sandbox": {"image": PYTHON},
        "files": ["files"],
        "script": "n=$(cat seed); find . -mindepth 1 -maxdepth 1 ! -name .git -exec rm -rf {} +; tar xf /muster/files/files/$n.tar",
        "verify": format!("{DIGEST} | cmp - /muster/files/files/$(cat seed).sum"),
    }));
    project.run().exits(0);
    for seed in seeds {
        assert_eq!(
            project.in_patched_clone(&seed.to_string(), DIGEST),
            project.read(&format!("files/{seed}.sum")),
            "seed {seed}"
        );
    }
}

#[test]
fn each_kind_of_change_is_in_the_patch() {
    let project = Project::default();
    project.repo("x", "seq 50 > moved; echo 1 > mode; echo 2 > gone; printf '\\0\\1' > binary; ln -s mode link; echo 3 > same; echo ab > quick");
    let script =
        "chmod +x mode; mv moved renamed; rm gone; printf '\\0\\2' > binary; touch empty same; ln -sf same link
        cp -p quick /tmp/quick; echo ba > quick; touch -r /tmp/quick quick";
    project.campaign(json!({"script": script, "verify": "test -x mode"}));
    project.run().exits(0);
    let status = project.in_patched_clone("x", "git add -A; git status --porcelain");
    assert_eq!(status, "M  binary\nA  empty\nD  gone\nM  link\nM  mode\nM  quick\nR  moved -> renamed\n");
}

#[test]
fn what_a_script_does_through_git_is_in_the_patch() {
    let project = Project::default();
    let cases = [
        ("moved", "git mv old new", "R100\told/x.jar\tnew/x.jar\n"),
        ("built", "mkdir build; mv a build", "R100\ta\tbuild/a\n"),
        ("untracked", "git rm --cached .env; echo .env >> .gitignore", "D\t.env\nM\t.gitignore\n"),
        ("forced", "echo 1 > y.jar; git add -f y.jar; git commit -m jar", "A\ty.jar\n"),
        ("mode", "git update-index --chmod=+x a", "M\ta\n"),
    ];
    let base =
        "mkdir old; echo '*.jar' > .gitignore; seq 9 > old/x.jar; git add -f old; echo a > a; touch .env setup.py";
    for (name, script) in cases.iter().map(|case| (case.0, case.1)).chain([("nested", "git init inner")]) {
        project.repo(name, &format!("{base}; echo '{script}' > script"));
    }
    project.campaign(json!({"sandbox": {"image": PYTHON}, "script": "sh script", "verify": "git diff --exit-code"}));
    project.run().exits(1);
    for (name, _, expected) in cases {
        let patch = project.artifact(name, "change.patch");
        let staged = format!("git apply --cached '{}'; git diff --cached --name-status", patch.display());
        assert_eq!(project.sh(&format!("cd repos/{name}; {staged}")), expected);
    }
    assert_has(project.task("nested")["detail"].as_str().unwrap(), "inner/.git cannot be in a patch");
}

#[test]
fn a_file_that_was_added_by_force_is_still_watched_in_a_restored_sandbox() {
    let project = Project::default();
    project.repo("x", "echo '*.jar' > .gitignore");
    let model = Model::playing([
        Reply::shell("echo 1 > x.jar; git add -f x.jar"),
        Reply::shell("rm x.jar"),
        Reply::tool("roll_back", json!({"checkpoint": 1})),
        Reply::shell("git mv x.jar y.jar; echo 2 >> y.jar"),
    ]);
    use_agent(&project, &model, json!({"sandbox": {"image": PYTHON}}));
    project.run().exits(0);
    assert_eq!(project.in_patched_clone("x", "tail *.jar"), "1\n2\n");
}

#[test]
fn caches_and_what_other_phases_wrote_are_left_out() {
    let project = Project::default();
    project.repo("x", "echo '*.log' > .gitignore; touch pom.xml setup.py; mkdir build; echo 1 > build/tool; echo 1 > kept.log; git add -f kept.log");
    let model = Model::playing([Reply::shell(
        "mkdir -p node_modules/m src/__pycache__ target x.egg-info
         touch node_modules/m/i src/__pycache__/m.pyc target/c x.egg-info/P run.log from-setup src/new.py build/new; echo 2 > kept.log",
    )]);
    use_agent(
        &project,
        &model,
        json!({"setup": "touch from-setup", "baseline": "touch from-baseline", "verify": "touch from-verify"}),
    );
    project.run().exits(0);
    assert_eq!(
        project.in_patched_clone("x", "git status --porcelain --ignored -uall"),
        " M kept.log\n?? build/new\n?? src/new.py\n"
    );
    assert_eq!(
        project.of_results("x", "note"),
        json!([
            "Checkpoint 1. Changed: build/new, kept.log, src/new.py. New, and now part of the patch: build/new, src/new.py."
        ])
    );
}

#[test]
fn a_new_file_is_left_out_just_where_git_ignores_it() {
    let project = Project::default();
    project.repo(
        "x",
        r"mkdir -p src/deep out; printf '*.log\n/top\nout/\ngen/*\n!gen/keep\n[\n*.{tmp,map}\n' > .gitignore; echo 1 | tee out/old src/deep/old
          printf '!wanted.log\r\n/near\r\ndeep/*.tmp\r\n' > src/.gitignore; git add -f out/old",
    );
    let script = "mkdir -p gen src/out lib/out; echo 2 > out/old; echo mine > lib/.gitignore
        for d in . src src/deep gen out src/out lib; do for f in a.log wanted.log top near keep a.tmp mine; do touch $d/$f; done; done";
    project.campaign(json!({"script": script}));
    project.run().exits(0);
    let expected = project.sh(&format!("git clone -q repos/x plain; cd plain; {script}; git status --porcelain -uall"));
    assert_eq!(project.in_patched_clone("x", "git status --porcelain --ignored -uall"), expected);
}

#[test]
fn a_huge_patch_is_refused_and_a_large_one_goes_through_the_object_store() {
    let project = Project::default();
    for (name, bytes) in [("large", 2_000_000), ("huge", 9_000_000), ("vast", 40_000_000)] {
        project.repo(name, &format!("echo {bytes} > size"));
    }
    project.campaign(json!({"script": "yes 123456789 | head -c $(cat size) > data", "verify": "test -s data"}));
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"huge": "patch_refused", "large": "success", "vast": "patch_refused"}));
    assert_eq!(project.task("huge")["detail"], "the patch is over 8 MiB. Its largest files: data");
    assert_eq!(project.in_patched_clone("large", "wc -c < data"), "2000000\n");
}

#[test]
fn attributes_convert_as_in_a_plain_clone_and_hide_nothing() {
    let mut project = Project::default();
    project.repo(
        "x",
        r"printf 'old\r\nkeep\r\n' > legacy.txt; git add legacy.txt; git commit -qm first
        printf '*.bat eol=crlf\n*.txt text\nhidden export-ignore\nsubst export-subst\nid ident\nrot filter=rot\nopaque -diff\n' > .gitattributes
        printf 'old\nkeep\n' | tee run.bat hidden rot opaque > /dev/null; printf '$Format:%%H$\n' > subst; printf '$Id$\nold\n' > id
        git add .gitattributes run.bat hidden rot opaque subst id; git commit -qm second; git update-index --assume-unchanged legacy.txt; touch z",
    );
    project.write(
        "gitconfig",
        format!("[filter \"rot\"]\nsmudge = touch {}/ran\n[core]\nautocrlf = true\n", project.path().display()),
    );
    project.env.insert("GIT_CONFIG_GLOBAL".into(), project.path().join("gitconfig").display().to_string());
    project.write("before", project.sh(&format!("git clone -q repos/x plain; cd plain; {DIGEST}")));
    let edit = "sed -i s/old/new/ run.bat legacy.txt hidden id opaque";
    project.write("after", project.sh(&format!("cd plain; {edit}; sha256sum run.bat legacy.txt hidden opaque subst")));
    project.campaign(json!({
        "sandbox": {"image": PYTHON}, "files": ["before", "after"],
        "baseline": format!("{DIGEST} | cmp - /muster/files/before"), "script": edit, "verify": "sha256sum -c /muster/files/after",
    }));
    project.run().exits(0);
    assert_eq!(project.endings(), json!({"x": "success"}));
    let patch = project.patch("x");
    assert_eq!(
        (patch.matches("\n-old").count(), patch.matches("\n-keep").count(), patch.matches("\n-$Id").count()),
        (4, 0, 0)
    );
    project.in_patched_clone("x", "sha256sum -c ../after");
    assert!(!project.path().join("ran").exists());
}

#[test]
fn submodules_and_lfs_pointers_are_kept_and_a_change_to_one_is_refused() {
    let project = Project::default();
    for (name, script) in
        [("kept", "echo new > a"), ("submodule", "echo x > vendor/lib/file"), ("lfs", "echo raw > big.bin")]
    {
        let base = "echo '*.bin filter=lfs' > .gitattributes; echo 'oid sha256:0' > big.bin; mkdir -p vendor/lib
            git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,vendor/lib";
        project.repo(name, &format!("{base}; echo '{script}' > script"));
    }
    project.campaign(json!({"script": "sh script", "verify": "test -d vendor/lib && grep oid big.bin"}));
    project.run().exits(1);
    assert_eq!(project.in_patched_clone("kept", "git status --porcelain"), "?? a\n");
    assert_has(project.task("submodule")["detail"].as_str().unwrap(), "is in the submodule vendor/lib");
    assert_has(project.task("lfs")["detail"].as_str().unwrap(), "big.bin is stored through the `lfs` filter");
}

#[test]
fn nothing_that_a_sandbox_writes_runs_or_lands_on_the_host() {
    let project = Project::default();
    project.write("outside/file", "secret");
    let outside = project.path().join("outside").display().to_string();
    project.repo(
        "x",
        &format!("mkdir folder; echo 1 > folder/file; ln -s {outside} link; echo '* text=auto' > .gitattributes"),
    );
    let script = format!(
        "mkdir .git/hooks; echo 'touch {outside}/ran' | tee .git/hooks/post-index-change .git/hooks/pre-commit; chmod +x .git/hooks/*
         printf '[core]\\nfsmonitor = touch {outside}/ran\\n[filter \"f\"]\\nclean = touch {outside}/ran\\n' >> .git/config
         echo '* filter=f' >> .gitattributes; rm -r folder link; ln -s {outside} folder; mkdir link; echo mine > link/file"
    );
    project.campaign(json!({"script": script, "verify": "test -L folder"}));
    project.run().exits(0);
    assert_eq!(project.sh("ls outside; cat outside/file"), "file\nsecret");
    assert!(!project.patch("x").contains("secret") && !project.patch("x").contains(".git/"));
}

#[test]
fn vendored_code_generated_files_and_mixed_line_ends_give_no_wrong_patch() {
    let project = Project::default();
    project.repo("vendored", "mkdir -p node_modules/p; echo 1 > node_modules/p/a.js; echo 'mv node_modules/p/a.js node_modules/p/b.js' > script");
    project.repo("generated", "echo old > a; echo 'sed -i s/old/new/ a report' > script");
    project.repo(
        "mixed",
        r"printf 'one\ntwo\r\nold\n' > m.txt; git add m.txt; git commit -qm m; git update-index --assume-unchanged m.txt
        echo '*.txt text eol=crlf' > .gitattributes; echo 'sed -i s/old/new/ m.txt' > script",
    );
    project.campaign(json!({"baseline": "echo old > report", "script": "sh script"}));
    project.run().exits(1);
    assert_has(&project.patch("vendored"), "rename to node_modules/p/b.js");
    assert_eq!(project.in_patched_clone("generated", "git status --porcelain"), " M a\n");
    assert_has(project.task("mixed")["detail"].as_str().unwrap(), "m.txt has mixed line ends");
}
