//! Whether two patches make the same change. Blank lines, and the indentation of lines beside a real change, are
//! left out: two people who make one change differ in those.

use std::collections::BTreeMap;

use muster_proto::text::headline;

/// How often each line is added or removed, by file.
#[derive(Default, PartialEq)]
pub struct Edits(BTreeMap<(String, char, String), usize>);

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
