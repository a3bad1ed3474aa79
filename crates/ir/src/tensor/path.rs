//! The names of tensors in a tree of arguments or results, such as `state.params['dense']['w']`.
//!
//! Checkpoints spell the same path `params.dense.w` or `params/dense/w`. The *dotted* form of a
//! name, with a dot between each part and the next, is what they are compared in.

use std::collections::HashSet;

const SEPARATORS: [char; 2] = ['[', '.'];

/// A name, as JAX writes a path through a tree.
pub struct TreePath<'a> {
    /// The name of the whole argument.
    pub root: &'a str,
    pub steps: Vec<PathStep<'a>>,
}

/// One `[key]` or `.attribute`.
pub struct PathStep<'a> {
    pub key: &'a str,
    pub bracketed: bool,
}

impl<'a> TreePath<'a> {
    /// A name that is not a well-formed path is all root.
    pub fn of(name: &'a str) -> Self {
        let (root, rest) = name.split_at(name.find(SEPARATORS).unwrap_or(name.len()));
        match steps(rest) {
            Some(steps) => Self { root, steps },
            None => Self { root: name, steps: Vec::new() },
        }
    }

    /// The dotted form of what follows the root.
    pub fn dotted_steps(&self) -> String {
        join(self.steps.iter().map(|step| step.key))
    }

    pub fn dotted(&self) -> String {
        join([self.root].into_iter().chain(self.steps.iter().map(|step| step.key)))
    }
}

pub fn dotted(name: &str) -> String {
    TreePath::of(name).dotted()
}

/// What is left of a dotted `path` within the dotted `subtree`, if it is in there. The subtree
/// itself leaves the empty path.
pub fn within<'p>(path: &'p str, subtree: &str) -> Option<&'p str> {
    match path.strip_prefix(subtree)? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}

/// The keys under which results of these names are saved. If two would be alike, all are positions.
pub fn result_keys(names: &[Option<String>]) -> Vec<String> {
    let position = |index: usize| format!("out{index}");
    let key =
        |(index, name): (_, &Option<String>)| name.as_deref().map_or(position(index), result_key);
    let keys = Vec::from_iter(names.iter().enumerate().map(key));
    if HashSet::<_>::from_iter(&keys).len() == keys.len() {
        return keys;
    }
    (0..names.len()).map(position).collect()
}

/// JAX calls every root `result`, which is left out. It stays before a position in a tuple, since
/// `0.w` is what an argument such as `optimiser[0].mean['w']` takes.
fn result_key(name: &str) -> String {
    let path = TreePath::of(name);
    if !matches!(path.root, "" | "result") {
        return path.dotted();
    }
    match path.steps.first() {
        Some(first) if first.key.parse::<usize>().is_err() => path.dotted_steps(),
        _ => TreePath { root: "result", ..path }.dotted(),
    }
}

fn join<'k>(keys: impl Iterator<Item = &'k str>) -> String {
    let parts = keys.flat_map(|key| key.split('/')).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(".")
}

fn steps(mut rest: &str) -> Option<Vec<PathStep<'_>>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let bracketed = rest.starts_with('[');
        let key;
        (key, rest) = match rest.as_bytes() {
            [b'[', b'\'', ..] => rest[2..].split_once("']")?,
            [b'[', b'"', ..] => rest[2..].split_once("\"]")?,
            [b'[', ..] => rest[1..].split_once(']')?,
            [b'.', ..] => rest[1..].split_at(rest[1..].find(SEPARATORS).unwrap_or(rest.len() - 1)),
            _ => return None,
        };
        steps.push(PathStep { key, bracketed });
    }
    Some(steps)
}
