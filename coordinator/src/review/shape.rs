//! Cuts a patch into hunks, and gives each its shape: what must be equal for one to stand for another.

use std::{ops::Range, sync::LazyLock};

use muster_proto::{
    ids::digest,
    review::{Excerpt, Sign},
    text::{counted, headline},
};
use regex::Regex;
use serde::{Serialize, Serializer};

use super::{
    diff::{self, File, Line, NO_NEWLINE, sides},
    edit::{Edit, Pattern},
    tokens,
};

const CONTEXT: usize = 3;
const LONGEST_LINE: usize = 200;
const MOST_EDITS_IN_A_TITLE: usize = 6;
/// Of one hunk. They only say how the hunks of a group differ.
const MOST_LINES_KEPT: usize = 20;
/// So that a file of one long line is cut like one of many short ones.
const BYTES_A_LINE: usize = 200;

/// A stretch of changed lines, or a change to a file as a whole. Each changed line and each note is in exactly one.
pub struct Hunk<'a> {
    file: &'a File,
    lines: Range<usize>,
    is_of_file: bool,
}

#[derive(Serialize)]
enum Shape<'a> {
    File {
        path: &'a str,
        notes: &'a [String],
        #[serde(serialize_with = "signs_and_texts")]
        lines: &'a [Line],
    },
    /// As many lines are added as are removed, and each is compared with its like.
    Edits { kind: String, patterns: Patterns<'a>, owners: Vec<&'a str> },
    /// `depths` are against the lines above and below, since those decide what block the lines are in.
    Lines { kind: String, removed: Vec<&'a str>, added: Vec<&'a str>, depths: [Depth; 2] },
}

/// The edits of a block. They take far more memory than its lines, so they are made as they are needed.
struct Patterns<'a> {
    block: &'a [Line],
    class: Option<&'a str>,
}

#[derive(Serialize)]
enum Depth {
    Same,
    Deeper(String),
    Shallower(String),
    /// Tabs against spaces.
    Unlike(String, String),
}

/// What is kept of a hunk between requests.
pub struct Brief {
    pub shape: String,
    pub path: String,
    pub size: usize,
    /// The lines as they become, if the shape does not hold them whole.
    pub lines: Vec<String>,
    /// What comes before, if the shape does hold them.
    pub above: Option<String>,
}

pub fn hunks(files: &[File]) -> Vec<Hunk<'_>> {
    let mut hunks = Vec::new();
    for file in files {
        let whole = 0..if file.is_whole { file.lines.len() } else { 0 };
        let blocks = if file.is_whole { Vec::new() } else { file.blocks() };
        if !file.notes.is_empty() || blocks.is_empty() {
            hunks.push(Hunk { file, lines: whole, is_of_file: true });
        }
        hunks.extend(blocks.into_iter().map(|lines| Hunk { file, lines, is_of_file: false }));
    }
    hunks
}

/// Visits a patch's hunks in order, and holds one file at a time.
pub fn for_each_hunk(patch: &[u8], mut visit: impl FnMut(&Hunk)) {
    diff::files(patch).for_each(|file| hunks(&[file]).iter().for_each(&mut visit));
}

fn signs_and_texts<S: Serializer>(lines: &[Line], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(lines.iter().map(|line| (line.sign, line.text.as_str())))
}

fn indent(text: &str) -> &str {
    &text[..text.len() - text.trim_start_matches([' ', '\t']).len()]
}

/// The first line that has text, short of a gap.
fn neighbour<'a>(lines: impl Iterator<Item = &'a Line>) -> &'a str {
    let mut near = lines.take_while(|line| line.sign != Sign::Gap).filter(|line| line.sign != Sign::Removed);
    near.find(|line| !line.text.trim().is_empty()).map_or("", |line| &line.text)
}

/// The outermost class that the last `count` lines are all in. Where the diff has a gap, git says what it is in.
fn class_above(lines: &[Line], count: usize) -> Option<&str> {
    let is_heading = |line: &Line| line.sign == Sign::Gap || line.text.starts_with(char::is_alphabetic);
    let (back, heading) = lines.iter().rev().take(1000).enumerate().find(|(_, line)| is_heading(line))?;
    let tokens = tokens::split(&heading.text);
    tokens::class_name(&tokens).filter(|_| back >= count).map(|place| tokens[place])
}

