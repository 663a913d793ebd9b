//! Text from repositories and models, made fit to show.

/// `text` without the characters that a terminal would obey, that XML refuses, or that reorder what follows.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}")
}

fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// One line of a file, with a name such as `⟨U+200B⟩` for each thing that has no glyph. No two inputs give the same text.
pub fn visible(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                ' '..='~' | '\t' => text.push(c),
                '\r' => text += "⟨CR⟩",
                _ if c == '⟨' || is_unsafe(c) || is_blank(c) => text += &format!("⟨U+{:04X}⟩", u32::from(c)),
                _ => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("⟨0x{byte:02X}⟩")));
    }
    text
}

/// Unicode's white space and its default ignorable code points, and the empty Braille cell.
fn is_blank(c: char) -> bool {
    c.is_whitespace()
        || matches!(u32::from(c), 0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x2060..=0x206f | 0x2800 | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
            | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// Such as "1 task" or "2 tasks".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// An error and each of its causes, on one line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let all = std::iter::successors(Some(error), |error| error.source());
    all.map(ToString::to_string).collect::<Vec<_>>().join(": ")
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
    fn what_has_no_glyph_is_named() {
        assert_eq!(visible("é\u{200b}\u{a0}\x1b\t⟨CR⟩\r".as_bytes()), "é⟨U+200B⟩⟨U+00A0⟩⟨U+001B⟩\t⟨U+27E8⟩CR⟩⟨CR⟩");
        assert_eq!(visible(b"caf\xe9"), "caf⟨0xE9⟩");
        assert_eq!(printable("a\u{202e}b"), "a\u{fffd}b");
    }

    #[test]
    fn escape_sequences_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\tb\r\n\u{9b}"), "a\u{fffd}[2J\tb\n\u{fffd}");
    }
}
