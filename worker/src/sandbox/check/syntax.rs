//! Reads a shell script into statements, pipelines and commands, each with its place in the text.

use std::ops::Range;

const DEEPEST: usize = 40;
/// The words that end a list of statements.
const CLOSERS: &[&str] = &["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTIONS: &[&str] = &["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

/// Pipelines that `&&` and `||` join.
pub struct Statement<'a> {
    pub span: Range<usize>,
    pub pipelines: Vec<Pipeline<'a>>,
    /// Where each `&&` or `||` starts.
    pub operators: Vec<usize>,
    pub in_background: bool,
}

pub struct Pipeline<'a> {
    pub is_negated: bool,
    pub commands: Vec<Command<'a>>,
}

#[derive(Default)]
pub struct Command<'a> {
    pub span: Range<usize>,
    /// Of a simple command, as written, without leading assignments and redirections.
    pub words: Vec<&'a str>,
    pub assigns: bool,
    pub redirects: bool,
    /// Whether its own words expand `$?` or `PIPESTATUS`.
    pub reads_status: bool,
    /// The name of the function that it defines.
    pub defines: Option<&'a str>,
    /// The lists inside it, in the order of the text.
    pub lists: Vec<(Role, Vec<Statement<'a>>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Condition,
    /// Braces, or a branch of `if` or `case`.
    Group,
    Loop,
    Subshell,
    Substitution,
}

/// The error is the offset at which the text stops making sense.
type Parsed<T> = Result<T, usize>;

pub fn parse(text: &str) -> Parsed<Vec<Statement<'_>>> {
    let mut parser = Parser { text, at: 0, depth: 0, here_documents: Vec::new() };
    let list = parser.list()?;
    if parser.rest().is_empty() { Ok(list) } else { Err(parser.at) }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// Those that begin on the next line: the word that ends each, and whether tabs may precede it.
    here_documents: Vec<(String, bool)>,
}

fn ends_word(c: char) -> bool {
    " \t\n;&|()<>".contains(c)
}

