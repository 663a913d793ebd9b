//! The worker's Prometheus metrics.

use std::sync::LazyLock;

use axum::{Router, routing::get};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, TextEncoder, core::Collector};
use tokio::net::TcpListener;

use crate::model::Kind;

pub static MODEL_SECONDS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("muster_model_call_seconds", "Time of a model call", &["model"]));
pub static MODEL_CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    registered(IntCounterVec::new(
        Opts::new("muster_model_calls_total", "Model calls, by how they ended"),
        &["model", "outcome"],
    ))
});
pub static TOOL_SECONDS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("muster_tool_seconds", "Time of a tool call", &["tool"]));
pub static SANDBOX_START: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("muster_sandbox_start_seconds", "Time until a new sandbox answers", &[]));
pub static VERIFICATION: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("muster_verification_seconds", "Time of a clean verification", &["result"]));
pub static SLOTS: LazyLock<IntGauge> =
    LazyLock::new(|| registered(IntGauge::new("muster_worker_slots", "This worker's slots")));
pub static BUSY: LazyLock<IntGauge> =
    LazyLock::new(|| registered(IntGauge::new("muster_worker_slots_busy", "This worker's runs")));

/// `rate()` misses the first event of a series that did not exist before it.
pub fn start_at_zero(model: &str) {
    MODEL_SECONDS.with_label_values(&[model]);
    for outcome in Kind::LABELS.iter().chain(&["ok"]) {
        MODEL_CALLS.with_label_values(&[model, outcome]);
    }
}

fn histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let buckets = vec![0.005, 0.025, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900.];
    registered(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
}

fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a valid metric");
    prometheus::register(Box::new(metric.clone())).expect("a new name");
    metric
}

/// Serves `/metrics` and `/healthz`.
pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let metrics = || async { TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default() };
    axum::serve(listener, Router::new().route("/metrics", get(metrics)).route("/healthz", get(|| async { "ok\n" })))
        .await
}
