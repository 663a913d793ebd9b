//! Pull requests: what a campaign asks for, what has become of each, and the API's orders about them.

use std::{collections::BTreeMap, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    harness::Mode,
    ids::TaskId,
    spec::{Invalid, Spec},
    template,
    units::Span,
};

/// The variables that every task has, besides those of its row.
pub const VARIABLES: [&str; 4] = ["campaign", "repo", "repo_name", "path"];

/// The `pull_request` key. Changing it redoes no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// A row's id, a folder or a ref is added to it, so that each task has its own.
    pub branch: String,
    /// The instruction's first line, unless set.
    pub title: Option<String>,
    /// Markdown, above the evidence.
    pub body: String,
    /// The title, unless set.
    pub commit_message: Option<String>,
    /// `Name <address>`. Git's own `user.name` and `user.email`, unless set.
    pub author: Option<String>,
    pub sign_off: bool,
    /// With the key that the coordinator's git is configured to sign with.
    pub sign: bool,
    pub draft: bool,
    pub labels: Vec<String>,
    /// Accounts, or teams as `org/team`.
    pub reviewers: Vec<String>,
    pub assignees: Vec<String>,
    /// The ticket that merging closes.
    pub closes: Option<String>,
    /// Whether the repository's own request template ends the body.
    pub template: bool,
    /// Whether to fork a repository that the token may not push to.
    pub fork: bool,
    /// The token's own account, unless set.
    pub fork_owner: Option<String>,
    /// Push the branch, and open no request.
    pub branch_only: bool,
    /// Publish each task as it succeeds.
    pub auto: bool,
    /// Publish results that no `verify` has checked.
    pub unverified: bool,
    /// Publish only patches that a person has approved.
    pub approved_only: bool,
    /// Pushes in an hour, evenly spaced.
    pub per_hour: Option<NonZeroU32>,
    /// Nothing is pushed while this many requests await their checks.
    pub max_awaiting_checks: NonZeroU32,
    /// After this long without any check, a repository is taken to have none.
    pub checks_timeout: Span,
    /// Whether a shared coordinator does the upkeep without being asked.
    pub upkeep: bool,
    /// How often failed checks and review comments may go back to the agent.
    pub rounds: u8,
}

impl Default for PullRequest {
    fn default() -> Self {
        Self {
            branch: "muster/{{ campaign }}".into(),
            title: None,
            body: String::new(),
            commit_message: None,
            author: None,
            sign_off: false,
            sign: false,
            draft: false,
            labels: Vec::new(),
            reviewers: Vec::new(),
            assignees: Vec::new(),
            closes: None,
            template: true,
            fork: false,
            fork_owner: None,
            branch_only: false,
            auto: false,
            unverified: false,
            approved_only: false,
            per_hour: None,
            max_awaiting_checks: const { NonZeroU32::new(20).expect("not zero") },
            checks_timeout: Span::seconds(600),
            upkeep: false,
            rounds: 2,
        }
    }
}

impl PullRequest {
    pub(crate) fn check(&self, spec: &Spec) -> Result<(), Invalid> {
        let check = |holds, key: &str, problem: &str| Invalid::unless(holds, &format!("pull_request.{key}"), problem);
        Invalid::unless(spec.mode == Mode::Change, "pull_request", "a report changes nothing, so it has none")?;
        let lists = [("labels", &self.labels), ("reviewers", &self.reviewers), ("assignees", &self.assignees)];
        let listed = lists.iter().flat_map(|(key, list)| list.iter().map(move |text| (*key, text)));
        let optional = [("title", &self.title), ("commit_message", &self.commit_message), ("closes", &self.closes)];
        let given = optional.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?)));
        for (key, text) in given.chain(listed).chain([("branch", &self.branch)]) {
            check(!text.trim().is_empty(), key, "is empty")?;
            let one_line = text.len() <= 250 && !text.trim().contains(char::is_control);
            check(one_line || key == "commit_message", key, "must be one line of at most 250 bytes")?;
            check_text(key, text, spec)?;
        }
        check_text("body", &self.body, spec)?;
        for (key, list) in lists {
            check(
                list.len() <= 50 && !list.iter().any(|it| it.contains(',')),
                key,
                "is up to 50 names, without commas",
            )?;
        }
        let branch = template::fill(&self.branch, |_| Some("x"));
        check(is_branch(&branch), "branch", "use letters, digits, `.`, `-` and `_`, with `/` between the parts")?;
        let ticket = self.closes.as_ref().is_none_or(|it| template::names(it).next().is_some() || ticket(it).is_some());
        check(ticket, "closes", TICKET_FORMS)?;
        check(self.author.is_none() || self.author().is_some(), "author", "write it as `Name <name@example.com>`")?;
        check(self.fork || self.fork_owner.is_none(), "fork_owner", "goes with `fork: true`")?;
        let owner = self.fork_owner.as_deref().is_none_or(crate::repo::is_account);
        check(owner, "fork_owner", "is not the name of an organisation or a group")
    }

    /// The name and the address.
    pub fn author(&self) -> Option<(&str, &str)> {
        let (name, address) = self.author.as_deref()?.trim().strip_suffix('>')?.split_once('<')?;
        let plain =
            |text: &str| !text.trim().is_empty() && !text.contains(|c: char| c.is_control() || "<>".contains(c));
        (plain(name) && plain(address) && address.contains('@')).then(|| (name.trim(), address.trim()))
    }
}

