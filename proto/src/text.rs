//! Text from repositories and models, made fit to show.

/// `text` without the control characters that a terminal would obey or XML refuse.
pub fn printable(text: &str) -> String {
    let unsafe_to_show = |c: char| (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace("\r\n", "\n").replace(unsafe_to_show, "\u{fffd}")
}

/// Such as "1 task" or "2 tasks".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// The first line of `text`, cut to `limit` characters.
pub fn headline(text: &str, limit: usize) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

/// `text` if it fits in `limit` bytes; otherwise its head and tail around a note of what is missing.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit * 2 / 5);
    let tail = text.ceil_char_boundary(text.len() - limit * 3 / 5);
    format!("{}{}{}", &text[..head], gap((tail - head) as u64), &text[tail..])
}

/// The note that stands for `bytes` bytes that were left out.
pub fn gap(bytes: u64) -> String {
    format!("\n[... {bytes} bytes left out ...]\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_never_splits_a_character() {
        assert_eq!(shorten("ééééééééé", 9), "é\n[... 12 bytes left out ...]\néé");
    }

    #[test]
    fn escape_sequences_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\tb\r\n\u{9b}"), "a\u{fffd}[2J\tb\n\u{fffd}");
    }
}
