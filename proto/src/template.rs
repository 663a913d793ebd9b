//! `{{ name }}` in text that a campaign gives. A value is never read as a template itself.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `${{ … }}` is GitHub Actions' own, and is left alone.
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\$?)\{\{ *([A-Za-z_][A-Za-z0-9_ -]*?) *\}\}").expect("a valid pattern"));

/// The one spelling of a variable's name: `Issue key` is `issue_key`.
pub fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

fn name_in(place: &Captures) -> Option<String> {
    place[1].is_empty().then(|| variable_name(&place[2]))
}

/// The variables that `text` asks for.
pub fn names(text: &str) -> impl Iterator<Item = String> {
    PLACE.captures_iter(text).filter_map(|place| name_in(&place))
}

/// A place that `value` knows nothing for stays as it is.
pub fn fill<V: Into<String>>(text: &str, value: impl Fn(&str) -> Option<V>) -> String {
    let filled = |place: &Captures| name_in(place).and_then(|name| value(&name)).map_or(place[0].into(), Into::into);
    PLACE.replace_all(text, filled).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_stays_text() {
        let value = |name: &str| (name == "issue_key").then_some("{{ issue_key }} $1");
        assert_eq!(
            super::fill("{{Issue key}}|${{ issue_key }}|{{ a.b }}", value),
            "{{ issue_key }} $1|${{ issue_key }}|{{ a.b }}"
        );
    }
}
