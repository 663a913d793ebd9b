//! Finds the line of a failure's detail that says what went wrong.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::headline;

/// Tools say what went wrong at the end of their output.
const LINES_SEARCHED: usize = 60;

static NAMES_AN_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i-u)(error|exception|fatal|panic)[\w\[\]]*:|not found|no such|denied|(?-i:\bFAIL(ED)?[: \t]+\w)";
    Regex::new(pattern).expect("a valid pattern")
});
/// Stored details may hold them.
static COLOURS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a valid pattern"));

/// The line that names the error, or else the first, which says what command failed.
pub fn telling_line(detail: &str) -> String {
    plain(error_line(detail).or(detail.trim().lines().next()).unwrap_or_default())
}

/// One line of at most about `limit` characters: what failed, and the error that it gave or else its last words.
pub fn summary(detail: &str, limit: usize) -> String {
    let mut lines = detail.trim().lines();
    let first = plain(lines.next().unwrap_or_default());
    match error_line(detail).or(lines.next_back()) {
        Some(line) => {
            let first = headline(&first, limit / 3);
            format!("{first} → {}", headline(&plain(line), limit.saturating_sub(first.chars().count() + 4)))
        }
        None => headline(&first, limit),
    }
}

fn error_line(detail: &str) -> Option<&str> {
    let output = detail.trim().split_once('\n')?.1;
    output.lines().rev().take(LINES_SEARCHED).find(|line| NAMES_AN_ERROR.is_match(line))
}

fn plain(line: &str) -> String {
    COLOURS.replace_all(line, "").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_quotes_the_error_beside_the_command() {
        let cases = [
            ("E   ImportError: no yaml\n1 error in 0.1s\n", " → E ImportError: no yaml"),
            ("FAILED test_a.py::test_sum - assert 1 == 2\n1 failed\n", " → FAILED test_a.py::test_sum - assert 1 == 2"),
            ("starting\nthe database is away\n\n", " → the database is away"),
            ("", ""),
        ];
        for (output, quoted) in cases {
            let first = "`baseline` exited 1: pytest";
            assert_eq!(summary(&format!("{first}\n{output}"), 200), format!("{first}{quoted}"));
        }
    }
}
