//! A model as the operator configures it.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{price::Price, spec::Invalid, units::Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

/// One `[models.NAME]` table. For a name like `provider/model`, the command line fills in what is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub model: Option<String>,
    pub api_key_env: Option<String>,
    /// A header that carries the bare key, in place of the API's usual one. Azure's is `api-key`.
    pub api_key_header: Option<String>,
    /// Whether OpenAI serves the model, directly or behind a gateway. It names the output limit
    /// `max_completion_tokens`, and counts that limit against the rate. Known for OpenAI's and Azure's hosts.
    pub served_by_openai: Option<bool>,
    pub context_window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU32>,
    pub max_in_flight: Option<NonZeroU32>,
    pub usd_per_mtok: Option<Price>,
    pub connect_timeout: Option<Span>,
    pub first_token_timeout: Option<Span>,
    pub call_timeout: Option<Span>,
    /// How long an outage is waited out before campaigns pause.
    pub outage_wait: Option<Span>,
    pub sampling: Sampling,
    /// Further top-level fields of each request, such as `thinking`.
    pub extra_body: BTreeMap<String, serde_json::Value>,
}

/// Settings that are sent only when set. A campaign's override a model's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub reasoning_effort: Option<String>,
}

impl Sampling {
    pub fn or(&self, fallback: &Self) -> Self {
        Self {
            temperature: self.temperature.or(fallback.temperature),
            top_p: self.top_p.or(fallback.top_p),
            reasoning_effort: self.reasoning_effort.clone().or_else(|| fallback.reasoning_effort.clone()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let within = |value: Option<f64>, top: f64| value.is_none_or(|value| (0.0..=top).contains(&value));
        Invalid::unless(within(self.temperature, 2.0), "sampling.temperature", "must be from 0 to 2")?;
        Invalid::unless(within(self.top_p, 1.0), "sampling.top_p", "must be from 0 to 1")
    }
}

/// What coordinator and worker must agree on, since the price of one model says nothing of another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub api: Api,
    pub model: String,
}

/// Fields that Muster sets itself, or with which one call could cost more than its reservation.
const RESERVED_FIELDS: &[&str] = &[
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "stream",
    "stream_options",
    "n",
    "best_of",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
];

impl Model {
    pub fn identity(&self, name: &str) -> Identity {
        Identity {
            name: name.to_owned(),
            api: self.api.unwrap_or_default(),
            model: self.model.clone().unwrap_or_default(),
        }
    }

    pub fn served_by_openai(&self) -> bool {
        let url = self.base_url.as_deref().and_then(|url| url::Url::parse(url).ok());
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or_default();
        self.served_by_openai.unwrap_or(host.ends_with("api.openai.com") || host.ends_with(".openai.azure.com"))
    }

    pub fn context_window(&self) -> u64 {
        self.context_window.map_or(128_000, NonZeroU64::get)
    }

    pub fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens.map_or(8192, NonZeroU64::get)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(self.model.is_some(), "model", "is missing: give the provider's name for the model")?;
        let url = self.base_url.as_deref().and_then(|url| url::Url::parse(url).ok());
        let usable = url.is_some_and(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
        Invalid::unless(usable, "base_url", "must be an http or https address, without a password")?;
        crate::config::check_variable("api_key_env", self.api_key_env.as_deref())?;
        if let Some(field) = RESERVED_FIELDS.iter().find(|field| self.extra_body.contains_key(**field)) {
            return Err(Invalid::new("extra_body", format!("may not set `{field}`")));
        }
        self.sampling.check()
    }
}
