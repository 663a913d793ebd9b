//! Signed webhooks. Each is stored with the change that it reports, and sent until its receiver accepts it.

use std::time::Duration;

use jiff::Timestamp;
use muster_proto::{
    backoff::Backoff,
    ids::{CampaignName, unique},
};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::json;

use crate::{
    core::Core,
    service::Handle,
    state::{Delivery, TaskKey},
};

/// With waits that double from a second up to an hour, this is about a day.
const MOST_ATTEMPTS: u32 = 36;
const DAY: Duration = Duration::from_secs(86_400);

impl Core {
    pub fn announce_task(&mut self, event: &str, key: &TaskKey) {
        self.announce(event, |core| core.task_view(key));
    }

    pub fn announce_campaign(&mut self, event: &str, name: &CampaignName) {
        self.announce(event, |core| core.campaign_view(name).ok());
    }

    fn announce<T: Serialize>(&mut self, event: &str, data: impl Fn(&Self) -> T) {
        for receiver in self.settings.clone().config.webhooks.keys() {
            let (id, due) = (unique(), self.now.wall);
            let body = json!({"id": id, "event": event, "at": due, "data": data(self)}).to_string();
            self.state.outbox.insert(id, Delivery { receiver: receiver.clone(), body, attempts: 0, due });
        }
    }

    /// A receiver that has left the config gets the same day to come back as one that is down.
    pub fn sweep_outbox(&mut self) {
        let receivers = &self.settings.config.webhooks;
        self.state.outbox.retain(|it| receivers.contains_key(&it.receiver) || self.now.wall < it.due + DAY);
    }

    fn due_deliveries(&self, receiver: &str) -> Vec<(String, Delivery)> {
        let due = self.state.outbox.iter().filter(|(_, it)| it.receiver == receiver && it.due <= self.now.wall);
        due.take(8).map(|(id, delivery)| (id.clone(), delivery.clone())).collect()
    }

    fn attempted(&mut self, id: &String, accepted: bool) {
        let Some(delivery) = self.state.outbox.get_mut(id) else { return };
        delivery.due = self.now.wall + Backoff::seconds(1, 3600).wait(delivery.attempts);
        delivery.attempts += 1;
        if accepted || delivery.attempts >= MOST_ATTEMPTS {
            self.state.outbox.remove(id);
        }
    }
}

pub struct Receiver {
    pub name: String,
    pub url: String,
    pub secret: SecretString,
    pub http: reqwest::Client,
}

impl Receiver {
    pub async fn deliver(&self, coordinator: &Handle) {
        loop {
            let name = self.name.clone();
            let due = coordinator.ask(move |core| core.due_deliveries(&name)).await.unwrap_or_default();
            if due.is_empty() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            let attempts = due.into_iter().map(|(id, delivery)| async move {
                let accepted = self.send(&id, delivery).await;
                // If the lead is lost here, the next leader sends it again.
                let _ = coordinator.ask(move |core| core.attempted(&id, accepted)).await;
            });
            futures::future::join_all(attempts).await;
        }
    }

    async fn send(&self, id: &str, delivery: Delivery) -> bool {
        let time = Timestamp::now().as_second();
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.expose_secret().as_bytes());
        let signature = hex::encode(hmac::sign(&key, format!("{time}.{}", delivery.body).as_bytes()));
        let request = (self.http.post(&self.url))
            .header("content-type", "application/json")
            .header("muster-delivery", id)
            .header("muster-timestamp", time)
            .header("muster-signature", format!("sha256={signature}"));
        let problem = match request.body(delivery.body).send().await {
            Ok(response) if response.status().is_success() => return true,
            Ok(response) => response.status().to_string(),
            // A receiver's address is often a secret itself.
            Err(error) => error.without_url().to_string(),
        };
        tracing::warn!(
            receiver = self.name,
            attempt = delivery.attempts + 1,
            of = MOST_ATTEMPTS,
            "a webhook failed: {problem}"
        );
        false
    }
}
