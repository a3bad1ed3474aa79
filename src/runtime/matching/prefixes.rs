//! Checkpoints whose keys have one prefix more, or one less, than the paths of an argument's tree.
//!
//! Each prefix that would match some keys is a candidate. Those that match the most go first, and
//! one is taken only if no other is as good for the same arguments.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::listing::{Choice, Match};
use super::matcher::{Matcher, PathTable, Paths};
use crate::tensor::path::{dotted, within};

/// No checkpoint is nested so deeply, and this keeps a key with many dots quick.
const MOST_PREFIX_PARTS: usize = 16;

/// How the keys of a listing differ from the paths of a tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference<'k> {
    KeysHave(&'k str),
    KeysLack(&'k str),
}

struct Candidate<'m> {
    /// A listing, and the root of the arguments that it would fill.
    scope: (usize, &'m str),
    pairs: Vec<(usize, Choice)>,
}

/// Each way to part a dotted path into a prefix and a rest.
fn splits(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let dots = path.match_indices('.').take(MOST_PREFIX_PARTS);
    dots.map(|(dot, _)| (&path[..dot], &path[dot + 1..]))
}

fn tally<T: Hash + Eq>(items: impl Iterator<Item = T>) -> FxHashMap<T, usize> {
    let mut counts = FxHashMap::default();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// How many arguments in one part of a tree are open, and whether the listing has matched any.
#[derive(Clone, Copy, Default)]
struct PrefixCoverage {
    open: usize,
    is_matched: bool,
}

impl<'m> Matcher<'m> {
    pub(crate) fn infer_prefixes(&mut self, paths: &PathTable<'m>) {
        let of_listing = |(listing, paths): (_, &Vec<_>)| self.candidates(listing, paths);
        let mut candidates = Vec::from_iter(paths.iter().enumerate().flat_map(of_listing));
        while let Some(most) = candidates.iter().map(|candidate| candidate.pairs.len()).max() {
            let best = Vec::from_iter(candidates.iter().filter(|c| c.pairs.len() == most));
            let winners = unrivalled(&best);
            if winners.is_empty() {
                self.refuse_all(&best);
            }
            for &(index, choice) in winners.iter().flat_map(|winner| &winner.pairs) {
                self.accept_inferred(index, choice);
            }
            let decided = FxHashSet::from_iter(winners.iter().map(|winner| winner.scope));
            let is_free =
                |(index, choice): &(_, _)| self.is_open(*index) && !self.taken.contains(choice);
            candidates.retain(|c| !decided.contains(&c.scope) && c.pairs.iter().all(is_free));
        }
    }

    fn candidates(&self, listing: usize, paths: &[Paths<'m>]) -> Vec<Candidate<'m>> {
        let spare = self.spare_keys(listing);
        let open = || paths.iter().enumerate().filter(|&(index, _)| self.is_open(index));
        let mut by_path = FxHashMap::<&str, Vec<usize>>::default();
        for (index, paths) in open() {
            for path in paths.whole.iter().chain(&paths.rootless) {
                by_path.entry(path).or_default().push(index);
            }
        }

        let mut found = BTreeMap::<_, Vec<(usize, Choice)>>::new();
        let mut add = |difference, index: usize, choices: &[Choice]| {
            if let &[choice] = choices
                && self.fits(index, choice)
            {
                found.entry((paths[index].root, difference)).or_default().push((index, choice));
            }
        };
        for (key, choices) in &spare {
            for (prefix, rest) in splits(key) {
                for &index in by_path.get(rest).into_iter().flatten() {
                    add(Difference::KeysHave(prefix), index, choices);
                }
            }
        }
        for (index, paths) in open() {
            for (prefix, rest) in paths.rootless.iter().flat_map(|path| splits(path)) {
                add(Difference::KeysLack(prefix), index, spare.get(rest).map_or(&[], |c| c));
            }
        }

        let parts = self.parts(listing, paths);
        let mut seen = FxHashSet::default();
        let mut candidates = Vec::new();
        for ((root, difference), mut pairs) in found {
            pairs.sort_by_key(|&(index, _)| index);
            let is_one_to_one = tally(pairs.iter().map(|pair| pair.0)).len() == pairs.len()
                && tally(pairs.iter().map(|pair| pair.1)).len() == pairs.len();
            let covers =
                |prefix| parts.get(&(root, prefix)).is_some_and(|p| p.is_covered_by(&pairs));
            let is_plausible = match (root, difference) {
                ("", Difference::KeysHave(prefix)) => self.all_keys_have(listing, prefix),
                (_, Difference::KeysHave(_)) => covers(""),
                (_, Difference::KeysLack(prefix)) => covers(prefix),
            };
            if is_one_to_one && is_plausible && seen.insert(pairs.clone()) {
                candidates.push(Candidate { scope: (listing, root), pairs });
            }
        }
        candidates
    }

    /// Each tree, under the empty prefix, and each part of one, under its own.
    fn parts<'p>(
        &self,
        listing: usize,
        paths: &'p [Paths<'m>],
    ) -> FxHashMap<(&'m str, &'p str), PrefixCoverage> {
        let mut parts = FxHashMap::<_, PrefixCoverage>::default();
        for (index, paths) in paths.iter().enumerate() {
            let Some(path) = paths.rootless.first() else { continue };
            let is_matched = match &self.matches[index] {
                Match::Named(choices) => choices.iter().any(|choice| choice.listing == listing),
                Match::Inferred(choice) => choice.listing == listing,
                Match::Ambiguous | Match::None => false,
            };
            for prefix in splits(path).map(|(prefix, _)| prefix).chain([""]) {
                let part = parts.entry((paths.root, prefix)).or_default();
                part.open += usize::from(self.is_open(index));
                part.is_matched |= is_matched;
            }
        }
        parts
    }

    /// An argument that is no tree has a name like `x` or `mask`, which any key might end in. So
    /// it takes a key with a prefix only if every key has that prefix.
    fn all_keys_have(&self, listing: usize, prefix: &str) -> bool {
        let mut offers = self.listings[listing].offers.iter();
        offers.all(|offer| within(&dotted(offer.key), prefix).is_some())
    }

    fn refuse_all(&mut self, candidates: &[&Candidate]) {
        let mut wanted = BTreeMap::<usize, Vec<Choice>>::new();
        let mut suitors = FxHashMap::<Choice, Vec<usize>>::default();
        for &(index, choice) in candidates.iter().flat_map(|candidate| &candidate.pairs) {
            wanted.entry(index).or_default().push(choice);
            suitors.entry(choice).or_default().push(index);
        }
        for (index, choices) in wanted {
            let reason = match choices[..] {
                [only] if suitors[&only].len() > 1 => self.contested(only, &suitors[&only]),
                [only] => format!("{} needs a prefix that other keys do not", self.describe(only)),
                _ => self.undecided(&choices),
            };
            self.refuse_to_guess(index, reason);
        }
    }
}

impl PrefixCoverage {
    /// A prefix is believed if the listing matched nothing here without it, and most with it.
    fn is_covered_by(self, pairs: &[(usize, Choice)]) -> bool {
        !self.is_matched && 2 * pairs.len() > self.open
    }
}

/// The candidates that are the only way for their arguments, and whose keys no other such wants.
fn unrivalled<'c, 'm>(candidates: &[&'c Candidate<'m>]) -> Vec<&'c Candidate<'m>> {
    let scopes = tally(candidates.iter().map(|candidate| candidate.scope));
    let arguments = tally(candidates.iter().flat_map(|c| &c.pairs).map(|pair| pair.0));
    let mut winners = candidates.to_vec();
    winners.retain(|c| scopes[&c.scope] == 1 && c.pairs.iter().all(|pair| arguments[&pair.0] == 1));
    let keys = tally(winners.iter().flat_map(|c| &c.pairs).map(|pair| pair.1));
    winners.retain(|candidate| candidate.pairs.iter().all(|pair| keys[&pair.1] == 1));
    winners
}