/// What the last line belongs to, if it is a setting on a line of its own: a call, or a key above it.
fn owner(lines: &[Line]) -> Option<&str> {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^\s+["']?[\w.-]+["']?\s*([:=])[^(]+$"#).expect("a valid pattern"));
    let (line, above) = lines.split_last()?;
    let is_key = &SETTING.captures(&line.text)?[1] == ":";
    let is_outer = |it: &&Line| {
        it.sign == Sign::Gap || (!it.text.trim().is_empty() && indent(&it.text).len() < indent(&line.text).len())
    };
    let outer = above.iter().rev().take(1000).find(is_outer)?.text.trim();
    (is_key || outer.ends_with(['(', '[', '{', ','])).then_some(outer)
}

/// The extension, or the name if there is none, under any hidden folders: those hold what tools run by themselves.
fn kind(path: &str) -> String {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let hidden = folders.split('/').skip_while(|folder| !folder.starts_with('.'));
    hidden.chain([&name[name.rfind('.').unwrap_or(0)..]]).collect::<Vec<_>>().join("/")
}

impl<'a> Shape<'a> {
    fn of(file: &'a File, range: Range<usize>) -> Self {
        let (block, kind) = (&file.lines[range.clone()], kind(&file.path));
        let (removed, added) = sides(block);
        if removed.len() == added.len() {
            let class = class_above(&file.lines[..range.end], block.len());
            let patterns = Patterns { block, class };
            let owners = (0..removed.len()).filter_map(|place| owner(&file.lines[..=range.start + place])).collect();
            return Self::Edits { kind, patterns, owners };
        }
        let indents = || block.iter().filter(|line| !line.text.is_empty()).map(|line| indent(&line.text));
        let least = indents().min_by_key(|indent| indent.len()).unwrap_or_default();
        let margin = if indents().all(|indent| indent.starts_with(least)) { least } else { "" };
        let texts =
            |lines: &'a [Line]| lines.iter().map(|it| it.text.get(margin.len()..).unwrap_or_default()).collect();
        let around = [neighbour(file.lines[..range.start].iter().rev()), neighbour(file.lines[range.end..].iter())];
        let depths = around.map(indent).map(|other| match (margin.strip_prefix(other), other.strip_prefix(margin)) {
            (Some(""), _) => Depth::Same,
            (Some(more), _) => Depth::Deeper(more.into()),
            (_, Some(less)) => Depth::Shallower(less.into()),
            (None, None) => Depth::Unlike(margin.into(), other.into()),
        });
        Self::Lines { kind, removed: texts(removed), added: texts(added), depths }
    }
}

impl Patterns<'_> {
    fn iter(&self) -> impl Iterator<Item = Pattern> {
        let pattern = |(old, new): (&Line, &Line)| {
            let margin = if indent(&old.text) == indent(&new.text) { indent(&old.text).len() } else { 0 };
            Edit::between(&old.text[margin..], &new.text[margin..]).pattern(self.class.filter(|_| margin > 0))
        };
        let (removed, added) = sides(self.block);
        // Git may count a blank line between two changes as changed.
        let mut all = removed.iter().zip(added).filter(|(old, new)| old.text != new.text).map(pattern).peekable();
        let mut renames: Vec<Pattern> = std::iter::from_fn(|| all.next_if(|pattern| pattern.is_rename)).collect();
        // Renaming a call does the same on whichever line, and however often.
        if all.peek().is_none() {
            renames.sort();
            renames.dedup();
        }
        renames.into_iter().chain(all)
    }

    fn titles(&self) -> Vec<String> {
        let mut all = self.iter();
        let titles: Vec<String> = all.by_ref().take(MOST_EDITS_IN_A_TITLE).map(|pattern| pattern.title()).collect();
        match all.count() {
            0 => titles,
            more => vec![format!("makes {} edits", titles.len() + more)],
        }
    }
}

impl Serialize for Patterns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl Hunk<'_> {
    fn shape(&self) -> Shape<'_> {
        let Self { file, lines, is_of_file } = self;
        match is_of_file {
            true => Shape::File { path: &file.path, notes: &file.notes, lines: &file.lines[lines.clone()] },
            false => Shape::of(file, lines.clone()),
        }
    }

    pub fn brief(&self) -> Brief {
        let (before, block) = (&self.file.lines[..self.lines.start], &self.file.lines[self.lines.clone()]);
        let (shape, short) = (self.shape(), |text| headline(text, LONGEST_LINE));
        let (lines, above) = match shape {
            Shape::File { .. } => (Vec::new(), None),
            Shape::Edits { .. } => {
                (sides(block).1.iter().take(MOST_LINES_KEPT).map(|line| short(&line.text)).collect(), None)
            }
            Shape::Lines { .. } => (Vec::new(), Some(short(neighbour(before.iter().rev())))),
        };
        Brief { shape: digest(&shape), path: self.file.path.clone(), size: block.len(), lines, above }
    }

    /// The change in a few lines. The excerpt has all of it.
    pub fn title(&self) -> Vec<String> {
        let some = |lines: &[&str]| match lines {
            [line] if !line.trim().is_empty() => line.trim().to_owned(),
            _ => counted(lines.len(), "line"),
        };
        let lines = match self.shape() {
            Shape::File { path, notes, .. } => vec![format!("{path}: {}", notes.join(", "))],
            Shape::Edits { patterns, .. } => patterns.titles(),
            Shape::Lines { removed, added, .. } => vec![match (&removed[..], &added[..]) {
                ([], added) => format!("adds {}", some(added)),
                (removed, []) => format!("removes {}", some(removed)),
                (removed, added) => format!("replaces {} with {}", some(removed), some(added)),
            }],
        };
        lines.iter().map(|line| headline(line, LONGEST_LINE)).collect()
    }

    pub fn excerpt(&self, most_lines: usize) -> Excerpt {
        let (all, Range { start, end }) = (&self.file.lines, self.lines.clone());
        let mut room = most_lines.saturating_mul(BYTES_A_LINE);
        let mut fits = |line: &&Line| room.checked_sub(line.text.len()).map(|left| room = left).is_some();
        let left_out = end - start - all[start..end].iter().take(most_lines).take_while(&mut fits).count();
        let mut is_context = |line: &&Line| line.sign == Sign::Same && fits(line);
        let above = all[..start].iter().rev().take(CONTEXT).take_while(&mut is_context).count();
        let below = all[end..].iter().take(CONTEXT).take_while(is_context).count();
        let last = if left_out > 0 { end - left_out } else { end + below };
        let mut excerpt = Excerpt { left_out, ..self.file.excerpt(start - above..last) };
        // A letter of another script can look just like the one that it replaces.
        let unusual = |lines: &[Line]| -> usize {
            lines.iter().map(|it| it.text.trim_end_matches(NO_NEWLINE).matches(|c: char| !c.is_ascii()).count()).sum()
        };
        let (removed, added) = sides(&all[start..end]);
        if !self.file.is_whole && unusual(added) > unusual(removed) {
            excerpt.notes.push("adds characters outside ASCII".into());
        }
        excerpt
    }
}
