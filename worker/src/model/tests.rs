//! Real captures, and the dialects of Chat Completions, through the real client.

use axum::{Router, http::StatusCode};
use muster_proto::{
    event::End,
    message::{Allowance, CallId},
};
use serde_json::json;

use super::*;

fn prompt(turns: &[Turn]) -> Prompt<'_> {
    Prompt { system: "system", tools: &crate::tools::builtin::ALL, briefing: "task", turns }
}

fn client(api: Api, base_url: &str) -> Client {
    #[expect(deprecated, reason = "the same provider as the binary's")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::new(
        "m",
        &Model { api: Some(api), base_url: Some(base_url.into()), ..Model::default() },
        &Default::default(),
    )
    .unwrap()
}

async fn hear(api: Api, status: u16, body: String) -> Attempt {
    let kind = if body.starts_with('{') { "application/json" } else { "text/event-stream" };
    let router = Router::new()
        .fallback(move || async move { (StatusCode::from_u16(status).unwrap(), [(CONTENT_TYPE, kind)], body) });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(api, &format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, router).into_future());
    let permit = Permit { call: CallId::default(), output_limit: 100, served: 0 };
    client.call(permit, client.request(&prompt(&[]), &Sampling::default(), ""), &prompt(&[])).await
}

async fn capture(api: Api, status: u16, name: &str) -> Attempt {
    hear(api, status, std::fs::read_to_string(format!("{}/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()).await
}

async fn chat(deltas: &[Value]) -> Reply {
    let events = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .chain([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]);
    hear(Api::OpenaiChat, 200, events.map(|event| format!("data: {event}\n\n")).collect()).await.result.unwrap()
}

fn sent_back(api: Api, reply: Reply) -> Value {
    let results = reply.calls.iter().map(|_| ToolResult { text: "ok".into(), ..ToolResult::default() }).collect();
    let turns = [Turn::User("hi".into()), Turn::Model(reply, results)];
    let request = client(api, "http://127.0.0.1:1").request(&prompt(&turns), &Sampling::default(), "");
    serde_json::from_slice(&request.0).unwrap()
}

#[test]
fn each_api_gets_the_tools_first_and_the_limit_last() {
    let tools = [Tool::new("t", "d", &json!({"type": "object"}))];
    let cases = [
        (
            Api::OpenaiChat,
            r#"{"type":"function","function":{"name":"t","description":"d","parameters":{"type":"object"}}}"#,
        ),
        (
            Api::OpenaiResponses,
            r#"{"type":"function","name":"t","description":"d","parameters":{"type":"object"},"strict":false}"#,
        ),
        (Api::Anthropic, r#"{"name":"t","description":"d","input_schema":{"type":"object"}}"#),
    ];
    for (api, tool) in cases {
        let prompt = Prompt { tools: &tools, ..prompt(&[]) };
        let request = client(api, "http://127.0.0.1:1").request(&prompt, &Sampling::default(), "");
        let sent = String::from_utf8(request.with_limit("limit", 7)).unwrap();
        assert!(sent.starts_with(&format!(r#"{{"tools":[{tool}],"#)), "{sent}");
        assert!(sent.ends_with(r#","stream":true,"limit":7}"#), "{sent}");
    }
}

#[tokio::test]
async fn real_captures_give_their_calls_and_usage() {
    let whole = r#"{"path": "test.py"}"#;
    let cases = [
        (Api::OpenaiChat, "openai-stream-tool-call.sse", whole, End::Complete, 33),
        (Api::OpenaiChat, "openai-tool-call.json", whole, End::Complete, 33),
        (Api::OpenaiChat, "openai-stream-length-mid-tool-call.sse", r#"{"path": "test"#, End::Cut, 22),
        (Api::OpenaiChat, "openai-length-mid-tool-call.json", r#"{"path": "test"#, End::Cut, 22),
        (Api::Anthropic, "anthropic-stream-tool-call.sse", whole, End::Complete, 33),
        (Api::Anthropic, "anthropic-stream-max-tokens-mid-tool-call.sse", r#"{"path": "test"#, End::Cut, 22),
        (Api::OpenaiResponses, "responses-stream-tool-call.sse", whole, End::Complete, 33),
    ];
    for (api, name, arguments, end, output) in cases {
        let Attempt { result, charge: Charge::Used(usage), .. } = capture(api, 200, name).await else {
            panic!("{name} has usage")
        };
        let reply = result.unwrap();
        let calls: Vec<_> = reply.calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(
            (calls, reply.end, usage.input, usage.output),
            (vec![("read_file", arguments)], end, 354, output),
            "{name}"
        );
    }
    for (api, name) in
        [(Api::OpenaiChat, "openai-context-overflow.json"), (Api::Anthropic, "anthropic-context-overflow.json")]
    {
        let attempt = capture(api, 400, name).await;
        assert_eq!((attempt.result.unwrap_err().kind, attempt.charge), (Kind::Overflow, Charge::Nothing));
    }
}

#[tokio::test]
async fn fragments_find_their_call_without_an_index_or_an_id() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let (first, second) = (Some(0), Some(1));
    let dialects = [
        [
            piece(None, "a", "read_file", "{\"n\""),
            piece(None, "b", "git_diff", "{"),
            piece(None, "a", "", ":1}"),
            piece(None, "b", "", "}"),
        ],
        [
            piece(first, "", "read_file", "{\"n\""),
            piece(second, "", "git_diff", "{"),
            piece(first, "", "", ":1}"),
            piece(second, "", "", "}"),
        ],
        [
            piece(None, "", "read_file", "{\"n\""),
            piece(None, "", "", ":1}"),
            piece(None, "", "git_diff", "{"),
            piece(None, "", "", "}"),
        ],
        [
            piece(first, "a", "read_", ""),
            piece(first, "a", "file", "{\"n\":1}"),
            piece(first, "a", "git_diff", "{"),
            piece(first, "a", "git_diff", "}"),
        ],
    ];
    for deltas in dialects {
        let calls = chat(&deltas).await.calls;
        assert_eq!(
            calls.iter().map(|call| (&*call.name, &*call.arguments)).collect::<Vec<_>>(),
            [("read_file", "{\"n\":1}"), ("git_diff", "{}")]
        );
        assert!(!calls[0].id.is_empty() && !calls[1].id.is_empty() && calls[0].id != calls[1].id);
    }
}

#[tokio::test]
async fn each_provider_gets_back_its_own_reasoning_and_nothing_else() {
    let call = json!({"tool_calls": [{"id": "a", "function": {"name": "git_diff", "arguments": "{}"}}]});
    let plain = json!({"role": "assistant", "content": "", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "git_diff", "arguments": "{}"}}]});
    let detail = |text: &str, signature: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]});
    let signature = json!({"google": {"thought_signature": "s"}});
    let mut expected = [plain.clone(), plain.clone(), plain.clone(), plain];
    expected[1]["reasoning_content"] = json!("");
    expected[2]["reasoning_details"] = detail("ab", "s")["reasoning_details"].take();
    expected[3]["tool_calls"][0]["extra_content"] = signature.clone();
    let streams = [
        vec![json!({"reasoning_content": null}), call.clone()],
        vec![json!({"reasoning_content": ""}), call.clone()],
        vec![detail("a", ""), detail("b", "s"), call.clone()],
        vec![call, json!({"tool_calls": [{"extra_content": signature}]})],
    ];
    for (deltas, expected) in streams.iter().zip(expected) {
        assert_eq!(sent_back(Api::OpenaiChat, chat(deltas).await)["messages"][2], expected);
    }
}

#[tokio::test]
async fn anthropics_blocks_go_back_in_order_and_its_cache_counts_as_input() {
    let blocks = json!([
        {"type": "redacted_thinking", "data": "d"}, {"type": "tool_use", "id": "a", "name": "git_diff", "input": {}},
        {"type": "thinking", "thinking": "", "signature": "s"}, {"type": "tool_use", "id": "b", "name": "git_diff", "input": {}},
    ]);
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 5});
    let attempt = hear(
        Api::Anthropic,
        200,
        json!({"type": "message", "content": blocks, "stop_reason": "tool_use", "usage": usage}).to_string(),
    )
    .await;
    assert_eq!(attempt.charge, Charge::Used(Usage { input: 321, cached_input: 20, cache_write: 300, output: 5 }));
    assert_eq!(sent_back(Api::Anthropic, attempt.result.unwrap())["messages"][1]["content"], blocks);
}

#[tokio::test]
async fn errors_are_sorted_by_what_can_be_done_and_charged_only_if_they_may_have_cost() {
    let cases = [
        (429, json!({"type": "rate_limit_error"}), Kind::Throttled, Charge::Nothing),
        (429, json!({"code": "project_spend_limit_exceeded"}), Kind::Billing, Charge::Nothing),
        (429, json!({"details": {"error_code": "enforced_spend_limit_reached"}}), Kind::Billing, Charge::Nothing),
        (
            429,
            json!({"code": "rate_limit_exceeded", "message": "Request too large for m"}),
            Kind::Overflow,
            Charge::Nothing,
        ),
        (400, json!({"message": "You have reached your specified API usage limits."}), Kind::Billing, Charge::Nothing),
        (400, json!({"message": "prompt is too long: 300000 tokens"}), Kind::Overflow, Charge::Nothing),
        (400, json!({"code": "unsupported_value"}), Kind::Setup, Charge::Nothing),
        (402, json!({}), Kind::Billing, Charge::Nothing),
        (422, json!({}), Kind::Rejected, Charge::Nothing),
        (529, json!({"type": "overloaded_error"}), Kind::Overloaded, Charge::Nothing),
        (504, json!({}), Kind::Transient, Charge::Unknown),
        (200, json!({"code": 402, "message": "no credit"}), Kind::Billing, Charge::Unknown),
    ];
    for (status, error, kind, charge) in cases {
        let attempt = hear(Api::OpenaiChat, status, json!({"error": error}).to_string()).await;
        assert_eq!((attempt.result.unwrap_err().kind, attempt.charge), (kind, charge), "{error}");
    }
}

#[test]
fn limit_headers_are_read_in_each_providers_format() {
    let pairs = [
        ("retry-after", "1.5"),
        ("x-ratelimit-limit-requests", "500"),
        ("x-ratelimit-remaining-requests", "-1"),
        ("x-ratelimit-reset-requests", "6m0s"),
        ("anthropic-ratelimit-tokens-remaining", "7"),
        ("anthropic-ratelimit-tokens-reset", "2020-01-01T00:00:00Z"),
    ];
    let headers = pairs
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
        .into_iter()
        .collect();
    let expected = Signal {
        retry_after_ms: Some(1500),
        requests: Allowance { limit: Some(500), remaining: None, reset_ms: Some(360_000) },
        tokens: Allowance { limit: None, remaining: Some(7), reset_ms: Some(0) },
        ..Signal::default()
    };
    assert_eq!(headers::read(&headers), expected);
}

#[test]
fn addresses_keep_their_query_and_take_anthropics_base_in_both_spellings() {
    let azure = client(Api::OpenaiChat, "https://a.openai.azure.com/openai/deployments/d/?api-version=1");
    assert_eq!(azure.url.as_str(), "https://a.openai.azure.com/openai/deployments/d/chat/completions?api-version=1");
    assert!(azure.config.served_by_openai());
    assert_eq!(
        ["http://a.test", "http://a.test/v1/"].map(|base| client(Api::Anthropic, base).url.path().to_owned()),
        ["/v1/messages"; 2]
    );
}

#[tokio::test]
async fn a_reply_that_is_empty_or_stops_for_an_unknown_reason_is_not_complete() {
    let whole = |api, said: &str, end: &str| match api {
        Api::OpenaiChat => json!({"choices": [{"message": {"content": said}, "finish_reason": end}]}),
        Api::Anthropic => json!({"type": "message", "content": [{"type": "text", "text": said}], "stop_reason": end}),
        Api::OpenaiResponses => {
            json!({"status": end, "output": [{"type": "message", "content": [{"type": "output_text", "text": said}]}]})
        }
    };
    for (api, usual) in [(Api::OpenaiChat, "stop"), (Api::Anthropic, "end_turn"), (Api::OpenaiResponses, "completed")] {
        let mut ends = Vec::new();
        for (said, end) in [("Done.", usual), ("\n", usual), ("I will now", "recitation")] {
            ends.push(hear(api, 200, whole(api, said, end).to_string()).await.result.unwrap().end);
        }
        assert_eq!(ends, [End::Complete, End::Unclear, End::Unclear], "{api:?}");
    }
}

#[tokio::test]
async fn an_overload_inside_a_stream_costs_nothing_until_the_reply_has_begun() {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let begun = json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}});
    for (before, charge) in [(String::new(), Charge::Nothing), (format!("data: {begun}\n\n"), Charge::Unknown)] {
        let attempt = hear(Api::Anthropic, 200, format!("{before}data: {error}\n\n")).await;
        assert_eq!((attempt.result.unwrap_err().kind, attempt.charge), (Kind::Overloaded, charge));
    }
}
