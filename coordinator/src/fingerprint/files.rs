//! Tells the `files` that only check a patch from those that may make it.

use std::collections::{BTreeMap, HashMap, HashSet};

use muster_proto::units::Blob;
use ring::digest::{Context, SHA256};

use super::{Digest, shortened};

const FOLDER: &str = "/muster/files";
/// Marks a name without its ending, by which one file may import another. No word of a command has a space.
const MODULE: &str = "module ";

/// Sums of digests, so that neither order nor a file's absence needs a rule.
pub struct Files {
    pub all: Digest,
    digests: Vec<Digest>,
    /// By a word that a command may name them with: a file's own name, or a folder's whole path.
    named: HashMap<String, Vec<usize>>,
    /// Such words in each file's own text.
    words: Vec<HashSet<String>>,
}

impl Files {
    pub fn new(files: &BTreeMap<&String, &Blob>) -> Self {
        let mut named: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, name) in files.keys().enumerate() {
            let folders = name.match_indices('/').map(|(end, _)| format!("{FOLDER}/{}", &name[..end]));
            let module = last_part(name).split_once('.').map(|(stem, _)| format!("{MODULE}{stem}"));
            for word in folders.chain(module).chain([last_part(name).into(), FOLDER.into()]) {
                named.entry(word).or_default().push(place);
            }
        }
        let digest = |(name, content): (&&String, &&Blob)| {
            let mut hash = Context::new(&SHA256);
            [name.as_bytes(), b"\0", &content.0].iter().for_each(|part| hash.update(part));
            shortened(hash.finish().as_ref())
        };
        let digests: Vec<Digest> = files.iter().map(digest).collect();
        let words = |content: &&Blob| {
            let text = String::from_utf8_lossy(&content.0);
            let words: HashSet<&str> = words_in(&text).collect();
            let modules = words.iter().flat_map(|word| word.split('.')).map(|word| format!("{MODULE}{word}"));
            words.iter().map(|word| (*word).to_owned()).chain(modules).filter(|word| named.contains_key(word)).collect()
        };
        Self { all: sum(digests.iter()), words: files.values().map(words).collect(), digests, named }
    }

    /// Of all but those that `checkers` name and `makers` do not, themselves or through other files.
    pub fn for_making(&self, makers: &[&str], checkers: &[&str]) -> Digest {
        if self.digests.is_empty() {
            return 0;
        }
        // A check that names the whole folder does not show that the agent reads nothing in it.
        let (making, checking) = (self.reached(makers, ""), self.reached(checkers, FOLDER));
        self.all.wrapping_sub(sum(checking.difference(&making).map(|place| &self.digests[*place])))
    }

    fn reached(&self, texts: &[&str], passed_over: &str) -> HashSet<usize> {
        let mut open: Vec<&str> = texts.iter().flat_map(|text| words_in(text)).collect();
        let (mut seen, mut reached) = (HashSet::from([passed_over]), HashSet::new());
        while let Some(word) = open.pop() {
            for place in self.named.get(word).filter(|_| seen.insert(word)).into_iter().flatten() {
                if reached.insert(*place) {
                    open.extend(self.words[*place].iter().map(String::as_str));
                }
            }
        }
        reached
    }
}

/// Each path in a text, and its last part.
fn words_in(text: &str) -> impl Iterator<Item = &str> {
    let paths = text.split(|c: char| !(c.is_alphanumeric() || "._-+/".contains(c)));
    paths.map(|path| path.trim_end_matches(['/', '.'])).flat_map(|path| [path, last_part(path)])
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn sum<'a>(digests: impl Iterator<Item = &'a Digest>) -> Digest {
    digests.fold(0, |sum, digest| sum.wrapping_add(*digest))
}
