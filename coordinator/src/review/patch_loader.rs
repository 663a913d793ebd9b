//! Fetches the patches that are to be grouped or shown, away from the coordinator's own task.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_bus::{self as bus, Bus};
use muster_proto::{
    ids::{RunId, digest},
    review::{self, Excerpt, Members, Window},
    units::Blob,
};
use tokio::sync::Mutex;

use super::{
    Groups, Patch,
    groups::{Briefs, Group, Place, briefs},
    shape,
};

const CAMPAIGNS_KEPT: usize = 8;
const READS_AT_ONCE: usize = 32;
const MOST_LINES_IN_A_LIST: usize = 300;

/// By the patch's digest.
type Known = Arc<HashMap<String, Briefs>>;

pub struct PatchLoader {
    bus: Bus,
    /// By scope, the latest first.
    known: Mutex<VecDeque<(String, Known)>>,
}

impl PatchLoader {
    pub fn new(bus: Bus) -> Self {
        Self { bus, known: Mutex::default() }
    }

    pub async fn group(&self, scope: String, patches: Vec<Patch>) -> Result<Groups, bus::Error> {
        let earlier =
            self.known.lock().await.iter().find(|it| it.0 == scope).map(|it| it.1.clone()).unwrap_or_default();
        let (mut known, mut missing) = (HashMap::new(), HashMap::new());
        for patch in &patches {
            let digest = patch.verdicts.patch.clone();
            match earlier.get(&digest) {
                Some(briefs) => drop(known.insert(digest, briefs.clone())),
                None => drop(missing.insert(digest, patch.run.clone())),
            }
        }
        let reads = stream::iter(missing)
            .map(|(digest, run)| self.read(&scope, run, digest.clone(), move |text| (digest, briefs(text))));
        known.extend(reads.buffer_unordered(READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        let briefs: Vec<Briefs> = patches.iter().map(|patch| known[&patch.verdicts.patch].clone()).collect();

        let mut all = self.known.lock().await;
        all.retain(|it| it.0 != scope);
        all.push_front((scope.clone(), Arc::new(known)));
        all.truncate(CAMPAIGNS_KEPT);
        Ok(Groups::new(scope, patches.into_iter().zip(briefs).collect()))
    }

    pub async fn page(&self, all: &Groups, window: Window) -> Result<Vec<review::Group>, bus::Error> {
        self.views(all, within(&all.groups, window)).await
    }

    pub async fn members(&self, all: &Groups, id: &str, window: Window) -> Result<Option<Members>, bus::Error> {
        let Some(group) = all.find(id) else { return Ok(None) };
        let places = within(&group.hunks, window);
        let mut shown = self.show(all, places, usize::MAX).await?;
        let examples = places.iter().filter_map(|place| Some(all.example(group, *place, shown.remove(place)?.1)));
        let examples = examples.collect();
        Ok(self.views(all, std::slice::from_ref(group)).await?.pop().map(|group| Members { group, examples }))
    }

    async fn views(&self, all: &Groups, groups: &[Group]) -> Result<Vec<review::Group>, bus::Error> {
        let places: Vec<Place> = groups.iter().map(|group| all.example_of(group)).collect();
        let mut shown = self.show(all, &places, MOST_LINES_IN_A_LIST).await?;
        let view = |(group, place)| {
            let (title, excerpt) = shown.remove(&place)?;
            Some(all.view(group, title, all.example(group, place, excerpt)))
        };
        Ok(groups.iter().zip(places).filter_map(view).collect())
    }

    /// Each hunk's title and lines.
    async fn show(
        &self,
        all: &Groups,
        places: &[Place],
        most_lines: usize,
    ) -> Result<HashMap<Place, (Vec<String>, Excerpt)>, bus::Error> {
        let mut by_patch: BTreeMap<usize, HashSet<Place>> = BTreeMap::new();
        for place in places {
            by_patch.entry(place.patch).or_default().insert(*place);
        }
        let reads = stream::iter(by_patch).map(|(patch, wanted)| {
            let Patch { run, verdicts, .. } = &all.patches[patch].0;
            self.read(&all.scope, run.clone(), verdicts.patch.clone(), move |text| {
                let (mut place, mut shown) = (Place { patch, hunk: 0 }, Vec::new());
                shape::for_each_hunk(text, |hunk| {
                    shown.extend(wanted.contains(&place).then(|| (place, (hunk.title(), hunk.excerpt(most_lines)))));
                    place.hunk += 1;
                });
                shown
            })
        });
        Ok(reads.buffer_unordered(READS_AT_ONCE).try_concat().await?.into_iter().collect())
    }

    /// What is shown must be what a verdict is bound to, so the text is held against its digest.
    async fn read<T: Send + 'static>(
        &self,
        scope: &str,
        run: RunId,
        binding: String,
        work: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T, bus::Error> {
        let (text, room) = self.bus.run_log(scope, &run).patch_with_room().await?;
        let checked = tokio::task::spawn_blocking(move || {
            let (_room, text) = (room, Blob(text));
            match binding == digest(&text) {
                true => Ok(work(&text.0)),
                false => {
                    Err(serde::de::Error::custom(format!("the log of run {run} lacks the patch that it ended with")))
                }
            }
        });
        checked.await.map_err(bus::Error::nats)?.map_err(bus::Error::Json)
    }
}

fn within<T>(all: &[T], Window { skip, limit }: Window) -> &[T] {
    let rest = all.get(skip as usize..).unwrap_or_default();
    &rest[..rest.len().min(limit as usize)]
}
