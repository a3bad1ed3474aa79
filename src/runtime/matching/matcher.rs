//! Matches keys with arguments by name, and by whole paths.

use rustc_hash::{FxHashMap, FxHashSet};

use super::leftovers::Leftovers;
use super::listing::{Choice, Choices, Listing, Match, Offer};
use crate::error::{Result, ensure, err};
use crate::runtime::program::signature::{DROPPED_ARGUMENTS, Signature};
use crate::runtime::program::suggestions::{list_in_words, nearest_arguments};
use crate::tensor::path::{TreePath, dotted, within};

pub(super) struct Matcher<'m> {
    pub signature: &'m Signature,
    pub listings: &'m [Listing<'m>],
    pub is_settled: &'m dyn Fn(usize) -> bool,
    pub matches: Vec<Match>,
    pub taken: FxHashSet<Choice>,
    /// An argument, and a key that names others just as well, such as `w` for `online['w']`.
    pub shared: FxHashSet<(usize, Choice)>,
    pub leftovers: Leftovers,
}

/// The dotted keys by which a listing may hold one argument.
#[derive(Default)]
pub(super) struct Paths<'m> {
    /// The name of the argument's tree. It is empty for an argument that is a single tensor.
    pub root: &'m str,
    pub whole: Vec<String>,
    pub rootless: Vec<String>,
}

/// For each listing, the paths of each argument.
pub(super) type PathTable<'m> = [Vec<Paths<'m>>];

impl<'m> Paths<'m> {
    fn of(name: &'m str, subtree: Option<&str>) -> Self {
        let mut path = TreePath::of(name);
        let root = if path.steps.is_empty() { "" } else { path.root };
        let mut whole = vec![path.dotted()];
        let mut rootless = vec![path.dotted_steps()];
        // Flax's NNX wraps each weight in a variable, which its checkpoints leave out.
        if path.steps.pop_if(|last| !last.bracketed && last.key == "value").is_some() {
            whole.push(path.dotted());
            rootless.push(path.dotted_steps());
        }
        rootless.retain(|path| !path.is_empty());
        let Some(subtree) = subtree else { return Self { root, whole, rootless } };
        let relative = whole.iter().filter_map(|path| within(path, subtree)).map(dotted);
        let mut rootless = Vec::from_iter(relative);
        // A tensor that is all of the subtree has no path within it, and so goes by its own name.
        if rootless.iter().any(String::is_empty) {
            rootless.push(subtree.to_owned());
        }
        Self { root, whole: Vec::new(), rootless }
    }
}

impl<'m> Matcher<'m> {
    fn offer(&self, choice: Choice) -> &'m Offer<'m> {
        &self.listings[choice.listing].offers[choice.offer]
    }

    fn choices(&self, listing: usize) -> impl Iterator<Item = Choice> + use<> {
        (0..self.listings[listing].offers.len()).map(move |offer| Choice { listing, offer })
    }

    /// The tensors of a listing that no argument has taken, by their dotted keys.
    pub(super) fn spare_keys(&self, listing: usize) -> FxHashMap<String, Choices> {
        let mut spare = FxHashMap::<_, Choices>::default();
        for choice in self.choices(listing).filter(|choice| !self.taken.contains(choice)) {
            spare.entry(dotted(self.offer(choice).key)).or_default().push(choice);
        }
        spare
    }

    /// Whether a key may still be inferred for an argument.
    pub(super) fn is_open(&self, index: usize) -> bool {
        let is_unmatched = match &self.matches[index] {
            Match::Named(choices) => choices.iter().all(|&c| self.shared.contains(&(index, c))),
            Match::Inferred(_) | Match::Ambiguous => false,
            Match::None => true,
        };
        is_unmatched && !(self.is_settled)(index)
    }

    /// Whether a tensor has an argument's dimensions, perhaps for each of several replicas.
    pub(super) fn fits(&self, index: usize, choice: Choice) -> bool {
        let parameter = &self.signature.parameters[index];
        self.offer(choice).shape.is_none_or(|shape| {
            let for_one_replica = shape.dims().get(1..);
            parameter.has_dims(shape.dims())
                || for_one_replica.is_some_and(|d| parameter.has_dims(d))
        })
    }

