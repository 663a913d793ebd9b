//! Write credentials: scopes, GitHub Apps and expiry.

use muster_testkit::{
    assert_has,
    forge::{Interference, Kind},
};
use serde_json::json;

use super::Site;

#[test]
fn a_plan_names_what_the_token_lacks() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.forge.stand_in().scopes = vec!["repo"];
    site.campaign(json!({}));
    assert_has(
        &site.muster("plan campaign.yaml", 0).stdout,
        "without the scope `workflow`, a change to .github/workflows is refused",
    );
    site.campaign(json!({"script": "sed -i s/v3/v4/ .github/workflows/*"}));
    let said = "Cannot publish: the campaign mentions workflows, and the token of `work` lacks the scope `workflow`";
    assert_has(&site.muster("plan campaign.yaml", 1).stdout, said);

    let site = Site::on(Kind::Gitlab);
    site.repos(&["api"]);
    site.campaign(json!({}));
    assert_has(&site.project.muster("doctor").stdout, "the forge takes the token for bot");
    site.forge.stand_in().scopes = vec!["read_api"];
    assert_has(&site.muster("plan campaign.yaml", 1).stdout, "the token of `work` lacks what publishing needs: api");
}

#[test]
fn a_token_that_has_expired_pauses_the_queue_and_is_never_shown() {
    let site = Site::on(Kind::Gitlab);
    site.repos(&["api", "web"]);
    site.run(json!({}));
    let echo = json!({"message": format!("{} has expired", site.forge.token)}).to_string();
    site.forge.interfere(move |_| Some(Interference::Answer((401, vec![], echo.clone().into()))));
    let said = "was answered 401 [token] has expired. The token is wrong or has expired. `muster publish c` goes on.";
    assert_has(&site.muster("publish c", 1).stdout, said);
    assert_eq!(site.pulls(&["state"]), json!({"api": "queued", "web": "queued"}));
    site.forge.interfere(|_| None);
    site.muster("publish c", 0);
}

#[test]
fn a_github_app_mints_another_token_when_one_runs_out() {
    let mut site = Site::on(Kind::Github);
    site.repos(&["api"]);
    let key = site.project.sh("ssh-keygen -qt rsa -b 2048 -m PEM -N '' -f key; cat key");
    site.project.env.insert("APP_KEY".into(), key.replace('\n', "\\n"));
    site.forge.stand_in().app_key = key;
    let app = "read_token_env = 'FORGE_TOKEN'\napp = { id = 42, installation_id = 7, private_key_env = 'APP_KEY' }";
    site.project.write("muster.toml", site.forge.config() + app);
    site.run(json!({"repos": [{"forge": "work", "matching": "*"}]}));
    assert_has(&site.muster("plan campaign.yaml", 0).stdout, "work: the forge takes the token for the App 42.");

    let minted = |command: &str| {
        site.forge.stand_in().minted.clear();
        site.muster(command, 0);
        site.forge.stand_in().minted.len()
    };
    let (before, mut revoked) = (site.forge.seen().len(), Some(Interference::Answer((401, vec![], vec![]))));
    site.forge.interfere(move |request| revoked.take_if(|_| request.opens_a_request()));
    assert_eq!(minted("publish c"), 2);
    let writes = site.forge.seen().split_off(before).into_iter().filter(|request| request.opens_a_request());
    assert_eq!(
        writes.map(|request| request.header("authorization")[..11].to_owned()).collect::<Vec<_>>(),
        ["Bearer ghs_"; 2]
    );
    assert_eq!(minted("status c"), 1);
    site.forge.stand_in().token_life = 60;
    assert!(minted("status c") > 1);

    site.project.env.insert("APP_KEY".into(), "not a key".into());
    assert_has(&site.muster("plan campaign.yaml", 2).stderr, "APP_KEY does not hold an RSA private key in PEM form");
}
