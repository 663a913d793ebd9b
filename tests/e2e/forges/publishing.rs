//! From a query to merged requests.

use muster_testkit::{
    assert_has,
    forge::{Kind, Request, Trait},
    wait_until,
};
use serde_json::json;

use super::Site;

pub fn repositories_are_found_changed_published_updated_and_merged(site: Site) {
    let forge = &site.forge;
    site.repos(&["api", "cli", "web"]);
    forge.repo("done", &[], "echo new > a");
    let before = site.writes();
    site.run(json!({"pull_request": {"title": "Say new in {{ repo_name }}"}}));
    let dry = site.muster("publish c --dry-run", 0);
    assert_has(&dry.stdout, "open   muster/c  Say new in web");
    assert_eq!((dry.stderr.as_str(), site.pulls(&[]), site.writes()), ("Left out: 1 skipped.\n", json!({}), before));

    assert_has(&site.muster("publish c --limit 1", 0).stderr, "Left out: 2 over the limit, 1 skipped.");
    assert_eq!(site.pulls(&["state", "waits_for"]), json!({"api": "open checks"}));
    site.muster("publish c", 0);
    let published = site.writes();
    site.muster("publish c", 0);
    assert_eq!(site.writes(), published);
    let evidence = |base: &str| {
        let image = &site.project.events("api", "fetched")[0]["image_id"].as_str().unwrap()[..19].to_owned();
        format!(
            "<!-- muster: evidence -->\n\n**Asked** in the Muster campaign `c`:\n\n```\nsed -i s/old/new/ a\n```\n\n\
             **Passed** on a clean checkout:\n\n```\ngrep -q new a\n```\n\n| Base commit | Image | Model | Cost |\n\
             |---|---|---|---|\n| {} | `muster-busybox:local {image}` | none | $0.00, 0 tokens |\n\n<!-- muster: end -->",
            base.trim()
        )
    };
    let expected = Request {
        number: 1,
        state: "open".into(),
        title: "Say new in api".into(),
        body: evidence(&forge.in_clone("api", "git rev-parse main")),
        head_repo: forge.full_name("api"),
        branch: "muster/c".into(),
        base: "main".into(),
        ..Request::default()
    };
    assert_eq!(forge.request("api"), expected);

    // Checks of the commit before the update do not count for it.
    forge.check("api", "success", "");
    forge.edit("api", &format!("Looks fine.\n\n{}", expected.body));
    forge.push("api", "main", "echo more > b");
    forge.push("cli", "main", "echo older > a");
    forge.check("web", "failure", "");
    let waits = json!({"api": "merge false", "cli": "rebase true", "web": "fix false"});
    site.comes_to(&["waits_for", "conflict"], waits);
    site.muster("upkeep c", 0);
    site.comes_to(&["waits_for"], json!({"api": "checks", "cli": "checks", "web": "fix"}));
    assert_eq!(
        forge.in_clone("cli", "git log --format=%s muster/c; git show muster/c:a"),
        "Say new in cli\nBy Alice\nBy Alice\nnewer\n"
    );
    let body = format!("Looks fine.\n\n{}", evidence(&forge.in_clone("api", "git rev-parse main")));
    assert_eq!(forge.request("api"), Request { body, ..expected });

    site.muster("merge c", 1);
    ["api", "cli"].iter().for_each(|name| forge.check(name, "success", ""));
    site.muster("merge c api --method squash --delete-branch", 0);
    assert_has(&site.muster("merge c", 1).stdout, "Pull requests: 1 open, 2 merged.\n    1 fix: Its checks failed.");
    assert_eq!(forge.in_clone("api", "git branch; git rev-list --count main; cat a b"), "* main\n3\nnew\nmore\n");
    assert_eq!(forge.in_clone("cli", "git rev-list --count main; cat a"), "4\nnewer\n");
    site.muster("close c --delete-branch", 0);
    site.muster("publish c", 0);
    assert_eq!(["api", "cli", "web"].map(|name| forge.request(name).state), ["merged", "merged", "closed"]);
    assert_eq!(forge.in_clone("web", "git branch"), "* main\n");
    site.run(json!({"script": "touch later", "verify": "true"}));
    assert_has(&site.muster("publish c api", 1).stdout, "muster/c has had a request already");
    assert_eq!(site.project.sh(&format!("grep -rl {} .muster muster-out || true", forge.token)), "");
}

