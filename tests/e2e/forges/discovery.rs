//! Queries in `repos`, and `muster plan`.

use muster_testkit::{
    Model, Reply, assert_has,
    forge::{Interference, Kind, Trait},
    server::Recorder,
    wait_until,
};
use serde_json::{Value, json};

use super::Site;

impl Site {
    /// What one query of the organisation finds, and what it leaves out.
    fn find(&self, mut query: Value) -> (Vec<String>, Value) {
        query["forge"] = "work".into();
        if query.get("user").is_none() {
            query.as_object_mut().unwrap().entry("org").or_insert(json!(self.forge.org));
        }
        self.campaign(json!({"repos": [query]}));
        let planned = self.project.muster("plan campaign.yaml --json");
        let plan: Value = serde_json::from_str(&planned.stdout).unwrap_or_default();
        let name = |repo: &Value| {
            let name = repo["name"].as_str().unwrap().split_once('/').unwrap().1;
            repo["path"].as_str().map_or(name.to_owned(), |path| format!("{name}#{path}"))
        };
        let left_out = plan.get("left_out").cloned().unwrap_or(json!(planned.stderr));
        (plan["repos"].as_array().into_iter().flatten().map(name).collect(), left_out)
    }

    #[track_caller]
    fn finds(&self, query: Value, names: &[&str], left_out: Value) {
        assert_eq!(self.find(query), (names.iter().map(|name| name.to_string()).collect(), left_out));
    }
}

pub fn queries_find_the_whole_list_and_count_what_they_leave_out(site: Site) {
    let (forge, own) = (&site.forge, format!("{}-notes", site.forge.org));
    forge.repo("api", &[Trait::Topic("pay")], "echo 'import utcnow' > main.py");
    forge.repo("mono", &[], "mkdir -p a/b vendor/c; touch go.mod a/b/go.mod a/not-go.mod vendor/c/go.mod");
    forge.repo("old", &[Trait::Archived], "echo old > a");
    forge.repo("void", &[], "");
    forge.repo("copy", &[Trait::ForkOf("mono")], "");
    forge.repo(&own, &[Trait::OfAlice], "echo old > a");
    let before = site.writes();

    site.finds(json!({}), &["api", "mono"], json!({"archived": 1, "empty": 1, "fork": 1}));
    site.finds(
        json!({"forks": true, "archived": true, "exclude": ["m*"]}),
        &["api", "copy", "old"],
        json!({"empty": 1, "excluded": 1}),
    );
    site.finds(json!({"org": null, "topic": "Pay", "matching": format!("{}/*", forge.org)}), &["api"], json!({}));
    site.finds(json!({"user": "alice", "matching": own.replace("notes", "n?t*")}), &[&own], json!({}));
    let folders = json!({"matching": "*o*o", "marker": "go.mod", "exclude": ["mono#vendor/**"]});
    site.finds(folders, &["mono", "mono#a/b"], json!({"excluded": 1}));
    wait_until("the forge knows the language", || site.find(json!({"language": "python"})).0 == ["api"]);
    match forge.kind {
        Kind::Gitea => {
            assert_has(site.find(json!({"search": "utcnow"})).1.as_str().unwrap(), "Gitea's API has no code search")
        }
        _ => site.finds(json!({"search": "utcnow"}), &["api"], json!({})),
    }
    assert_has(site.find(json!({"org": "nobody"})).1.as_str().unwrap(), "`repos`: entry 1: GET /api/v");

    forge.interfere(|request| request.path.contains("page=2").then(|| Interference::Answer((500, vec![], vec![]))));
    assert_has(site.find(json!({})).1.as_str().unwrap(), "was answered 500");
    assert_eq!((site.writes(), site.muster("status --json", 0).json()["campaigns"].clone()), (before, json!([])));
}

#[test]
fn a_group_includes_its_subgroups_and_not_what_is_shared_with_it() {
    let site = Site::on(Kind::Gitlab);
    site.repos(&["api", &format!("{}/team/web", site.forge.org), "alice/notes"]);
    site.finds(json!({}), &["api", "team/web"], json!({}));
    site.run(json!({"repos": [{"forge": "work", "org": format!("{}/team", site.forge.org)}]}));
    site.muster("publish c", 0);
    assert_eq!(site.pulls(&["state"]), json!({"web": "open"}));
}

#[test]
fn a_search_that_is_incomplete_is_an_error() {
    for (kind, said) in [(Kind::Github, "is incomplete"), (Kind::Gitlab, "was answered 408")] {
        let site = Site::on(kind);
        site.repos(&["api"]);
        site.forge.stand_in().search_times_out = true;
        site.campaign(json!({"repos": [{"forge": "work", "org": site.forge.org, "search": "old"}]}));
        assert_has(&site.project.run().exits(2).stderr, said);

        // GitHub gives the first 1,000 matches only.
        let first = json!({"total_count": 1001, "incomplete_results": false, "items": [{"repository": {"id": 0}}]});
        if kind == Kind::Github {
            site.forge.interfere(move |_| Some(Interference::Answer((200, vec![], first.to_string().into()))));
            assert_has(&site.project.run().exits(2).stderr, "is incomplete: it gave 1 of 1001");
        }
    }
}