fn is_assignment(word: &str) -> bool {
    let name = word.split_once('=').and_then(|(left, _)| left.split(['[', '+']).next());
    name.is_some_and(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        self.at += if is_next { token.len() } else { 0 };
        is_next
    }

    fn take(&mut self) -> Parsed<char> {
        let c = self.rest().chars().next().ok_or(self.at)?;
        self.at += c.len_utf8();
        Ok(c)
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            for (end, is_indented) in std::mem::take(&mut self.here_documents) {
                for line in self.rest().split_inclusive('\n') {
                    self.at += line.len();
                    if line.trim_start_matches(|c| is_indented && c == '\t').trim_end_matches('\n') == end {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    fn next_word(&mut self) -> &'a str {
        self.skip_blanks();
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    fn keyword(&mut self, word: &str) -> bool {
        self.next_word() == word && self.eat(word)
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        self.skip_lines();
        if self.eat(token) { Ok(()) } else { Err(self.at) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let read = if self.depth > DEEPEST { Err(self.at) } else { read(self) };
        self.depth -= 1;
        read
    }

    fn list(&mut self) -> Parsed<Vec<Statement<'a>>> {
        let mut list = Vec::new();
        loop {
            self.skip_lines();
            if self.rest().is_empty() || self.rest().starts_with([')', ';']) || CLOSERS.contains(&self.next_word()) {
                return Ok(list);
            }
            list.push(self.nested(Self::statement)?);
        }
    }

    fn statement(&mut self) -> Parsed<Statement<'a>> {
        let (start, mut pipelines, mut operators) = (self.at, vec![self.pipeline()?], Vec::new());
        while self.eat("&&") || self.eat("||") {
            operators.push(self.at - 2);
            self.skip_lines();
            pipelines.push(self.pipeline()?);
        }
        let end = pipelines.last().and_then(|last| last.commands.last()).map_or(start, |last| last.span.end);
        let in_background = self.eat("&");
        if !self.rest().starts_with(";;") && !self.rest().starts_with(";&") {
            self.eat(";");
        }
        Ok(Statement { span: start..end, pipelines, operators, in_background })
    }

    fn pipeline(&mut self) -> Parsed<Pipeline<'a>> {
        let (is_negated, mut commands) = (self.keyword("!"), vec![self.command()?]);
        while !self.rest().starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.skip_lines();
            commands.push(self.command()?);
        }
        Ok(Pipeline { is_negated, commands })
    }

    fn command(&mut self) -> Parsed<Command<'a>> {
        self.skip_blanks();
        let mut command = Command { span: self.at..self.at, ..Command::default() };
        self.keyword("time");
        let is_compound = self.compound(&mut command)?;
        if is_compound && command.defines.is_none() {
            command.span.end = self.at;
        }
        loop {
            self.skip_blanks();
            if !self.redirection(&mut command)? {
                match if is_compound { "" } else { self.word(&mut command)? } {
                    "" => break,
                    word if command.words.is_empty() && is_assignment(word) => command.assigns = true,
                    word => command.words.push(word),
                }
            }
            command.span.end = self.at;
        }
        if let [name] = command.words[..]
            && self.eat("(")
        {
            self.expect(")")?;
            return self.function(name, command.span.start);
        }
        if command.span.is_empty() || self.rest().starts_with('(') { Err(self.at) } else { Ok(command) }
    }

    fn function(&mut self, name: &'a str, start: usize) -> Parsed<Command<'a>> {
        self.skip_lines();
        let body = self.nested(Self::command)?;
        Ok(Command { span: start..body.span.end, defines: Some(name), ..body })
    }

    /// Returns false if a simple command is next.
    fn compound(&mut self, command: &mut Command<'a>) -> Parsed<bool> {
        let (word, start) = (self.next_word(), self.at);
        if self.rest().starts_with("((") && self.arithmetic(command) {
            command.words = vec!["((", &self.text[start + 2..self.at]];
        } else if self.eat("(") {
            self.body(Role::Subshell, ")", command)?;
        } else if self.keyword("{") {
            self.body(Role::Group, "}", command)?;
        } else if self.keyword("[[") {
            self.test(command)?;
        } else if self.keyword("if") {
            self.branches(command)?;
        } else if self.keyword("case") {
            self.cases(command)?;
        } else if self.keyword("while") || self.keyword("until") {
            self.body(Role::Condition, "do", command)?;
            self.body(Role::Loop, "done", command)?;
        } else if matches!(word, "for" | "select") {
            self.eat(word);
            if !self.next_word().is_empty() {
                self.word(command)?;
            }
            self.skip_lines();
            if self.keyword("in") {
                while !self.next_word().is_empty() && !self.word(command)?.is_empty() {}
            }
            self.arithmetic(command);
            self.skip_blanks();
            self.eat(";");
            self.expect("do")?;
            self.body(Role::Loop, "done", command)?;
        } else if self.keyword("function") {
            let name = self.next_word();
            self.eat(name);
            self.skip_blanks();
            self.eat("()");
            *command = self.function(name, command.span.start)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn body(&mut self, role: Role, end: &str, command: &mut Command<'a>) -> Parsed<()> {
        command.lists.push((role, self.list()?));
        self.expect(end)
    }

    fn branches(&mut self, command: &mut Command<'a>) -> Parsed<()> {
        loop {
            self.body(Role::Condition, "then", command)?;
            command.lists.push((Role::Group, self.list()?));
            if self.keyword("else") {
                return self.body(Role::Group, "fi", command);
            } else if !self.keyword("elif") {
                return self.expect("fi");
            }
        }
    }

    fn cases(&mut self, command: &mut Command<'a>) -> Parsed<()> {
        self.skip_blanks();
        self.word(command)?;
        self.expect("in")?;
        loop {
            self.skip_lines();
            if self.keyword("esac") {
                return Ok(());
            }
            self.eat("(");
            while !self.eat(")") {
                if self.word(command)?.is_empty() {
                    self.take()?;
                }
            }
            command.lists.push((Role::Group, self.list()?));
            let _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
    }

    /// The rest of a `[[ ... ]]`.
    fn test(&mut self, command: &mut Command<'a>) -> Parsed<()> {
        command.words.push("[[");
        while !self.keyword("]]") {
            match self.word(command)? {
                "" => drop(self.take()?),
                word => command.words.push(word),
            }
        }
        Ok(())
    }

    /// Reads `(( ... ))` if that is next, and not two subshells.
    fn arithmetic(&mut self, command: &mut Command<'a>) -> bool {
        let Some(inside) = self.rest().strip_prefix("((") else { return false };
        let mut open = 1;
        let end = inside.find(|c| {
            open += i32::from(c == '(') - i32::from(c == ')');
            open == 0
        });
        let Some(end) = end.filter(|end| inside[*end..].starts_with("))")) else { return false };
        command.reads_status |= inside[..end].contains("$?") || inside[..end].contains("PIPESTATUS");
        self.at += end + 4;
        true
    }

    fn redirection(&mut self, command: &mut Command<'a>) -> Parsed<bool> {
        let rest = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
        let operator = REDIRECTIONS.iter().find(|operator| rest.starts_with(**operator));
        let Some(&operator) = operator.filter(|_| !rest.starts_with("<(") && !rest.starts_with(">(")) else {
            return Ok(false);
        };
        self.at = self.text.len() - rest.len() + operator.len();
        self.skip_blanks();
        let target = self.word(command)?;
        if matches!(operator, "<<" | "<<-") {
            self.here_documents.push((target.replace(['\'', '"', '\\'], ""), operator == "<<-"));
        }
        command.redirects |= !operator.ends_with('&');
        Ok(true)
    }

    /// Empty if no word is next.
    fn word(&mut self, command: &mut Command<'a>) -> Parsed<&'a str> {
        let start = self.at;
        loop {
            let so_far = &self.text[start..self.at];
            if self.eat("<(") || self.eat(">(") {
                self.list()?;
                self.expect(")")?;
            } else if so_far.ends_with(['=', '?', '*', '+', '@', '!']) && self.eat("(") {
                // An array, or an extended pattern.
                self.nested(|parser| parser.array(command))?;
            } else if self.rest().starts_with(|c| !ends_word(c)) {
                self.piece(false, command)?;
            } else {
                return Ok(so_far);
            }
        }
    }

    fn array(&mut self, command: &mut Command<'a>) -> Parsed<()> {
        loop {
            self.skip_lines();
            if self.eat(")") {
                return Ok(());
            } else if self.word(command)?.is_empty() {
                self.take()?;
            }
        }
    }

    /// One character, quotation or expansion.
    fn piece(&mut self, is_quoted: bool, command: &mut Command<'a>) -> Parsed<()> {
        let status = ["$?", "${?}", "$PIPESTATUS", "${PIPESTATUS"];
        command.reads_status |= status.iter().any(|it| self.rest().starts_with(it));
        match self.take()? {
            '\\' if !self.rest().is_empty() => drop(self.take()?),
            '\'' if !is_quoted => while self.take()? != '\'' {},
            '"' => self.pieces("\"", true, command)?,
            '`' => self.escaped_up_to('`')?,
            '$' if self.eat("$") || self.arithmetic(command) => {}
            '$' if !is_quoted && self.eat("'") => self.escaped_up_to('\'')?,
            '$' if self.eat("{") => self.pieces("}", is_quoted, command)?,
            '$' if self.eat("(") => {
                let outer = std::mem::take(&mut self.here_documents);
                self.body(Role::Substitution, ")", command)?;
                self.here_documents = outer;
            }
            _ => {}
        }
        Ok(())
    }

    fn pieces(&mut self, end: &str, is_quoted: bool, command: &mut Command<'a>) -> Parsed<()> {
        while !self.eat(end) {
            self.nested(|parser| parser.piece(is_quoted, command))?;
        }
        Ok(())
    }

    fn escaped_up_to(&mut self, end: char) -> Parsed<()> {
        loop {
            match self.take()? {
                '\\' => drop(self.take()?),
                c if c == end => return Ok(()),
                _ => {}
            }
        }
    }
}
