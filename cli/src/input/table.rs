//! Reads a table as a spreadsheet saves it.

use anyhow::Result;
use muster_proto::template::variable_name;

use super::Source;

/// The CSV reader lets an open quote swallow the rest of a file. This last line shows when it has.
const END: &str = "\0";
/// How far down the head may be, under a title or Excel's `sep=` line.
const MOST_LINES_ABOVE: usize = 5;

/// Its line, and each column's heading with its cell.
pub type Row = (usize, Vec<(String, String)>);

/// The rows under the first whose cells, as variables' names, `is_head` takes. Nothing if there is no such row.
pub fn read(source: &Source, is_head: impl Fn(&[String]) -> bool) -> Result<Option<Vec<Row>>> {
    let text = format!("{}\n{END}", source.text.replace("\r\n", "\n").replace('\r', "\n"));
    // Excel takes its separator from the region's settings.
    let from_head = |separator: u8| {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let records = reader.from_reader(text.as_bytes()).into_records().flatten();
        let mut records = records.filter(|record| record.iter().any(|cell| !cell.is_empty()));
        let names = |record: &csv::StringRecord| record.iter().map(variable_name).collect::<Vec<_>>();
        Some((records.by_ref().take(MOST_LINES_ABOVE + 1).find(|record| is_head(&names(record)))?, records))
    };
    let Some((head, records)) = [b',', b';', b'\t'].into_iter().find_map(from_head) else { return Ok(None) };
    let mut rows = Vec::new();
    for record in records.take_while(|record| record.as_slice() != END) {
        let line = record.position().map_or(0, |place| place.line() as usize);
        if record.as_slice().ends_with(END) {
            return Err(source.error(Some(line), "", "a quote in this row is never closed"));
        }
        if record.iter().enumerate().any(|(place, cell)| !cell.is_empty() && head.get(place).is_none_or(str::is_empty))
        {
            let problem = "this row has a cell in a column without a name. Put quotes around text with a comma";
            return Err(source.error(Some(line), "", problem));
        }
        let named = head.iter().enumerate().filter(|(_, name)| !name.is_empty());
        rows.push((
            line,
            named.map(|(place, name)| (name.into(), record.get(place).unwrap_or_default().into())).collect(),
        ));
    }
    Ok(Some(rows))
}
