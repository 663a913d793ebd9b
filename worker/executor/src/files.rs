//! The model's file tools.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fmt::Write as _,
    fs,
    io::{self, Error, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use bstr::ByteSlice;
use ignore::{DirEntry, WalkBuilder, overrides::OverrideBuilder};
use regex::bytes::{Regex, RegexBuilder};

use crate::{
    edit::Document,
    excerpt,
    protocol::{FILES, FileAnswer},
    tree::Tree,
};

const LARGEST_FILE: u64 = 8 << 20;
const MOST_LISTED: usize = 200;
const MOST_MATCHES: usize = 100;
/// The bytes that are shown of a long line: for a match, and when it is read.
const MATCH: usize = 200;
const PART: usize = 2000;

pub struct Files<'a> {
    pub tree: &'a Tree,
    pub folder: &'a Path,
    /// The last search's pattern.
    pub searched: &'a mut Option<Regex>,
}

impl Files<'_> {
    pub fn list(&self, path: &str) -> io::Result<String> {
        let start = self.resolve(path)?;
        let files = self.under(&start)?;
        if files.is_empty() {
            return Ok("No files here, apart from ignored ones.".into());
        }
        if files.len() <= MOST_LISTED {
            return Ok(files.iter().map(|file| self.shown(file) + "\n").collect());
        }
        let mut counts: BTreeMap<&OsStr, usize> = BTreeMap::new();
        for entry in files.iter().filter_map(|file| file.strip_prefix(&start).ok()?.iter().next()) {
            *counts.entry(entry).or_default() += 1;
        }
        let counts = counts.into_iter().map(|(entry, count)| (start.join(entry), count));
        let lines = counts.map(|(entry, count)| match entry.is_dir() {
            true => format!("{}/ ({count} files)\n", self.shown(&entry)),
            false => self.shown(&entry) + "\n",
        });
        Ok(format!("{} files. List a folder to see its own.\n{}", files.len(), lines.collect::<String>()))
    }

    pub fn read(&self, path: &str, first: usize, lines: usize, bytes: usize) -> io::Result<FileAnswer> {
        let file = self.resolve(path)?;
        let document = open(&file)?;
        Ok(self.answer(&file, self.page(&document.text, first, lines, bytes)?, &hash(&document), &document))
    }

    /// Some lines of `whole`, numbered.
    pub fn page(&self, whole: &[u8], first: usize, lines: usize, bytes: usize) -> io::Result<String> {
        let total = whole.lines().count();
        if total == 0 {
            return Ok("The file is empty.".into());
        }
        if first > total {
            return Err(Error::other(format!("the file has only {total} lines")));
        }
        let mut text = String::new();
        let mut last = first - 1;
        for line in whole.lines().skip(last).take(lines) {
            let line = if line.len() <= bytes.max(PART) { line.to_str_lossy().into_owned() } else { self.part(line) };
            if !text.is_empty() && text.len() + line.len() > bytes {
                break;
            }
            last += 1;
            let _ = writeln!(text, "{last}\t{line}");
        }
        if last < total {
            let _ = write!(text, "[lines {first} to {last} of {total}; go on with offset {}]", last + 1);
        }
        Ok(text)
    }

    /// Of a line that is too long to read: what the last search matched in it, or else its two ends.
    fn part(&self, line: &[u8]) -> String {
        match self.searched.as_ref().and_then(|regex| regex.find(line)) {
            Some(found) => excerpt(line, found.start(), PART),
            None => {
                let (head, tail) = (&line[..PART / 2], &line[line.len() - PART / 2..]);
                let gap = format!("[{} bytes left out; search for a part, and then read again]", line.len() - PART);
                format!("{} {gap} {}", head.to_str_lossy(), tail.to_str_lossy())
            }
        }
    }

    fn answer(&self, file: &Path, text: String, before: &str, now: &Document) -> FileAnswer {
        let path = file.strip_prefix(self.tree.root()).unwrap_or(file).display().to_string();
        FileAnswer { text, path, hash_before: before.to_owned(), hash: hash(now), stale: false }
    }

    pub fn search(&mut self, pattern: &str, path: &str, glob: Option<&str>) -> io::Result<String> {
        let regex = RegexBuilder::new(pattern).multi_line(true).build().map_err(Error::other)?;
        // Most files have no match, and one search of the whole is much faster than one for each line.
        let means_the_same = !["\\A", "\\z", "(?"].iter().any(|it| pattern.contains(it));
        let may_match = |text: &[u8]| !means_the_same || regex.is_match(text) || text.contains(&b'\r');
        let mut globs = OverrideBuilder::new(self.folder);
        if let Some(glob) = glob {
            globs.add(glob).map_err(Error::other)?;
        }
        let globs = globs.build().map_err(Error::other)?;
        let (mut text, mut matches) = (String::new(), 0);
        for file in self.under(&self.resolve(path)?)? {
            let near = self.tree.near(&file);
            if globs.matched(&file, false).is_ignore() || near.is_symlink() {
                continue;
            }

            let Some(document) = open(&near).ok().filter(|document| may_match(&document.text)) else { continue };
            for (index, line) in document.text.lines().enumerate().filter(|(_, line)| regex.is_match(line)) {
                matches += 1;
                if matches <= MOST_MATCHES {
                    let _ = writeln!(text, "{}:{}:{}", self.shown(&file), index + 1, excerpts(line, &regex));
                }
            }
        }
        *self.searched = Some(regex);
        Ok(match matches {
            0 => "No line matches.".into(),
            1..=MOST_MATCHES => text,
            _ => format!("{text}[{MOST_MATCHES} of {matches} matches; narrow the pattern, path or glob]"),
        })
    }

    pub fn edit(&self, path: &str, old: &str, new: &str, all: bool) -> io::Result<FileAnswer> {
        let file = self.resolve(path)?;
        let mut document = open(&file)?;
        let before = hash(&document);
        let text = match document.replace(old, new, all).map_err(Error::other)?[..] {
            [start] => {
                let same = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
                let lines = (new.lines().count() + 3).min(8);
                format!("Replaced. It now reads:\n{}", echo(&document.text, start, start + same, lines))
            }
            ref places => format!("Replaced {} times.", places.len()),
        };
        save(&file, &document.encode())?;
        Ok(self.answer(&file, text, &before, &document))
    }

    pub fn write(&self, path: &str, content: &str, seen: &[(String, String)]) -> io::Result<FileAnswer> {
        let file = self.resolve(path)?;
        let mut document = if file.exists() { open(&file)? } else { Document::decode(b"").map_err(Error::other)? };
        let fresh = self.answer(&file, String::new(), "", &document);
        if file.exists() && seen.iter().any(|(path, hash)| *path == fresh.path && *hash != fresh.hash) {
            return Ok(FileAnswer { text: self.page(&document.text, 1, 400, 12_000)?, stale: true, ..fresh });
        }
        document.rewrite(content).map_err(Error::other)?;
        save(&file, &document.encode())?;
        Ok(self.answer(&file, format!("Wrote {} lines.", content.lines().count()), &fresh.hash, &document))
    }

    /// The real place of `path`, which need not exist yet, if that is in the workspace or the campaign's files.
    fn resolve(&self, path: &str) -> io::Result<PathBuf> {
        let mut real = PathBuf::new();
        for part in self.folder.join(path).components() {
            if part == Component::ParentDir {
                real.pop();
            } else {
                real.push(part);
            }
            if real.is_symlink() {
                real = real.canonicalize().map_err(|_| Error::other("the path leads through a broken link"))?;
            }
        }
        if real.starts_with(self.tree.root()) || real.starts_with(FILES) {
            Ok(real)
        } else {
            Err(Error::other("the path leads out of the workspace. Use run_command for scratch files"))
        }
    }

    fn under(&self, start: &Path) -> io::Result<Vec<PathBuf>> {
        if !fs::metadata(start)?.is_dir() {
            return Ok(vec![start.to_owned()]);
        }
        if start.starts_with(FILES) {
            let walk = WalkBuilder::new(start).standard_filters(false).sort_by_file_path(Path::cmp).build();
            return Ok(walk.flatten().map(DirEntry::into_path).filter(|path| path.is_file()).collect());
        }
        let under = start.strip_prefix(self.tree.root()).unwrap_or(start);
        let files = self.tree.files().into_iter().filter(|path| path.starts_with(under));
        Ok(files.map(|path| self.tree.root().join(path)).collect())
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.folder).unwrap_or(path).display().to_string()
    }
}

