//! `muster review`, and what an approval is bound to.

use muster_testkit::{Fleet, Model, Project, assert_has, wait_until};
use serde_json::{Value, json};

use super::{TOKEN, agents, approved, at_a_terminal, careless, each, review, text, tickets};

#[test]
fn one_odd_hunk_among_five_hundred_comes_first_and_holds_back_its_patch() {
    let project = Project::default();
    for name in ["p", "q", "r", "s", "t"] {
        let tests =
            format!("printf 'def test_%s(self):\\n    self.assertEquals({name}_%s, 1)\\n\\n\\n\\n\\n\\n\\n\\n' $n $n");
        let odd = if name == "r" { "echo '    self.assertEquals(odd, 1)' >> a.py" } else { "" };
        project.repo(name, &format!("for n in $(seq 100); do {tests}; done > a.py; {odd}"));
    }
    project
        .campaign(json!({"script": "sed -i 's/assertEquals/assertEqual/; s/odd, 1/odd, 2/' a.py", "verify": "true"}));
    project.run().exits(0);

    let shown = each(&review(&project)["groups"], |group| json!([group["title"], group["hunks"], group["patches"]]));
    let expected = json!([
        [["self.assertEquals(…, 1) → self.assertEqual(…, 2)"], 1, 1],
        [["self.assertEquals(…) → self.assertEqual(…)"], 500, 5],
    ]);
    assert_eq!(shown, expected);
    let [odd, usual] = &tickets(&project)[..] else { panic!() };
    let list = project.muster("review c").exits(0).stdout;
    assert_has(&list, "c: 501 hunks in 2 groups, 2 to read. Patches: 0 of 5 approved, 0 rejected.");
    assert_has(&list, &format!("1 hunk in 1 task: 1 waiting. Ticket {odd}\n  repos/r: a.py\n"));
    assert_has(&list, "901 -     self.assertEquals(odd, 1)\n     901 +     self.assertEqual(odd, 2)\n");
    assert_has(&list, "The rest of the line varies (500 forms). The rarest:\n       1 × self.assertEqual(p_1, 1)\n");
    assert_eq!(project.muster(&format!("review c --show {usual}")).exits(0).stdout.matches(": a.py\n").count(), 500);

    project.muster(&format!("review c --reject {usual} --only t")).exits(0);
    assert_eq!(project.muster(&format!("review c --approve {usual} --json")).exits(0).json(), json!({"tasks": 4}));
    assert_eq!(approved(&project), ["p", "q", "s"]);
    project.muster(&format!("review c --reopen {usual} --only t --only p")).exits(0);
    project.muster(&format!("review c --approve {odd} {usual} --only r --only t")).exits(0);
    assert_eq!(approved(&project), ["q", "r", "s", "t"]);

    for (arguments, problem) in [
        ("--approve nonsense".to_owned(), "is not a group's ticket"),
        (format!("--approve {odd} --only p"), "none of them has a hunk in these groups"),
        (format!("--approve {odd} --only nobody"), "there is no task \"nobody\""),
        (format!("--reject {odd} --note Why"), "no agent to go back to"),
        ("--show 000000000000".into(), "there is no group"),
    ] {
        assert_has(&project.muster(&format!("review c {arguments}")).exits(2).stderr, problem);
    }
    assert_eq!(approved(&project), ["q", "r", "s", "t"]);
}

#[test]
fn a_verdict_covers_only_the_patches_that_were_shown_and_outlives_the_coordinator() {
    let mut fleet = Fleet::start(Project::with_repos(["late", "x", "y"]));
    fleet.add_worker(2);
    fleet.project.campaign(json!({"script": "echo new > a"}));
    fleet.project.muster("run campaign.yaml --repo repos/x --repo repos/y").exits(0);
    let early = tickets(&fleet.project);
    fleet.project.run().exits(0);
    let ruling = json!({"verdict": "approve", "tickets": early});
    assert_eq!(fleet.api("POST", "/v1/campaigns/c/review", Some(&ruling)), json!({"tasks": 2}));
    fleet.coordinator.signal(muster_testkit::process::Signal::TERM);
    wait_until("it has stopped", || !fleet.coordinator.is_running());
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    let project = &fleet.project;
    assert_eq!(approved(project), ["x", "y"]);

    // The patch of `x` keeps the approved hunk and gains another. That of `y` is made again, to the byte.
    let before = json!({"verdict": "approve", "tickets": tickets(project)});
    let more = "diff --git a/b b/b\nnew file mode 100755\n--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+b\n";
    project.write("more.patch", project.patch("x") + more);
    project.muster("retry c x --patch more.patch").exits(0);
    project.muster("retry c y").exits(0);
    let (status, body) = fleet.http("POST", "/v1/campaigns/c/review", TOKEN, Some(&before));
    let refusal = json!({"error": "a patch in this group has changed since it was shown: read the group again"});
    assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()), (409, refusal));
    assert_eq!(approved(project), ["y"]);
    let shown =
        each(&review(project)["groups"], |group| json!([group["title"][0], group["waiting"], group["verified"]]));
    assert_eq!(shown, json!([["b: new executable file", 1, false], ["old → new", 2, false]]));

    project.muster("delete c").exits(0);
    project.run().exits(0);
    assert_eq!(approved(project), [""; 0]);
}

