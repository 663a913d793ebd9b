//! A campaign's hunks by shape. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use muster_proto::{
    ids::digest,
    review::{self, Example, Totals, Variation},
    spec::Invalid,
};

use super::{
    Covered, Patch, Verdicts,
    shape::{self, Brief},
};
use crate::core::Refusal;

const ID_LENGTH: usize = 12;
const RAREST_SHOWN: usize = 4;

pub type Briefs = Arc<[Brief]>;

pub fn briefs(patch: &[u8]) -> Briefs {
    let mut briefs = Vec::new();
    shape::for_each_hunk(patch, |hunk| briefs.push(hunk.brief()));
    briefs.into()
}

/// A hunk, by its patch's place in [`Groups`] and its own in that patch.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub patch: usize,
    pub hunk: usize,
}

pub struct Groups {
    pub(super) scope: String,
    /// Oldest first, so that a later patch can only join a group at its end.
    pub(super) patches: Vec<(Patch, Briefs)>,
    /// In the order of reading.
    pub(super) groups: Vec<Group>,
}

pub struct Group {
    shape: String,
    pub hunks: Vec<Place>,
    patches: Vec<usize>,
    waiting: usize,
}

pub fn stale() -> Refusal {
    Refusal::Conflict("a patch in this group has changed since it was shown: read the group again".into())
}

fn by_shape<'a>(patches: impl Iterator<Item = &'a Briefs>) -> Vec<Group> {
    let mut places: HashMap<&str, Vec<Place>> = HashMap::new();
    for (patch, briefs) in patches.enumerate() {
        for (hunk, brief) in briefs.iter().enumerate() {
            places.entry(&brief.shape).or_default().push(Place { patch, hunk });
        }
    }
    let group = |(shape, hunks): (&str, Vec<Place>)| {
        let mut patches: Vec<usize> = hunks.iter().map(|place| place.patch).collect();
        patches.dedup();
        Group { shape: shape.into(), hunks, waiting: patches.len(), patches }
    };
    places.into_iter().map(group).collect()
}

/// The number of hunks in each group that these patches make. For the benchmark.
pub fn count_groups(patches: &[Vec<u8>]) -> Vec<usize> {
    let briefs: Vec<Briefs> = patches.iter().map(|patch| briefs(patch)).collect();
    by_shape(briefs.iter()).iter().map(|group| group.hunks.len()).collect()
}

impl Groups {
    pub(super) fn new(scope: String, mut patches: Vec<(Patch, Briefs)>) -> Self {
        patches.sort_by_key(|(patch, _)| patch.ended);
        let mut groups = by_shape(patches.iter().map(|(_, briefs)| briefs));
        for Group { shape, patches: members, waiting, .. } in &mut groups {
            *waiting = members.iter().filter(|it| !patches[**it].0.verdicts.shapes.contains_key(shape)).count();
        }
        groups.sort_by_cached_key(|it| (it.waiting == 0, it.hunks.len(), it.patches.len(), it.shape.clone()));
        Self { scope, patches, groups }
    }

    pub fn totals(&self) -> Totals {
        let patches = |is: fn(&Verdicts) -> bool| self.patches.iter().filter(|(patch, _)| is(&patch.verdicts)).count();
        Totals {
            patches: self.patches.len(),
            approved_patches: patches(|verdicts| verdicts.whole),
            rejected_patches: patches(Verdicts::has_rejection),
            hunks: self.groups.iter().map(|group| group.hunks.len()).sum(),
            groups: self.groups.len(),
            waiting_groups: self.groups.iter().filter(|group| group.waiting > 0).count(),
        }
    }

    /// `id` may be a ticket.
    pub(super) fn find(&self, id: &str) -> Option<&Group> {
        self.groups.iter().find(|group| Some(&group.shape[..ID_LENGTH]) == id.split('-').next())
    }

    pub fn size_of(&self, id: &str) -> usize {
        self.find(id).map_or(0, |group| group.hunks.len())
    }

    fn brief(&self, Place { patch, hunk }: Place) -> &Brief {
        &self.patches[patch].1[hunk]
    }

    fn verdict(&self, group: &Group, patch: usize) -> Option<bool> {
        self.patches[patch].0.verdicts.shapes.get(&group.shape).copied()
    }

