//! Each case runs in the host's bash, dash and BusyBox, in a folder whose file `a` says `new`.

use std::process::{Command, Stdio};

use super::strict;

const BASH: &[&str] = &["bash"];
const SHELLS: &[&[&str]] = &[BASH, &["dash"], &["busybox", "sh"]];
/// Prints `old` first, and then far more than a pipe holds.
const LARGE: &str = "{ echo old; seq 200000; }";
/// Ignores SIGPIPE, and exits 1 when a write fails, as Python does.
const STUBBORN: &str = "sh -c 'trap \"\" PIPE; echo old; yes 2>/dev/null; exit 1'";

/// The exit code, and what was printed.
fn run(shell: &[&str], check: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "new\n").unwrap();
    let strict = strict(&check.replace("LARGE", LARGE).replace("STUBBORN", STUBBORN)).expect(check);
    let mut command = Command::new("timeout");
    command.arg("30").args(shell).args(["-c", &format!("exec 2>&1; {}", strict.script)]).envs(strict.env);
    let output = command.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn assert_exits(shells: &[&[&str]], code: i32, checks: &[&str]) {
    let runs = shells.iter().flat_map(|shell| checks.iter().map(move |check| (shell[0], check, run(shell, check))));
    let wrong: Vec<_> = runs.filter(|(.., (exit, _))| *exit != code).map(|run| format!("{run:?}")).collect();
    assert!(wrong.is_empty(), "these did not exit {code}:\n{}", wrong.join("\n"));
}

#[test]
fn a_line_that_fails_fails_the_check_with_its_code() {
    let checks = [
        "(exit 3)\ntrue",
        "(exit 3); true",
        "(exit 3) # why\n\n# more\nexit 0",
        "(exit 3) && true\ntrue",
        "true &&\n (exit 3)\ntrue",
        "(exit 3) && echo ok\ntrue",
        "false || (exit 3)\ntrue",
        "[ -f a ] && (exit 3)\ntrue",
        "for n in 3 0; do (exit $n); done",
        "echo 3 | while read n; do (exit $n); true; done\ntrue",
        "if true; then (exit 3); true; fi",
        "if false; then :; elif false; then :; else (exit 3); true; fi",
        "case x in y | z) ;; (x) (exit 3); true;; esac",
        "( (exit 3); true ); true",
        "{ (exit 3); true; } > log 2>&1",
        "{ (exit 3); true; } || exit 3",
        "f() { (exit 3); true; }\nf\ntrue",
        "f()\n{\n (exit 3) | cat\n}\nf && true",
        "x=$( (exit 3); echo)\ntrue",
        "sh <<'E'\nexit 3\nE\ntrue",
        "cat <<A <<-B\n'\nA\n\t\"\n\tB\n(exit 3)\ntrue",
        "(exit 3)\necho \"it gave $?\"",
        "(exit 3)\ntrap 'echo $?' EXIT",
        "(exit 3)\ntrue\ntest $? = 0",
        "set +e\nfalse\nset -e\n(exit 3) && true\ntrue",
        "(set +e; false; true)\n(exit 3)\ntrue",
        "trap 'rm a' EXIT\n(exit 3)\ntrue",
        "(exit 3) &\nwait $!\ntrue",
    ];
    assert_exits(SHELLS, 3, &checks);
    let checks = [
        "! grep -q new a\ntrue",
        "! grep -q old b",
        "! cat a | grep -E '('",
        "set -e\n! grep -q new a\ntrue",
        "grep -q old a && echo ok\ntrue",
        "test -f b && test -f a\ntrue",
        "test -f b && grep -q new b\ntrue",
        "test \"$(cat a)\" = old && echo ok\ntrue",
        "grep -q new a && exit 1\ntrue",
        "[ -f b ] && true",
        "( [ -f b ] && true )",
        "x=$(grep old a)",
        "trap 'exit $(($? > 0))' EXIT\nwhile read x; do :; done < b\ntrue",
        "f() { grep -q old a; grep -q new a; }\n! f",
        "g() { grep -q old a; grep -q new a; }\nf() { g; }\nif f; then exit 1; fi",
    ];
    assert_exits(SHELLS, 1, &checks);
}