#[test]
fn at_a_terminal_a_note_sends_the_task_back_to_the_agent() {
    let model = Model::start(careless);
    let project = agents(&["odd", "x"], &model);
    assert_has(&at_a_terminal(&project, "run campaign.yaml", ""), "/campaigns/c#token=");
    let screen = at_a_terminal(&project, "review c", "what\ns\ne\na\n");
    assert_has(&screen, "\x1b[1mextra: new plain file\x1b[0m");
    assert_has(&screen, "That is none of the answers.");
    assert_has(&screen, "1 to read. Patches: 1 of 2 approved, 0 rejected.");
    assert_eq!((approved(&project), model.count()), (vec!["x".to_owned()], 4));

    at_a_terminal(&project, "review c", "r No extra file.\n");
    assert_has(&model.calls()[4].news.concat(), "No extra file.\n\nIn: extra");
    assert_eq!((project.patch("odd"), model.count()), (project.patch("x"), 6));
    assert_eq!(approved(&project), ["x"]);
    assert_has(&project.muster("status c").stdout, "admin sent back 1 group in repos/odd");

    project.muster(&format!("review c --reject {} --only x --note Again.", tickets(&project)[0])).exits(0);
    assert_has(&model.calls()[6].news.concat(), "Again.\n\nIn: a");
    assert_eq!(approved(&project), [""; 0]);
}

#[test]
fn failures_are_grouped_and_no_escape_sequence_reaches_the_terminal() {
    let project = Project::default();
    let scripts = [
        ("a", "echo '/srv/a/x.py:3: ImportError: no six'; exit 1"),
        ("b", "echo '/opt/y.py:71: ImportError: no six'; exit 1"),
        ("c", r"printf 'KeyError: \033]0;title\007\n'; exit 1"),
        ("d", r#"printf '\033]0;title\007\342\200\256\n' > "$(printf 'f\033[2J')""#),
    ];
    for (name, script) in scripts {
        project.write(&format!("repos/{name}/script"), script);
        project.repo(name, "");
    }
    project.campaign(json!({"script": "sh script"}));
    let run = project.run().exits(1);
    let failures = each(&review(&project)["failures"], |it| {
        json!([it["reason"], it["error"], it["tasks"].as_array().unwrap().len()])
    });
    let expected = json!([["script_failed", "… ImportError: no six", 2], ["script_failed", "KeyError:", 1]]);
    assert_eq!(failures, expected);

    let list = at_a_terminal(&project, "review c --list", "");
    assert_has(&list, "repos/d: f⟨U+001B⟩[2J [new plain file]");
    assert_has(&list, "⟨U+001B⟩]0;title⟨U+0007⟩⟨U+202E⟩");
    let task = text(&project.task("c")["task_id"]);
    let others = ["diff c".to_owned(), format!("show c {task}"), "review c --json".into()];
    for screen in others.map(|it| at_a_terminal(&project, &it, "")).into_iter().chain([list, run.stdout, run.stderr]) {
        assert!(!["\x1b]", "\x1b[2J", "\x07", "\u{202e}"].iter().any(|it| screen.contains(it)), "{screen:?}");
    }
}

#[test]
fn a_reused_patch_can_be_approved() {
    let project = Project::with_repos(["x"]);
    for name in ["first", "c"] {
        project.campaign(json!({"name": name, "script": "echo new > a", "verify": "true"}));
        project.run().exits(0);
    }
    assert!(project.task("x")["reused_from"].is_string());
    project.muster(&format!("review c --approve {}", tickets(&project).join(" "))).exits(0);
    assert_eq!(approved(&project), ["x"]);
}

#[test]
fn a_long_hunk_is_shortened_in_the_list_and_approved_only_where_it_is_whole() {
    let mut fleet = Fleet::start(Project::with_repos(["x"]));
    fleet.add_worker(1);
    let project = &fleet.project;
    project.campaign(json!({"script": "seq 400 >> a; echo last-line >> a"}));
    project.run().exits(0);
    let pages = ["".to_owned(), format!("/{}", text(&review(project)["groups"][0]["id"]))];
    let pages = pages.map(|rest| fleet.http("GET", &format!("/campaigns/c/review{rest}"), TOKEN, None).1);
    assert_eq!(
        pages.map(|page| [page.contains("last-line"), page.contains("actions/approve")]),
        [[false; 2], [true; 2]]
    );
    assert_has(&at_a_terminal(project, "review c", "a\nq\n"), "101 more lines not shown");
    assert_eq!(approved(project), [""; 0]);
    assert_has(&at_a_terminal(project, "review c", "e\na\n"), "last-line");
    assert_eq!(approved(project), ["x"]);
}

#[test]
fn a_note_that_is_sent_again_gets_its_first_answer() {
    let model = Model::start(careless);
    let mut fleet = Fleet::start(agents(&["x"], &model));
    fleet.add_worker(1);
    let project = &fleet.project;
    project.run().exits(0);
    project.write("body", json!({"verdict": "reject", "tickets": tickets(project), "note": "Again."}).to_string());
    let headers = format!("--oauth2-bearer {TOKEN} -H 'Content-Type: application/json' -H 'Idempotency-Key: k'");
    let url = format!("http://127.0.0.1:{}/v1/campaigns/c/review", fleet.port);
    let send = || project.sh(&format!("curl -s --noproxy '*' {headers} -d @body {url}"));
    assert_eq!([send(), send()], [r#"{"tasks":1}"#; 2]);
    assert_eq!(project.live_tasks()[0]["earlier_runs"].as_array().unwrap().len(), 1);
}
