//! Makes a check strict: a failure that nothing tests fails it. `docs/checks.md` has the rules.
//!
//! `set -e` and `pipefail` cannot do this. They miss `! a` and `a && b`, stop at `a; test $? = 1`, and take SIGPIPE for
//! a failure; and dash has no `pipefail`. So calls to `runtime.sh` are put into the text, and no line moves.

mod idioms;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use muster_proto::text::headline;

use self::syntax::{Command, Pipeline, Role, Statement};

/// Carries `runtime.sh`, whose lines would otherwise shift the check's own line numbers.
const VARIABLE: &str = "_MUSTER_RUNTIME";

pub struct Strict {
    pub script: String,
    pub env: Option<(String, String)>,
}

/// The error says why the check cannot be run.
pub fn strict(check: &str) -> Result<Strict, String> {
    let refusal = |why: &str| format!("{why}. Correct it, or put it in a script under `files` and run that.");
    let list = syntax::parse(check).map_err(|at| {
        refusal(&format!("Line {} of this check is not shell syntax that Muster knows", line_of(check, at)))
    })?;
    let is_free = |fd: &u8| ![format!("{fd}>"), format!("{fd}<"), format!("&{fd}")].iter().any(|it| check.contains(it));
    let [messages, codes, output, ..] = (4..10).rev().filter(is_free).collect::<Vec<_>>()[..] else {
        return Err(refusal("A check must leave three of the file descriptors 4 to 9 unused"));
    };
    if check.contains("-s lastpipe") {
        return Err(refusal("A check cannot use `lastpipe`"));
    }
    let mut writer = Writer { check, codes, output, ..Writer::default() };
    let top = Scope { mode: Mode::Strict, leave: "exit", decides: true, is_captured: false };
    // A function is defined before the calls that tell how it is used.
    loop {
        let known = writer.questions.len();
        (writer.copied, writer.script) = (0, String::new());
        writer.list(&list, top, list.len() > 1);
        if writer.questions.len() == known {
            break;
        }
    }
    if writer.script.is_empty() {
        return Ok(Strict { script: check.to_owned(), env: None });
    }
    let descriptors = [("@MESSAGES", messages), ("@CODES", codes), ("@OUTPUT", output)];
    let runtime = descriptors
        .iter()
        .fold(include_str!("runtime.sh").to_owned(), |text, (name, fd)| text.replace(name, &fd.to_string()));
    let script = format!("eval \"${VARIABLE}\"; unset {VARIABLE}; {}{}", writer.script, &check[writer.copied..]);
    Ok(Strict { script, env: Some((VARIABLE.into(), runtime)) })
}

fn line_of(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

/// What becomes of a failure.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    /// It fails the check.
    Strict,
    /// It is an answer that the check may want: after `!`, or before a test of `$?`.
    Asked,
    /// It chooses a branch, or ends a loop.
    Condition,
    /// It is put up with: before `|| true`, or after `set +e`.
    Tolerated,
}

#[derive(Clone, Copy)]
struct Scope {
    mode: Mode,
    /// The command that passes a failure on.
    leave: &'static str,
    /// Whether the exit code is used as it stands, as that of a check's last line is.
    decides: bool,
    /// Whether another command works on the output.
    is_captured: bool,
}

impl Scope {
    /// For a command whose exit code is tested.
    fn tested(self, mode: Mode) -> Self {
        let stays = self.mode > mode && self.mode != Mode::Tolerated;
        Self { mode: if stays { self.mode } else { mode }, decides: true, ..self }
    }
}

const ABORT: &str = "_muster_abort";

#[derive(Default)]
struct Writer<'a> {
    check: &'a str,
    codes: u8,
    output: u8,
    script: String,
    /// How much of `check` is in `script`.
    copied: usize,
    /// The functions whose exit code is asked for somewhere.
    questions: HashSet<&'a str>,
    /// The last command of each function.
    endings: HashMap<&'a str, &'a Command<'a>>,
}

impl<'a> Writer<'a> {
    fn insert(&mut self, at: usize, text: &str) {
        self.script.extend([&self.check[self.copied..at], text]);
        self.copied = at;
    }

    /// The line number and the text, as two arguments.
    fn label(&self, span: &std::ops::Range<usize>) -> String {
        let text = headline(&self.check[span.clone()], 100).replace('\'', r"'\''");
        format!("{} '{text}'", line_of(self.check, span.start))
    }