/// The same in every sandbox.
fn hash(document: &Document) -> String {
    format!("{:016x}", twox_hash::XxHash3_64::oneshot(&document.text))
}

fn open(file: &Path) -> io::Result<Document> {
    match fs::metadata(file)? {
        meta if !meta.is_file() => Err(Error::other("it is not a regular file")),
        meta if meta.len() > LARGEST_FILE => Err(Error::other("the file is over 8 MiB. Use a command")),
        _ => Document::decode(&fs::read(file)?).map_err(Error::other),
    }
}

/// All or nothing, so that a full disk leaves the old file whole.
fn save(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    let permissions = fs::metadata(file).map_or(fs::Permissions::from_mode(0o644), |meta| meta.permissions());
    draft.as_file().set_permissions(permissions)?;
    draft.persist(file).map(drop).map_err(|error| error.error)
}

/// The line around its first matches.
fn excerpts(line: &[u8], regex: &Regex) -> String {
    let (mut excerpts, mut shown_to) = (Vec::new(), 0);
    for found in regex.find_iter(line) {
        if found.start() < shown_to {
            continue;
        }
        if excerpts.len() == 3 {
            excerpts.push("[and more matches]".into());
            break;
        }
        excerpts.push(excerpt(line, found.start(), MATCH));
        if line.len() <= MATCH || found.start() + MATCH * 2 / 3 >= line.len() {
            break;
        }
        shown_to = found.start() + MATCH / 2;
    }
    excerpts.join(" ")
}

/// The lines from just above the offset `start`, so that a broken alignment shows. A long one is cut around `changed`.
fn echo(text: &[u8], start: usize, changed: usize, lines: usize) -> String {
    let offsets = text.lines_with_terminator().scan(0, |next, line| Some(std::mem::replace(next, *next + line.len())));
    let above = text[..start].find_iter("\n").count().saturating_sub(1);
    let shown = (1..).zip(text.lines().zip(offsets)).skip(above).take(lines);
    shown
        .map(|(number, (line, at))| format!("{number}\t{}\n", excerpt(line, changed.saturating_sub(at), 300)))
        .collect()
}
