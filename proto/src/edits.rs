//! Whether two patches make the same change. Blank lines, and the indentation of lines beside a real change, are
//! left out: two people who make one change differ in those.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::headline;

/// How often each line is added or removed, by file.
#[derive(Default, PartialEq)]
pub struct Edits(BTreeMap<Edit, usize>);

/// A file, a sign and a line.
type Edit = (String, char, String);

impl Edits {
    pub fn of(patch: &[u8]) -> Self {
        let (mut edits, text) = (Self::default(), String::from_utf8_lossy(patch));
        let (mut file, mut in_hunk, mut block) = ("", false, Vec::new());
        for line in text.split('\n').chain([""]) {
            match line.split_at_checked(1) {
                Some(("+" | "-", rest)) if in_hunk => block.extend((!rest.trim().is_empty()).then_some(line)),
                Some(("\\", _)) => {}
                _ => edits.add_block(file, std::mem::take(&mut block)),
            }
            if let Some(names) = line.strip_prefix("diff --git ") {
                (file, in_hunk) = (names.rsplit_once(" b/").map_or(names, |(_, name)| name), false);
            } else if line.starts_with("@@") {
                in_hunk = true;
            } else if !in_hunk
                && !line.is_empty()
                && !["index ", "--- ", "+++ ", "similarity "].iter().any(|it| line.starts_with(it))
            {
                // Modes, renames, and the body of a binary patch.
                edits.add(file, '!', line);
            }
        }
        edits
    }

    fn add_block(&mut self, file: &str, lines: Vec<&str>) {
        let mut net: BTreeMap<String, isize> = BTreeMap::new();
        for line in &lines {
            // A carriage return stays, so that changed line ends show.
            *net.entry(line[1..].trim_matches([' ', '\t']).to_owned()).or_default() +=
                if line.starts_with('+') { 1 } else { -1 };
        }
        if net.values().all(|count| *count == 0) {
            return lines.iter().for_each(|line| self.add(file, '!', line));
        }
        for (line, count) in net {
            (0..count.abs()).for_each(|_| self.add(file, if count > 0 { '+' } else { '-' }, &line));
        }
    }

    fn add(&mut self, file: &str, sign: char, line: &str) {
        *self.0.entry((file.to_owned(), sign, line.to_owned())).or_default() += 1;
    }

    pub fn with(&self, other: &Self) -> Self {
        let most = |edit| self.0.get(edit).max(other.0.get(edit)).copied().unwrap_or(0);
        Self(self.0.keys().chain(other.0.keys()).map(|edit| (edit.clone(), most(edit))).collect())
    }

    /// What the step from `before` to `after` did, that still holds here, and that `next` would undo.
    pub fn undone(&self, (before, after): (&Self, &Self), next: &Self) -> Self {
        let is_undone = |edit: &&Edit| {
            let [before, after, now, next] =
                [before, after, self, next].map(|it| it.0.get(*edit).copied().unwrap_or(0));
            after.min(now) > before.max(next) || before.min(next) > after.max(now)
        };
        Self(before.0.keys().chain(after.0.keys()).filter(is_undone).map(|edit| (edit.clone(), 1)).collect())
    }

    /// The edits of the files in which `next` changes fewer lines than `now`. Elsewhere a line may just be reworded.
    pub fn where_shrunk(mut self, now: &Self, next: &Self) -> Self {
        let size = |edits: &Self, file: &String| -> usize {
            let of_file = edits.0.range((file.clone(), '\0', String::new())..).take_while(|(edit, _)| edit.0 == *file);
            of_file.map(|(_, count)| count).sum()
        };
        let files: BTreeSet<String> = self.0.keys().map(|(file, ..)| file.clone()).collect();
        let shrunk: BTreeSet<String> = files.into_iter().filter(|file| size(next, file) < size(now, file)).collect();
        self.0.retain(|(file, ..), _| shrunk.contains(file));
        self
    }

    /// What this has and `other` lacks, in a few lines. Empty if there is nothing.
    pub fn beyond(&self, other: &Self) -> String {
        let more: Vec<_> = self.0.iter().filter(|(edit, count)| other.0.get(*edit) < Some(count)).collect();
        let lines =
            more.iter().take(12).map(|((file, sign, line), _)| format!("\n  {file}: {sign} {}", headline(line, 160)));
        lines.chain(more.get(12).map(|_| format!("\n  and {} more", more.len() - 12))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edits(hunks: &str) -> Edits {
        Edits::of(format!("diff --git a/f b/f\nindex 1..2\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n{hunks}").as_bytes())
    }

    #[test]
    fn a_step_is_undone_only_where_it_still_held() {
        let (before, after) = (edits("+fix\n z\n+debug\n"), edits("+fix\n z\n+changelog\n"));
        let undone = |now, next| edits(now).undone((&before, &after), &edits(next)).beyond(&Edits::default());
        assert_eq!(undone("+fix\n+changelog\n", "+other fix\n+changelog\n"), "");
        assert_eq!(undone("+fix\n+changelog\n", "+fix\n"), "\n  f: + changelog");
        assert_eq!(undone("+fix\n+changelog\n", "+fix\n+changelog\n+debug\n"), "\n  f: + debug");
        assert_eq!(undone("+fix\n+debug\n", "+fix\n+debug\n"), "");
    }

    #[test]
    fn only_layout_beside_a_change_is_overlooked() {
        let agents = edits("+import b\n import a\n-old(x,\n-    y)\n+newer(x,\n+      y)\n z\n");
        assert!(agents == edits(" import a\n+import b\n+\n-old(x,\n+newer(x,\n     y)\n z\n"));
        let change = "+import b\n import a\n-old(x,\n+newer(x,\n     y)\n";
        for (more, shown) in [("-  z\n+z\n", "f: ! -  z"), ("--- z\n", "f: - -- z"), ("-z\r\n+z\n", "f: + z")] {
            assert!(edits(&format!("{change}{more}")).beyond(&agents).contains(shown), "{more}");
        }
        assert_eq!(agents.beyond(&edits("-old(x,\n+newer(x,\n")), "\n  f: + import b");
    }
}