    fn name(&mut self, index: usize, choice: Choice) {
        self.taken.insert(choice);
        match &mut self.matches[index] {
            Match::Named(choices) if choices.contains(&choice) => {}
            Match::Named(choices) => choices.push(choice),
            other => *other = Match::Named([choice].into()),
        }
    }

    pub(super) fn accept_inferred(&mut self, index: usize, choice: Choice) {
        self.taken.insert(choice);
        self.matches[index] = Match::Inferred(choice);
    }

    /// Leaves an argument without a tensor, unless a shared key names it, and keeps the reason.
    pub(super) fn refuse_to_guess(&mut self, index: usize, reason: String) {
        if matches!(self.matches[index], Match::None) {
            self.matches[index] = Match::Ambiguous;
            self.leftovers.explain(index, reason);
        }
    }

    pub(super) fn name_by_key(&mut self) {
        for listing in (0..self.listings.len()).filter(|&at| self.listings[at].subtree.is_none()) {
            for choice in self.choices(listing) {
                let &Offer { key, is_alias, .. } = self.offer(choice);
                let named = if is_alias { &[] } else { self.signature.matches(key) };
                for &index in named {
                    self.name(index, choice);
                    let is_its_own = self.signature.parameters[index].name() == Some(key);
                    if named.len() > 1 && !is_its_own {
                        self.shared.insert((index, choice));
                    }
                }
            }
        }
    }

    /// Refuses positions past the last argument, which mean that the earlier ones may be shifted.
    pub(super) fn check_positions(&self) -> Result<()> {
        let count = self.signature.position_count;
        for (at, listing) in self.listings.iter().enumerate() {
            let position = |choice: Choice| {
                let key = self.offer(choice).key;
                let number = key.strip_prefix("arr_").or_else(|| key.strip_prefix("arg"))?;
                Some((choice, number.parse::<usize>().ok()?))
            };
            let (used, unused): (Vec<_>, Vec<_>) = self
                .choices(at)
                .filter_map(position)
                .partition(|(choice, _)| self.taken.contains(choice));
            if let Some(&(surplus, _)) = unused.iter().find(|(_, position)| *position >= count) {
                ensure!(
                    used.is_empty(),
                    InvalidArgument,
                    "no argument is left for {}: the program takes {count}\n  {DROPPED_ARGUMENTS}",
                    listing.describe(surplus.offer)
                );
            }
        }
        Ok(())
    }

