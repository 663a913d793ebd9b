//! What the pages show. The templates, the style and the script are in `coordinator/pages`.

mod campaign;
mod chart;
mod run;

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{Environment, Error, Output, State, Value, context, escape_formatter};
use muster_proto::{
    api,
    diagnosis::telling_line,
    text::{counted, headline, printable, shorten},
    units::Usd,
};
use serde::Serialize;

pub use self::{
    campaign::{Filter, Snapshot},
    run::RunPage,
};
use crate::{
    core::{Core, Refusal},
    state::TaskKey,
};

pub const STYLE: &str = include_str!("../../pages/style.css");

macro_rules! templates {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../pages/", $name)))),*]
    };
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let all = templates!(
        "layout.html",
        "parts.html",
        "diff.html",
        "overview.html",
        "tasks.html",
        "home.html",
        "campaign.html",
        "run.html",
        "review.html",
        "group.html",
        "report.html",
        "sign_in.html",
        "error.html"
    );
    let mut pages = Environment::new();
    pages.set_loader(move |name| Ok(all.iter().find(|(known, _)| *known == name).map(|(_, text)| (*text).into())));
    pages.set_trim_blocks(true);
    pages.set_lstrip_blocks(true);
    pages.set_formatter(write_as_text);
    pages.add_filter("number", number);
    pages.add_filter("counted", |count: u64, noun: &str| counted(number(count), noun));
    pages.add_filter("usd", |usd: Option<f64>| {
        usd.and_then(|it| Usd::try_from(it).ok()).map_or("no price".into(), |it| it.to_string())
    });
    pages.add_filter("words", |name: &str| name.replace('_', " "));
    pages.add_filter("headline", |text: &str, limit: usize| headline(text, limit));
    pages.add_filter("telling_line", telling_line);
    pages.add_filter("shorten", |text: &str, limit: usize| shorten(text, limit));
    pages
        .add_filter("percent", |part: f64, whole: f64| format!("{:.2}%", (100.0 * part / whole.max(1e-12)).min(100.0)));
    pages
});

pub fn render(template: &str, values: Value) -> Result<String, Error> {
    TEMPLATES.get_template(template)?.render(values)
}

/// Every value passes through here, so no template can forget it.
fn write_as_text(out: &mut Output, state: &State, value: &Value) -> Result<(), Error> {
    match value.as_str() {
        Some(text) if !value.is_safe() => escape_formatter(out, state, &Value::from(printable(text))),
        _ if value.is_none() => Ok(()),
        _ => escape_formatter(out, state, value),
    }
}

fn number(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// The report holds its style, and may load and run nothing.
pub fn report_policy() -> String {
    let hash = BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, STYLE.as_bytes()));
    format!("default-src 'none'; style-src 'sha256-{hash}'; form-action 'none'; base-uri 'none'")
}

/// Names what the task asks of a person now, so that an answer cannot reach a later question.
pub fn question(core: &Core, key: &TaskKey) -> Option<String> {
    let task = &core.state.tasks[key];
    Some(format!("{}-{}", task.run.as_ref()?, core.block(task)?.number))
}

pub fn home(core: &Core) -> Result<Value, Refusal> {
    let mut campaigns: Vec<api::Campaign> =
        core.state.campaigns.keys().map(|name| core.campaign_view(name)).collect::<Result<_, _>>()?;
    campaigns.sort_by_key(|it| (it.state == api::State::Finished, std::cmp::Reverse(it.created_at)));
    Ok(context! { campaigns, workers => core.worker_views() })
}

#[derive(Serialize)]
pub struct Pager {
    page: usize,
    pages: usize,
    pub skip: usize,
    end: usize,
    total: usize,
}

impl Pager {
    /// A list may shrink under its reader, so a page past its end is the last.
    pub fn new(page: Option<u32>, total: usize, size: usize) -> Self {
        let pages = total.div_ceil(size).max(1);
        let page = (page.unwrap_or(1) as usize).clamp(1, pages);
        Self { page, pages, skip: (page - 1) * size, end: total.min(page * size), total }
    }
}
