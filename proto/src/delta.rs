//! A file as pieces of an earlier version of it, so that a run's log grows with the change and not with the file.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::units::Blob;

/// About what a piece takes in the log, besides its text. A shorter stretch is not worth a piece of its own.
const PIECE_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Piece {
    /// The offset and the length of a stretch of the earlier version.
    Kept(usize, usize),
    New(Blob),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delta(Vec<Piece>);

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Kept(_, length) => *length,
            Self::New(bytes) => bytes.0.len(),
        }
    }
}

impl Delta {
    /// It takes linear time: each line is looked for where the last one ended, and then wherever it first stood.
    pub fn between(old: &[u8], new: &[u8]) -> Self {
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (mut places, mut at) = (HashMap::new(), head);
        for line in lines(&old[head..old.len() - tail]) {
            places.entry(line).or_insert(at);
            at += line.len();
        }
        let (mut delta, mut next, mut rest) = (Self::default(), head, &new[head..new.len() - tail]);
        delta.push(Piece::Kept(0, head));
        while let Some(line) = lines(rest).next() {
            let after_next = next + lines(&old[next..]).next().map_or(0, <[u8]>::len);
            let shared = |at: &usize| old[*at..].iter().zip(rest).take_while(|(a, b)| a == b).count();
            let candidates = [next, after_next].into_iter().chain(places.get(line).copied());
            let length = match candidates.map(|at| (shared(&at), at)).find(|(length, _)| *length >= PIECE_BYTES) {
                Some((length, at)) => {
                    delta.push(Piece::Kept(at, length));
                    next = at + length;
                    length
                }
                None => {
                    delta.push(Piece::New(Blob(line.to_vec())));
                    line.len()
                }
            };
            rest = &rest[length..];
        }
        delta.push(Piece::Kept(old.len() - tail, tail));
        delta
    }

    /// About how many bytes it takes in the log.
    pub fn size(&self) -> usize {
        self.0.iter().map(|piece| PIECE_BYTES + if let Piece::New(bytes) = piece { bytes.0.len() } else { 0 }).sum()
    }

    /// Nothing if it was not made from `old`.
    pub fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        let mut new = Vec::new();
        for piece in &self.0 {
            new.extend_from_slice(match piece {
                Piece::Kept(at, length) => old.get(*at..at.checked_add(*length)?)?,
                Piece::New(bytes) => &bytes.0,
            });
        }
        Some(new)
    }

    /// One delta that does the same as `earlier` and then this.
    pub fn after(self, earlier: &Self) -> Self {
        let lengths = earlier.0.iter().map(Piece::len);
        let ends: Vec<usize> = lengths
            .scan(0, |end, length| {
                *end += length;
                Some(*end)
            })
            .collect();
        let mut both = Self::default();
        for piece in self.0 {
            let Piece::Kept(mut at, length) = piece else {
                both.push(piece);
                continue;
            };
            let (end, first) = (at + length, ends.partition_point(|end| *end <= at));
            for (piece, piece_end) in earlier.0.iter().zip(&ends).skip(first) {
                let (skipped, taken) = (at + piece.len() - piece_end, end.min(*piece_end) - at);
                both.push(match piece {
                    Piece::Kept(start, _) => Piece::Kept(start + skipped, taken),
                    Piece::New(bytes) => Piece::New(Blob(bytes.0[skipped..][..taken].to_vec())),
                });
                at += taken;
                if at == end {
                    break;
                }
            }
        }
        both
    }

    fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (_, piece) if piece.len() == 0 => {}
            (Some(Piece::New(last)), Piece::New(bytes)) => last.0.extend(bytes.0),
            (Some(Piece::Kept(start, last)), Piece::Kept(at, length)) if *start + *last == at => *last += length,
            (_, piece) => self.0.push(piece),
        }
    }
}

/// With their ends. A long line counts as several, so that no step looks far ahead.
fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let window = &text[..text.len().min(1024)];
        let line;
        (line, text) = text.split_at(window.iter().position(|byte| *byte == b'\n').map_or(window.len(), |end| end + 1));
        (!line.is_empty()).then_some(line)
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn edited(rng: &mut Rng, old: &[u8]) -> Vec<u8> {
        let mut new = old.to_vec();
        for _ in 0..rng.usize(..5) {
            let (at, from) = (rng.usize(..=new.len()), rng.usize(..=old.len()));
            let end = new.len().min(at + rng.usize(..80));
            let moved = old[from..].iter().take(rng.usize(..200)).copied();
            let typed: Vec<u8> = (0..rng.usize(..60)).map(|_| b"ab\n\xff"[rng.usize(..4)]).collect();
            new.splice(at..end, moved.chain(typed));
        }
        new
    }

    #[test]
    fn any_series_of_deltas_gives_the_last_version_from_the_first() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..300 {
            let first: Vec<u8> =
                (0..rng.usize(..100)).flat_map(|line| format!("line {}\n", line % 30).into_bytes()).collect();
            let (mut version, mut all) = (first.clone(), Delta::between(&first, &first));
            for _ in 0..5 {
                let next = edited(&mut rng, &version);
                let stored = serde_json::to_vec(&Delta::between(&version, &next)).unwrap();
                let delta: Delta = serde_json::from_slice(&stored).unwrap();
                assert_eq!(delta.apply(&version).as_ref(), Some(&next));
                (all, version) = (delta.after(&all), next);
                assert_eq!(all.apply(&first).as_ref(), Some(&version));
            }
        }
    }

    #[test]
    fn a_deltas_size_follows_the_change() {
        let forms: [fn(usize) -> String; 3] =
            [|at| format!("line {at}\n"), |_| "same\n".into(), |at| format!("word{at} ")];
        for (form, edits) in forms.into_iter().zip([[5, 9000, 19_990], [5, 9000, 19_990], [9000; 3]]) {
            let old: String = (0..20_000).map(form).collect();
            let new: String =
                (0..20_000).map(|at| if edits.contains(&at) { "an edit\n".into() } else { form(at) }).collect();
            let size = Delta::between(old.as_bytes(), new.as_bytes()).size();
            assert!(size < 300, "{size} bytes for {}", form(0));
        }
    }
}
