//! A program's state: the result `updated.NAME` is the new value of the argument `NAME`.

use rustc_hash::FxHashMap;

use crate::tensor::path::dotted;

const PREFIX: &str = "updated.";

#[derive(Clone)]
pub(crate) struct Update {
    pub argument: usize,
    pub result: usize,
    /// The spellings of the result's name, by which a saved result binds to the argument.
    pub keys: Vec<String>,
}

/// The updates of a program whose arguments and results have these names, by rising argument.
pub(super) fn find_updates<'n>(
    arguments: impl Iterator<Item = Option<&'n str>>,
    results: &[Option<String>],
) -> Vec<Update> {
    let updated = results.iter().enumerate().filter_map(|(result, name)| {
        let name = name.as_deref()?;
        Some((name.strip_prefix(PREFIX)?, (result, name)))
    });
    let mut updated = FxHashMap::from_iter(updated);
    let update = |(argument, name): (usize, Option<&str>)| {
        let (result, name) = updated.remove(name?)?;
        let mut keys = vec![name.to_owned(), dotted(name)];
        keys.dedup();
        Some(Update { argument, result, keys })
    };
    arguments.enumerate().filter_map(update).collect()
}
