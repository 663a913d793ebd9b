//! Compares repositories by the lines that matched in them. A sketch is the sorted hashes of those lines' token pairs.

use std::collections::HashMap;

/// Jaccard's index.
pub fn likeness(a: &[u32], b: &[u32]) -> f64 {
    let shared = a.iter().filter(|feature| b.binary_search(feature).is_ok()).count();
    shared as f64 / (a.len() + b.len() - shared).max(1) as f64
}

/// What the repositories that wait have in common.
pub struct Crowd(HashMap<u32, usize>);

impl Crowd {
    pub fn new<'a>(sketches: impl Iterator<Item = &'a [u32]>) -> Self {
        let mut counts = HashMap::new();
        sketches.flatten().for_each(|feature| *counts.entry(*feature).or_default() += 1);
        Self(counts)
    }

    /// Without what one repository alone has, which is mostly its own names.
    fn shared(&self, sketch: &[u32]) -> Vec<u32> {
        sketch.iter().copied().filter(|feature| self.0.get(feature) > Some(&1)).collect()
    }

    pub fn typicality(&self, sketch: &[u32]) -> f64 {
        sketch.iter().filter_map(|feature| self.0.get(feature)).sum::<usize>() as f64 / sketch.len().max(1) as f64
    }

    /// The places of up to `count`: the most typical, and then each time the least like those chosen and `solved`.
    pub fn choose(&self, candidates: &[&[u32]], solved: &[&[u32]], count: usize) -> Vec<usize> {
        let shared: Vec<Vec<u32>> = candidates.iter().map(|sketch| self.shared(sketch)).collect();
        let typical: Vec<f64> = candidates.iter().map(|sketch| self.typicality(sketch)).collect();
        let (mut nearest, mut chosen) = (vec![0.0_f64; candidates.len()], Vec::new());
        let mut known: Vec<Vec<u32>> = solved.iter().map(|sketch| self.shared(sketch)).collect();
        while chosen.len() < count {
            let order =
                |a: &usize, b: &usize| nearest[*a].total_cmp(&nearest[*b]).then(typical[*b].total_cmp(&typical[*a]));
            let Some(next) = (0..candidates.len()).filter(|place| !chosen.contains(place)).min_by(order) else { break };
            chosen.push(next);
            for sketch in known.drain(..).chain([shared[next].clone()]) {
                nearest
                    .iter_mut()
                    .zip(&shared)
                    .for_each(|(nearest, own)| *nearest = nearest.max(likeness(own, &sketch)));
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_form_comes_first_and_then_one_of_each_other_form() {
        let all: [&[u32]; 8] = [&[1, 5, 90], &[1, 5], &[1, 2, 91], &[1, 2], &[1, 2, 92], &[1, 2], &[7, 8], &[7, 8, 93]];
        let crowd = Crowd::new(all.into_iter());
        assert_eq!(crowd.choose(&all, &[], 3), [3, 6, 1]);
        assert_eq!(crowd.choose(&all, &[&[7, 8]], 2), [3, 1]);
    }
}