#[test]
fn a_command_that_fails_in_a_pipe_fails_the_check() {
    let checks = [
        "(exit 3) | tail",
        "(exit 3) | true",
        "sh -c 'echo x; exit 3' 2>&1 | tee log",
        "echo x | (exit 3) | cat",
        "(exit 3) |\n cat |\n (cat; exit 0)",
        "{ LARGE; exit 3; } | head -1",
        "{ echo 1 passed; exit 3; } | grep -q passed",
        "{ (exit 3); echo; } | cat",
        "(exit 3) | tail && true",
        "(exit 3) | tail || exit $?",
        "(exit 3) | tail; rc=$?; exit $rc",
        "if ! (exit 1) | tail; then exit 3; fi",
        "set -eu; (exit 3) | cat",
        "set +e; (exit 3) | cat",
        "sh <<E | cat\nexit 3\nE",
        "x=$( (exit 3) | cat); true",
        "exec 9> log 8< a; { echo x >&9; cat <&8; exit 3; } | cat",
    ];
    assert_exits(SHELLS, 3, &checks);
    let checks = [
        "grep old a | tail -1",
        "grep -q old a | wc -l",
        "cat b | wc -l",
        "! cat b | grep -q old",
        "cat b | grep -q old; test $? = 1",
        "! { echo old; false; } | grep -q old",
        "{ echo old; false; } | grep -q old; test $? = 1",
        "{ echo old; false; } | grep -q old && exit 1\ntrue",
        "if { echo old; false; } | grep -q old; then exit 1; fi",
        "set -o | grep -q pipefail || exit 1; set -o pipefail; grep old a | wc -l",
    ];
    assert_exits(SHELLS, 1, &checks);
    assert_exits(SHELLS, 2, &["grep old b | wc -l"]);
}

#[test]
fn a_match_in_large_output_is_found_and_a_closed_pipe_is_no_failure() {
    let found = [
        "! LARGE | grep -q old",
        "! LARGE | grep -q old\ntrue",
        "! yes old | grep -q old",
        "! STUBBORN | grep -q old",
        "LARGE | grep -q old; test $? = 1",
    ];
    assert_exits(SHELLS, 1, &found);
    let checks = [
        "! LARGE | grep -q absent",
        "LARGE | grep -q absent; test $? = 1",
        "LARGE | grep -q old",
        "yes | head -1",
        "set -e; yes | cat | head -1; true",
        "STUBBORN | head -1",
        "cat /dev/zero | head -c 1",
        "while echo x; do sleep 0.1; done | head -1",
    ];
    assert_exits(SHELLS, 0, &checks);
}

#[test]
fn a_status_that_is_tested_is_no_failure() {
    let checks = [
        "grep -q old a; test $? = 1",
        "grep -q old a\n# why\n[ \"$?\" -eq 1 ]\ntrue",
        "false\nrc=$?\necho\ntest $rc = 1",
        "false\nif [ $? -ne 1 ]; then exit 1; fi",
        "false\ncase $? in 1) ;; *) exit 1; esac",
        "false; echo $? > code; grep -q 1 code",
        "false; echo $? | grep -q 1",
        "false; test $(($? + 1)) = 2",
        "false | tail; test $? = 1",
        "x=$(grep old a); test $? = 1",
        "for f in a a; do grep -q old $f; test $? = 1; done",
        "if false; then exit 1; fi\nwhile false; do :; done\ntrue",
        "until cat b | grep -q x; do echo x > b; done",
        "false || true\nfalse | cat || true\nfalse | grep x || :",
        "{ false; false; } || true",
        "{ false || true; } | cat",
        "false && exit 1 || true",
        "grep -q old a && exit 1\ntrue",
        "set -e; grep -q old a && { echo found; exit 1; }\ntrue",
        "die() { echo $1; exit 1; }\ngrep -q old a && die found\ntrue",
        "bad=0; grep -q old a && bad=1; test $bad = 0",
        "for f in a a; do grep -q old $f && exit 1; done",
        "[ -f b ] && cd b && false\ncommand -v absent && absent\ntrue",
        "has() { grep -q $1 a; }\nhas new\n! has old\nhas old || true",
        "! grep -q old a\n! grep -qs old b\n! grep old b 2>/dev/null\ngrep old b; test $? = 2",
        "set +e\nfalse\ntrue",
        "false &\ntrue",
        "exit 0\nfalse",
    ];
    assert_exits(SHELLS, 0, &checks);
}

