//! What to say about an argument that no tensor was found for.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Choice, Listing};
use crate::runtime::Parameter;
use crate::runtime::signature::Signature;
use crate::tensor::Shape;
use crate::tensor::path::{TreePath, dotted};

/// How many things a list in a message names.
const MOST_LISTED: usize = 3;

/// Comparing two names takes the product of their lengths, so only their ends are compared.
const MOST_COMPARED_CHARACTERS: usize = 128;

/// What binding has seen. Most missing arguments are simply given later, so the search for near
/// keys waits until there is an error to explain.
#[derive(Clone, Default)]
pub(in crate::runtime) struct Leftovers {
    keys: Vec<SeenKey>,
    reasons: FxHashMap<usize, String>,
}

#[derive(Clone)]
struct SeenKey {
    text: String,
    shape: Option<Shape>,
    is_taken: bool,
}

impl Leftovers {
    pub(super) fn add_keys(&mut self, listings: &[Listing], taken: &FxHashSet<Choice>) {
        for (listing, Listing { offers, .. }) in listings.iter().enumerate() {
            self.keys.extend(offers.iter().enumerate().map(|(offer, tensor)| SeenKey {
                text: tensor.key.to_owned(),
                shape: tensor.shape.cloned(),
                is_taken: taken.contains(&Choice { listing, offer }),
            }));
        }
        self.keys.retain(|key| !key.text.is_empty());
    }

    /// Keeps the reason why argument `index` has no tensor.
    pub(in crate::runtime) fn explain(&mut self, index: usize, reason: String) {
        self.reasons.insert(index, reason);
    }

    pub(in crate::runtime) fn extend(&mut self, later: Self) {
        self.keys.extend(later.keys);
        self.reasons.extend(later.reasons);
    }

    /// What to add to the message that argument `index` is missing.
    pub(in crate::runtime) fn hint(&self, index: usize, parameter: &Parameter) -> String {
        if let Some(reason) = self.reasons.get(&index) {
            return format!("; {reason}");
        }
        let path = TreePath::of(parameter.name().unwrap_or_default());
        let forms = [path.dotted(), path.dotted_steps()];
        let score = |key: &SeenKey| {
            let text = dotted(&key.text);
            let likeness = forms.iter().map(|form| likeness(form, &text)).fold(0.0, f64::max);
            // A key that is spare, and a tensor that would fit, are the likelier to be meant.
            let fits = key.shape.as_ref().is_some_and(|shape| parameter.has_dims(shape.dims()));
            likeness + 0.5 * f64::from(!key.is_taken) + 0.1 * f64::from(fits)
        };
        let nearest = best(&self.keys, score).map(|key| match &key.shape {
            Some(shape) => format!("{:?} ({shape})", key.text),
            None => format!("{:?}", key.text),
        });
        match list(nearest, "and") {
            none if none.is_empty() => none,
            keys => format!("; the nearest keys are {keys}"),
        }
    }
}

/// What to add to the message that no argument is called `name`.
pub(in crate::runtime) fn nearest_arguments(signature: &Signature, name: &str) -> String {
    let names = Vec::from_iter(signature.parameters.iter().filter_map(Parameter::name));
    let name = dotted(name);
    let nearest = best(&names, |other| likeness(&name, &dotted(other)));
    match list(nearest.map(|name| format!("`{name}`")), "and") {
        none if none.is_empty() => "; its arguments have no names".to_owned(),
        names => format!("; the nearest are {names}"),
    }
}

/// From 0 for names with nothing in common, to 1 for equal ones.
fn likeness(a: &str, b: &str) -> f64 {
    let end = |name: &str| String::from_iter(name.chars().rev().take(MOST_COMPARED_CHARACTERS));
    strsim::normalized_levenshtein(&end(a), &end(b))
}

fn best<T>(items: &[T], score: impl Fn(&T) -> f64) -> impl ExactSizeIterator<Item = &T> {
    let mut scored = Vec::from_iter(items.iter().map(|item| (score(item), item)));
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(MOST_LISTED).map(|(_, item)| item)
}

/// `a, b and c`, or the first few of more.
pub(super) fn list(items: impl ExactSizeIterator<Item = String>, conjunction: &str) -> String {
    let more = items.len().saturating_sub(MOST_LISTED);
    let mut shown = Vec::from_iter(items.take(MOST_LISTED));
    if more > 0 {
        shown.push(format!("{more} more"));
    }
    match &shown[..] {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} {conjunction} {last}", first.join(", ")),
    }
}
