//! What to say about an argument that no tensor was found for.

use rustc_hash::{FxHashMap, FxHashSet};

use super::listing::{Choice, Listing};
use crate::runtime::program::signature::Parameter;
use crate::runtime::program::suggestions::{best_few, likeness, list_in_words};
use crate::tensor::Shape;
use crate::tensor::path::{TreePath, dotted};

/// What binding has seen. Most missing arguments are simply given later, so the search for near
/// keys waits until there is an error to explain.
#[derive(Clone, Default)]
pub(crate) struct Leftovers {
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
    pub(crate) fn add_keys(&mut self, listings: &[Listing], taken: &FxHashSet<Choice>) {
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
    pub(crate) fn explain(&mut self, index: usize, reason: String) {
        self.reasons.insert(index, reason);
    }

    pub(crate) fn extend(&mut self, later: Self) {
        self.keys.extend(later.keys);
        self.reasons.extend(later.reasons);
    }

    /// What to add to the message that argument `index` is missing.
    pub(crate) fn hint(&self, index: usize, parameter: &Parameter) -> String {
        if let Some(reason) = self.reasons.get(&index) {
            return format!("; {reason}");
        }
        let path = TreePath::of(parameter.name().unwrap_or_default());
        let forms = [path.dotted(), path.dotted_steps()];
        let score = |key: &SeenKey| {
            let text = dotted(&key.text);
            let closest = forms.iter().map(|form| likeness(form, &text)).fold(0.0, f64::max);
            // A key that is spare, and a tensor that would fit, are the likelier to be meant.
            let fits = key.shape.as_ref().is_some_and(|shape| parameter.has_dims(shape.dims()));
            closest + 0.5 * f64::from(!key.is_taken) + 0.1 * f64::from(fits)
        };
        let nearest = best_few(&self.keys, score).map(|key| match &key.shape {
            Some(shape) => format!("{:?} ({shape})", key.text),
            None => format!("{:?}", key.text),
        });
        match list_in_words(nearest, "and") {
            none if none.is_empty() => none,
            keys => format!("; the nearest keys are {keys}"),
        }
    }
}
