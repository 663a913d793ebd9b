//! What a column's heading means, however a person or an export spells it.

use muster_proto::template::variable_name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Address,
    /// `owner/name`. It is the address too, if there is no other.
    FullName,
    /// The same, with or without an [`Self::Owner`] beside it.
    Name,
    Owner,
    Branch,
    /// A ref that is no branch.
    Revision,
    Folder,
    After,
    /// It is not read, but a person may think that it is.
    LookAlike,
}

/// In lower case and without separators, the best first.
const HEADINGS: [(Meaning, &str); 8] = [
    (
        Meaning::Address,
        "cloneurl httpurltorepo url repourl repositoryurl sshurl htmlurl weburl httpsurl httpurl remoteurl sshurltorepo \
         giturl repo repository remote",
    ),
    (Meaning::FullName, "namewithowner fullname pathwithnamespace fullpath projectpath"),
    (Meaning::Name, "name reponame repositoryname"),
    (Meaning::Owner, "owner org organization organisation namespace group"),
    (Meaning::Branch, "ref gitref branch gitbranch branchname basebranch baseref targetbranch"),
    (Meaning::Revision, "commit commitsha commitid sha revision rev tag"),
    (Meaning::Folder, "path folder directory dir subfolder subdirectory subdir subpath"),
    (Meaning::After, "after dependson"),
];

/// Long enough that a word one letter away is a slip, and no other word.
const OFTEN_MISSPELT: [&str; 4] = ["branch", "verify", "instruction", "must_fail_before"];

#[derive(Clone, Debug)]
pub struct Column {
    pub heading: String,
    pub meaning: Meaning,
    /// Among the columns of one meaning, the lowest wins.
    pub rank: usize,
}

impl Column {
    pub fn named(heading: &str) -> Option<Self> {
        let key = key(heading);
        let known = HEADINGS.iter().find_map(|(it, keys)| Some((*it, keys.split(' ').position(|it| it == key)?)));
        let is_alike = || {
            let has_word = variable_name(heading).split('_').any(|word| matches!(word, "ref" | "refs" | "dir"));
            (has_word || ["branch", "folder", "directory"].iter().any(|it| key.contains(it))) && !key.ends_with("url")
        };
        let (meaning, rank) = known.or_else(|| is_alike().then_some((Meaning::LookAlike, 0)))?;
        Some(Self { heading: heading.into(), meaning, rank })
    }

    /// Whether it says, or seems to say, where or when a task is done.
    pub fn steers(&self) -> bool {
        !matches!(self.meaning, Meaning::Address | Meaning::FullName | Meaning::Name | Meaning::Owner)
    }
}

pub fn key(heading: &str) -> String {
    variable_name(heading).replace('_', "")
}

/// The known column that `heading` misses by one letter, or by its separators.
pub fn misspelt(heading: &str) -> Option<&'static str> {
    let (name, written) = (variable_name(heading), key(heading));
    let is_near = |known: &str| known != name && written.len() < 20 && strsim::osa_distance(&key(known), &written) <= 1;
    OFTEN_MISSPELT.into_iter().find(|known| is_near(known))
}

/// Tells of columns that steer nothing, though they look as if they did.
pub fn not_read<'a>(headings: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let quoted: Vec<String> = headings.into_iter().take(10).map(|heading| format!("`{heading}`")).collect();
    let advice = "Columns named `ref`, `path` and `after` do. Without a `ref`, a task is on the default branch";
    (!quoted.is_empty()).then(|| format!("these choose no branch, folder or order: {}. {advice}.", quoted.join(", ")))
}
