//! Makes `provider/name` a whole model: the address and key variable from a table here, and the
//! price and window from a price list in the format of models.dev. The list never decides where a key goes.

use std::{fs, num::NonZeroU64, path::Path, time::Duration};

use anyhow::Result;
use muster_proto::{
    config::Config,
    ids::digest,
    model::{
        Api::{self, Anthropic, OpenaiChat, OpenaiResponses},
        Model,
    },
    price::{Price, Tier},
    units::Usd,
};
use serde_json::Value;

/// The name, its API, its address, and its name in the price list. The key is in `NAME_API_KEY`.
const PROVIDERS: &[(&str, Api, &str, &str)] = &[
    ("anthropic", Anthropic, "https://api.anthropic.com", "anthropic"),
    ("deepseek", OpenaiChat, "https://api.deepseek.com/v1", "deepseek"),
    ("gemini", OpenaiChat, "https://generativelanguage.googleapis.com/v1beta/openai", "google"),
    ("groq", OpenaiChat, "https://api.groq.com/openai/v1", "groq"),
    ("mistral", OpenaiChat, "https://api.mistral.ai/v1", "mistral"),
    ("ollama", OpenaiChat, "http://127.0.0.1:11434/v1", ""),
    ("openai", OpenaiResponses, "https://api.openai.com/v1", "openai"),
    ("openrouter", OpenaiChat, "https://openrouter.ai/api/v1", "openrouter"),
    ("xai", OpenaiChat, "https://api.x.ai/v1", "xai"),
];
const FRESH_FOR: Duration = Duration::from_secs(86_400);
/// Each call reserves its output limit, and no step of an agent needs a model's full one.
const MOST_OUTPUT: u64 = 16_384;

/// A configured model, and its provider in the price list.
pub struct Listed {
    name: String,
    provider: &'static str,
}

/// A table with its own `base_url` is left as it is, so that no provider's key goes to another address.
pub fn fill(config: &mut Config, asked: &[String]) -> Vec<Listed> {
    let mut names: Vec<String> = config.models.keys().chain(&config.default_model).chain(asked).cloned().collect();
    names.retain(|name| config.models.get(name).is_none_or(|model| model.base_url.is_none()));
    let mut listed = Vec::new();
    for name in names {
        let Some((prefix, id)) = name.split_once('/').filter(|(_, id)| !id.is_empty()) else { continue };
        let prefix = if prefix == "google" { "gemini" } else { prefix };
        let Some(&(_, api, url, in_list)) = PROVIDERS.iter().find(|provider| provider.0 == prefix) else { continue };
        let variable = |ending: &str| format!("{}_{ending}", prefix.to_uppercase());
        let model = config.models.entry(name.clone()).or_default();
        model.api.get_or_insert(api);
        model.model.get_or_insert(id.to_owned());
        model.base_url =
            Some(std::env::var(variable("BASE_URL")).ok().filter(|url| !url.is_empty()).unwrap_or(url.into()));
        model.served_by_openai.get_or_insert(prefix == "openai");
        if !in_list.is_empty() {
            model.api_key_env.get_or_insert(variable("API_KEY"));
            listed.push(Listed { name, provider: in_list });
        }
    }
    listed
}

pub async fn add_prices(config: &mut Config, listed: &[Listed]) {
    let is_complete = |model: &Model| model.usd_per_mtok.is_some() && model.context_window.is_some();
    if listed.iter().all(|it| is_complete(&config.models[&it.name])) {
        return;
    }
    let list = price_list(config).await;
    for Listed { name, provider } in listed {
        let Some(model) = config.models.get_mut(name) else { continue };
        let entry = &list[provider]["models"][model.model.as_deref().unwrap_or_default()];
        let limit = |key: &str, most: u64| NonZeroU64::new(entry["limit"][key].as_u64()?.min(most));
        model.context_window = model.context_window.or(limit("context", u64::MAX));
        model.max_output_tokens = model.max_output_tokens.or(limit("output", MOST_OUTPUT));
        model.usd_per_mtok = model.usd_per_mtok.take().or(price(&entry["cost"]));
    }
}

fn price(cost: &Value) -> Option<Price> {
    let usd = |key: &str| Usd::try_from(cost[key].as_f64()?).ok();
    let tier = |above: Option<u64>, cost: &Value| Some(Tier { above: above?, price: price(cost)? });
    let tiers = match (cost["tiers"].as_array(), cost.get("context_over_200k")) {
        // A tier that cannot be read leaves the model without a price, not with too low a one.
        (Some(tiers), _) => {
            tiers.iter().map(|cost| tier(cost["tier"]["size"].as_u64(), cost)).collect::<Option<_>>()?
        }
        (None, Some(cost)) => vec![tier(Some(200_000), cost)?],
        (None, None) => Vec::new(),
    };
    Some(Price {
        input: usd("input")?,
        output: usd("output")?.max(usd("reasoning").unwrap_or_default()),
        cached_input: usd("cache_read"),
        // A zero there means that writing costs nothing extra.
        cache_write: usd("cache_write").max(usd("cache_write").and(usd("input"))),
        tiers,
    })
}

/// The cached list if it is fresh or no other can be had.
async fn price_list(config: &Config) -> Value {
    let cached = config.state_dir.join(format!("prices-{}.json", &digest(&config.price_list_url)[..8]));
    let age = fs::metadata(&cached).and_then(|meta| meta.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age > FRESH_FOR)
        && let Err(error) = download(config, &cached).await
    {
        tracing::warn!("the price list could not be fetched: {error:#}");
    }
    fs::read(cached).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

async fn download(config: &Config, to: &Path) -> Result<()> {
    let response = muster_http::client(&config.network)?
        .build()?
        .get(&config.price_list_url)
        .timeout(Duration::from_secs(15))
        .send()
        .await?;
    let list: serde_json::Map<String, Value> = response.error_for_status()?.json().await?;
    crate::local::make_state_dir(&config.state_dir)?;
    crate::output::write_whole(to, &serde_json::to_vec(&list)?)
}