fn check_text(key: &str, text: &str, spec: &Spec) -> Result<(), Invalid> {
    let key = format!("pull_request.{key}");
    Invalid::unless(text.len() <= 20_000 && !text.contains('\0'), &key, "is over 20,000 bytes, or holds a NUL")?;
    for name in template::names(text).filter(|name| !VARIABLES.contains(&name.as_str())) {
        let problem = format!("there is no variable `{name}`, only {} and a row's own", VARIABLES.join(", "));
        Invalid::unless(spec.repos.iter().all(|entry| entry.0.variable(&name).is_some()), &key, &problem)?;
    }
    Ok(())
}

/// Stricter than git, so that the name needs no quoting anywhere.
pub fn is_branch(name: &str) -> bool {
    let plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && !(part.ends_with('.') || part.ends_with(".lock") || part.contains(".."))
    };
    name.len() <= 240 && name != "HEAD" && !name.starts_with("refs/") && name.split('/').all(plain)
}

pub const TICKET_FORMS: &str = "name one ticket, as 12, \"#12\", acme/api#12, PAY-12 or its address";

/// The reference that `text` stands for, if it is one and nothing else.
pub fn ticket(text: &str) -> Option<String> {
    static FORMS: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        let forms = r"^([0-9]+|([\w.-]+(/[\w.-]+)+)?#[0-9]+|[A-Z][A-Z0-9_]*-[0-9]+|https?://[\w.:/-]+)$";
        regex::Regex::new(forms).expect("a valid pattern")
    });
    let text = text.trim();
    let sign = if text.bytes().all(|byte| byte.is_ascii_digit()) { "#" } else { "" };
    FORMS.is_match(text).then(|| format!("{sign}{text}"))
}

/// One task's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    pub state: PullState,
    /// An http or https address.
    pub url: Option<String>,
    pub number: Option<u64>,
    pub branch: String,
    /// The last commit that Muster pushed.
    pub commit: Option<String>,
    pub checks: Checks,
    pub review: Reviewed,
    pub conflict: bool,
    /// Absent once nothing is left to do.
    pub waits_for: Option<Wait>,
    /// Why the last thing that was asked for was not done.
    pub detail: Option<String>,
    /// How often it has gone back to the agent.
    pub rounds: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Queued,
    /// It could not be published. `detail` says why.
    Failed,
    /// The branch is there, without a request.
    Pushed,
    Draft,
    Open,
    Merged,
    Closed,
}

/// The forge's checks of the request's newest commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Checks {
    #[default]
    None,
    Pending,
    Passed,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reviewed {
    #[default]
    None,
    Approved,
    ChangesRequested,
}

/// The first thing that stands between a request and its merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Its turn in the queue.
    Queue,
    /// A person's approval of the patch, in Muster.
    Approval,
    /// A run that brings it up to date.
    Upkeep,
    /// A person. `detail` says why.
    Attention,
    /// It conflicts with its base, or the forge wants it up to date.
    Rebase,
    /// Its checks failed.
    Fix,
    /// The changes that a reviewer asked for.
    Changes,
    Checks,
    /// To be marked as ready.
    Ready,
    /// The reviews that the forge requires.
    Review,
    /// Nothing but `muster merge`.
    Merge,
}

/// A campaign's requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulls {
    pub states: BTreeMap<PullState, usize>,
    pub waits_for: BTreeMap<Wait, usize>,
    /// For how many the coordinator has something to do, and will do it by itself.
    pub busy: usize,
    /// What the queue waits for, if that is a limit.
    pub held: Option<String>,
    /// Why no request is opened, and what to do.
    pub paused: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Task ids or repositories. All that succeeded, unless set.
    pub tasks: Vec<String>,
    /// The most new requests.
    pub limit: Option<NonZeroU32>,
    pub dry_run: bool,
    /// Also those that no `verify` has checked.
    pub unverified: bool,
    /// Only patches that a person has approved.
    pub approved: bool,
    /// Go on after a pause.
    pub resume: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Merge {
    /// Task ids or repositories. All that are open, unless set.
    pub tasks: Vec<String>,
    /// The first that the repository allows, unless set.
    pub method: Option<Method>,
    /// Also those that had no check within `checks_timeout`.
    pub without_checks: bool,
    pub delete_branch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Merge,
    Squash,
    Rebase,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Close {
    /// Task ids or repositories. All that are open or queued, unless set.
    pub tasks: Vec<String>,
    pub delete_branch: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chosen {
    /// Task ids or repositories. All that are open, unless set.
    pub tasks: Vec<String>,
}

/// The tasks that an order was queued for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub tasks: Vec<TaskId>,
    /// How many were not, for each reason.
    pub left_out: BTreeMap<String, usize>,
    /// For a dry run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previews: Vec<Preview>,
}

/// What publishing one task would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub repo: String,
    /// `open`, `push` or `update`.
    pub action: String,
    pub branch: String,
    pub title: String,
    pub commit_message: String,
    /// Without the repository's own template.
    pub body: String,
}

macro_rules! shown_as_stored {
    ($($name:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

shown_as_stored!(PullState, Checks, Reviewed, Wait, Method);
