//! Random sequences of file and index operations, in a sandbox and in a plain clone.

use fastrand::Rng;

use crate::{Base, sh};

const BASE: &str = r"mkdir -p old/deep lib; printf '*.jar\nout/\n' > .gitignore; ln -s a link; chmod +x $(echo tool | tee tool)
    for f in a b setup.py old/a old/x.jar old/deep/b lib/y.jar; do echo $f > $f; done; git add -Af";
const FILES: &[&str] = &[
    "a",
    "b",
    "tool",
    "link",
    "new",
    "n.jar",
    "old/a",
    "old/x.jar",
    "old/deep/b",
    "lib/y.jar",
    "lib/new",
    "out/o",
    "a/in",
];
const FOLDERS: &[&str] = &["old", "lib", "old/deep", "fresh", "out", "a"];
/// Only tracked files go here. A new file in a cache is where Muster means to differ from git.
const CACHES: &[&str] = &["build", "dist/sub", "node_modules/m", ".tox", "lib/__pycache__"];

/// `$f` and `$g` are files, `$d` and `$e` folders, `$c` is a cache and `$n` a number that is used once.
const OPERATIONS: &[&str] = &[
    "put $f; echo $n >> $f",
    "put $f; rm -rf $f; echo $n > $f",
    "test -L $f || sed -i 1i$n $f",
    "test -d $f || chmod +x $f",
    "test -d $f || chmod -x $f",
    "rm -rf $f",
    "rm -rf $d",
    "put $f; rm -rf $f; ln -s nowhere$n $f",
    "rm -rf $f; mkdir -p $f; echo $n > $f/in",
    "put $g; mv $f $g",
    "mv $d $e",
    "put $g; git mv $f $g",
    "git mv $d $e",
    "git add $f",
    "git add -f $f",
    "git add -f $d",
    "git add -fN $f",
    "git add -A",
    "git add -u",
    "git rm -qf $f",
    "git rm -qrf $d",
    "git update-index --assume-unchanged $f",
    "git update-index --skip-worktree $f",
    "git update-index --no-assume-unchanged $f; git update-index --no-skip-worktree $f",
    "git update-index --index-version $((n % 3 + 2))",
    "git status",
    "git commit -qam $n",
    "git stash",
    "git stash -u",
    "git stash pop",
    "git reset",
    "git reset --hard",
    "git reset --soft base",
    "git checkout -- $f",
    "git checkout base -- $f",
    "git checkout -b branch$n",
    "git checkout main",
    "git checkout -m base",
    "git clean -fdx",
    "echo /$d/ >> .gitignore",
    "echo '!*.jar' >> .gitignore",
    "rm .gitignore",
    "mkdir -p .git/info; echo /$f >> .git/info/exclude",
    "echo '* text=auto' > .gitattributes",
];
/// For the end: if the file came back, what is left would be a new file in a cache.
const INTO_CACHES: &[&str] = &[
    "mkdir -p $c; git mv $f $c/$n",
    "mkdir -p $c; was_there $f && git ls-files --error-unmatch $f && git diff --quiet base -- $f && mv $f $c",
];
/// For a step of their own, the last. Where `git add -A` would undo one, the plain clone alone makes it `lasting`.
const LAST: &[&str] = &[
    "mkdir -p $c; git ls-files --error-unmatch $f && test -f $f && mv $f $c/$n",
    "git rm -qr --cached . && git add .",
    "test -f $f && git update-index --chmod=+x $f && lasting chmod +x $f",
    "test -f $f && git update-index --chmod=-x $f && lasting chmod -x $f",
    "test ! -d $f && git ls-tree -r --name-only base | grep -qx $f && git rm -qf --cached $f && lasting rm $f",
    "git rm -qf --cached $f && echo /$f >> .gitignore",
];

const PRELUDE: &str = r#"put() { mkdir -p $(dirname $1); }
    there=$(find * ! -type d); was_there() { test ! -d $1 && echo "$there" | grep -qx $1; }"#;

fn operation(rng: &mut Rng, number: usize, operations: &[&'static str]) -> String {
    let mut pick = |from: &[&'static str]| from[rng.usize(..from.len())];
    let (f, g, d, e, c) = (pick(FILES), pick(FILES), pick(FOLDERS), pick(FOLDERS), pick(CACHES));
    format!("f={f} g={g} d={d} e={e} c={c} n={number}; {}\n", pick(operations))
}

#[tokio::test]
async fn the_patch_gives_the_tree_that_plain_git_commits_or_is_refused() {
    let base = Base::new(BASE).await.unwrap();
    let cases = std::env::var("PATCH_CASES").map_or(60, |count| count.parse().unwrap());
    let (mut refused, mut wrong) = (Vec::new(), Vec::new());
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let (mut sandbox, plain) = (base.sandbox(), base.new_folder());
        sh(&plain, "git clone -q --template= ../repo .; git tag base");
        sandbox.step("git tag base");
        let mut story = String::new();
        let mut steps: Vec<Vec<_>> = (0..rng.usize(1..4)).map(|_| vec![OPERATIONS; rng.usize(1..9)]).collect();
        steps.last_mut().unwrap().push(INTO_CACHES);
        steps.extend(rng.bool().then(|| vec![LAST]));
        for (step, kinds) in (1..).zip(steps) {
            let script: String = (step * 10..).zip(kinds).map(|(n, kind)| operation(&mut rng, n, kind)).collect();
            sandbox.step(&format!("{PRELUDE}; lasting() {{ :; }}\n{script}"));
            sh(&plain, &format!("{PRELUDE}; lasting() {{ \"$@\"; }}\n{script}"));
            story += &format!("{script}-- scan\n");
        }
        let expected = sh(&plain, "git add -A; git ls-files --stage");
        match base.patched(&sandbox, "git ls-files --stage").await {
            Err(why) => refused.push(format!("seed {seed}: {why}\n{story}")),
            Ok(tree) if tree != expected => {
                wrong.push(format!("seed {seed}:\n{story}gives\n{tree}and not\n{expected}"))
            }
            Ok(tree) => {
                // In a fresh sandbox, an edit of each file is still seen, and nothing else changes.
                let files =
                    tree.lines().filter(|line| line.starts_with("100")).filter_map(|line| line.split_once('\t'));
                let edits: String = files.map(|(_, path)| format!("echo '# end' >> {path}\n")).collect();
                let mut restored = base.restore(sandbox);
                restored.step(&edits);
                let unedited = "git grep --cached -L '# end'; git ls-files --stage | cut -c-7,51-";
                let listing = tree.lines().map(|line| format!("{} {}\n", &line[..6], &line[50..])).collect();
                assert_eq!(base.patched(&restored, unedited).await, Ok(listing), "seed {seed}:\n{story}");
            }
        }
    }
    assert!(wrong.is_empty(), "{} are wrong:\n{}", wrong.len(), wrong.join("\n"));
    assert!(refused.len() as u64 * 20 <= cases, "{} are refused:\n{}", refused.len(), refused.join("\n"));
}
