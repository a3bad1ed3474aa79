//! Finds the tensors within an argument, and the parameters that their paths name.

use std::fmt::Write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rustc_hash::{FxHashMap, FxHashSet};

/// Deeper than this, a tree must contain itself.
const MOST_DEPTH: usize = 200;

/// A program's parameters, by the parts of their names joined with dots.
pub struct Paths {
    /// Empty for a parameter without a name.
    pub of_parameter: Vec<String>,
    indices: FxHashMap<String, usize>,
    branches: FxHashSet<String>,
}

impl Paths {
    /// `aliases` are further names for some of the parameters.
    pub fn new(of_parameter: Vec<String>, aliases: Vec<(String, usize)>) -> Self {
        let mut indices = FxHashMap::from_iter(aliases);
        let mut branches = FxHashSet::default();
        let mut ambiguous = Vec::new();
        for (index, path) in of_parameter.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
            if indices.insert(path.clone(), index).is_some() {
                ambiguous.push(path);
            }
            branches.extend(path.match_indices('.').map(|(dot, _)| path[..dot].to_owned()));
        }
        indices.retain(|path, _| !ambiguous.contains(&path));
        Self { of_parameter, indices, branches }
    }

    fn knows(&self, path: &str) -> bool {
        self.indices.contains_key(path) || self.branches.contains(path)
    }
}

/// Where a tensor belongs.
pub enum Place {
    Parameter(usize),
    /// Its path, which is no parameter's.
    Unknown(String),
}

pub type Leaves<'py> = Vec<(Place, Bound<'py, PyAny>)>;

/// One walk over a tree.
pub struct Walk<'w, 'py> {
    pub paths: &'w Paths,
    /// Whether a value is certainly one tensor.
    pub is_tensor: &'w dyn Fn(&Bound<'py, PyAny>) -> bool,
    /// Takes a path and any other object, and gives its keys and children, or `None` for a tensor.
    pub children: &'w Bound<'py, PyAny>,
    pub is_sharded: bool,
}

impl<'py> Walk<'_, 'py> {
    /// The tensors of `tree`, whose own path is `root`.
    pub fn by_key(&self, root: &str, tree: &Bound<'py, PyAny>) -> PyResult<Leaves<'py>> {
        let mut visit = Visit { walk: self, is_ordered: false, leaves: Vec::new(), depth: 0 };
        visit.node(&mut root.to_owned(), tree)?;
        Ok(visit.leaves)
    }

    /// The tensors of `tree` in JAX's order. Their paths leave out the places in lists and tuples.
    pub fn in_order(&self, tree: &Bound<'py, PyAny>) -> PyResult<Leaves<'py>> {
        let mut visit = Visit { walk: self, is_ordered: true, leaves: Vec::new(), depth: 0 };
        visit.node(&mut String::new(), tree)?;
        Ok(visit.leaves)
    }

    /// Whether a list holds one tensor's numbers or shards, and so is not a tree.
    fn is_one_tensor(&self, path: &str, list: &Bound<'py, PyList>) -> bool {
        let mut first = list.get_item(0).ok();
        if self.is_sharded && first.is_some() && list.iter().all(|item| (self.is_tensor)(&item)) {
            return !self.paths.knows(&format!("{path}.0"));
        }
        for _ in 0..MOST_DEPTH {
            let Some(inner) = first.as_ref().and_then(|item| item.cast::<PyList>().ok()) else {
                break;
            };
            first = inner.get_item(0).ok();
        }
        first.is_some_and(|item| is_number(&item)) && !self.paths.knows(&format!("{path}.0"))
    }
}

fn is_number(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyComplex>()
}

struct Visit<'v, 'w, 'py> {
    walk: &'v Walk<'w, 'py>,
    is_ordered: bool,
    leaves: Leaves<'py>,
    depth: usize,
}

impl<'py> Visit<'_, '_, 'py> {
    fn node(&mut self, path: &mut String, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if (self.walk.is_tensor)(value) || is_number(value) {
            self.leaf(path, value);
        } else if let Some(dict) = value.cast_exact::<PyDict>().ok().filter(|_| !self.is_ordered) {
            // The package's function may run any code, so the dict could change under an iterator.
            for (key, child) in dict.copy()? {
                self.keyed(path, &key, &child)?;
            }
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            match self.walk.is_one_tensor(path, list) {
                true => self.leaf(path, value),
                false => self.sequence(path, list.iter())?,
            }
        } else if let Ok(tuple) = value.cast::<PyTuple>()
            && (self.is_ordered || value.is_exact_instance_of::<PyTuple>())
        {
            self.sequence(path, tuple.iter())?;
        } else if !value.is_none() {
            let children = self.walk.children.call1((path.as_str(), value))?;
            match children.extract::<Option<Vec<(Bound<PyAny>, Bound<PyAny>)>>>()? {
                Some(pairs) => {
                    pairs.iter().try_for_each(|(k, child)| self.keyed(path, k, child))?
                }
                None => self.leaf(path, value),
            }
        }
        Ok(())
    }

    fn leaf(&mut self, path: &str, value: &Bound<'py, PyAny>) {
        let place = match self.walk.paths.indices.get(path) {
            Some(&index) if !self.is_ordered => Place::Parameter(index),
            _ => Place::Unknown(path.to_owned()),
        };
        self.leaves.push((place, value.clone()));
    }

    fn sequence(
        &mut self,
        path: &mut String,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let mut key = String::new();
        for (position, item) in items.enumerate() {
            if !self.is_ordered {
                key.clear();
                _ = write!(key, "{position}");
            }
            self.child(path, &key, &item)?;
        }
        Ok(())
    }

    fn keyed(
        &mut self,
        path: &mut String,
        key: &Bound<'py, PyAny>,
        child: &Bound<'py, PyAny>,
    ) -> PyResult<()> {
        match key.cast_exact::<PyString>() {
            Ok(text) => self.child(path, text.to_str()?, child),
            // JAX records any other key as its `repr`.
            Err(_) => self.child(path, key.repr()?.to_str()?.trim_matches('\''), child),
        }
    }

    fn child(&mut self, path: &mut String, key: &str, child: &Bound<'py, PyAny>) -> PyResult<()> {
        if self.depth == MOST_DEPTH {
            return Err(PyValueError::new_err("an argument contains itself"));
        }
        let length = path.len();
        if !path.is_empty() && !key.is_empty() {
            path.push('.');
        }
        path.push_str(key);
        self.depth += 1;
        self.node(path, child)?;
        self.depth -= 1;
        path.truncate(length);
        Ok(())
    }
}
