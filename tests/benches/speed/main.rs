//! Measures Muster against its speed goals, and mini-swe-agent on the same work. With no argument it runs every
//! part, and writes the tables in docs/speed.md.
#![expect(clippy::unwrap_used, reason = "test code")]

mod coordinator;
mod large;
mod peer;
mod runs;
mod surface;

use std::time::{Duration, Instant};

use muster_testkit::{Finished, Process};

type Part = fn(&mut Report);

const PARTS: [(&str, Part); 9] = [
    ("peer", peer::beside_the_peer),
    ("start", runs::first_call),
    ("wide", runs::many_runs_at_once),
    ("workers", runs::more_workers),
    ("skip", runs::skipping),
    ("large", large::a_large_repository),
    ("coordinator", coordinator::a_large_campaign),
    ("surface", surface::commands_and_pages),
    ("forge", surface::pull_requests),
];

#[derive(Default)]
pub struct Report {
    goals: String,
    others: String,
}

impl Report {
    pub fn goal(&mut self, what: &str, goal: &str, measured: String, is_met: bool) {
        Self::add(
            &mut self.goals,
            &[
                what,
                goal,
                &measured,
                if goal.is_empty() {
                    ""
                } else if is_met {
                    "yes"
                } else {
                    "**no**"
                },
            ],
        );
    }

    /// `times` are seconds, at each of the two `sizes`.
    pub fn other(&mut self, what: &str, sizes: &str, times: [f64; 2]) {
        let [small, large] =
            times.map(|it| if it < 1.0 { format!("{:.0} ms", it * 1e3) } else { format!("{it:.1} s") });
        Self::add(&mut self.others, &[what, sizes, &small, &large]);
    }

    fn add(table: &mut String, cells: &[&str]) {
        let row = format!("| {} |\n", cells.join(" | "));
        print!("{row}");
        *table += &row;
    }
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let mut report = Report::default();
    for (_, part) in PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        part(&mut report);
    }
    if wanted.is_empty() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/speed.md");
        let page = std::fs::read_to_string(path).unwrap();
        std::fs::write(
            path,
            with_rows(&with_rows(&page, "| what | goal |", &report.goals), "| what | sizes |", &report.others),
        )
        .unwrap();
    }
}

/// Replaces the rows of the table whose head begins with `head`.
fn with_rows(page: &str, head: &str, rows: &str) -> String {
    let rule = page.find(head).unwrap();
    let rule = rule + page[rule..].split_inclusive('\n').take(2).map(str::len).sum::<usize>();
    let old: usize = page[rule..].split_inclusive('\n').take_while(|line| line.starts_with('|')).map(str::len).sum();
    format!("{}{rows}{}", &page[..rule], &page[rule + old..])
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let began = Instant::now();
    let value = work();
    (began.elapsed().as_secs_f64(), value)
}

/// Its time, its peak memory in MiB, and how it ended.
pub fn watch(mut process: Process) -> (f64, u64, Finished) {
    let (time, peak) = seconds(|| {
        let mut peak = 0;
        while process.is_running() {
            peak = process.peak_mib().unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(10));
        }
        peak
    });
    (time, peak, process.wait())
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median time between one call and the next, in milliseconds.
pub fn step_ms(times: &[Instant]) -> f64 {
    median(times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3))
}
