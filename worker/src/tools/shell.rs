//! Finds the commands in a shell line, for the campaign's policy. It is a guide; the sandbox is the boundary.

const KEYWORDS: &[&str] =
    &["if", "then", "else", "elif", "fi", "while", "until", "do", "done", "esac", "!", "{", "}", "time"];
/// They run the command that follows their options.
const WRAPPERS: &[&str] = &["env", "exec", "command", "nohup", "nice", "setsid", "timeout", "xargs", "sudo"];

/// Each command's words, without quotes, redirections and leading assignments.
pub fn commands(line: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    read(&mut line.chars().peekable(), None, 0, &mut found);
    found
}

pub fn begins_with(command: &[String], rule: &str) -> bool {
    let name = command[0].rsplit('/').next().unwrap_or_default();
    let mut words = rule.split_whitespace();
    words.next().is_some_and(|first| first == name || first == command[0])
        && words.zip(1..).all(|(word, at)| command.get(at).is_some_and(|it| it == word))
}

type Text<'a> = std::iter::Peekable<std::str::Chars<'a>>;

fn read(text: &mut Text, until: Option<char>, depth: usize, found: &mut Vec<Vec<String>>) {
    if depth > 32 {
        return found.push(vec![text.collect()]);
    }
    let (mut words, mut word, mut quoted) = (Vec::new(), String::new(), false);
    let (mut redirection, mut here_documents) = (String::new(), Vec::new());
    loop {
        let next = text.next().filter(|c| quoted || Some(*c) != until);
        match next {
            Some('\\') => word.extend(text.next().filter(|c| *c != '\n')),
            Some('"') => quoted = !quoted,
            Some('`') => read(text, Some('`'), depth + 1, found),
            Some('$') if text.next_if_eq(&'(').is_some() => match text.next_if_eq(&'(') {
                Some(_) => word.extend(text.take_while(|c| *c != ')').chain([')'])),
                None => read(text, Some(')'), depth + 1, found),
            },
            Some(c) if quoted => word.push(c),
            Some('\'') => word.extend(text.take_while(|c| *c != '\'')),
            Some('#') if word.is_empty() => while text.next_if(|c| *c != '\n').is_some() {},
            Some(c) if !" \t\n;&|()<>".contains(c) => word.push(c),
            _ => {
                let is_descriptor = matches!(next, Some('<' | '>')) && word.chars().all(|c| c.is_ascii_digit());
                match std::mem::take(&mut word) {
                    done if done.is_empty() || is_descriptor => {}
                    done if redirection.is_empty() => words.push(done),
                    done => here_documents.extend((std::mem::take(&mut redirection) == "<<").then_some(done)),
                }
                match next {
                    Some(' ' | '\t') => {}
                    Some(c @ ('<' | '>')) => redirection.push(c),
                    Some('&') if !redirection.is_empty() || text.peek() == Some(&'>') => {}
                    _ => {
                        redirection.clear();
                        finish(std::mem::take(&mut words), depth, found);
                    }
                }
                match next {
                    None => return,
                    Some('(') => read(text, Some(')'), depth + 1, found),
                    Some('\n') => here_documents.drain(..).for_each(|end| skip_to(text, end.trim_start_matches('-'))),
                    _ => {}
                }
            }
        }
    }
}

fn skip_to(text: &mut Text, end: &str) {
    while text.peek().is_some() && text.take_while(|c| *c != '\n').collect::<String>().trim() != end {}
}

fn finish(words: Vec<String>, depth: usize, found: &mut Vec<Vec<String>>) {
    let mut wrapped = false;
    let is_prelude = |word: &String| {
        wrapped |= WRAPPERS.contains(&word.as_str());
        let is_option = wrapped && word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        KEYWORDS.contains(&word.as_str()) || WRAPPERS.contains(&word.as_str()) || is_option || word.contains('=')
    };
    let words: Vec<String> = words.into_iter().skip_while(is_prelude).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["for" | "case", ..] => {}
        ["sh" | "bash", "-c" | "-ec" | "-lc", script, ..] | ["eval", script] => {
            read(&mut script.chars().peekable(), None, depth + 1, found)
        }
        _ => found.push(words),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_of_a_line_is_found_and_no_text_is_taken_for_one() {
        let cases = [
            ("a 1 && b | c; d &\ne", "a 1,b,c,d,e"),
            ("X=1 timeout 5 a 'x; y' \"$(b `c`) |\" 2>&1 > out # z; z", "c,b,a x; y  |"),
            ("for f in *; do (a $f); done; if ! b; then c; fi", "a $f,b,c"),
            ("cat <<'E' | a\nrm -rf\nE\nsh -c 'b; c'", "cat,a,b,c"),
        ];
        for (line, expected) in cases {
            assert_eq!(commands(line).iter().map(|words| words.join(" ")).collect::<Vec<_>>().join(","), expected);
        }
    }
}
