//! Keeps text from a row, a repository or a model from acting on a forge.

use std::sync::LazyLock;

use muster_proto::{
    ids::digest,
    text::{printable, shorten},
};
use regex::{Captures, Regex};

/// It has no width, and no forge reads a mention or a reference across it.
const JOINER: char = '\u{2060}';

/// The place in each is between its two groups.
static ACTIVE: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        r"(@)(\w)",
        r"([#!]|\bGH-|\bGL-)(\d)",
        // GitLab's quick actions.
        r"(?m)(^\s*/)(\w)",
        // Closing by an address or a tracker's key.
        r"(?i)\b(clo|fi|res|imp|reo)((?:s|x|olv|lement|pen)\w*:?\s+(?:issues?\s+)?(?:https?:|\[|\w+-\d))",
        r"(?i)(\[)((?:skip|ci|no|actions)[ _-](?:ci|skip|actions)\])",
        r"(<)(!--)",
    ]
    .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
});

/// Looks the same, and mentions, closes and commands nothing. A code block would not do: titles and commit messages
/// have none, and GitLab closes issues from inside one.
pub fn inert(text: &str) -> String {
    let apart = |found: &Captures| format!("{}{JOINER}{}", &found[1], &found[2]);
    ACTIVE.iter().fold(printable(text), |text, pattern| pattern.replace_all(&text, apart).into_owned())
}

/// The same, and no markup either.
pub fn literal(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".into(),
        '&' => "&amp;".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '|' | '#' | '>' => format!("\\{c}"),
        other => other.to_string(),
    };
    inert(text).chars().map(escaped).collect()
}

/// Shortens safe text. What follows the gap begins a line, where a slash would be a command.
pub fn cut(text: &str, limit: usize) -> String {
    shorten(text, limit).replace("left out ...]\n", &format!("left out ...]\n{JOINER}"))
}

/// A code block that the text cannot end.
pub fn fenced(text: &str, limit: usize) -> String {
    let text = cut(&inert(text.trim()).replace("```", &format!("`{JOINER}`{JOINER}`{JOINER}")), limit);
    format!("```\n{text}\n```")
}

/// A repository's request template keeps its Markdown. It loses its comments, which are advice for authors.
pub fn without_html(markdown: &str) -> String {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)<!--.*?-->").expect("a valid pattern"));
    let text = inert(&COMMENT.replace_all(markdown, "")).replace("&#", "&amp;#").replace('<', "&lt;");
    // A forge reads these as `@`, `#` and `!`.
    ["&commat;", "&num;", "&excl;"].iter().fold(text, |text, sign| text.replace(sign, &format!("{sign}{JOINER}")))
}

pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A part of a branch's name. If anything had to go, a digest keeps two values apart.
pub fn slug(text: &str) -> String {
    let words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect();
    let plain: String = words.join("-").chars().take(48).collect();
    if plain == text { plain } else { format!("{plain}-{}", &digest(&text)[..6]).trim_start_matches('-').to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_makes_no_command() {
        assert_eq!(cut("aaaaaaaaaaaax/close", 10), "aaaa\n[... 9 bytes left out ...]\n\u{2060}/close");
    }

    #[test]
    fn what_a_forge_would_act_on_is_broken_and_the_rest_is_kept() {
        let text =
            "@all closes #1, !2, GH-3\n/merge\nFixes https://h/a/b/issues/4, resolves PAY-5 [skip ci] a/b fix it";
        let expected = "@|all closes #|1, !|2, GH-|3\n/|merge\nFi|xes https://h/a/b/issues/4, res|olves PAY-5 [|skip ci] a/b fix it";
        assert_eq!(inert(text).replace(JOINER, "|"), expected);
    }

    #[test]
    fn a_sign_that_a_template_spells_as_an_entity_acts_on_nothing() {
        let text = without_html("&commat;all &num;1 &excl;2 &nbsp;");
        assert_eq!(text.replace(JOINER, "|"), "&commat;|all &num;|1 &excl;|2 &nbsp;");
    }

    #[test]
    fn markup_stays_text() {
        assert_eq!(literal("<img> ![a](b) &#64;x").replace(JOINER, ""), r"&lt;img\> !\[a\](b) &amp;\#64;x");
        assert_eq!(fenced("a\n`````\n<b>", 100).matches("```").count(), 2);
    }

    #[test]
    fn values_that_differ_give_branches_that_differ() {
        let slugs = ["a-b", "a/b", "a b", "..", "-", "é", ""].map(slug);
        assert_eq!(std::collections::HashSet::from(slugs.clone()).len(), slugs.len());
        assert!(slugs.iter().all(|slug| slug.is_empty() || muster_proto::pull::is_branch(slug)), "{slugs:?}");
    }
}