#[test]
fn a_search_whose_output_is_used_may_find_nothing_and_any_other_command_must_succeed() {
    let checks = [
        "test -z \"$(grep old a)\"",
        "grep old a | wc -l",
        "test $(grep old a | wc -l) = 0",
        "test -z \"$(cat a | grep old | head -1)\"",
        "n=$(grep -c old a)\ntest $n = 0",
        "! grep old a | grep -v allowed",
        "cat a | grep -v new | tail",
        "echo a | xargs grep old | wc -l",
        "for f in a a; do grep old $f; done | wc -l",
        "(cd . && grep old a) | sort",
        "test -z \"$(command -v absent)\"",
        "test -z \"$(ls b 2>/dev/null)\"",
        "test -z \"$(grep -q old a && echo found)\"",
        "if [ -n \"$(cat b)\" ]; then exit 1; fi",
    ];
    assert_exits(SHELLS, 0, &checks);
    let checks = [
        "test -z \"$(absent -l .)\"",
        "test -z \"$(grep old b)\"",
        "test \"$(cat b | wc -l)\" = 0",
        "[ -z \"$(false | grep old)\" ] || exit 1",
        "for f in $(false); do :; done",
        "(export x=\"$(false)\") | cat",
    ];
    assert_exits(SHELLS, 1, &checks);
}

#[test]
fn a_check_that_passes_does_and_prints_what_it_would_have() {
    let check = r#"mkdir d; cd d
x='a;b | c' y="$(echo ")" | tr ')' \()" # it's a comment
cat <<E | tr a-z A-Z
$x && `echo y | cat`
E
set -- 1 2; for n do echo $n$# ${y:-"}"} $((n << 1)) \
  é; done | sort -r
echo $(case $x in a*) basename $PWD;; esac) $(cat <<E
)
E
)
env | grep -c _MUSTER || true"#;
    for shell in SHELLS {
        assert_eq!(run(shell, check), (0, "A;B | C && Y\n22 ( 4 é\n12 ( 2 é\nd )\n0\n".into()), "{shell:?}");
    }
}

#[test]
fn the_syntax_of_bash_is_read_too() {
    let checks = [
        "false | true; test ${PIPESTATUS[0]} = 1",
        "false | true\ncodes=(\"${PIPESTATUS[@]}\")\n[[ ${codes[0]} == 1 && ( a < b || x =~ ^(a|b)$ ) ]]",
        "n=0; ((n++)); for ((i = 0; i < 2; i++)); do ((n += 1)); done; ((n == 3))",
        "function f { true; }\nfunction g() { f; }\ntime g |& cat &> log\ntime { g; }",
        "diff <(cat a) a; test $(< a) = new; grep -q $'\\'' <<< \"'\"; echo $LINENO | grep -q 1",
        "set -euo pipefail; yes | head -1; ! LARGE | grep -q absent",
    ];
    assert_exits(&[BASH], 0, &checks);
    let checks = [
        "[[ a == b ]]\ntrue",
        "false | cat || exit ${PIPESTATUS[0]}",
        "((1 > 2))\ntrue",
        "false |& cat",
        "set -o pipefail; ! yes old | grep -q old",
    ];
    assert_exits(&[BASH], 1, &checks);
}

#[test]
fn the_output_names_what_failed() {
    for shell in SHELLS {
        let expected = "one\n[Line 2 exited 1: grep -q 'old' a]\n";
        assert_eq!(run(shell, "echo one\ngrep -q 'old' a\necho two"), (1, expected.into()));
        assert_eq!(run(shell, "echo x |\n sh -c 'exit 3' | tail"), (3, "[Line 2 exited 3: sh -c 'exit 3']\n".into()));
        assert_eq!(run(shell, "false"), (1, String::new()));
    }
}

#[test]
fn one_plain_command_is_left_as_it_is_and_bad_syntax_is_refused() {
    assert_eq!(strict("python -m pytest -q 'a|b'\n").unwrap().script, "python -m pytest -q 'a|b'\n");
    let expected = "Line 2 of this check is not shell syntax that Muster knows. Correct it, or put it in a script under \
                    `files` and run that.";
    for check in ["true\nif true; then", "true\necho 'x", "true\n)", "true\na | | b"] {
        assert_eq!(strict(check).err().as_deref(), Some(expected), "{check}");
    }
}

#[test]
fn any_text_is_rewritten_or_refused_and_keeps_its_lines() {
    let pieces = "a,é, ,\n,;,&,|,&&,||,(,),{ ,; },<,<<,$,$(,$?,`,',\",\\,#,=,! ,if ,then ,fi,case ,in ,esac,f(),exit,\
                  [[ , ]],for ,do ,done,function ,time ,grep ";
    let (pieces, mut rng): (Vec<_>, _) = (pieces.split(',').collect(), fastrand::Rng::with_seed(1));
    let noise = (0..20_000).map(|_| (0..rng.usize(1..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect());
    for check in noise.chain(["(", "$(", "\"${", "<(", "f() ", "x=("].map(|opening| opening.repeat(1000))) {
        let check: String = check;
        if let Ok(strict) = strict(&check) {
            assert_eq!(strict.script.matches('\n').count(), check.matches('\n').count(), "{check}");
        }
    }
}
