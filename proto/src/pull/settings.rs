//! The `pull_request` key of a spec.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    harness::Mode,
    spec::{Invalid, Spec},
    template,
    units::Span,
};

/// The variables that every task has, besides those of its row.
const VARIABLES: [&str; 4] = ["campaign", "repo", "repo_name", "path"];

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
