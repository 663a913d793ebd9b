//! Groups in the terminal.

use muster_proto::{
    ids::CampaignName,
    review::{Example, Failures, Group, Members, Review, Sign, Totals},
    text::counted,
};

use crate::output::{Ink, paint, say};

pub fn review(name: &CampaignName, review: &Review) {
    totals(name, &review.totals);
    review.groups.iter().for_each(group);
    failures(name, &review.failures);
    if review.totals.waiting_groups > 0 {
        say(format!("\nmuster review {name} --approve TICKET, --reject TICKET [--note TEXT], or --show TICKET"));
    }
}

pub fn totals(name: &CampaignName, totals: &Totals) {
    let Totals { patches, approved_patches, rejected_patches, hunks, groups, waiting_groups } = *totals;
    say(format!(
        "{name}: {} in {}, {waiting_groups} to read. Patches: {approved_patches} of {patches} approved, \
         {rejected_patches} rejected.",
        counted(hunks, "hunk"),
        counted(groups, "group"),
    ));
}

pub fn group(group: &Group) {
    heading(group);
    example(&group.example);
    for variation in &group.varies {
        say(format!("  The {} varies ({}). The rarest:", variation.what, counted(variation.distinct, "form")));
        variation.rarest.iter().for_each(|(text, count)| say(format!("  {count:>6} × {text}")));
    }
}

pub fn members(members: &Members) {
    heading(&members.group);
    members.examples.iter().for_each(example);
}

fn heading(group: &Group) {
    say("");
    group.title.iter().for_each(|line| paint([(Ink::Bold, line.as_str())]));
    let approved = group.patches - group.waiting - group.rejected;
    let states = [(group.waiting, "waiting"), (approved, "approved"), (group.rejected, "rejected")];
    let states: Vec<_> = states.iter().filter(|it| it.0 > 0).map(|(count, state)| format!("{count} {state}")).collect();
    say(format!(
        "{} in {}{}: {}. Ticket {}",
        counted(group.hunks, "hunk"),
        counted(group.patches, "task"),
        if group.verified { "" } else { " (unverified)" },
        states.join(", "),
        group.ticket
    ));
}

fn example(Example { repo, hunk, .. }: &Example) {
    let notes: String = hunk.notes.iter().map(|note| format!(" [{note}]")).collect();
    say(format!("  {repo}: {}{notes}", hunk.path));
    for line in &hunk.lines {
        let (sign, plain, marked) = match line.sign {
            Sign::Removed => ('-', Ink::Red, Ink::OnRed),
            Sign::Added => ('+', Ink::Green, Ink::OnGreen),
            Sign::Same => (' ', Ink::Plain, Ink::Plain),
            Sign::Gap => ('⋮', Ink::Plain, Ink::Plain),
        };
        let margin = format!("  {:>6} {sign} ", line.number);
        let runs = line.runs.iter().map(|run| (if run.changed { marked } else { plain }, run.text.as_str()));
        paint([(plain, margin.as_str())].into_iter().chain(runs));
    }
    if hunk.left_out > 0 {
        let text = format!("  {} not shown. `--show` prints all.", counted(hunk.left_out, "more line"));
        paint([(Ink::Bold, text.as_str())]);
    }
}

pub fn failures(name: &CampaignName, groups: &[Failures]) {
    for group in groups {
        say("");
        paint([(
            Ink::Bold,
            format!("{}, {}: {}", counted(group.tasks.len(), "task"), group.reason, group.error).as_str(),
        )]);
        say(format!("  {}", group.advice));
        group.tasks.first().iter().for_each(|task| say(format!("  Such as {}: muster show {name} {task}", group.repo)));
    }
}
