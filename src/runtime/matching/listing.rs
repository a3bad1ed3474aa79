//! The named tensors that are on offer, and which of them an argument takes.

use smallvec::SmallVec;

use crate::tensor::Shape;

/// The tensors of one file, or of one call to `bind`.
pub(crate) struct Listing<'a> {
    /// What errors call it.
    pub name: Option<String>,
    /// The argument, or part of one, that its keys are relative to.
    pub subtree: Option<&'a str>,
    pub offers: Vec<Offer<'a>>,
}

pub(crate) struct Offer<'a> {
    pub key: &'a str,
    /// `None` for a tensor of an unsupported type.
    pub shape: Option<&'a Shape>,
    /// Whether the key is only a second name for a tensor, as a tied weight's is.
    pub is_alias: bool,
}

/// One tensor of one listing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub listing: usize,
    pub offer: usize,
}

pub(crate) type Choices = SmallVec<[Choice; 1]>;

#[derive(Clone)]
pub(crate) enum Match {
    /// The keys that name the argument. More than one is a mistake.
    Named(Choices),
    Inferred(Choice),
    /// Several ways were found, and the leftovers have them.
    Ambiguous,
    None,
}

impl Listing<'_> {
    pub(crate) fn describe(&self, offer: usize) -> String {
        match (self.offers[offer].key, &self.name) {
            ("", Some(name)) => name.clone(),
            (key, Some(name)) => format!("{key:?} of {name}"),
            (key, None) => format!("{key:?}"),
        }
    }
}
