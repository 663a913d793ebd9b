//! One case for each thing that git's index can say, and for each way into a cache.

use std::collections::BTreeMap;

use muster_proto::units::Blob;

use crate::{Base, sh};

const BASE: &str = r"mkdir -p old sub; echo '*.jar' > .gitignore; seq 20 > a; seq 21 40 > old/m.py; seq 41 60 > old/x.jar
    printf 'one\r\ntwo\r\n' > crlf; touch setup.py; seq 61 80 > tool; chmod +x tool; git add -Af
    git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,sub";
const SUMMARY: &str = "git diff --cached --raw -M | cut -c5-7,12-15,32- | tr '\\t\\n' ' ;'";

/// In a script, `|||` ends a step, and the steps `RESTORE` and `SETUP ...` stand for those.
async fn check(base: &str, cases: &[(&str, &str)]) {
    let base = Base::new(base).await.expect("a repository");
    let mut wrong = Vec::new();
    for (script, expected) in cases {
        let mut sandbox = base.sandbox();
        for step in script.split("|||").map(str::trim) {
            if let Some(setup) = step.strip_prefix("SETUP") {
                sh(&sandbox.root, setup);
                sandbox.tree.scan(false);
            } else if step == "RESTORE" {
                sandbox = base.restore(sandbox);
            } else {
                sandbox.step(step);
            }
        }
        let found = base.patched(&sandbox, SUMMARY).await;
        let found = found.unwrap_or_else(|why| why.split([':', ',']).next().unwrap_or_default().to_owned());
        wrong.extend((found != *expected).then(|| format!("{script}\n  gives {found}\n    not {expected}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn what_is_staged_in_the_index_alone_is_in_the_patch() {
    let moved = "644644 R100 old/m.py new/m.py;644644 R100 old/x.jar new/x.jar;";
    let cases = [
        ("git mv old new", moved),
        ("git update-index --index-version 4; git mv old new; git commit -m moved", moved),
        ("git rm --cached a", "644000 D a;"),
        ("git rm --cached a ||| sed -i 1d a", "644000 D a;"),
        ("git rm --cached a ||| git reset", ""),
        ("git rm --cached old/x.jar; echo secret > old/x.jar", "644000 D old/x.jar;"),
        ("git mv a b; echo shim > a", "644644 M a;000644 A b;"),
        ("git mv a b; mv b a", ""),
        ("echo 1 > n.jar; git add -f n.jar", "000644 A n.jar;"),
        ("echo 1 > n.jar; git add -fN n.jar", "000644 A n.jar;"),
        ("echo 1 > n.jar; git add -f n.jar ||| git reset", ""),
        ("echo 1 > n; git add n ||| git reset", "000644 A n;"),
        ("git update-index --chmod=+x a", "644755 M a;"),
        ("git update-index --chmod=-x tool", "755644 M tool;"),
        ("git update-index --chmod=+x a; sed -i 1d a", "644755 M a;"),
        ("git update-index --chmod=+x a ||| git status ||| sed -i 1d a", "644755 M a;"),
        ("git update-index --chmod=+x a ||| git mv a b", "644755 R100 a b;"),
        ("git update-index --chmod=+x a ||| git reset", ""),
        ("git mv tool t; git update-index --chmod=-x t", "755644 R100 tool t;"),
        ("echo 1 > n; git add --chmod=+x n", "000755 A n;"),
        ("echo 1 > n; git add n; chmod +x n", "000755 A n;"),
        ("git update-index --cacheinfo 100755,$(git rev-parse :a),a", "644755 M a;"),
        (
            "echo 1 > n.jar; git update-index --add --cacheinfo 100644,$(git hash-object -w n.jar),n.jar",
            "000644 A n.jar;",
        ),
        ("sed -i 1d a; git mv a b", "644644 R096 a b;"),
        ("git update-index --assume-unchanged a; echo mine > a", ""),
        ("git update-index --skip-worktree a; rm a ||| git update-index --no-skip-worktree a", "644000 D a;"),
        ("git sparse-checkout set --no-cone /a; sed -i 1d a", "644644 M a;"),
        ("mkdir .git/info; echo n > .git/info/exclude; touch n m", "000644 A m;"),
        ("echo '*.[[:digit:]]' >> old/.gitignore; touch old/log.1", "000644 A old/.gitignore;"),
        ("rm -rf .git; sed -i 1d old/x.jar", "644644 M old/x.jar;"),
        ("git init old; sed -i 1d old/m.py", "644644 M old/m.py;"),
        ("SETUP git rm --cached a; git update-index --chmod=-x tool ||| touch n", "000644 A n;"),
        ("SETUP echo 1 > n.jar ||| git add -f n.jar", "000644 A n.jar;"),
    ];
    check(BASE, &cases).await;
    check("touch a b; git add a b", &[("rm -rf .git; git init; echo 1 > a; git add a", "644644 M a;")]).await;
}

#[tokio::test]
async fn what_a_patch_cannot_hold_is_refused_by_name_until_it_is_mended() {
    let other = "git update-index --add --cacheinfo 100644,$(echo 1 | git hash-object -w --stdin)";
    let cases = [
        (&*format!("{other},n"), "n cannot be in a patch"),
        (&format!("{other},a; echo 2 > a"), "a cannot be in a patch"),
        (&format!("{other},a ||| git status"), "a cannot be in a patch"),
        (&format!("{other},a ||| git checkout a"), "644644 M a;"),
        ("printf a > n; git update-index --add --cacheinfo 120000,$(git hash-object -w n),n", "n cannot be in a patch"),
        ("echo 1 > a ||| git update-index --assume-unchanged a", "a cannot be in a patch"),
        ("git init n; touch n/f", "n/.git cannot be in a patch"),
        ("git init n; touch n/f ||| RESTORE ||| rm n/.git", "000644 A n/f;"),
        ("git rm sub", "sub/.git cannot be in a patch"),
        ("rmdir sub", "sub/.git cannot be in a patch"),
        ("rmdir sub; touch sub ||| RESTORE", "sub is in the submodule sub"),
        ("git rm sub ||| git reset --hard", ""),
        ("git update-index --cacheinfo 160000,$(git rev-parse HEAD),sub", "sub/.git cannot be in a patch"),
        ("git update-index --split-index", ".git/index cannot be in a patch"),
        ("SETUP git update-index --split-index ||| touch n", ".git/index cannot be in a patch"),
        ("truncate -s 100 .git/index", ".git/index cannot be in a patch"),
        ("rm .git/index; mkfifo .git/index", ".git/index cannot be in a patch"),
        ("echo > .git/index ||| RESTORE ||| rm .git/index; git reset; touch n", "000644 A n;"),
        ("echo '*.bin filter=lfs' > .gitattributes; touch n.bin", "n.bin is stored through the `lfs` filter"),
    ];
    check(BASE, &cases).await;
}

#[tokio::test]
async fn no_cache_costs_a_tracked_file() {
    let build = "mkdir -p build/lib __pycache__; cp old/m.py build/lib; touch build/o __pycache__/m.pyc";
    let cases = [
        ("mkdir build; git mv a build", "644644 R100 a build/a;"),
        ("mkdir build; mv a build/b; touch build/n", "644644 R100 a build/b;000644 A build/n;"),
        ("mkdir .tox; mv a .tox; touch .tox/junk", "644644 R100 a .tox/a;"),
        ("mv a .coverage", "644644 R100 a .coverage;"),
        ("mkdir env; touch env/pyvenv.cfg; mv a env", "644644 R100 a env/a;"),
        ("mkdir dist; cp a dist/b ||| rm a", "644644 R100 a dist/b;"),
        ("mv a ../away ||| mkdir dist; mv ../away dist/b", "644644 R100 a dist/b;"),
        ("mkdir node_modules; mv a node_modules; sed -i 1d node_modules/a", "644644 R096 a node_modules/a;"),
        ("mkdir build; mv old/m.py build/n.py; sed -i 1d build/n.py", "644644 R095 old/m.py build/n.py;"),
        ("mkdir target; mv a target ||| touch pom.xml", "000644 A pom.xml;644644 R100 a target/a;"),
        ("mkdir build; mv a build ||| RESTORE ||| mkdir dist; mv build/a dist", "644644 R100 a dist/a;"),
        ("mkdir dist; cp a b; mv a dist/c", "644644 R100 a b;000644 A dist/c;"),
        ("mkdir dist; sed -i 1d a; mv a dist; touch old/a.py tool", "644644 R096 a dist/a;000644 A old/a.py;"),
        ("mkdir build; mv a build; echo shim > a", "644644 M a;000644 A build/a;"),
        // What a build made stays out.
        (&format!("{build}; sed -i 1d old/m.py"), "644644 M old/m.py;"),
        (&format!("rm a setup.py; touch pyproject.toml; {build}"), "644000 D a;644644 R100 setup.py pyproject.toml;"),
        (&format!("{build}; mv old/m.py m.py"), "644644 R100 old/m.py m.py;"),
        (&format!("SETUP {build}; sleep 0.02 ||| rm old/m.py"), "644000 D old/m.py;"),
    ];
    check(BASE, &cases).await;
}

#[tokio::test]
async fn a_restored_sandbox_keeps_what_the_index_had_added() {
    let forced = "echo 1 > old/n.jar; git add -f old/n.jar ||| RESTORE";
    let cases = [
        (&*format!("{forced} ||| git status"), "000644 A old/n.jar;"),
        (&format!("{forced} ||| chmod +x old/n.jar"), "000755 A old/n.jar;"),
        (&format!("{forced} ||| rm -r .git ||| chmod +x old/n.jar"), "000755 A old/n.jar;"),
        (&format!("{forced} ||| git mv old/n.jar m.jar"), "000644 A m.jar;"),
        (&format!("{forced} ||| rm old/n.jar"), ""),
        ("git update-index --chmod=+x a ||| RESTORE ||| echo 1 >> a; git add -A", "644755 M a;"),
        ("touch n ||| RESTORE ||| echo n >> .gitignore", "644644 M .gitignore;"),
    ];
    check(BASE, &cases).await;
}

#[tokio::test]
async fn line_ends_change_just_where_git_changes_them() {
    let (auto, both) = ("echo '* text=auto' > .gitattributes", "000644 A .gitattributes;644644 M crlf;");
    let cases = [
        (&*format!("{auto}; git add -A"), "000644 A .gitattributes;"),
        (&format!("{auto}; git add --renormalize ."), both),
        (&format!("{auto} ||| git add --renormalize . ||| RESTORE ||| git status"), both),
    ];
    check(BASE, &cases).await;
    let legacy = format!("{BASE}; {auto}; git add .gitattributes");
    check(&legacy, &[("git mv crlf moved", "644644 R100 crlf moved;")]).await;

    let base = Base::new(BASE).await.unwrap();
    for script in [
        &format!("{auto}; git add --renormalize .; sed -i s/one/1/ crlf"),
        "echo 'crlf text' > .gitattributes; sed -i s/one/1/ crlf",
    ] {
        let mut sandbox = base.sandbox();
        sandbox.step(script);
        assert_eq!(base.patched(&sandbox, "git show :crlf").await, Ok("1\ntwo\n".into()), "{script}");
    }
}

#[tokio::test]
async fn blobs_are_the_stored_bytes_of_regular_files() {
    let base = "mkdir d; printf 'a\\n' > d/a; printf '\\0\\n1' > 'new\nline'; touch empty; ln -s empty link
        echo '* eol=crlf' > .gitattributes; git add -A";
    let base = Base::new(base).await.unwrap();
    let blob = |path: &str| Blob(path.into());
    let paths = ["d/a", "d", "new\nline", "empty", "link", "missing", "../x"].map(blob);
    let expected = [("d/a", "a\n"), ("new\nline", "\0\n1"), ("empty", "")].map(|(path, it)| (blob(path), it.into()));
    assert_eq!(base.snapshot.blobs(&paths).await.unwrap(), BTreeMap::from(expected));
}
