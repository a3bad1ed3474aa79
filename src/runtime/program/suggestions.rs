//! The names to suggest when a name fits nothing.

use crate::tensor::path::dotted;

/// How many things a list in a message names.
const MOST_LISTED: usize = 3;

/// Comparing two names takes the product of their lengths, so only their ends are compared.
const MOST_COMPARED_CHARACTERS: usize = 128;

/// What to add to the message that none of the arguments' `names` is `name`.
pub(crate) fn nearest_arguments(names: &[&str], name: &str) -> String {
    let name = dotted(name);
    let nearest = best_few(names, |other| likeness(&name, &dotted(other)));
    match list_in_words(nearest.map(|name| format!("`{name}`")), "and") {
        none if none.is_empty() => "; its arguments have no names".to_owned(),
        names => format!("; the nearest are {names}"),
    }
}

/// From 0 for names with nothing in common, to 1 for equal ones.
pub(crate) fn likeness(a: &str, b: &str) -> f64 {
    let end = |name: &str| String::from_iter(name.chars().rev().take(MOST_COMPARED_CHARACTERS));
    strsim::normalized_levenshtein(&end(a), &end(b))
}

pub(crate) fn best_few<T>(
    items: &[T],
    score: impl Fn(&T) -> f64,
) -> impl ExactSizeIterator<Item = &T> {
    let mut scored = Vec::from_iter(items.iter().map(|item| (score(item), item)));
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(MOST_LISTED).map(|(_, item)| item)
}

/// `a, b and c`, or the first few of more.
pub(crate) fn list_in_words(
    items: impl ExactSizeIterator<Item = String>,
    conjunction: &str,
) -> String {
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
