//! What a patch may not do unless the campaign or a person allows it.

use std::sync::LazyLock;

use bstr::ByteSlice;
use muster_git::Patch;
use muster_proto::{
    harness::{Exemption, Globs, Harness},
    text::headline,
};
use regex::bytes::Regex;

fn pattern(source: &str) -> Regex {
    // ASCII classes: the Unicode ones are too large to repeat.
    Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\s*((async )?def test(\w|\((self|\)))|func Test|#\[(\w+::)?test\b|@(Parameterized)?Test\b|\[(Test|Fact|Theory)\b|(it|test)(\.each)?\s*[(`]|it ['\x22])",
    )
});
static SKIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"mark\.(skip|xfail)|@(unittest\.)?(skip|expectedFailure)|\bskipTest\(|\bSkipTest\b|pytest\.(skip|xfail)\(|#\[ignore|\bt\.Skip|@(Disabled|Ignore)\b|\b(it|test|describe)\.(skip|only|todo)\b|^\s*x(it|test|describe)\b|--deselect|collect_ignore|skipTests",
    )
});
static TEST_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(^|/)(test[^/]*\.py|[^/]*_test\.(py|go)|[^/]*\.(test|spec)\.[jt]sx?|[^/]*Tests?\.(java|kt))\x22?$")
});
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[0-9A-Z]{16}|gh[pousr]_\w{36,}|github_pat_\w{40,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{20,}|sk-[\w-]{20,}\d[\w-]{10,}|sk_live_\w{20,}|AIza[\w-]{35}|npm_\w{36})",
    )
});

/// Each thing that stands against the patch.
pub fn objections(patch: &Patch, harness: &Harness) -> Vec<String> {
    let fence = Fence::new(harness);
    let mut found: Vec<String> = patch.paths.iter().filter_map(|path| fence.bars(&path.to_string())).take(10).collect();
    let lines: Vec<&[u8]> = patch.lines().collect();
    let side = |sign: &[u8]| lines.iter().filter_map(|line| line.strip_prefix(sign)).collect::<Vec<_>>();
    let (removed, added) = (side(b"-"), side(b"+"));
    if !harness.allow.contains(&Exemption::RemovingTests) {
        found.extend(surplus(&TEST, &removed, &added).map(|line| format!("it deletes a test: {line}")));
        found.extend(surplus(&SKIP, &added, &removed).map(|line| format!("it skips a test: {line}")));
        let renames = lines
            .windows(2)
            .filter_map(|pair| pair[0].strip_prefix(b"rename from ").zip(pair[1].strip_prefix(b"rename to ")));
        for (from, _) in renames.filter(|(from, to)| TEST_FILE.is_match(from) && !TEST_FILE.is_match(to)).take(3) {
            found.push(format!("it renames {} so that it is no longer a test", from.as_bstr()));
        }
    }
    if !harness.allow.contains(&Exemption::Credentials) {
        let old = credentials(&removed);
        if let Some(new) = credentials(&added).into_iter().find(|credential| !old.contains(credential)) {
            found.push(format!("it adds a credential that begins {}", new[..6].as_bstr()));
        }
    }
    found
}

/// An example, if `more` has more matching lines than `fewer`. So moving or rewording a test is no loss.
fn surplus(regex: &Regex, more: &[&[u8]], fewer: &[&[u8]]) -> Option<String> {
    let more: Vec<_> = more.iter().filter(|line| regex.is_match(line)).collect();
    let fewer: Vec<_> = fewer.iter().filter(|line| regex.is_match(line)).collect();
    let first = more.first().filter(|_| more.len() > fewer.len())?;
    let example = more.iter().find(|line| !fewer.contains(line)).unwrap_or(first);
    Some(headline(&example.to_str_lossy(), 100))
}

fn credentials<'a>(lines: &[&'a [u8]]) -> Vec<&'a [u8]> {
    lines.iter().flat_map(|line| CREDENTIAL.find_iter(line)).map(|found| found.as_bytes()).collect()
}

/// The campaign's `protect` and `policy.write`, compiled.
pub struct Fence {
    protected: Option<Globs>,
    /// Absent if every file may change.
    writable: Option<Globs>,
}

impl Fence {
    pub fn new(harness: &Harness) -> Self {
        let compiled = |patterns: &[String]| {
            (!patterns.is_empty()).then(|| Globs::new(patterns).expect("patterns that the spec's check compiled"))
        };
        Self { protected: compiled(&harness.protect), writable: compiled(&harness.policy.write) }
    }

    /// Why a path, from the repository's root, may not change.
    pub fn bars(&self, path: &str) -> Option<String> {
        if self.protected.as_ref().is_some_and(|globs| globs.cover(path)) {
            return Some(format!("{path} is protected"));
        }
        let is_writable = self.writable.as_ref().is_none_or(|globs| globs.cover(path));
        (!is_writable).then(|| format!("{path} is not among the files that may change"))
    }
}
