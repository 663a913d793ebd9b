//! Replaces text in a file's bytes, and leaves every other byte as it was.

use bstr::ByteSlice;

use crate::excerpt;

/// The most bytes of a line that the search for a nearest match compares.
const COMPARED: usize = 200;

/// A file as the model sees it: no BOM, and `\n` at the end of each line.
pub struct Document {
    pub text: Vec<u8>,
    /// For each `\n` in `text`, whether the file has `\r\n` there.
    crlf: Vec<bool>,
    encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Bytes,
    Utf8WithBom,
    Utf16 { little_endian: bool },
}

impl Document {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let (raw, encoding) = match bytes {
            [0xef, 0xbb, 0xbf, rest @ ..] => (Some(rest.to_vec()), Encoding::Utf8WithBom),
            [0xff, 0xfe, rest @ ..] => (utf16(rest, u16::from_le_bytes), Encoding::Utf16 { little_endian: true }),
            [0xfe, 0xff, rest @ ..] => (utf16(rest, u16::from_be_bytes), Encoding::Utf16 { little_endian: false }),
            _ => (Some(bytes.to_vec()), Encoding::Bytes),
        };
        let raw = raw.filter(|raw| !raw.contains(&0)).ok_or("it is a binary file")?;
        let crlf = raw.find_iter("\n").map(|at| raw[..at].ends_with(b"\r")).collect();
        Ok(Self { text: raw.replace("\r\n", "\n"), crlf, encoding })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut raw = Vec::with_capacity(self.text.len() + self.crlf.len());
        for (index, line) in self.text.split_str("\n").enumerate() {
            raw.extend_from_slice(line);
            raw.extend_from_slice(self.crlf.get(index).map_or(&b""[..], |&crlf| if crlf { b"\r\n" } else { b"\n" }));
        }
        match self.encoding {
            Encoding::Bytes => raw,
            Encoding::Utf8WithBom => [b"\xef\xbb\xbf", &raw[..]].concat(),
            Encoding::Utf16 { little_endian } => std::iter::once(0xfeff)
                .chain(raw.to_str_lossy().encode_utf16())
                .flat_map(|unit| if little_endian { unit.to_le_bytes() } else { unit.to_be_bytes() })
                .collect(),
        }
    }

    /// Replaces `old`, which must occur once unless `all` is set. Gives the offsets where it stood.
    pub fn replace(&mut self, old: &str, new: &str, all: bool) -> Result<Vec<usize>, String> {
        let (old, new) = (self.accept(old)?, self.accept(new)?);
        if old.is_empty() {
            return Err("`old` is empty. To make a file, use write_file".into());
        }
        if old == new {
            return Err("`old` and `new` are the same".into());
        }
        let places: Vec<usize> = self.text.find_iter(&old).take(1001).collect();
        let Some(&first) = places.first() else { return Err(self.nearest(&old)) };
        // An occurrence that overlaps the first is a second one, too.
        let overlap = self.text[first + 1..].find(&old).map(|at| first + 1 + at).filter(|_| places.len() == 1);
        let lines: Vec<usize> = places.iter().chain(&overlap).map(|&at| self.line_at(at) + 1).collect();
        if places.len() > 1000 {
            return Err("`old` matches over 1,000 times. Use a command".into());
        }
        if lines.len() > 1 && !all {
            let shown = &lines[..lines.len().min(20)];
            return Err(format!("`old` matches {} times, at lines {shown:?}. Add context, or set `all`", lines.len()));
        }
        for &at in places.iter().rev() {
            self.splice(at, &old, &new);
        }
        Ok(places)
    }

    pub fn rewrite(&mut self, content: &str) -> Result<(), String> {
        let new = self.accept(content)?;
        if self.crlf.is_empty() {
            // No line end to follow: take the text's own.
            self.crlf = content.match_indices('\n').map(|(at, _)| content[..at].ends_with('\r')).collect();
            self.text = new;
        } else {
            self.splice(0, &self.text.clone(), &new);
        }
        Ok(())
    }

    fn accept(&self, text: &str) -> Result<Vec<u8>, String> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if !text.is_ascii() && !self.text.is_utf8() {
            return Err(
                "the file is not UTF-8, so only ASCII text can be matched or written. Edit around the other characters"
                    .into(),
            );
        }
        Ok(text.replace("\r\n", "\n").into_bytes())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].find_iter("\n").count()
    }

    /// A line that stays keeps its own end. A new one takes that of the line whose place it takes.
    fn splice(&mut self, at: usize, old: &[u8], new: &[u8]) {
        let first = self.line_at(at);
        let ended = |text: &'_ [u8]| text.find_iter("\n").count();
        let old_lines: Vec<_> = old.split_str("\n").take(ended(old)).collect();
        let mut next = 0;
        let ends: Vec<bool> = (new.split_str("\n").take(ended(new)))
            .map(|line| {
                let kept = old_lines[next..].iter().take(200).position(|old| *old == line).map(|ahead| next + ahead);
                let like = kept.unwrap_or(next.min(old_lines.len().saturating_sub(1)));
                next = kept.map_or(next, |index| index + 1);
                self.crlf.get(first + like).or(self.crlf.last()).copied().unwrap_or(false)
            })
            .collect();
        self.crlf.splice(first..first + old_lines.len(), ends);
        self.text.splice(at..at + old.len(), new.iter().copied());
    }

    fn nearest(&self, old: &[u8]) -> String {
        let wanted: Vec<&[u8]> = old.lines().collect();
        let lines: Vec<&[u8]> = self.text.lines().take(50_000).collect();
        let likeness = |start: usize| -> f64 {
            wanted.iter().take(3).zip(&lines[start..]).map(|(wanted, line)| likest_part(line, wanted).0).sum()
        };
        let scores = (0..lines.len()).rev().map(|start| (likeness(start), start));
        match scores.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, start)) if score > 0.3 => {
                let show = |(wanted, line): (&&[u8], &&[u8])| {
                    excerpt(line, likest_part(line, wanted).1, COMPARED * 2 + wanted.len() * 3 / 2)
                };
                let shown: Vec<_> = wanted.iter().zip(&lines[start..]).take(20).map(show).collect();
                format!("`old` does not occur. The nearest match is at line {}:\n{}", start + 1, shown.join("\n"))
            }
            _ => "`old` does not occur, nor anything like it. Read the file again".into(),
        }
    }
}

