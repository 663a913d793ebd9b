//! What shares a shape, and what must not.

use muster_proto::review::Sign;

use super::{diff, failures::normalise, groups::briefs, shape};

fn patch(path: &str, body: &str) -> String {
    format!("diff --git a/{path} b/{path}\nindex 1..2 100644\n--- a/{path}\n+++ b/{path}\n@@ -1,9 +1,9 @@\n{body}\n")
}

fn edit(old: &str, new: &str) -> String {
    patch("a.py", &format!("-{old}\n+{new}"))
}

fn shapes(patch: impl AsRef<[u8]>) -> Vec<String> {
    briefs(patch.as_ref()).iter().map(|brief| brief.shape.clone()).collect()
}

fn titles(patch: &str) -> Vec<String> {
    shape::hunks(&diff::parse(patch.as_bytes())).iter().flat_map(shape::Hunk::title).collect()
}

#[track_caller]
fn assert_all_differ(patches: &[String]) {
    for (place, one) in patches.iter().enumerate() {
        assert!(!shapes(one).is_empty(), "nothing to read in\n{one}");
        patches[..place].iter().for_each(|other| assert_ne!(shapes(one), shapes(other), "\n{one}\n{other}"));
    }
}

#[test]
fn the_same_change_in_other_surroundings_has_the_same_shape() {
    let alike = [
        [edit("t = dt.utcnow()", "t = dt.now(UTC)"), edit("    if f(dt.utcnow()) > 1:", "    if f(dt.now(UTC)) > 1:")],
        [
            edit("r = http.get(url)", "r = http.get(url, timeout=3)"),
            edit("http.get(a + 'b')", "http.get(a + 'b', timeout=3)"),
        ],
        [edit("old(1)", "new(1)"), patch("src/b.py", "-\told(x, y)\r\n-\told()\r\n+\tnew(x, y)\r\n+\tnew()\r")],
        [patch("a.py", " a\n+b\n c"), patch("b.py", "     x\n+    b\n     y")],
    ];
    alike.iter().for_each(|[one, other]| assert_eq!(shapes(one), shapes(other), "\n{one}\n{other}"));
    assert_eq!(
        alike.map(|[one, _]| titles(&one).concat()),
        ["dt.utcnow() → dt.now(UTC)", "http.get(…) → http.get(…, timeout=3)", "old(…) → new(…)", "adds b"]
    );
}

#[test]
fn a_class_may_have_any_name_and_no_other_class_passes_for_it() {
    let calls = |class: &str, named: &str| {
        let hunk = edit(&format!("    super({named}, self).f()"), "    super().f()");
        hunk.replace(" @@\n", &format!(" @@ class {class}(Base):\n"))
    };
    let opens = |class: &str| edit(&format!("class {class}(object):"), &format!("class {class}:"));
    assert_eq!([shapes(calls("A", "A")), shapes(opens("A"))], [shapes(calls("B", "B")), shapes(opens("B"))]);
    assert_eq!(
        titles(&(calls("A", "A") + &opens("A"))),
        ["super(⟨its class⟩, self) → super()", "class …(object): → class …:"]
    );
    let in_the_next_class = calls("A", "A").replace("\n-  ", "\n class B:\n-  ");
    assert_all_differ(&[calls("A", "A"), calls("A", "B"), calls("A", "Base"), in_the_next_class]);
}

