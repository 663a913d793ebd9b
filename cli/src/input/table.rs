//! Reads a table as a spreadsheet saves it, a row at a time.

use std::io::Read;

use anyhow::Result;

use super::Source;

/// The CSV reader lets an open quote swallow the rest of a file. This last line shows when it has.
const END: &str = "\0";
/// How far down the head may be, under a title or Excel's `sep=` line.
pub const MOST_LINES_ABOVE: usize = 5;
const LONGEST_LINE: usize = 1 << 20;

/// Its line, and each cell that is not empty with its column's place.
pub type Row = (usize, Vec<(usize, String)>);

/// The first row that `is_head` takes, and the rows under it. Nothing if there is no such row.
pub fn read(
    source: &Source,
    lines_above: usize,
    is_head: impl Fn(&[String]) -> bool,
) -> Result<Option<(Vec<String>, impl Iterator<Item = Result<Row>>)>> {
    if let Some(index) = source.text.lines().position(|line| line.len() > LONGEST_LINE) {
        return Err(source.error(Some(index + 1), "", "this line is over 1 MiB"));
    }
    // Excel takes its separator from the region's settings.
    let from_head = |separator: u8| {
        let text = source.text.as_bytes().chain(&b"\n"[..]).chain(END.as_bytes());
        let mut reader = csv::ReaderBuilder::new();
        let records = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text).into_records();
        let mut records = records.flatten().filter(|record| !record.as_slice().trim().is_empty());
        let cells = |record: csv::StringRecord| record.iter().map(|cell| cell.trim().to_owned()).collect::<Vec<_>>();
        Some((records.by_ref().take(lines_above + 1).map(cells).find(|cells| is_head(cells))?, records))
    };
    let Some((head, records)) = [b',', b';', b'\t'].into_iter().find_map(from_head) else { return Ok(None) };
    let is_named: Vec<bool> = head.iter().map(|heading| !heading.is_empty()).collect();
    let row = move |record: csv::StringRecord| {
        let line = record.position().map_or(0, |place| place.line() as usize);
        if record.as_slice().ends_with(END) {
            return Err(source.error(Some(line), "", "a quote in this row is never closed"));
        }
        let filled = record.iter().enumerate().filter(|(_, cell)| !cell.is_empty() && !cell.trim().is_empty());
        let cells: Vec<_> = filled.map(|(place, cell)| (place, cell.trim().to_owned())).collect();
        if cells.iter().any(|(place, _)| is_named.get(*place) != Some(&true)) {
            let problem = "this row has a cell in a column without a name. Put quotes around text with a comma";
            return Err(source.error(Some(line), "", problem));
        }
        Ok((line, cells))
    };
    Ok(Some((head, records.take_while(|record| record.as_slice() != END).map(row))))
}
