//! A list with one repository on each line, as a person types it or as `gh repo list` and `glab repo list` print it.

/// Each address with its line's number.
pub fn addresses(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // The place of the address among a line's words, under a tool's title or headings.
    let mut column = None;
    (1..).zip(text.lines().map(str::trim)).filter_map(move |(number, line)| {
        if let Some(place) = column_under(line) {
            column = Some(place);
            return None;
        }
        let address = match column.or(is_piped_from_gh(line).then_some(0)) {
            _ if line.starts_with('#') => return None,
            Some(place) => line.split_whitespace().nth(place).unwrap_or(line),
            None => line.split(" #").next()?.split("\t#").next()?.trim(),
        };
        let unquoted = address.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(address);
        (!unquoted.is_empty()).then_some((number, unquoted))
    })
}

pub fn is_printed_by_a_tool(text: &str) -> bool {
    let first = text.trim_start().lines().next().unwrap_or_default();
    column_under(first).is_some() || is_piped_from_gh(first)
}

/// Where the address is in the lines that follow, if this one is a tool's title or headings.
fn column_under(line: &str) -> Option<usize> {
    match line.split_whitespace().take(5).collect::<Vec<_>>()[..] {
        ["Showing", _, "of", _, "repositories" | "projects"] | ["NAME", "DESCRIPTION", "INFO", "UPDATED"] => Some(0),
        ["Project", "path", "Git", "URL", "Description"] => Some(1),
        _ => None,
    }
}

/// In a pipe, `gh` prints no headings: only the name, the description, the visibility and a date.
fn is_piped_from_gh(line: &str) -> bool {
    let mut cells = line.split('\t');
    let visibility = cells.nth(2).and_then(|info| info.split(',').next());
    matches!(visibility, Some("public" | "private" | "internal")) && cells.count() == 1
}