    fn list(&mut self, list: &'a [Statement<'a>], outer: Scope, reports_last: bool) {
        let mut mode = outer.mode;
        for (index, statement) in list.iter().enumerate() {
            let next = list.get(index + 1);
            let mut scope = Scope { mode, decides: outer.decides && next.is_none(), ..outer };
            if statement.in_background {
                scope.mode = Mode::Tolerated;
            } else if next.is_some_and(Statement::tests_status) {
                scope = scope.tested(Mode::Asked);
            }
            // Only the shell's own pipe sets PIPESTATUS.
            if !next.is_some_and(|next| next.tests_status() && self.check[next.span.clone()].contains("PIPESTATUS")) {
                self.statement(statement, scope, scope.mode == Mode::Strict && (reports_last || next.is_some()));
            }
            match statement.last().sets_errexit() {
                Some(true) => mode = outer.mode,
                Some(false) => mode = Mode::Tolerated,
                None => {}
            }
        }
    }

    fn statement(&mut self, statement: &'a Statement<'a>, scope: Scope, is_checked: bool) {
        let Statement { span, pipelines, operators, .. } = statement;
        let is_and: Vec<bool> = operators.iter().map(|at| self.check[*at..].starts_with('&')).collect();
        let guard = if is_checked && !scope.decides { self.guard(statement, &is_and, scope) } else { None };
        let is_handled = !self.fails(statement.last());
        if guard.is_some() {
            self.insert(span.start, "if ");
        }
        for (index, pipeline) in pipelines.iter().enumerate() {
            let scope = match &is_and[index..] {
                [] => scope,
                [false, ..] if is_handled => Scope { mode: Mode::Tolerated, decides: true, ..scope },
                [true, later @ ..] if later.contains(&false) && is_handled => scope.tested(Mode::Condition),
                [true, ..] if self.diverts(pipelines[index + 1].last()) => scope.tested(Mode::Asked),
                _ if guard.is_some_and(|guard| index <= guard) => scope.tested(Mode::Condition),
                _ => Scope { decides: true, ..scope },
            };
            self.pipeline(pipeline, scope);
            if guard == Some(index) {
                self.insert(operators[index], "; then ");
                self.copied += "&&".len();
            }
        }
        if is_checked {
            let (label, end) = (self.label(span), if guard.is_some() { "; fi" } else { "" });
            self.insert(span.end, &format!("; _muster_report $? {label} || {} $?{end}", scope.leave));
        }
    }

    /// Which `&&`, if any, means "if": the statement does not fail when what precedes it does.
    fn guard(&self, statement: &Statement, is_and: &[bool], scope: Scope) -> Option<usize> {
        let asks = |pipeline: &&Pipeline| pipeline.last().asks_what_exists();
        let questions = statement.pipelines.iter().take_while(asks).count();
        if is_and.last() == Some(&true) && (self.diverts(statement.last()) || scope.leave == ABORT && prints(statement))
        {
            return Some(is_and.len() - 1);
        }
        let is_guard = (1..=is_and.len()).contains(&questions) && !is_and[questions - 1..].contains(&false);
        (is_guard && !statement.last().is_a_test()).then(|| questions - 1)
    }

    fn ending<'b>(&self, command: &'b Command<'b>) -> &'b Command<'b>
    where
        'a: 'b,
    {
        self.endings.get(command.ending().name()).copied().unwrap_or(command.ending())
    }

    /// Such as `exit 1`.
    fn fails(&self, command: &Command) -> bool {
        matches!(self.ending(command).words[..], ["false"] | ["exit" | "return", ..])
            && self.ending(command).words.get(1) != Some(&"0")
    }

    /// Whether it only acts on an answer: it leaves, or sets a flag.
    fn diverts(&self, command: &Command) -> bool {
        let ending = self.ending(command);
        matches!(ending.name(), "exit" | "return" | "break" | "continue" | "false")
            || (ending.only_assigns() && ending.lists.is_empty())
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline<'a>, mut scope: Scope) {
        if pipeline.is_negated {
            scope = scope.tested(if scope.mode == Mode::Tolerated { Mode::Condition } else { Mode::Asked });
        }
        let span = pipeline.commands[0].span.start..pipeline.last().span.end;
        // `!` would turn a search's error into a pass.
        let must_answer = pipeline.is_negated
            && scope.mode == Mode::Asked
            && pipeline.last().searches()
            && !pipeline.last().has_flag('s')
            && !self.check[pipeline.last().span.clone()].contains("2>");
        if must_answer {
            self.insert(span.start, "{ ");
        }
        self.commands(pipeline, scope);
        if must_answer {
            self.insert(span.end, &format!(" || _muster_answer $? {}; }}", self.label(&span)));
        }
    }

    fn commands(&mut self, pipeline: &'a Pipeline<'a>, scope: Scope) {
        let (commands, codes, output) = (&pipeline.commands, self.codes, self.output);
        if let [command] = &commands[..] {
            return self.command(command, scope);
        }
        // Where a failure is an answer, that of an earlier command must not pass for the last one's.
        let abort = match scope.mode {
            Mode::Asked if pipeline.last().judges() => "always",
            Mode::Condition if pipeline.last().judges() => "if_last_succeeds",
            _ => "never",
        };
        self.insert(commands[0].span.start, " ( { ");
        for (command, number) in commands.iter().zip(1..) {
            let mut scope = Scope { leave: "exit", ..scope };
            if let readers @ [_, ..] = &commands[number..] {
                let is_used = command.drops_lines() || !readers.iter().all(Command::only_shows);
                scope.is_captured |= is_used;
                scope.decides = self.check.contains("pipefail") || (scope.decides && !is_used);
            }
            self.insert(command.span.start, "{ _muster_stage $?; ( _muster_stage_begins $? && :; ");
            self.command(command, scope);
            self.insert(command.span.end, &format!(" ) {codes}>&- {output}>&-; _muster_stage_ends $? {number}; }}"));
        }
        let labels = commands.iter().map(|command| self.label(&command.span)).collect::<Vec<_>>().join(" ");
        let verdict = format!("_muster_pipe {abort} {} {labels}", commands.len());
        self.insert(pipeline.last().span.end, &format!(" >&{output}; }} {codes}>&1 | {verdict} ) {output}>&1"));
    }

    fn command(&mut self, command: &'a Command<'a>, mut scope: Scope) {
        if let Some(name) = command.defines {
            self.endings.insert(name, command.ending());
            let mode = if self.questions.contains(name) { Mode::Condition } else { Mode::Strict };
            scope = Scope { mode, leave: "return", decides: true, is_captured: false };
        } else if matches!(scope.mode, Mode::Asked | Mode::Condition) && self.endings.contains_key(command.name()) {
            self.questions.insert(command.name());
        }
        let allowed = command.not_found().filter(|_| scope.is_captured).or(command.counts().then_some("1"));
        let allowed = allowed.filter(|_| !scope.decides);
        if allowed.is_some() {
            self.insert(command.span.start, "{ ");
        }
        for (role, list) in &command.lists {
            let scope = match role {
                Role::Condition => Scope { mode: Mode::Condition, decides: true, ..scope },
                Role::Group => scope,
                Role::Loop => Scope { decides: scope.decides && scope.mode != Mode::Strict, ..scope },
                Role::Subshell => Scope { leave: "exit", ..scope },
                // An assignment exits as its substitution does. Any other command loses that code.
                Role::Substitution if command.only_assigns() => Scope { leave: "exit", is_captured: true, ..scope },
                Role::Substitution if scope.mode > Mode::Asked || self.expects_errors(list) => continue,
                Role::Substitution => Scope { mode: Mode::Strict, leave: ABORT, decides: false, is_captured: true },
            };
            // Bash reads `$(< file)` only as it stands.
            if !matches!(&list[..], [only] if self.check[only.span.clone()].starts_with('<')) {
                self.list(list, scope, true);
            }
        }
        if let Some(codes) = allowed {
            self.insert(command.span.end, &format!(" || _muster_allow $? '{codes}'; }}"));
        }
    }

    fn expects_errors(&self, list: &[Statement]) -> bool {
        list.iter().any(|statement| self.check[statement.span.clone()].contains("2>"))
    }
}

fn prints(statement: &Statement) -> bool {
    matches!(statement.last().name(), "echo" | "printf")
}
