//! Shows the part of a long line that matters.

use bstr::ByteSlice;

/// At most `limit` bytes of `line`, from a little before the offset `at`. It says how much is left out on each side.
pub fn excerpt(line: &[u8], at: usize, limit: usize) -> String {
    let boundary = |at: usize| {
        let is_inside = |at: &usize| line.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
        (at.saturating_sub(3)..=at).rev().find(|at| !is_inside(at)).unwrap_or(at)
    };
    let start = at.saturating_sub(limit / 3).min(line.len().saturating_sub(limit));
    let (start, end) = (boundary(start), boundary(line.len().min(start + limit)));
    let before = if start > 0 { format!("[{start} bytes before] ") } else { String::new() };
    let after = if end < line.len() { format!(" [{} more bytes]", line.len() - end) } else { String::new() };
    format!("{before}{}{after}", line[start..end].to_str_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_has_its_place_and_splits_no_character() {
        assert_eq!(excerpt(b"short", 4, 6), "short");
        assert_eq!(excerpt(b"0123456789", 0, 6), "012345 [4 more bytes]");
        assert_eq!(excerpt(b"0123456789", 4, 6), "[2 bytes before] 234567 [2 more bytes]");
        assert_eq!(excerpt(b"0123456789", 10, 6), "[4 bytes before] 456789");
        assert_eq!(excerpt("日本語日本語".as_bytes(), 9, 6), "[6 bytes before] 語日 [6 more bytes]");
    }
}
