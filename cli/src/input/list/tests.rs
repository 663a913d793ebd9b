use std::fs;

use serde_json::json;

use super::*;

const GITHUB: &str = "work = { kind = 'github', url = 'https://git.test' }\n";
const GITLAB: &str = "lab = { kind = 'gitlab', url = 'https://lab.test/' }\n";

/// Each task as `address@ref#folder`, and then any note; or the error. The folders `acme/here` and `repo` exist.
fn read_with(forges: &str, file: &str, text: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    ["acme/here", "repo"].iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
    fs::write(root.join(file), text).unwrap();
    let lines = match read(&root.join(file), &Forges::of(forges)) {
        Ok((repos, note)) => repos.into_iter().map(|it| Repo { name: None, ..it }.to_string()).chain(note).collect(),
        Err(error) => vec![error.to_string()],
    };
    lines.iter().map(|line| line.replace(&format!("{}/", root.display()), "")).collect()
}

fn unread(file: &str, headings: &str) -> String {
    format!(
        "{file}: these choose no branch, folder or order: {headings}. Columns named `ref`, `path` and `after` do. \
         Without a `ref`, a task is on the default branch."
    )
}

#[test]
fn every_form_of_a_list_gives_the_same_repositories() {
    let pair = |entry: fn(&str) -> serde_json::Value| json!([entry("api"), entry("web")]).to_string();
    let api = |name: &str| {
        let url = format!("https://api.git.test/repos/acme/{name}");
        json!({"name": name, "full_name": format!("acme/{name}"), "url": url, "branches_url": "x", "source": {"id": 1}})
    };
    let forms = [
        ("l.txt", "# repo, url\nacme/api\t# ours\r\n\"acme/web.git\"".into()),
        ("l.txt", "git.test/acme/api\racme/web/".into()),
        ("l.txt", "acme/api\t\"Pay, #1\tpublic\t2026-01-01T00:00:00Z\nacme/web\t\tprivate, fork\t2026-01-01\n".into()),
        ("l.tsv", "acme/api\tRepository\tinternal\t2026\nacme/web\t\tpublic\t2026\n".into()),
        (
            "l",
            "\nShowing 2 of 2 repositories in @acme\n\nNAME      DESCRIPTION  INFO    UPDATED\n\
             acme/api  Pay it       public  about 1 day ago\nacme/web               public  about 1 day ago\n"
                .into(),
        ),
        (
            "l.txt",
            "Showing 2 of 2 projects (Page 1 of 1).\n\nProject path\tGit URL\tDescription\n\
             acme/api\thttps://git.test/acme/api.git\tPay\nacme/web\thttps://git.test/acme/web.git\t\n"
                .into(),
        ),
        ("l.csv", "cloneUrl\nhttps://git.test/acme/api.git\nhttps://git.test/acme/web.git".into()),
        ("l.txt", "Repository\nacme/api\nacme/web".into()),
        ("l.txt", "Org;Repo;Stars\nacme;api;1\nacme;web;2".into()),
        ("l.csv", "name\nacme/api\nacme/web".into()),
        ("l.csv", "acme/api\nacme/web".into()),
        ("l.csv", "```csv\nurl,team\nacme/api,1\nacme/web,2\n```".into()),
        ("l.json", r#"["acme/api", "acme/web"]"#.into()),
        ("l.txt", pair(|name| json!({"nameWithOwner": format!("acme/{name}")}))),
        ("l.json", pair(|name| json!({"name": name, "owner": {"id": "1", "login": "acme"}}))),
        (
            "l.json",
            pair(|name| json!({"sshUrl": "git@git.test:x", "url": format!("https://git.test/acme/{name}.git")})),
        ),
        ("l.json", pair(|name| json!({"path": "x.py", "repository": {"nameWithOwner": format!("acme/{name}")}}))),
        ("l.json", pair(|name| json!({"source": {"url": format!("acme/{name}"), "after": ["x"]}, "findings": []}))),
        ("l.json", format!("[{}][{}]", api("api"), api("web"))),
        ("l.jsonl", format!("{}\n{}\n", api("api"), api("web"))),
        ("l.json", json!({"total_count": 2, "items": [api("api"), api("web")]}).to_string()),
    ];
    for (file, text) in forms {
        let expected = ["https://git.test/acme/api.git", "https://git.test/acme/web.git"];
        assert_eq!(read_with(GITHUB, file, &text), expected, "{text}");
    }
}

#[test]
fn a_column_that_steers_is_read_or_named() {
    let gitlab = r#"[{"path": "a", "http_url_to_repo": "https://h/g/a.git", "default_branch": "main"}]"#;
    let cases = [
        ("l.csv", "url,branch\nh:a,dev\nh:b,", vec!["h:a@dev".into(), "h:b".into()]),
        ("l.csv", "Clone URL,baseBranch,Sub-folder\nh:a,dev,x/y", vec!["h:a@dev#x/y".into()]),
        ("l.csv", "url,path,tag\nh:g/a,a,v1", vec!["h:g/a@v1#a".into()]),
        (
            "l.csv",
            "url,branch,ref\nh:a,dev,\nh:b,dev,v1",
            vec!["h:a@dev".into(), "h:b@v1".into(), unread("l.csv", "`branch`")],
        ),
        ("l.csv", "cloneUrl,branch,path\nh:g/a.git,dev,g/a", vec!["h:g/a.git@dev".into(), unread("l.csv", "`path`")]),
        ("l.csv", "url,Release branch\nh:a,dev", vec!["h:a".into(), unread("l.csv", "`Release branch`")]),
        ("l.json", r#"[{"url": "h:a", "branch": 1.10}]"#, vec!["h:a@1.10".into()]),
        (
            "l.json",
            r#"[{"sshUrl": "h:a", "defaultBranchRef": {"name": "main"}}]"#,
            vec!["h:a".into(), unread("l.json", "`defaultBranchRef`")],
        ),
        ("l.json", gitlab, vec!["https://h/g/a.git".into(), unread("l.json", "`default_branch`, `path`")]),
        ("l.csv", "url,brnach\nh:a,dev", vec!["l.csv: the column \"brnach\" looks like `branch`: rename it".into()]),
    ];
    for (file, text, expected) in cases {
        assert_eq!(read_with("", file, text), expected, "{text}");
    }
}

#[test]
fn a_path_that_exists_stays_one_and_a_short_name_needs_one_forge() {
    assert_eq!(
        read_with(GITLAB, "l", "repo\nacme/here\nacme/team/api\n./acme/gone"),
        ["repo", "acme/here", "https://lab.test/acme/team/api.git", "acme/gone"]
    );
    let both = format!("{GITHUB}{GITLAB}");
    assert_eq!(read_with(&both, "l", "lab.test/a/b\nacme/gone"), ["https://lab.test/a/b.git", "acme/gone"]);
    for (forges, name, cause) in [
        ("", "a/b", "muster.toml has no `[forges.NAME]` to look on"),
        (&both, "a/b", "muster.toml has several forges that it could be on (lab, work)"),
        (GITHUB, "a/b/c", "it is no `owner/name` on the forge `work`"),
        (GITLAB, "other.test/a/b", "it is no `owner/name` on the forge `lab`"),
    ] {
        let advice = "For a repository on a forge, write its whole address, such as https://git.example.com/owner/name";
        assert_eq!(read_with(forges, "l", name), [format!("l:1: {name} is not a folder here, and {cause}. {advice}")]);
    }
}

#[test]
fn a_list_that_cannot_be_trusted_is_refused_with_its_file() {
    for (file, text) in
        [("l.txt", ""), ("l.txt", "# none\n"), ("l.csv", "url,branch\r\n,\r\n"), ("l.json", "[]"), ("l.json", "")]
    {
        assert_eq!(read_with("", file, text), [format!("{file} names no repository")]);
    }
    let one_each = "l:1: write one address on each line, or give a .csv with the columns `url` and `ref`";
    let no_address = "l:2: this entry has no address: give it a `url`, or `nameWithOwner` from `gh repo list --json`";
    let cases = [
        ("acme/api\tdev".into(), one_each),
        ("acme/here,dev".into(), one_each),
        ("[\n{\"message\": \"Not Found\"}]".into(), no_address),
        ("[\"h:a\",\n".into(), "l:2: not JSON: EOF while parsing a value at line 2 column 0"),
        ("[[[[[[[\"h:a\"]]]]]]]".into(), "l:1: an entry is an address, or an object with a `url`"),
        (",".repeat(2 << 20), "l:1: this line is over 1 MiB"),
        ("h:a\n".repeat(200_001), "l:200001: a list has at most 200,000 repositories"),
    ];
    for (text, expected) in cases {
        assert_eq!(read_with(GITHUB, "l", &text), [expected]);
    }
}