#[test]
fn the_list_is_frozen_and_a_later_run_adds_what_is_new() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    let query = |exclude: Value| json!({"repos": [{"forge": "work", "org": site.forge.org, "search": "old", "exclude": exclude}]});
    site.run(query(json!([])));
    let first = site.project.task("api")["run_id"].clone();

    site.forge.push("api", "main", "echo new > a");
    site.repos(&["cli"]);
    assert_has(&site.muster("plan campaign.yaml", 0).stdout, "c: 3 tasks, 1 of them new.");
    assert_eq!(site.project.live_tasks().len(), 2);
    site.run(query(json!(["web"])));
    assert_eq!(site.project.endings(), json!({"api": "success", "cli": "success"}));
    assert_eq!(site.project.task("api")["run_id"], first);
}

#[test]
fn ten_thousand_repositories_are_listed_through_a_rate_limit() {
    let site = Site::on(Kind::Github);
    site.forge.stand_in().page_size = 100;
    site.forge.stand_in().list_only((0..10_000).map(|number| format!("{}/r{number:05}", site.forge.org)));
    // Longer than the coordinator stays silent.
    let mut limit = Some(Interference::Answer((403, vec![("retry-after", "6".into())], vec![])));
    site.forge.interfere(move |request| limit.take_if(|_| request.path.ends_with("page=50")));
    site.campaign(json!({}));
    let run = site.project.muster("run campaign.yaml --repo typo").exits(2);
    assert_has(&run.stderr, "Found 10000 tasks, 10000 of them new.");
    assert_eq!(site.forge.seen().len(), 101);
}

#[test]
fn neither_a_link_nor_a_redirect_takes_the_token_to_another_host() {
    let (site, other) = (Site::on(Kind::Github), Recorder::start(|_, _| (200, vec![], "[]".into())));
    site.repos(&["api"]);
    let link = format!("<{}/next?page=1&again>; rel=\"next\"", other.server.url());
    let mut first = Some(Interference::Answer((200, vec![("link", link)], "[]".into())));
    site.forge.interfere(move |_| first.take());
    site.finds(json!({}), &["api"], json!({}));

    let target = other.server.url();
    site.forge.interfere(move |_| Some(Interference::Answer((307, vec![("location", target.clone())], vec![]))));
    assert_has(site.find(json!({})).1.as_str().unwrap(), "a redirect that the token does not follow");
    assert_eq!(other.seen().len(), 0);
}

#[test]
fn a_plan_spends_only_on_a_sample_and_publishes_nothing() {
    let (site, model) = (Site::on(Kind::Gitlab), Model::playing([Reply::shell("echo new > a")]));
    site.repos(&["api", "cli", "web"]);
    site.configure(&model.config());
    site.campaign(json!({"script": [], "instruction": "Make `a` say new.", "pull_request": {"auto": true}}));
    let (before, org) = (site.writes(), &site.forge.org);
    assert_eq!(
        site.muster("plan campaign.yaml", 0).stdout,
        format!(
            "{org}/api\n{org}/cli\n{org}/web\n\nc: 3 tasks, 3 of them new.\nwork: the forge takes the token for bot.\n"
        )
    );
    assert_eq!(model.count(), 0);
    assert_has(&site.muster("plan campaign.yaml --sample 2", 0).stdout, "From a random 2 of 3 tasks");
    assert_eq!((model.count(), site.writes()), (4, before));
}

#[test]
fn a_wrong_query_or_request_names_its_key() {
    let site = Site::on(Kind::Github);
    let cases = [
        (json!({"repos": [{"org": "acme"}]}), "name a `forge` of muster.toml"),
        (json!({"repos": [{"forge": "work"}]}), "`forge` needs `org`, `user`"),
        (json!({"repos": [{"forge": "home", "org": "acme"}]}), "muster.toml has no [forges.home], only [\"work\"]"),
        (json!({"repos": [{"forge": "work", "org": "../user"}]}), "take a name as the forge's addresses have it"),
        (json!({"repos": [{"forge": "work", "topic": "none"}]}), "the queries found 0 tasks"),
        (json!({"pull_request": {"branch": "a b"}}), "`pull_request.branch`: use letters"),
        (json!({"pull_request": {"title": "{{ nope }}"}}), "`pull_request.title`: there is no variable `nope`"),
        (json!({"pull_request": {"author": "Ann"}}), "`pull_request.author`: write it as"),
        (json!({"pull_request": {"closes": "all of them"}}), "`pull_request.closes`: name one ticket"),
        (json!({"pull_request": {"lables": []}}), "the nearest valid key is `labels`"),
    ];
    for (keys, said) in cases {
        site.campaign(keys);
        assert_has(&site.muster("plan campaign.yaml", 2).stderr, said);
    }
}