    pub(super) fn paths(&self) -> Result<Vec<Vec<Paths<'m>>>> {
        let of_listing = |listing: &Listing| {
            let subtree = listing.subtree.map(dotted);
            let names = self.signature.parameters.iter().map(|parameter| parameter.name());
            let paths = names.map(|name| name.map(|name| Paths::of(name, subtree.as_deref())));
            let paths = Vec::from_iter(paths.map(Option::unwrap_or_default));
            if let Some(subtree) = listing.subtree {
                ensure!(
                    paths.iter().any(|paths| !paths.rootless.is_empty()),
                    InvalidArgument,
                    "the program has no argument called `{subtree}`, or within it{}",
                    nearest_arguments(&self.signature.names(), subtree)
                );
            }
            Ok(paths)
        };
        self.listings.iter().map(of_listing).collect()
    }

    pub(super) fn name_in_subtrees(&mut self, paths: &PathTable) {
        for listing in (0..self.listings.len()).filter(|&at| self.listings[at].subtree.is_some()) {
            let spare = self.spare_keys(listing);
            for (index, paths) in paths[listing].iter().enumerate() {
                for &choice in paths.rootless.iter().filter_map(|path| spare.get(path)).flatten() {
                    if !self.offer(choice).is_alias {
                        self.name(index, choice);
                    }
                }
            }
        }
    }

    /// A saved update is newer than any other value for its argument.
    pub(super) fn prefer_updates(&mut self) {
        for update in &self.signature.updates {
            let Match::Named(choices) = &mut self.matches[update.argument] else { continue };
            let is_update = |choice: &Choice| {
                let key = self.listings[choice.listing].offers[choice.offer].key;
                self.signature.is_update_key(update.argument, key)
            };
            if choices.iter().any(is_update) {
                choices.retain(|choice| is_update(choice));
            }
        }
    }

    /// Matches the open arguments with the spare keys that are one of their `forms`.
    pub(super) fn infer(
        &mut self,
        paths: &PathTable,
        forms: for<'p> fn(&'p Paths) -> &'p Vec<String>,
    ) {
        let mut wanted = vec![Choices::new(); self.matches.len()];
        let mut suitors = FxHashMap::<Choice, Vec<usize>>::default();
        for (listing, paths) in paths.iter().enumerate() {
            let spare = self.spare_keys(listing);
            for (index, paths) in paths.iter().enumerate().filter(|(at, _)| self.is_open(*at)) {
                let found = forms(paths).iter().filter_map(|path| spare.get(path)).flatten();
                for &choice in found.filter(|&&choice| self.fits(index, choice)) {
                    wanted[index].push(choice);
                    suitors.entry(choice).or_default().push(index);
                }
            }
        }
        for (index, choices) in wanted.iter().enumerate() {
            match choices[..] {
                [] => {}
                [only] if suitors[&only] == [index] => self.accept_inferred(index, only),
                [only] => self.refuse_to_guess(index, self.contested(only, &suitors[&only])),
                _ => self.refuse_to_guess(index, self.undecided(choices)),
            }
        }
    }

    /// A shared key gives way to a value that is the argument's own. One that would still fill
    /// two arguments is an error.
    pub(super) fn settle_shared_keys(&mut self) -> Result<()> {
        let mut users = FxHashMap::<Choice, Vec<usize>>::default();
        for (index, found) in self.matches.iter_mut().enumerate() {
            let Match::Named(choices) = found else { continue };
            let is_own = |choice: &Choice| !self.shared.contains(&(index, *choice));
            let serves_another = |choice: &Choice| {
                let key = self.listings[choice.listing].offers[choice.offer].key;
                self.signature.matches(key).iter().any(|&other| !(self.is_settled)(other))
            };
            let is_settled = (self.is_settled)(index) && choices.iter().all(serves_another);
            if is_settled || choices.iter().any(is_own) {
                choices.retain(|choice| is_own(choice));
            }
            choices.iter().for_each(|&choice| users.entry(choice).or_default().push(index));
        }
        self.shared.clear();
        users.retain(|_, indices| indices.len() > 1);
        let Some((&choice, indices)) = users.iter().min_by_key(|(_, indices)| *indices) else {
            return Ok(());
        };
        let name = |index: &usize| self.signature.parameters[*index].name();
        let paths = indices.iter().filter_map(name).map(TreePath::of);
        let tree = paths.into_iter().find(|path| !path.steps.is_empty());
        let (root, key) = tree.map(|path| (path.root, path.dotted())).unwrap_or_default();
        Err(err!(
            InvalidArgument,
            "{}: give it a whole path as its key, like `{key}`, or load it under one argument \
             (--input {root}=FILE)",
            self.contested(choice, indices)
        ))
    }

    pub(super) fn describe(&self, choice: Choice) -> String {
        self.listings[choice.listing].describe(choice.offer)
    }

    fn labels(&self, indices: &[usize]) -> String {
        list_in_words(indices.iter().map(|&index| self.signature.label(index)), "and")
    }

    /// The reason for a tensor that several arguments could take.
    pub(super) fn contested(&self, choice: Choice, suitors: &[usize]) -> String {
        format!("{} would fit {} alike", self.describe(choice), self.labels(suitors))
    }

    /// The reason for an argument that could take several tensors.
    pub(super) fn undecided(&self, choices: &[Choice]) -> String {
        let candidates = choices.iter().map(|&choice| self.describe(choice));
        format!("it could be {}", list_in_words(candidates, "or"))
    }
}
