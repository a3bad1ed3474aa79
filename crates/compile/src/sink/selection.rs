//! Picking some of a step's arguments or results.

use hlostream_ir::error::{Result, err};
use hlostream_ir::tensor::path::{TreePath, dotted, within};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Selection {
    Positions(Vec<usize>),
    /// The tensors within this dotted path.
    Subtree(String),
}

impl Selection {
    pub(super) fn positions(positions: impl IntoIterator<Item = usize>) -> Self {
        Self::Positions(Vec::from_iter(positions))
    }

    pub(super) fn named(name: &str) -> Self {
        Self::Subtree(dotted(name))
    }
}

/// The dotted paths of a step's arguments, or of its results.
pub(super) struct Names {
    what: &'static str,
    paths: Vec<Option<String>>,
    /// What a name may leave out at its start.
    optional_root: Option<&'static str>,
}

impl Names {
    pub(super) fn of_arguments(names: &[Option<String>]) -> Self {
        let paths = names.iter().map(|name| name.as_deref().map(dotted)).collect();
        Self { what: "argument", paths, optional_root: None }
    }

    pub(super) fn of_results(names: &[Option<String>]) -> Self {
        const ROOT: &str = "result";
        // Older versions of JAX write no root.
        let path = |name: &str| match TreePath::of(name) {
            path if path.root.is_empty() => TreePath { root: ROOT, ..path }.dotted(),
            path => path.dotted(),
        };
        let paths = names.iter().map(|name| name.as_deref().map(path)).collect();
        Self { what: "result", paths, optional_root: Some(ROOT) }
    }

    /// The position of each tensor within `subtree`, and its path from there.
    fn members(&self, subtree: &str) -> Result<Vec<(usize, &str)>> {
        let find = |subtree: &str| {
            let paths = self.paths.iter().enumerate();
            let members =
                paths.filter_map(|(index, path)| Some((index, within(path.as_deref()?, subtree)?)));
            Some(Vec::from_iter(members)).filter(|members| !members.is_empty())
        };
        let found = find(subtree).or_else(|| find(&format!("{}.{subtree}", self.optional_root?)));
        found.ok_or_else(|| {
            let ending = format!(".{subtree}");
            let hint = match self.paths.iter().flatten().find(|path| path.ends_with(&ending)) {
                Some(path) => format!("did you mean `{path}`?"),
                None => self.summary(),
            };
            err!(InvalidArgument, "no {} is called `{subtree}`: {hint}", self.what)
        })
    }

    /// The start of each name, for a message.
    fn summary(&self) -> String {
        const MOST_LISTED: usize = 8;
        let parts = 1 + usize::from(self.optional_root.is_some());
        let start = |path: &String| Vec::from_iter(path.split('.').take(parts)).join(".");
        let mut starts = Vec::from_iter(self.paths.iter().flatten().map(start));
        starts.dedup();
        match starts.len() {
            0 => "the step records no names".to_owned(),
            1..=MOST_LISTED => format!("the step has {}", starts.join(", ")),
            _ => format!("the step has {} and more", starts[..MOST_LISTED].join(", ")),
        }
    }

    fn select(&self, selection: &Selection) -> Result<Vec<usize>> {
        match selection {
            Selection::Positions(positions) => Ok(positions.clone()),
            Selection::Subtree(subtree) => {
                Ok(self.members(subtree)?.into_iter().map(|(index, _)| index).collect())
            }
        }
    }

    pub(super) fn select_all(&self, selections: &[Selection]) -> Result<Vec<usize>> {
        let each = selections.iter().map(|selection| self.select(selection));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The positions of these arguments, and of the result that each takes. Names pair by path, as
    /// a result may have no argument: JAX drops those that the step does not read.
    pub(super) fn pair(
        &self,
        to: &Selection,
        results: &Self,
        from: &Selection,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let (Selection::Subtree(to), Selection::Subtree(from)) = (to, from) else {
            return Ok((self.select(to)?, results.select(from)?));
        };
        let by_path = results.members(from)?.into_iter().map(|(index, path)| (path, index));
        let by_path = FxHashMap::from_iter(by_path);
        let pair = |(argument, path): (usize, &str)| {
            let whole = self.paths[argument].as_deref().unwrap_or_default();
            let missing = || err!(InvalidArgument, "`{from}` has no result to carry to `{whole}`");
            Ok((argument, *by_path.get(path).ok_or_else(missing)?))
        };
        self.members(to)?.into_iter().map(pair).collect()
    }
}
