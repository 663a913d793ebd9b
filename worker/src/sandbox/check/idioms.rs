//! What well-known commands mean by their exit codes.

use super::syntax::{Command, Pipeline, Role, Statement};

const SEARCHES: &[&str] = &["grep", "egrep", "fgrep", "zgrep", "pgrep", "rg", "ag"];
const TESTS: &[&str] = &["test", "[", "[[", "(("];
/// They show what they read.
const VIEWERS: &[&str] = &["cat", "head", "tail", "tee", "true"];
/// They succeed whatever they read.
const FILTERS: &[&str] = &["cut", "sed", "sort", "tr", "uniq", "wc"];

impl<'a> Command<'a> {
    pub fn name(&self) -> &'a str {
        self.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub fn has_flag(&self, flag: char) -> bool {
        self.words.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(flag))
    }

    /// Whether it exits 1 for no match, and otherwise only for an error.
    pub fn searches(&self) -> bool {
        SEARCHES.contains(&self.name()) || (self.name() == "git" && self.words.contains(&"grep"))
    }

    /// For a search, a shell pattern of the exit codes that mean "nothing was found".
    pub fn not_found(&self) -> Option<&'static str> {
        let runs_a_search = self.words.iter().any(|word| SEARCHES.contains(word));
        match self.name() {
            "which" | "type" => Some("*"),
            "command" if self.has_flag('v') => Some("*"),
            // It prints nothing, so its exit code is all that it is run for.
            _ if self.has_flag('q') => None,
            "xargs" if runs_a_search => Some("123"),
            "find" | "env" | "timeout" if runs_a_search => Some("1"),
            _ => self.searches().then_some("1"),
        }
    }

    /// Such as `((n++))`, which exits 1 when its value is 0.
    pub fn counts(&self) -> bool {
        matches!(self.name(), "((" | "let")
            && self.words.iter().any(|word| ["++", "--", "+=", "-="].iter().any(|it| word.contains(it)))
    }

    pub fn only_shows(&self) -> bool {
        VIEWERS.contains(&self.name())
    }

    /// Such as `grep -v`.
    pub fn drops_lines(&self) -> bool {
        self.searches() && self.has_flag('v')
    }

    /// Whether its exit code may say something about what it reads.
    pub fn judges(&self) -> bool {
        !self.only_shows() && !FILTERS.contains(&self.name())
    }

    pub fn is_a_test(&self) -> bool {
        TESTS.contains(&self.name()) || matches!(self.name(), "cmp" | "diff") || self.searches()
    }

    /// Such as `[ -f setup.cfg ]`, `[ -n "$X" ]` or `command -v go`.
    pub fn asks_what_exists(&self) -> bool {
        let operator = self.words.iter().skip(1).find(|word| **word != "!").copied().unwrap_or_default();
        let asks = TESTS.contains(&self.name()) && ["-e", "-f", "-d", "-x", "-n", "-z"].contains(&operator);
        (asks && self.lists.is_empty()) || self.not_found() == Some("*")
    }

    pub fn only_assigns(&self) -> bool {
        self.assigns && self.words.is_empty()
    }

    /// What `set` makes of the option `-e`.
    pub fn sets_errexit(&self) -> Option<bool> {
        let options = self.words.iter().zip(self.words.iter().skip(1).chain([&""])).filter(|_| self.name() == "set");
        options.take_while(|(option, _)| **option != "--").find_map(|(option, next)| {
            let names_it = option.contains('e') || (option.ends_with('o') && *next == "errexit");
            (names_it && option.starts_with(['-', '+'])).then(|| option.starts_with('-'))
        })
    }

    /// The last command in its braces, or itself.
    pub fn ending(&self) -> &Self {
        match &self.lists[..] {
            [(Role::Group, list)] => list.last().map_or(self, |last| last.last().ending()),
            _ => self,
        }
    }
}

impl<'a> Pipeline<'a> {
    pub fn last(&self) -> &Command<'a> {
        &self.commands[self.commands.len() - 1]
    }
}

impl<'a> Statement<'a> {
    pub fn last(&self) -> &Command<'a> {
        self.pipelines[self.pipelines.len() - 1].last()
    }

    /// Whether it begins by using the exit code of the statement before it. To print it is no use.
    pub fn tests_status(&self) -> bool {
        let commands = &self.pipelines[0].commands;
        let first = &commands[0];
        let prints = matches!(first.name(), "echo" | "printf") && !first.redirects;
        let inner = first.lists.first().and_then(|(_, list)| list.first()).filter(|_| first.defines.is_none());
        (first.reads_status && !(prints && commands[1..].iter().all(Command::only_shows)))
            || inner.is_some_and(Self::tests_status)
    }
}
