//! The model, the forge and the config around a full store. Their addresses hold no port and no path.

use muster_testkit::{
    Api, Call, Model, Project, Reply,
    forge::{Forge, Kind},
};
use serde_json::json;

pub const GIT_HOST: &str = "https://git.example.com/";
pub const FORGE: &str = "http://forge.test/";
pub const FIX: &str = "sed -i s/old/new/ a";

pub struct Site {
    pub model: Model,
    pub forge: Forge,
}

impl Site {
    pub fn around(project: &mut Project) -> Self {
        let (model, mut forge) = (Model::start(reply), Forge::start(Kind::Github));
        forge.org = "acme".into();
        let (proxy, folder) = (forge.url(), project.path().display().to_string());
        project.write("gitconfig", format!("[url \"{folder}/repos/\"]\ninsteadOf = {GIT_HOST}\n"));
        let config = [
            "default_model = 'main'\n".into(),
            model.config(),
            model.table("cheap", Api::Chat),
            forge.config().replace(&proxy, FORGE),
            format!("token_env = 'FORGE_TOKEN'\nread_token_env = 'FORGE_TOKEN'\n[network]\nproxy = '{proxy}'\n"),
        ];
        project.write("muster.toml", config.concat());
        project.env.extend([
            ("GIT_CONFIG_GLOBAL".into(), format!("{folder}/gitconfig")),
            ("FORGE_TOKEN".into(), forge.token.clone()),
            ("HOOK_SECRET".into(), "the-hook-secret".into()),
            ("MUSTER_ALLOWED_REPOS".into(), format!("{GIT_HOST},{FORGE}")),
        ]);
        Self { model, forge }
    }
}

pub fn repo_of(call: &Call) -> &str {
    call.repo.rsplit('/').next().unwrap().trim_end_matches(".git")
}

/// The agent makes [`FIX`], unless its repository's name or a person says otherwise.
fn reply(call: &Call) -> Reply {
    let was_told = |words: &str| call.body.to_string().contains(words);
    let give_up = Reply::tool("give_up", json!({"reason": "It is too hard."}));
    let finding = json!({"path": "a", "first_line": 1, "last_line": 1, "severity": "error", "title": "Old", "detail": "It is old."});
    match (repo_of(call), call.step) {
        _ if was_told(r#""name":"submit_recipe""#) => {
            Reply::tool("submit_recipe", json!({"script": format!("#!/bin/sh\n{FIX}")}))
        }
        _ if was_told(r#""name":"verdict""#) => Reply::tool("verdict", json!({"in_scope": true, "reason": "It fits."})),
        (_, 0) if was_told(r#""name":"report_finding""#) => Reply::tool("report_finding", finding),
        (_, 0) if was_told("Add a changelog.") => Reply::shell("echo changed > CHANGELOG"),
        ("gives-up", _) => give_up,
        ("climbs", _) if call.body["model"] == "cheap" => give_up,
        ("hinted", _) if !was_told("Use sed.") => give_up,
        ("asks" | "answered", 0) => Reply::tool("ask_person", json!({"question": "Which word?"})),
        ("asks" | "answered", 1) => Reply::shell(FIX),
        ("stopped", 0) => Reply { thinks: true, ..Reply::shell("echo 1 >> a; rm b") },
        ("stopped", 1) => Reply { held: true, ..Reply::shell(r"printf '\377\n' >> a; chmod +x a; ln -s a link") },
        ("stopped", 2) => Reply::shell(FIX),
        (name @ ("rejected" | "sent-back" | "noted"), 0) => Reply::shell(&format!("{FIX}; touch {name}")),
        (_, 0) => Reply { output_tokens: Some(3000), ..Reply::shell(FIX) },
        _ => Reply::done(),
    }
}
