//! Discovery and pull requests. One suite runs against a real Gitea, and against stand-ins for GitHub and GitLab.

mod discovery;
mod faults;
mod feedback;
mod publishing;
mod queue;
mod remotes;
mod stale;
mod tokens;
mod upkeep;

use muster_testkit::{
    Finished, Fleet, Project,
    forge::{Forge, Kind},
    project::short_name,
    wait_until,
};
use serde_json::{Value, json};

macro_rules! on_each_forge {
    ($($module:ident::$test:ident,)*) => {
        on_each_forge!(gitea, Gitea, $($module::$test,)*);
        on_each_forge!(github, Github, $($module::$test,)*);
        on_each_forge!(gitlab, Gitlab, $($module::$test,)*);
    };
    ($name:ident, $kind:ident, $($module:ident::$test:ident,)*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$module::$test(super::Site::on(super::Kind::$kind));
            })*
        }
    };
}

on_each_forge! {
    discovery::queries_find_the_whole_list_and_count_what_they_leave_out,
    publishing::repositories_are_found_changed_published_updated_and_merged,
    publishing::a_request_has_what_the_campaign_asks_for_and_text_stays_text,
    publishing::a_repository_that_takes_no_push_is_published_from_a_fork,
    faults::peoples_commits_and_decisions_stand,
    faults::a_crash_at_any_point_leaves_one_request,
    faults::a_rate_limit_is_waited_out_across_a_restart,
    faults::a_request_that_the_lookup_missed_is_taken_over_when_the_forge_refuses_a_second,
    faults::a_push_just_before_the_merge_is_not_merged,
    feedback::what_a_reviewer_asked_for_outlives_an_edit_and_the_merge_is_stored_as_it_was_seen,
    queue::ci_is_not_flooded_and_failing_checks_pause_the_queue,
    upkeep::feedback_adds_a_commit_and_a_conflict_goes_to_the_agent,
}

/// A project whose config has the forge as `work`.
struct Site {
    project: Project,
    forge: Forge,
}

impl Site {
    fn on(kind: Kind) -> Self {
        let mut site = Self { project: Project::default(), forge: Forge::start(kind) };
        site.project.env.insert("FORGE_TOKEN".into(), site.forge.token.clone());
        site.configure("");
        site
    }

    /// `more` follows the forge's own keys.
    fn configure(&self, more: &str) {
        self.project.write("muster.toml", format!("{}token_env = 'FORGE_TOKEN'\n{more}", self.forge.config()));
    }

    fn repos(&self, names: &[&str]) {
        names.iter().for_each(|name| self.forge.repo(name, &[], "echo old > a"));
    }

    /// These keys over a script that makes `a` say `new` in each of the organisation's repositories.
    fn campaign(&self, keys: Value) {
        let repos = json!([{"forge": "work", "org": self.forge.org}]);
        let mut spec = json!({"repos": repos, "script": "sed -i s/old/new/ a", "verify": "grep -q new a"});
        keys.as_object().unwrap().iter().for_each(|(key, value)| spec[key] = value.clone());
        self.project.campaign(spec);
    }

    #[track_caller]
    fn run(&self, keys: Value) {
        self.campaign(keys);
        self.project.run().exits(0);
    }

    #[track_caller]
    fn muster(&self, arguments: &str, code: i32) -> Finished {
        self.project.muster(arguments).exits(code)
    }

    fn pulls(&self, fields: &[&str]) -> Value {
        pulls(&self.project.live_tasks(), fields)
    }

    /// A forge takes a moment to work out whether a request conflicts.
    #[track_caller]
    fn comes_to(&self, fields: &[&str], expected: Value) {
        wait_until(&format!("the requests are {expected}"), || self.pulls(fields) == expected);
    }

    fn writes(&self) -> usize {
        self.forge.seen().iter().filter(|request| request.writes()).count()
    }
}

/// The worker has no write token.
fn fleet(mut site: Site) -> (Fleet, Forge) {
    site.configure("read_token_env = 'READ_TOKEN'");
    site.project.env.insert("MUSTER_ALLOWED_REPOS".into(), site.forge.url());
    let mut fleet = Fleet::start(site.project);
    let token = fleet.project.env.remove("FORGE_TOKEN").unwrap();
    fleet.project.env.insert("READ_TOKEN".into(), token.clone());
    fleet.add_worker(2);
    fleet.project.env.insert("FORGE_TOKEN".into(), token);
    (fleet, site.forge)
}

fn requests(fleet: &Fleet) -> Value {
    fleet.api("GET", "/v1/campaigns/c", None)["pull_requests"].take()
}

/// For each repository that has a request, these of its fields, with spaces between them.
fn pulls(tasks: &[Value], fields: &[&str]) -> Value {
    let entry = |task: &Value| {
        let shown = fields.iter().map(|field| &task["pull_request"][field]);
        let shown: Vec<String> =
            shown.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into)).collect();
        (short_name(task).to_owned(), json!(shown.join(" ")))
    };
    Value::Object(tasks.iter().filter(|task| task["pull_request"].is_object()).map(entry).collect())
}
