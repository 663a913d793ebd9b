//! Reads a patch as git writes it, and marks the words that differ.

use std::{iter, ops::Range};

use bstr::ByteSlice;
use muster_proto::{
    ids::digest,
    review::{self, Excerpt, Run, Sign},
    text::visible,
};
use smol_str::{SmolStr, format_smolstr};

use super::edit::Edit;

pub const NO_NEWLINE: &str = "⟨no newline⟩";

#[derive(Default)]
pub struct File {
    pub path: String,
    /// All that happens to the file besides its lines.
    pub notes: Vec<String>,
    /// It is new, deleted or a link, so its lines mean nothing without its path.
    pub is_whole: bool,
    pub lines: Vec<Line>,
}

/// A patch may have millions, so a short one allocates nothing.
pub struct Line {
    pub sign: Sign,
    number: u32,
    pub text: SmolStr,
}

pub fn parse(patch: &[u8]) -> Vec<File> {
    files(patch).collect()
}

/// Reads one file at a time.
pub fn files(patch: &[u8]) -> impl Iterator<Item = File> {
    // No line of content can begin so: each has a sign first, and binary data has no spaces.
    let files = sections(patch.strip_suffix(b"\n").unwrap_or(patch), "\ndiff --git ");
    files.filter(|_| !patch.is_empty()).map(File::read)
}

/// Cuts `text` at each `marker`, and drops the newline that the marker begins with.
fn sections<'a>(text: &'a [u8], marker: &'static str) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    text.find_iter(marker)
        .chain(iter::once(text.len()))
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

impl File {
    fn read(text: &[u8]) -> Self {
        let (mut file, mut start) = (Self::default(), 0);
        for line in text.split_str("\n") {
            if line.starts_with(b"@@ ") {
                sections(&text[start..], "\n@@ ").for_each(|hunk| file.read_hunk(hunk));
                break;
            } else if line == b"GIT binary patch" {
                let body: Vec<&[u8]> = text[start..].split_str("\n").collect();
                file.notes.push(format!("binary content, which is not shown ({})", digest(&body)));
                break;
            }
            file.read_header(line);
            start += line.len() + 1;
        }
        file
    }

    fn read_header(&mut self, line: &[u8]) {
        let after = |prefix: &str| line.strip_prefix(prefix.as_bytes());
        if let Some(names) = after("diff --git ") {
            // The two halves are alike, unless a `rename to` follows.
            let second = unquote(names.get(names.len() / 2 + 1..).unwrap_or_default());
            self.path = second.strip_prefix("b/").unwrap_or(&second).into();
        } else if let Some(path) = after("rename to ") {
            self.path = unquote(path);
        } else if let Some(path) = after("rename from ") {
            self.notes.push(format!("renamed from {}", unquote(path)));
        } else if let Some(mode) = after("new file mode ") {
            self.note_whole(format!("new {}", kind(mode)));
        } else if let Some(mode) = after("deleted file mode ") {
            self.note_whole(format!("deleted {}", kind(mode)));
        } else if let Some(mode) = after("new mode ") {
            self.notes.push(format!("mode changed to {}", kind(mode)));
        } else if after("index ").is_some_and(|rest| rest.ends_with(b" 120000")) {
            self.note_whole("symbolic link".into());
        } else if !["index ", "old mode ", "similarity index ", "--- ", "+++ "].iter().any(|it| after(it).is_some()) {
            // What is not understood must still be seen.
            self.notes.push(visible(line));
        }
    }

    fn note_whole(&mut self, note: String) {
        self.notes.push(note);
        self.is_whole = true;
    }

