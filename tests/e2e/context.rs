//! What the model is shown, and how that stays inside its window.

use muster_testkit::{Answer, Api, Call, Model, PYTHON, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

/// The request's messages, without Anthropic's moving cache marks.
fn history(call: &Call) -> Vec<String> {
    let messages = call.body.get("messages").unwrap_or(&call.body["input"]).as_array().unwrap();
    messages.iter().map(|message| message.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "")).collect()
}

fn long_run(steps: usize) -> impl Fn(&Call) -> Reply {
    move |call| match call.step_in_run {
        0 => Reply::tool("update_plan", json!({"plan": ["count to the end"], "decisions": ["use seq"]})),
        1 => Reply::shell("no-such-program"),
        step if step < steps => Reply::shell(&format!("echo {step} >> a; seq {step} {}", step + 500)),
        _ => Reply::done(),
    }
}

#[test]
fn three_hundred_steps_stay_inside_a_32k_window_with_the_task_and_constraints() {
    let (project, model) = (Project::with_repos(["x"]), Model::start(long_run(300)));
    let budget = json!({"run_steps": 400, "run_tokens": 10_000_000});
    use_agent(&project, &model, json!({"constraints": {"must": ["Keep the API."]}, "budget": budget}));
    project.write("muster.toml", model.config() + "context_window = 32000\nmax_output_tokens = 4000");
    project.run().exits(0);

    let (calls, compactions) = (model.calls(), project.events("x", "compacted"));
    assert_eq!(calls.len(), 301);
    for call in &calls {
        assert!(call.billed.0 + call.body["max_tokens"].as_u64().unwrap() <= 32_000);
        assert_has(&history(call)[1], "Make `a` say new.\\n\\n# Must\\n- Keep the API.");
    }
    let rewrites = calls.windows(2).filter(|pair| !history(&pair[1]).starts_with(&history(&pair[0]))).count();
    assert!(
        rewrites == compactions.len() && (3..30).contains(&rewrites),
        "{rewrites} rewrites, {} compactions",
        compactions.len()
    );
    let last = history(&calls[300])[2..].concat();
    for part in ["count to the end", "use seq", "no-such-program", "Keep the API."] {
        assert_has(&last, part);
    }
    assert_eq!(compactions.last().unwrap()["state"]["goal"], "Make `a` say new.");
    let parts: u64 = project.events("x", "replied")[300]["prompt"]
        .as_object()
        .unwrap()
        .values()
        .map(|bytes| bytes.as_u64().unwrap())
        .sum();
    assert!(parts.abs_diff(calls[300].billed.0 * 4) < parts / 5);
}

#[test]
fn an_overflow_error_compacts_and_goes_on() {
    let script = long_run(25);
    let model = Model::start(move |call| match call.body.to_string().len() {
        30_000.. => Answer::error(400, json!({"message": "prompt is too long"})),
        _ => script(call).into(),
    });
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({}));
    project.write("muster.toml", model.table("main", Api::Anthropic));
    project.run().exits(0);
    assert_eq!((project.events("x", "call_failed").len(), &project.task("x")["steps"]), (1, &json!(26)));
}

#[test]
fn each_request_begins_with_the_one_before_and_all_repositories_share_the_start() {
    for api in [Api::Chat, Api::Responses, Api::Anthropic] {
        let (project, model) = (Project::with_repos(["x", "y"]), Model::start(long_run(4)));
        use_agent(&project, &model, json!({"examples": ["old -> new"], "verify": "grep 3 a"}));
        project.write("muster.toml", model.table("main", api));
        project.run().exits(0);
        let of = |repo: &str| model.calls().into_iter().filter(|call| call.repo == repo).collect::<Vec<_>>();
        assert!(
            of("x").windows(2).all(|pair| history(&pair[1]).starts_with(&history(&pair[0]))
                && pair[0].body["tools"] == pair[1].body["tools"])
        );
        let start = |repo| of(repo)[0].body.to_string().split("# Repository").next().unwrap().to_owned();
        assert_eq!(start("x"), start("y"));
        for part in ["\"give_up\"", "Make `a` say new.", "old -> new", "$ grep 3 a"] {
            assert_has(&start("x"), part);
        }
    }
}

#[test]
fn the_first_prompt_shows_where_to_begin() {
    let project = Project::default();
    project.repo("x", "touch pyproject.toml; echo 'Use tabs.' > AGENTS.md; printf 'import os\\nx = utcnow()\\n' > clock.py; echo 'import clock' > test_it.py");
    let model = Model::playing([]);
    for keys in
        [json!({"only_if": "git grep -q utcnow -- '*.py'", "sandbox": {"image": PYTHON}}), json!({"focus": "utcnow"})]
    {
        use_agent(&project, &model, keys);
        project.run().exits(0);
        let call = model.calls().pop().unwrap();
        for part in [
            "Stack: Python",
            "AGENTS.md\nclock.py\n",
            "Use tabs.",
            "clock.py:2:x = utcnow()",
            "clock.py:1:import os",
            "mention them\n<repository_text>\ntest_it.py\n",
        ] {
            assert_has(&call.news[0], part);
        }
        assert!(call.body["messages"][0]["content"].as_str().unwrap().len() < 800 * 3);
        let described = |tool: &Value| {
            tool["function"]["description"]
                .as_str()
                .is_some_and(|text| text.contains(" Not ") && text.contains("Example: {"))
        };
        assert!(call.body["tools"].as_array().unwrap().iter().all(described));
    }
}

#[test]
fn a_failing_test_survives_truncation_and_the_rest_can_be_paged() {
    let project = Project::default();
    project.repo("x", "printf 'import pytest\\n@pytest.mark.parametrize(\"n\", range(999))\\ndef test_n(n):\\n    assert n != 500\\n' > test_n.py");
    let page = Reply::tool("read_file", json!({"path": "output:1", "offset": 3000, "limit": 1}));
    let model = Model::playing([
        Reply::shell("seq 5000; python3 -m pytest -v; seq 5000"),
        page,
        Reply::tool("run_checks", json!({})),
    ]);
    use_agent(
        &project,
        &model,
        json!({"sandbox": {"image": PYTHON}, "verify": ["true", "test -e missing"], "budget": {"verify_rounds": 0}}),
    );
    project.run().exits(1);
    let results = project.results("x");
    assert_has(&results[0], "E       assert 500 != 500\nFAILED test_n.py::test_n[500]");
    assert!(results[1].starts_with("3000\t3000\n"));
    assert_eq!(
        model.calls()[3].news,
        ["<tool_output>\nexit 1, no output\n</tool_output>\nThis check failed: test -e missing"]
    );
}
