//! Which commit a `ref` names, for a worker and for discovery, in a local path and at a remote.

use std::process::Command;

use muster_git::{Cache, Error, Remote, ScratchRepos};
use muster_proto::{network::Network, repo::Repo};

/// Each commit holds one file, which says what it is. Prints the id of the last two.
const REPOSITORY: &str = r#"git init -q --template= -b main repo; cd repo
    make() { git read-tree --empty; touch $1; git add $1; git commit-tree -m $1 $(git write-tree); }
    for name in heads/main heads/stable tags/stable tags/v1 heads/v1/fix heads/feature/only tags/deadbeef heads/deadbeef \
        remotes/origin/x remotes/origin/y heads/origin/y pull/1/head heads/1111111111111111111111111111111111111111; do
        git update-ref refs/$name $(make $(echo $name | tr / - | cut -c-20))
    done
    git tag -am annotated both main; git branch both heads/stable
    for name in plain shadowed; do git update-ref refs/heads/$name $(make $name); git rev-parse $name; done
    git update-ref refs/heads/$(git rev-parse shadowed) main"#;

#[tokio::test]
async fn a_name_means_its_branch_before_anything_else() {
    let folder = tempfile::tempdir().unwrap();
    let sh = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "A").env(format!("GIT_{role}_EMAIL"), "a@localhost");
        }
        String::from_utf8(shell.output().unwrap().stdout).unwrap().trim().to_owned()
    };
    let ids = sh(REPOSITORY);
    let (plain, shadowed) = ids.split_once('\n').unwrap();
    let cases = [
        ("stable", "heads-stable"),
        ("refs/heads/stable", "heads-stable"),
        ("refs/tags/stable", "tags-stable"),
        ("both", "heads-stable"),
        ("v1", "tags-v1"),
        ("deadbeef", "heads-deadbeef"),
        ("1111111111111111111111111111111111111111", "heads-11111111111111"),
        (plain, "plain"),
        (shadowed, "ambiguous"),
        ("origin/x", "remotes-origin-x"),
        ("origin/y", "heads-origin-y"),
        ("pull/1/head", "pull-1-head"),
        ("HEAD", "heads-main"),
        ("only", "ref_not_found"),
        ("feature", "ref_not_found"),
        ("x", "ref_not_found"),
    ];
    let told = |error| match error {
        Error::Task(failure) if failure.detail.contains("is ambiguous") => "ambiguous".to_owned(),
        Error::Task(failure) => failure.reason.to_string(),
        other => panic!("{other}"),
    };
    let cache = Cache::new(&folder.path().join("cache"), Vec::new(), &Network::default()).unwrap();
    let scratch_repos = ScratchRepos::new(&folder.path().join("benches"), &Network::default()).unwrap();
    let checked_out = async |url: &str, name: &str| {
        let repo = Repo { git_ref: Some(name.into()), ..url.to_owned().into() };
        let snapshot = cache.snapshot(&repo, None).await;
        snapshot.map_or_else(told, |it| sh(&format!("git -C repo ls-tree --name-only {}", it.commit)))
    };
    let path = folder.path().join("repo").display().to_string();
    let url = format!("file://{path}");
    for (name, expected) in cases {
        let listed =
            scratch_repos.open().unwrap().files(&Remote { url: url.clone(), credential: None }, Some(name)).await;
        let listed = listed.map_or_else(told, |files| files.concat());
        assert_eq!([checked_out(&path, name).await, checked_out(&url, name).await, listed], [expected; 3], "{name}");
    }
    // The cache remembers no name.
    sh("cd repo; git branch -D stable deadbeef; git branch deadbeef main");
    for address in [&path, &url] {
        let found = [checked_out(address, "stable").await, checked_out(address, "deadbeef").await];
        assert_eq!(found, ["tags-stable", "heads-main"]);
    }
}
