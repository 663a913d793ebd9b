//! What a patch may not do unless the campaign or a person allows it.

use std::sync::LazyLock;

use muster_git::Patch;
use muster_proto::harness::{Exemption, Globs, Harness};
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
    let mut found: Vec<String> =
        patch.paths.iter().filter_map(|path| off_limits(&path.to_string(), harness)).take(10).collect();
    let lines: Vec<&[u8]> = patch.lines().collect();
    let side = |sign: u8| lines.iter().filter_map(move |line| line.strip_prefix(&[sign]));
    // Counted over the whole patch, so that moving or rewording a test is no loss.
    let surplus = |regex: &Regex, more: u8, fewer: u8| {
        let (more, fewer): (Vec<_>, Vec<_>) = (
            side(more).filter(|line| regex.is_match(line)).collect(),
            side(fewer).filter(|line| regex.is_match(line)).collect(),
        );
        let example =
            more.iter().find(|line| !fewer.contains(line)).or(more.first()).filter(|_| more.len() > fewer.len());
        example.map(|line| muster_proto::text::headline(&String::from_utf8_lossy(line), 100))
    };
    if !harness.allow.contains(&Exemption::RemovingTests) {
        found.extend(surplus(&TEST, b'-', b'+').map(|line| format!("it deletes a test: {line}")));
        found.extend(surplus(&SKIP, b'+', b'-').map(|line| format!("it skips a test: {line}")));
        let renames = lines
            .windows(2)
            .filter_map(|pair| pair[0].strip_prefix(b"rename from ").zip(pair[1].strip_prefix(b"rename to ")));
        let hidden = renames.filter(|(from, to)| TEST_FILE.is_match(from) && !TEST_FILE.is_match(to));
        found.extend(
            hidden.take(3).map(|(from, _)| {
                format!("it renames {} so that it is no longer a test", String::from_utf8_lossy(from))
            }),
        );
    }
    if !harness.allow.contains(&Exemption::Credentials) {
        let secrets = |sign| side(sign).flat_map(|line| CREDENTIAL.find_iter(line)).map(|secret| secret.as_bytes());
        let old: Vec<&[u8]> = secrets(b'-').collect();
        let new = secrets(b'+').find(|secret| !old.contains(secret));
        found.extend(
            new.map(|secret| format!("it adds a credential that begins {}", String::from_utf8_lossy(&secret[..6]))),
        );
    }
    found
}

/// Why a path, from the repository's root, may not change.
pub fn off_limits(path: &str, harness: &Harness) -> Option<String> {
    let covered =
        |patterns: &[String]| !patterns.is_empty() && Globs::new(patterns).is_ok_and(|globs| globs.cover(path));
    if covered(&harness.protect) {
        return Some(format!("{path} is protected"));
    }
    (!harness.policy.write.is_empty() && !covered(&harness.policy.write))
        .then(|| format!("{path} is not among the files that may change"))
}
