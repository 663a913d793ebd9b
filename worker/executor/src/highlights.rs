//! What must survive when the middle of an output is left out: failing tests, first errors, and a count of warnings.

use std::{collections::BTreeMap, fmt::Write, sync::LazyLock};

use bstr::ByteSlice;
use regex::Regex;

const FAILURES: &[&str] = &[
    // pytest and unittest
    r"^(FAILED|ERROR|FAIL)\b|^E   |^_{3,} .+ _{3,}$",
    // cargo
    r"^error(\[E\d+\])?:|^test .+ FAILED$| panicked at ",
    // go
    r"^\s*--- FAIL|^\s*\S+\.go:\d+:|^panic:",
    // jest
    r"^\s*● |^\s*(Expected|Received)\b",
    // Maven
    r"^\[ERROR\]",
];
static FAILURE: LazyLock<Regex> = LazyLock::new(|| Regex::new(&FAILURES.join("|")).expect("a valid pattern"));
static WARNING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\w*Warning:|\bwarning:|\[WARNING\]|\bWARN\b).*").expect("a valid pattern"));

pub fn highlights(middle: &[u8], room: usize) -> String {
    let (mut text, mut more, mut follows) = (String::new(), 0, false);
    let mut warnings: BTreeMap<String, usize> = BTreeMap::new();
    for line in middle.lines().map(|line| line[..line.len().min(200)].to_str_lossy()) {
        // Rust says where, or why, on the line after.
        if FAILURE.is_match(&line) || follows {
            follows = line.starts_with("error") || line.contains(" panicked at ");
            match text.len() + line.len() < room {
                true => text.extend([&line, "\n"]),
                false => more += 1,
            }
        } else if let Some(warning) = WARNING.find(&line) {
            *warnings.entry(warning.as_str().replace(|c: char| c.is_ascii_digit(), "")).or_default() += 1;
        }
    }
    if more > 0 {
        let _ = writeln!(text, "[and {more} more such lines]");
    }
    let mut warnings: Vec<_> = warnings.into_iter().collect();
    warnings.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (warning, count) in warnings.iter().take(3) {
        let _ = writeln!(text, "[{count} times] {warning}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runners_failures_survive_and_warnings_are_counted() {
        let failures = [
            "FAILED tests/test_a.py::test_sum - assert 1 == 2\nE   assert 1 == 2\n",
            "error[E0308]: mismatched types\n --> src/lib.rs:3:5\ntest sum ... FAILED\n",
            "--- FAIL: TestSum (0.00s)\n    sum_test.go:9: got 1\n",
            "  ● sum › adds\n    Expected: 2\n",
            "[ERROR] SumTest.adds:9 expected: <2> but was: <1>\n",
        ];
        for failure in failures {
            let noise = "ok\na.py:1: DeprecationWarning: old\n".repeat(50);
            assert_eq!(
                highlights(format!("{noise}{failure}{noise}").as_bytes(), 1000),
                format!("{failure}[100 times] DeprecationWarning: old\n")
            );
        }
    }
}