    fn read_hunk(&mut self, hunk: &[u8]) {
        let head = hunk.split_str("\n").next().unwrap_or_default();
        let body = || hunk.split(|byte| *byte == b'\n').skip(1);
        let start =
            |field| head.split_str(" ").nth(field)?.get(1..)?.split_str(",").next()?.to_str().ok()?.parse().ok();
        let (mut old, mut new): (u32, u32) = (start(1).unwrap_or(0), start(2).unwrap_or(0));
        // Where every line has had a CR all along, it is no news.
        let is_crlf = !self.is_whole
            && body().all(|line| line.ends_with(b"\r") || line.starts_with(b"\\"))
            && body().any(|line| line.starts_with(b" ") || line.starts_with(b"-"));
        let heading = head.split_once_str(" @@ ").map_or(&[][..], |(_, heading)| heading);
        self.lines.push(Line { sign: Sign::Gap, number: new, text: visible(heading).into() });
        for line in body() {
            let (sign, number) = match line.first() {
                Some(b'-') => (Sign::Removed, old),
                Some(b'+') => (Sign::Added, new),
                Some(b'\\') => {
                    self.lines
                        .last_mut()
                        .into_iter()
                        .for_each(|last| last.text = format_smolstr!("{}{NO_NEWLINE}", last.text));
                    continue;
                }
                _ => (Sign::Same, new),
            };
            old = old.saturating_add((sign != Sign::Added).into());
            new = new.saturating_add((sign != Sign::Removed).into());
            let text = line.get(1..line.len() - usize::from(is_crlf)).unwrap_or_default();
            self.lines.push(Line { sign, number, text: visible(text).into() });
        }
    }

    /// Each stretch of changed lines.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let stretches = self.lines.chunk_by(|a, b| a.is_changed() == b.is_changed()).map(|stretch| {
            end += stretch.len();
            end - stretch.len()..end
        });
        stretches.filter(|stretch| self.lines[stretch.start].is_changed()).collect()
    }

    pub fn excerpt(&self, range: Range<usize>) -> Excerpt {
        let stretches = self.lines[range].chunk_by(|a, b| a.is_changed() == b.is_changed());
        let lines = stretches.flat_map(highlight).skip_while(|line| line.sign == Sign::Gap).collect();
        Excerpt { path: self.path.clone(), notes: self.notes.clone(), lines, left_out: 0 }
    }
}

impl Line {
    pub fn is_changed(&self) -> bool {
        matches!(self.sign, Sign::Removed | Sign::Added)
    }
}

/// A block's removed lines, and its added ones.
pub fn sides(block: &[Line]) -> (&[Line], &[Line]) {
    block.split_at(block.iter().take_while(|line| line.sign == Sign::Removed).count())
}

fn highlight(stretch: &[Line]) -> Vec<review::Line> {
    let plain = |line: &Line| {
        let end = if line.sign == Sign::Added { line.text.trim_end().len() } else { line.text.len() };
        vec![
            Run { text: line.text[..end].into(), changed: false },
            Run { text: line.text[end..].into(), changed: true },
        ]
    };
    let mut runs: Vec<Vec<Run>> = stretch.iter().map(plain).collect();
    let (removed, added) = sides(stretch);
    for (place, (old, new)) in removed.iter().zip(added).enumerate() {
        if let Some([old, new]) = Edit::between(&old.text, &new.text).runs() {
            (runs[place], runs[removed.len() + place]) = (old, new);
        }
    }
    let finish = |(line, mut runs): (&Line, Vec<Run>)| {
        runs.retain(|run| !run.text.is_empty());
        for run in runs.iter_mut().filter(|run| run.changed && run.text.trim().is_empty()) {
            run.text = run.text.replace(' ', "·").replace('\t', "→\t");
        }
        review::Line { sign: line.sign, number: line.number as usize, runs }
    };
    stretch.iter().zip(runs).map(finish).collect()
}

fn kind(mode: &[u8]) -> String {
    match mode {
        b"100644" => "plain file".into(),
        b"100755" => "executable file".into(),
        b"120000" => "symbolic link".into(),
        _ => format!("entry of mode {}", visible(mode)),
    }
}

/// Git writes an unusual path as a C string.
fn unquote(path: &[u8]) -> String {
    let Some(mut rest) = path.strip_prefix(b"\"").and_then(|path| path.strip_suffix(b"\"")) else {
        return visible(path);
    };
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'\\', a @ b'0'..=b'3', b, c, rest @ ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, rest),
            [b'\\', letter, rest @ ..] => {
                (b"abtnvfr".find_byte(*letter).map_or(*letter, |place| 7 + place as u8), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return visible(&bytes),
        };
        bytes.push(byte);
    }
}