    /// Stands for the group's first `count` patches, each by its digest.
    fn ticket(&self, group: &Group, count: usize) -> String {
        let members = group.patches.iter().take(count).map(|patch| &self.patches[*patch].0);
        let members: Vec<_> = members.map(|patch| (&patch.task, &patch.verdicts.patch)).collect();
        format!("{}-{}-{}", &group.shape[..ID_LENGTH], members.len(), &digest(&(&group.shape, members))[..16])
    }

    /// What the tickets stood for when they were shown.
    pub fn covered_by(&self, tickets: &[String]) -> Result<Vec<Covered>, Refusal> {
        Invalid::unless((1..=1000).contains(&tickets.len()), "tickets", "must be from 1 to 1,000")?;
        let mut hunks: BTreeMap<usize, Vec<&Brief>> = BTreeMap::new();
        for ticket in tickets {
            let count = ticket.split('-').nth(1).and_then(|count| count.parse().ok()).filter(|count| *count > 0);
            let count = count.ok_or_else(|| Invalid::new("tickets", format!("{ticket:?} is not a group's ticket")))?;
            let group = self.find(ticket).filter(|group| self.ticket(group, count) == *ticket).ok_or_else(stale)?;
            for place in group.hunks.iter().filter(|place| place.patch <= group.patches[count - 1]) {
                hunks.entry(place.patch).or_default().push(self.brief(*place));
            }
        }
        let covered = |(patch, hunks): (usize, Vec<&Brief>)| {
            let (patch, all) = &self.patches[patch];
            let paths: BTreeSet<&String> = hunks.iter().map(|hunk| &hunk.path).collect();
            Covered {
                task: patch.task.clone(),
                patch: patch.verdicts.patch.clone(),
                shapes: hunks.iter().map(|hunk| hunk.shape.clone()).collect(),
                all_shapes: all.iter().map(|hunk| hunk.shape.clone()).collect(),
                paths: paths.into_iter().take(20).cloned().collect(),
            }
        };
        Ok(hunks.into_iter().map(covered).collect())
    }

    /// The shortest hunk that waits, since each has the whole shape.
    pub(super) fn example_of(&self, group: &Group) -> Place {
        let key = |place: &&Place| (self.verdict(group, place.patch).is_some(), self.brief(**place).size);
        group.hunks.iter().min_by_key(key).copied().unwrap_or_default()
    }

    pub(super) fn example(&self, group: &Group, place: Place, hunk: review::Excerpt) -> Example {
        let Patch { task, run, repo, .. } = self.patches[place.patch].0.clone();
        Example { task_id: task, run_id: run, repo, approved: self.verdict(group, place.patch), hunk }
    }

    pub(super) fn view(&self, group: &Group, title: Vec<String>, example: Example) -> review::Group {
        let patches = || group.patches.iter().map(|patch| &self.patches[*patch].0);
        let briefs = || group.hunks.iter().map(|place| self.brief(*place));
        let lines_differ = briefs().zip(briefs().skip(1)).any(|(a, b)| a.lines != b.lines);
        let varies = [
            variation("file", briefs().map(|it| &it.path)),
            variation("rest of the line", briefs().flat_map(|it| &it.lines)).filter(|_| lines_differ),
            variation("line above", briefs().flat_map(|it| &it.above)),
        ];
        review::Group {
            id: group.shape[..ID_LENGTH].into(),
            ticket: self.ticket(group, group.patches.len()),
            title,
            hunks: group.hunks.len(),
            patches: group.patches.len(),
            waiting: group.waiting,
            rejected: group.patches.iter().filter(|patch| self.verdict(group, **patch) == Some(false)).count(),
            has_agent: patches().all(|patch| patch.has_agent),
            verified: patches().all(|patch| patch.verified),
            example,
            varies: varies.into_iter().flatten().collect(),
        }
    }
}

fn variation<'a>(what: &str, values: impl Iterator<Item = &'a String>) -> Option<Variation> {
    let mut counts: HashMap<&String, usize> = HashMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts: Vec<(usize, &String)> = counts.into_iter().map(|(value, count)| (count, value)).collect();
    counts.sort_unstable();
    let rarest = counts.iter().take(RAREST_SHOWN).map(|(count, value)| ((*value).clone(), *count)).collect();
    (counts.len() > 1).then(|| Variation { what: what.into(), distinct: counts.len(), rarest })
}