#[test]
fn operators_calls_and_values_are_never_normalised_away() {
    assert_all_differ(&[
        edit("old(a, 1)", "new(a, 1)"),
        edit("old(a, 1)", "newer(a, 1)"),
        edit("old(a, 1)", "new(a, 2)"),
        edit("old(a, 1)", "new(a, 3)"),
        edit("old(b, a, 1)", "new(b, a, 2)"),
        edit("old(a, 1)", "new(1, a)"),
        edit("old(a, 1)", "not new(a, 1)"),
        edit("old(a, 1)", "new(a, 1); evil()"),
        edit("old(a, 1)", "# new(a, 1)"),
        edit("os.old(a)", "os.new(a)"),
        edit("db.old(a)", "db.new(a)"),
        edit("def old(a):", "def new(a):"),
        edit("run('old(a)')", "run('new(a)')"),
        edit("if a < b:", "if a <= b:"),
        edit("if a < b:", "if a > b:"),
        edit("if c < d:", "if c > d:"),
        edit("f(debug=True)", "f(debug=False)"),
        edit("f(verify=True)", "f(verify=False)"),
        edit("g(verify=True)", "g(verify=False)"),
        edit("timeout = 3", "timeout = 30"),
        edit("retries = 3", "retries = 30"),
        patch("a.py", " cache.load(\n-    verify=True,\n+    verify=False,"),
        patch("a.py", " requests.get(\n-    verify=True,\n+    verify=False,"),
        patch("a.yaml", " telemetry:\n   url: x\n-  enabled: true\n+  enabled: false"),
        patch("a.yaml", " auth:\n   url: x\n-  enabled: true\n+  enabled: false"),
        patch("a.py", "-old(a)\n-keep()\n+new(a)"),
        patch("a.py", "+lock()\n+write()"),
        patch("a.py", "+write()\n+lock()"),
    ]);
}

#[test]
fn white_space_and_invisible_characters_count() {
    assert_all_differ(&[
        edit("    old()", "    new()"),
        edit("    old()", "new()"),
        edit("    old()", "\tnew()"),
        edit("    old()", "    new() "),
        edit("    old()", "    new()\r"),
        edit("    old()", "    n\u{435}w()"),
        edit("    old()", "    new\u{200b}()"),
        edit("    old()", "    new()\n\\ No newline at end of file"),
        patch("a.py", " if a:\n     b\n+    c\n d"),
        patch("a.py", " if a:\n     b\n+c\n d"),
        patch("a.py", " if a:\n     b\n+\tc\n d"),
        patch("a.py", "         b\n+c\n d"),
    ]);
    let with = |byte| [patch("a.py", "-a").as_bytes(), b"+", &[byte], b"\n"].concat();
    assert_ne!(shapes(with(0xe8)), shapes(with(0xe9)));
}

#[test]
fn files_modes_renames_links_and_binaries_are_hunks_of_their_own() {
    let head = |path: &str, rest: &str| format!("diff --git a/{path} b/{path}\n{rest}\n");
    let new = |path, mode| head(path, &format!("new file mode {mode}\n@@ -0,0 +1 @@\n+x"));
    let renamed = |to| format!("diff --git a/a b/{to}\nsimilarity index 100%\nrename from a\nrename to {to}\n");
    let binary = |data| head("a", &format!("index 1..2 100644\nGIT binary patch\nliteral 1\n{data}\n"));
    let patches = [
        new("a", "100644"),
        new("a", "100755"),
        new("a", "120000"),
        head("a", "deleted file mode 100644"),
        head("a", "old mode 100644\nnew mode 100755\n@@ -1 +1 @@\n-x\n+y"),
        head("a", "index 1..2 120000\n@@ -1 +1 @@\n-x\n+y"),
        renamed("b c"),
        "diff --git \"a/\\303\\251\\n\" \"b/\\303\\251\\n\"\nsomething new\n".into(),
        renamed("d"),
        new("b", "100644"),
        binary("Ic"),
        binary("Id"),
        patch("a", "-x\n+y"),
        patch("a.yml", "-x\n+y"),
        patch(".github/workflows/a.yml", "-x\n+y"),
    ];
    assert_all_differ(&patches);
    assert_eq!(
        titles(&patches[..8].concat()),
        [
            "a: new plain file",
            "a: new executable file",
            "a: new symbolic link",
            "a: deleted plain file",
            "a: mode changed to executable file",
            "x → y",
            "a: symbolic link",
            "b c: renamed from a",
            "é⟨U+000A⟩: something new",
        ]
    );
}

