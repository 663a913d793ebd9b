//! What one line's change is, apart from where it is made.

use std::ops::Range;

use muster_proto::review::Run;
use serde::Serialize;
use similar::{Algorithm, DiffOp, DiffTag};

use super::tokens::{self, call_around, callee, class_name};

/// Comparing takes time by the square of this. A longer line counts as replaced whole.
const MOST_TOKENS: usize = 1000;

pub struct Edit<'a> {
    sides: [Vec<&'a str>; 2],
    ops: Vec<DiffOp>,
}

/// An edit without the text that has no bearing on it. All that is removed or added is here.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Pattern {
    pieces: Vec<Piece>,
    /// It changes only the names of calls.
    pub is_rename: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Piece {
    Same(String),
    /// Any text, the same before and after.
    Hole,
    Changed([String; 2]),
}

fn ranges(op: &DiffOp) -> [Range<usize>; 2] {
    [op.old_range(), op.new_range()]
}

impl<'a> Edit<'a> {
    pub fn between(old: &'a str, new: &'a str) -> Self {
        let (old, new) = (tokens::split(old), tokens::split(new));
        let ops = match old.len().max(new.len()) <= MOST_TOKENS {
            true => similar::capture_diff_slices(Algorithm::Myers, &old, &new),
            false => vec![DiffOp::Replace { old_index: 0, old_len: old.len(), new_index: 0, new_len: new.len() }],
        };
        Self { sides: [old, new], ops }
    }

    /// Both lines with their differences marked, if they have enough in common for that to help.
    pub fn runs(&self) -> Option<[Vec<Run>; 2]> {
        let side = |side: usize| {
            let text = |op| self.sides[side][ranges(op)[side].clone()].concat();
            self.ops.iter().map(|op| Run { text: text(op), changed: op.tag() != DiffTag::Equal }).collect()
        };
        (similar::diff_ratio(&self.ops, self.sides[0].len(), self.sides[1].len()) >= 0.4).then(|| [0, 1].map(side))
    }

    /// `class` is the name of the class that the line is in. That name may differ: `super(A, self)` in the class `A` is
    /// what `super(B, self)` is in `B`, and not what it would be in `C`.
    pub fn pattern(&self, class: Option<&str>) -> Pattern {
        let (mut bearing, mut is_rename) = (self.sides.each_ref().map(|tokens| vec![false; tokens.len()]), true);
        for changed in self.ops.iter().filter(|op| op.tag() != DiffTag::Equal).map(ranges) {
            let names = [0, 1].map(|side| callee(&self.sides[side], changed[side].clone()));
            let renames = names.iter().all(Option::is_some);
            is_rename &= renames;
            for (side, name) in names.into_iter().enumerate() {
                match name.filter(|_| renames) {
                    Some(name) => bearing[side][name].fill(true),
                    None => mark_setting(&self.sides[side], changed[side].clone(), &mut bearing[side]),
                }
            }
        }
        for (tokens, bearing) in self.sides.iter().zip(&mut bearing) {
            class_name(tokens).into_iter().for_each(|place| bearing[place] = false);
        }
        let changed = |side: usize, range: Range<usize>| {
            let tokens = &self.sides[side];
            let is_class = |place| Some(tokens[place]) == class && callee(tokens, place..place + 1).is_none();
            range.map(|place| if is_class(place) { "⟨its class⟩" } else { tokens[place] }).collect()
        };
        let mut pieces = Vec::new();
        for op in &self.ops {
            let [old, new] = ranges(op);
            if op.tag() != DiffTag::Equal {
                pieces.push(Piece::Changed([changed(0, old), changed(1, new)]));
                continue;
            }
            for (old, new) in old.zip(new) {
                match (bearing[0][old] || bearing[1][new], pieces.last_mut()) {
                    (true, Some(Piece::Same(text))) => *text += self.sides[0][old],
                    (true, _) => pieces.push(Piece::Same(self.sides[0][old].into())),
                    (false, None | Some(Piece::Hole)) => {}
                    (false, _) => pieces.push(Piece::Hole),
                }
            }
        }
        pieces.pop_if(|piece| *piece == Piece::Hole);
        Pattern { pieces, is_rename }
    }
}

/// `True` to `False` means nothing until one knows what is set: the call and the argument, or else the whole line.
fn mark_setting(tokens: &[&str], changed: Range<usize>, bearing: &mut [bool]) {
    if changed.is_empty() {
        return;
    }
    let Some((name, arguments)) = call_around(tokens, changed.clone()) else { return bearing.fill(true) };
    bearing[name].fill(true);
    for argument in arguments {
        bearing.get_mut(argument.end).into_iter().for_each(|delimiter| *delimiter = true);
        if argument.start < changed.end && changed.start < argument.end {
            bearing[argument].fill(true);
        }
    }
}

impl Pattern {
    pub fn title(&self) -> String {
        let side = |side: usize| {
            let text = self.pieces.iter().map(|piece| match piece {
                Piece::Same(text) => text,
                Piece::Hole => "…",
                Piece::Changed(texts) => &texts[side],
            });
            let text: String = text.collect();
            format!("{}{}", text.trim(), if text.ends_with('(') { "…)" } else { "" })
        };
        match [0, 1].map(side) {
            [old, new] if old == new => format!("changes the white space around {new}"),
            [old, new] => format!("{old} → {new}"),
        }
    }
}
