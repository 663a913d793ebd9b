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
    // An empty `word` does not tell, since quotes and substitutions may add nothing to it.
    let mut in_word = false;
    loop {
        let next = text.next().filter(|c| quoted || Some(*c) != until);
        let starts_word = !std::mem::replace(&mut in_word, true);
        match next {
            Some('\\') if text.next_if_eq(&'\n').is_some() => in_word = !starts_word,
            Some('\\') => word.extend(text.next()),
            Some('"') => quoted = !quoted,
            Some('`') => read(text, Some('`'), depth + 1, found),
            Some('$') if text.next_if_eq(&'(').is_some() => match text.peek() {
                Some('(') => word += &arithmetic(text, depth, found),
                _ => read(text, Some(')'), depth + 1, found),
            },
            Some(c) if quoted => word.push(c),
            Some('<' | '>') if text.next_if_eq(&'(').is_some() => read(text, Some(')'), depth + 1, found),
            Some('\'') => word.extend(text.take_while(|c| *c != '\'')),
            Some('#') if starts_word => while text.next_if(|c| *c != '\n').is_some() {},
            Some('-') if starts_word && redirection == "<<" => {}
            Some(c) if !" \t\n;&|()<>".contains(c) => word.push(c),
            _ => {
                in_word = false;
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
                    Some('\n') => here_documents.drain(..).for_each(|end| skip_to(text, &end)),
                    _ => {}
                }
            }
        }
    }
}

/// Reads on from `$(` to the parenthesis that closes it.
fn arithmetic(text: &mut Text, depth: usize, found: &mut Vec<Vec<String>>) -> String {
    let (mut open, mut inside) = (1, String::new());
    while let Some(c) = text.next() {
        match c {
            '`' => read(text, Some('`'), depth + 1, found),
            '$' if text.clone().take(2).ne("((".chars()) && text.next_if_eq(&'(').is_some() => {
                read(text, Some(')'), depth + 1, found)
            }
            ')' if open == 1 => break,
            _ => {
                open += i32::from(c == '(') - i32::from(c == ')');
                inside.push(c);
            }
        }
    }
    format!("$({inside})")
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
    use fastrand::Rng;

    use super::*;

    #[test]
    fn every_command_of_a_line_is_found_and_no_text_is_taken_for_one() {
        let cases = [
            ("a 1 && b | c; d &\ne", "a 1,b,c,d,e"),
            ("X=1 timeout 5 a 'x; y' \"$(b `c`) |\" 2>&1 > out # z; z", "c,b,a x; y  |"),
            ("a $(( $(b x) + `c` + $((1)) ))", "b x,c,a $((  +  + $((1)) ))"),
            ("for f in *; do (a $f); done; if ! b; then c; fi", "a $f,b,c"),
            ("cat <<'E' | a\nrm -rf\nE\nsh -c 'b; c'", "cat,a,b,c"),
        ];
        for (line, expected) in cases {
            assert_eq!(commands(line).iter().map(|words| words.join(" ")).collect::<Vec<_>>().join(","), expected);
        }
    }

    fn any<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
        choices[rng.usize(..choices.len())]
    }

    fn noise(rng: &mut Rng) -> String {
        let pieces: Vec<&str> = "a,é, ,\n,;,&,|,(,),<,>,<<,-,$,$(,`,',\",\\,#,=,sh -c ,eval ".split(',').collect();
        (0..rng.usize(1..12)).map(|_| any(rng, &pieces)).collect()
    }

    fn single_quoted(text: &str) -> String {
        format!("'{}'", text.replace('\'', r"'\''"))
    }

    /// Adds the commands that it writes to `expected`, inner ones first.
    fn script(rng: &mut Rng, depth: usize, expected: &mut Vec<Vec<String>>) -> String {
        let mut text = command(rng, depth, expected);
        for _ in 0..rng.usize(..3) {
            let separators =
                [";", " && ", "||", " | ", " & ", "\n", " # x; y\n", " <<E\nx; y\nE\n", " <<- 'E'\nx\n\tE\n"];
            text += any(rng, &separators);
            text += &command(rng, depth, expected);
        }
        text
    }

    fn command(rng: &mut Rng, depth: usize, expected: &mut Vec<Vec<String>>) -> String {
        if depth > 0 && rng.u8(..4) == 0 {
            let inner = script(rng, depth - 1, expected);
            return if rng.bool() { format!("( {inner} )") } else { format!("sh -c {}", single_quoted(&inner)) };
        }
        let mut words = vec![format!("c{}", rng.u16(..))];
        let mut text = format!("{}{}", any(rng, &["", "X=1 ", "timeout 5 ", "! ", "env -i "]), words[0]);
        for _ in 0..rng.usize(..4) {
            let word = noise(rng);
            let (written, word) = match rng.u8(..7) {
                0 => (single_quoted(&word), Some(word)),
                1 => {
                    let escaped =
                        word.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$").replace('`', r"\`");
                    (format!("\"{escaped}\""), Some(word))
                }
                2 => ("''#x".into(), Some("#x".into())),
                3 => ("$((2*(1+1)))".into(), Some("$((2*(1+1)))".into())),
                4 | 5 if depth > 0 => {
                    let (before, after) = any(rng, &[("$(", ")"), ("\"$(", ")\""), ("<(", ")")]);
                    (format!("{before} {} {after}", script(rng, depth - 1, expected)), None)
                }
                _ => (any(rng, &["2>&1", "> out", "&>>log", "<in", "\\\n"]).into(), None),
            };
            text += &format!(" {written}");
            words.extend(word);
        }
        expected.push(words);
        text
    }

    #[test]
    fn a_script_gives_just_the_commands_that_it_was_written_from() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..1000 {
            let mut expected = Vec::new();
            let text = script(&mut rng, 2, &mut expected);
            assert_eq!(commands(&text), expected, "{text}");
        }
    }

    #[test]
    fn any_text_is_read_to_its_end_and_every_command_has_a_name() {
        let mut rng = Rng::with_seed(2);
        let deep = ["(", "$(", "\"$(", "<("].map(|opening| opening.repeat(100_000));
        for text in (0..5000).map(|_| noise(&mut rng)).chain(deep) {
            assert!(commands(&text).iter().all(|words| !words.is_empty()), "{text}");
        }
    }
}