/// How like `wanted` a line is, from 0 to 1. Of a long line the likest part counts, and its offset is given.
fn likest_part(line: &[u8], wanted: &[u8]) -> (f64, usize) {
    let wanted = &wanted.trim()[..wanted.trim().len().min(COMPARED)];
    let likeness = |text: &[u8]| strsim::sorensen_dice(&wanted.to_str_lossy(), &text.trim().to_str_lossy());
    if line.trim().len() <= COMPARED {
        return (likeness(line), 0);
    }
    // Only the parts that have a piece of it.
    let size = (wanted.len() / 4).clamp(3, 12);
    let pieces = wanted.chunks(size).zip((0..).step_by(size));
    let starts = pieces.flat_map(|(piece, at)| line.find_iter(piece).take(5).map(move |it| it.saturating_sub(at)));
    let parts = starts.map(|start| (likeness(&line[start..line.len().min(start + wanted.len())]), start));
    parts.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<Vec<u8>> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().map(String::into_bytes)
}

#[cfg(test)]
mod tests {
    use bstr::BString;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn edit(file: &[u8], old: &str, new: &str) -> Result<BString, String> {
        let mut document = Document::decode(file)?;
        document.replace(old, new, false)?;
        Ok(document.encode().into())
    }

    #[test]
    fn untouched_bytes_stay_as_they_were() {
        let cases: &[(&[u8], &str, &str, &[u8])] = &[
            (b"a\r\nb\r\nc\r\n", "a\nb\n", "a\nx\ny\n", b"a\r\nx\r\ny\r\nc\r\n"),
            (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "a\nB\nB\nc\nd", b"a\nB\r\nB\r\nc\nd\r\n"),
            (b"a\nb\r\nc\n", "b", "b\nb2", b"a\nb\r\nb2\r\nc\n"),
            (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
            (b"\xef\xbb\xbfa\nb\n", "a", "x", b"\xef\xbb\xbfx\nb\n"),
            (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
            (b"all:\n\tcc a\n", "\tcc a", "\tcc b", b"all:\n\tcc b\n"),
            (b"\xff\xfea\0\r\0\n\0", "a", "\u{e9}\nb", b"\xff\xfe\xe9\0\r\0\n\0b\0\r\0\n\0"),
        ];
        for (file, old, new, expected) in cases {
            assert_eq!(edit(file, old, new), Ok((*expected).into()), "{old:?}");
        }
    }

    #[test]
    fn non_ascii_text_is_refused_in_a_file_that_is_not_utf8() {
        assert!(edit(b"caf\xe9 = 1\n", "1", "é").unwrap_err().starts_with("the file is not UTF-8"));
    }

    #[test]
    fn two_matches_give_their_lines() {
        let error = "`old` matches 2 times, at lines [1, 3]. Add context, or set `all`";
        assert_eq!(edit(b"x\ny\nx\n", "x", "z"), Err(error.into()));
        assert!(edit(b"x\nx\nx\n", "x\nx", "z").unwrap_err().contains("at lines [1, 2]"));
    }

    #[test]
    fn no_match_gives_the_nearest() {
        let error = "`old` does not occur. The nearest match is at line 2:\n    return total + 1";
        assert_eq!(edit(b"def f():\n    return total + 1\n", "return totl + 1", "z"), Err(error.into()));
    }

    #[test]
    fn a_rewrite_keeps_the_bom_and_each_line_end() {
        let mut document = Document::decode(b"\xef\xbb\xbfa\r\nb\nc\r\n").unwrap();
        document.rewrite("new\na\nb\nc\nlast\n").unwrap();
        assert_eq!(BString::from(document.encode()), "\u{feff}new\r\na\r\nb\nc\r\nlast\r\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_edit_changes_only_its_match(
            before in prop::collection::vec(prop::sample::select(&b"a \t\r\n\xe9"[..]), 0..30),
            after in prop::collection::vec(prop::sample::select(&b"a \t\r\n\xe9"[..]), 0..30),
        ) {
            let with = |word: &[u8]| BString::from([&before[..], word, &after[..]].concat());
            prop_assert_eq!(edit(&with(b"OLD"), "OLD", "NEW!"), Ok(with(b"NEW!")));
        }
    }
}
