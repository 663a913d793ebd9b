//! Enough syntax for any language: words, strings, white space, and calls.

use std::ops::Range;

/// Joined, they are the line again.
pub fn split(mut line: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = line.chars().next() {
        let run_of = |belongs: fn(char) -> bool| line.find(|c| !belongs(c)).unwrap_or(line.len());
        let length = match first {
            '"' | '\'' | '`' => string_length(line, first).unwrap_or(line.len()),
            '⟨' => line.find('⟩').map_or(line.len(), |end| end + '⟩'.len_utf8()),
            ':' if line.starts_with("::") => 2,
            ' ' | '\t' => run_of(|c| c == ' ' || c == '\t'),
            _ if is_letter(first) => run_of(is_letter),
            _ => first.len_utf8(),
        };
        let token;
        (token, line) = line.split_at(length);
        tokens.push(token);
    }
    tokens
}

fn string_length(text: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    let closes = |(_, c): &(usize, char)| {
        let closes = *c == quote && !escaped;
        escaped = *c == '\\' && !escaped;
        closes
    };
    text.char_indices().skip(1).find(closes).map(|(place, _)| place + 1)
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn is_name_part(token: &str) -> bool {
    token.starts_with(is_letter) || token == "." || token == "::"
}

/// The place of the name of the class that the line opens.
pub fn class_name(tokens: &[&str]) -> Option<usize> {
    let opening = tokens.iter().take_while(|token| token.starts_with(is_letter) || token.trim().is_empty()).count();
    tokens[..opening].iter().position(|token| *token == "class").map(|place| place + 2).filter(|place| *place < opening)
}

/// The dotted name that `range` lies in, with its `(` and with a word that defines it, if that name is called.
pub fn callee(tokens: &[&str], range: Range<usize>) -> Option<Range<usize>> {
    let start = range.start - tokens[..range.start].iter().rev().take_while(|it| is_name_part(it)).count();
    let open = start + tokens[start..].iter().take_while(|it| is_name_part(it)).count();
    let is_defined = matches!(tokens[..start], [.., "def" | "fn" | "func" | "function" | "class", _]);
    let is_called = start < open && range.end <= open && tokens.get(open) == Some(&"(");
    is_called.then(|| start - 2 * usize::from(is_defined)..open + 1)
}

/// The innermost call that holds `range`: its callee, and its arguments. A `,` or the `)` follows each of those.
pub fn call_around(tokens: &[&str], range: Range<usize>) -> Option<(Range<usize>, Vec<Range<usize>>)> {
    let mut open = Vec::new();
    for (place, token) in tokens[..range.start].iter().enumerate() {
        match *token {
            "(" | "[" | "{" => open.push(place),
            ")" | "]" | "}" => drop(open.pop()),
            _ => {}
        }
    }
    let name = open.into_iter().rev().find_map(|place| callee(tokens, place..place))?;
    let (mut arguments, mut start, mut end, mut depth) = (Vec::new(), name.end, tokens.len(), 0);
    for (place, token) in tokens.iter().enumerate().skip(name.end) {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth > 0 => depth -= 1,
            ")" | "]" | "}" => {
                end = place;
                break;
            }
            "," if depth == 0 => arguments.push(std::mem::replace(&mut start, place + 1)..place),
            _ => {}
        }
    }
    arguments.push(start..end);
    (range.end <= end).then_some((name, arguments))
}