#[test]
fn an_excerpt_marks_what_differs_and_warns_of_lookalikes() {
    let files = diff::parse(patch("a.py", " --- a\n-  f(a)\n+\tf(\u{430})\n+x ").as_bytes());
    let excerpt = shape::hunks(&files)[0].excerpt(usize::MAX);
    let lines = excerpt.lines.iter().map(|line| {
        let runs = line.runs.iter().map(|run| if run.changed { format!("[{}]", run.text) } else { run.text.clone() });
        (line.sign, line.number, runs.collect::<String>())
    });
    let expected = [
        (Sign::Same, 1, "--- a"),
        (Sign::Removed, 2, "[··]f([a])"),
        (Sign::Added, 2, "[→\t]f([\u{430}])"),
        (Sign::Added, 3, "x[·]"),
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected.map(|(sign, number, text)| (sign, number, text.to_owned())));
    assert_eq!(excerpt.notes, ["adds characters outside ASCII"]);
}

/// Two edits of one shape remove and add the very same characters, whatever else their lines hold.
#[test]
fn edits_of_one_shape_differ_only_in_what_they_leave_alone() {
    let words = ["f(", "g(", "a", "b", ".", ")", ", ", " ", "+", "-", "1", "'", "[", "]", "\u{200b}"];
    let (mut random, mut seen, mut met) = (fastrand::Rng::with_seed(9), std::collections::HashMap::new(), 0);
    for _ in 0..20_000 {
        let old: Vec<&str> = (0..random.usize(1..7)).map(|_| words[random.usize(..words.len())]).collect();
        let mut new = old.clone();
        for _ in 0..random.usize(1..3) {
            let start = random.usize(..=new.len());
            let end = random.usize(start..=new.len().min(start + 1));
            new.splice(start..end, random.bool().then(|| words[random.usize(..words.len())]));
        }
        let (old, new) = (old.concat(), new.concat());
        let mut balance = std::collections::BTreeMap::new();
        for (c, sign) in old.chars().map(|c| (c, -1)).chain(new.chars().map(|c| (c, 1))) {
            *balance.entry(c).or_insert(0) += sign;
        }
        balance.retain(|_, count| *count != 0);
        let (first, expected) = seen.entry(shapes(edit(&old, &new))).or_insert((old.clone(), balance.clone()));
        assert_eq!(balance, *expected, "{old:?} to {new:?}, against {first:?}");
        met += usize::from(*first != old);
    }
    assert!(met > 100, "only {met} edits shared a shape with another");
}

#[test]
fn any_bytes_can_be_read_and_every_changed_line_is_in_one_hunk() {
    let parts = [
        "diff --git a/a b/a\n",
        "diff --git \n",
        "@@ -1 +1 @@\n",
        "@@ \n",
        "-a(\n",
        "+é)\r\n",
        " \t\n",
        "\\\n",
        "\n",
        "+\n",
    ];
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..3000 {
        let patch: String = (0..random.usize(..14)).map(|_| parts[random.usize(..parts.len())]).collect();
        let files = diff::parse(patch.as_bytes());
        let shown = shape::hunks(&files).into_iter().flat_map(|hunk| hunk.excerpt(usize::MAX).lines);
        let changed = files.iter().flat_map(|file| &file.lines).filter(|line| line.is_changed());
        assert_eq!(shown.filter(|line| line.sign != Sign::Same).count(), changed.count(), "{patch}");
    }
}

#[test]
fn an_error_loses_its_paths_numbers_and_colours_and_keeps_its_names() {
    let details = [
        "`verify` exited 1: pytest\ntests/a.py:12: in <module>\n\x1b[31mE   ImportError: no module 'six'\x1b[0m\n1 failed in 0.3s",
        "`verify` exited 2: make\nmain.c:3:9: error: expected 2 arguments at 0x7ffe",
        "`verify` exited 1: grep -q new a\n",
        "fatal: repository 'https://git.example.com/acme/api.git' not found",
        "error: pay-api needs pay",
    ];
    assert_eq!(
        details.map(|detail| normalise(detail, &"../pay-api.git".to_owned().into())),
        [
            "E ImportError: no module 'six'",
            "…: error: expected … arguments at …",
            "`verify` exited …: grep -q new a",
            "fatal: repository '…' not found",
            "error: … needs pay",
        ]
    );
}