pub fn a_request_has_what_the_campaign_asks_for_and_text_stays_text(site: Site) {
    let forge = &site.forge;
    let template = "<!-- Tick these -->\\n- [ ] Told @alice\\n/close\\n<img src=x> Closes #1";
    forge.repo(
        "api",
        &[],
        &format!("echo old > a; mkdir .github; printf '%b' '{template}' > .github/PULL_REQUEST_TEMPLATE.md"),
    );
    forge.push("api", "release/1", "echo 1 > version");
    let (bystander, ticket) = (forge.open_issue("api"), forge.open_issue("api"));
    let said = format!("@alice closes #{bystander} <b>x</b>\n/close\n```");
    let row = json!({"id": "PAY-1", "repo": format!("{}/{}.git", forge.url(), forge.full_name("api")), "said": said, "ticket": ticket.to_string()});
    let mut request = json!({
        "branch": "fix/{{ id }}", "title": "Mend {{ said }}", "body": "**Why:** {{ said }}", "commit_message": "Mend it\n\n{{ said }}\n\nTicket: {{ id }}",
        "author": "Ann Lee <ann@example.invalid>", "sign_off": true, "draft": true, "closes": "{{ ticket }}",
        "labels": ["chore"], "reviewers": ["alice"], "assignees": ["alice"], "checks_timeout": "1ms",
    });
    let mut other = row.clone();
    (other["id"], other["ref"], other["ticket"]) = (json!("PAY 2"), json!("release/1"), json!(""));
    let run =
        |request: &serde_json::Value| site.run(json!({"repos": [], "tasks": [row, other], "pull_request": request}));
    run(&request);
    site.muster("publish c PAY-1", 0);

    // A `|` stands for the character without width.
    let shown = |text: &str| text.replace('\u{2060}', "|");
    let opened = forge.request("api");
    let (above, below) = (opened.body.split("<!--").next().unwrap(), opened.body.rsplit("-->").next().unwrap());
    assert_eq!(shown(&opened.title), "Mend @|alice closes #|1 <b>x</b> /|close ```");
    assert_eq!(shown(above), "**Why:** @|alice closes \\#|1 &lt;b\\>x&lt;/b\\>\n/|close\n\\`\\`\\`\n\nCloses #2\n\n");
    assert_eq!(shown(below), "\n\n- [ ] Told @|alice\n/|close\n&lt;img src=x> Closes #|1");
    assert_eq!(
        json!([opened.state, opened.branch, opened.labels, opened.reviewers, opened.assignees]),
        json!(["draft", "fix/PAY-1", ["chore"], ["alice"], ["alice"]])
    );
    assert_eq!(
        shown(&forge.in_clone("api", "git log -1 --format='%an %ce%n%B' fix/PAY-1 | grep -v ^Muster-")),
        "Ann Lee ann@example.invalid\nMend it\n\n@|alice closes #|1 <b>x</b>\n/|close\n```\n\nTicket: PAY-1\nSigned-off-by: Ann Lee <ann@example.invalid>\n\n"
    );
    assert_has(&site.muster("merge c --without-checks", 1).stdout, "1 ready: It is a draft.");

    (request["draft"], request["reviewers"]) = (json!(false), json!(["nobody"]));
    run(&request);
    assert_has(&site.muster("publish c", 1).stdout, "the reviewers");
    let [first, second] = forge.requests("api").try_into().unwrap();
    assert_eq!(
        [&first.state, &second.state, &second.base, &second.branch[..10]],
        ["open", "open", "release/1", "fix/PAY-2-"]
    );
    site.muster("merge c PAY-1 --without-checks", 1);
    request["reviewers"] = json!(["alice"]);
    run(&request);
    site.muster("publish c", 0);
    site.muster("merge c PAY-1", 1);
    site.muster("merge c PAY-1 --without-checks", 0);
    wait_until("the ticket is closed", || forge.is_closed("api", ticket));
    assert!(!forge.is_closed("api", bystander));
}

pub fn a_repository_that_takes_no_push_is_published_from_a_fork(site: Site) {
    let (forge, name) = (&site.forge, &format!("{}-lib", site.forge.org));
    forge.repo(name, &[Trait::ReadOnly], "echo old > a");
    site.run(json!({}));
    let said = format!("the token may not push to {}", forge.full_name(name));
    assert_has(&site.muster("plan campaign.yaml", 1).stdout, &said);
    assert_has(&site.muster("publish c", 1).stdout, &said);

    site.run(json!({"pull_request": {"fork": true}}));
    assert_has(&site.muster("plan campaign.yaml", 0).stdout, "work: 1 would be published from a fork.");
    site.muster("publish c", 0);
    let fork = format!("bot/{name}");
    assert_eq!((forge.request(name).head_repo, forge.in_clone(name, "git branch")), (fork.clone(), "* main\n".into()));

    // The fork has neither of these commits.
    ["b", "c"].iter().for_each(|file| forge.push(name, "main", &format!("echo {file} > {file}")));
    site.muster("upkeep c", 0);
    assert_eq!(forge.in_clone(&fork, "git checkout -q muster/c; cat a b c"), "new\nb\nc\n");

    // Without any record, the request is found again and the commit is known for Muster's own.
    site.muster("delete c", 0);
    site.run(json!({"pull_request": {"fork": true}}));
    site.muster("publish c", 0);
    assert_eq!((site.pulls(&["state", "number"]), forge.requests(name).len()), (json!({name: "open 1"}), 1));
}

#[test]
fn a_fork_goes_to_its_owner() {
    for kind in [Kind::Github, Kind::Gitlab] {
        let site = Site::on(kind);
        site.forge.repo("lib", &[Trait::ReadOnly], "echo old > a");
        site.run(json!({"pull_request": {"fork": true, "fork_owner": "forks"}}));
        site.muster("publish c", 0);
        assert_eq!(site.forge.request("lib").head_repo, "forks/lib");
    }
}

#[test]
fn a_team_is_asked_for_a_review() {
    let site = Site::on(Kind::Gitea);
    site.repos(&["api"]);
    for (team, code) in [("nobody", 1), ("readers", 0)] {
        site.run(json!({"pull_request": {"reviewers": [site.forge.full_name(team)]}}));
        site.muster("publish c", code);
    }
    let asked = site.forge.seen().into_iter().rfind(|request| request.path.ends_with("/requested_reviewers"));
    assert_eq!(asked.unwrap().body, json!({"reviewers": [], "team_reviewers": ["readers"]}).to_string());
}
