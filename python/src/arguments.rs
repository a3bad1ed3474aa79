//! Gives a Python call's arguments to the runtime's call.
//!
//! A tree binds by its keys. One that is given by position takes the name of the first argument
//! that is missing. If its paths are not that argument's, as in a program without names, its
//! tensors go in order, and each must have keys that its parameter's name has too.

use hlostream::python::{to_dtype, to_literal};
use hlostream::{Argument, Call, Parameter};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};

use crate::buffer::Buffer;
use crate::error::invalid_argument;
use crate::trees::{Leaves, Paths, Place, Walk};

/// What the package gives for reading arguments.
#[pyclass(frozen, module = "hlostream._native")]
pub struct Helpers {
    buffer_type: Py<PyType>,
    array_type: Py<PyType>,
    /// Takes what errors call the argument, any value and a dtype. It gives a NumPy array, or a
    /// list of the native buffers of shards.
    convert: Py<PyAny>,
}

#[pymethods]
impl Helpers {
    #[new]
    fn new(buffer_type: Py<PyType>, array_type: Py<PyType>, convert: Py<PyAny>) -> Self {
        Self { buffer_type, array_type, convert }
    }
}

impl Helpers {
    fn is_buffer(&self, value: &Bound<'_, PyAny>) -> bool {
        value.get_type_ptr().cast() == self.buffer_type.as_ptr()
    }

    fn is_array(&self, value: &Bound<'_, PyAny>) -> bool {
        value.get_type_ptr().cast() == self.array_type.as_ptr()
    }
}

/// Reads the arguments of one call, or of one `bind`.
pub struct Reader<'r, 'py> {
    pub helpers: &'r Helpers,
    pub parameters: &'r [Parameter],
    pub paths: &'r Paths,
    /// Whether the buffer for each parameter is donated. It is empty if none is.
    pub donates: &'r [bool],
    /// See [`Walk::children`].
    pub children: &'r Bound<'py, PyAny>,
    pub is_sharded: bool,
    pub donated: Vec<hlostream::Buffer>,
}

impl<'py> Reader<'_, 'py> {
    fn walk<T>(&self, visit: impl FnOnce(&Walk<'_, 'py>) -> T) -> T {
        let helpers = self.helpers;
        let is_tensor = |value: &Bound<PyAny>| helpers.is_buffer(value) || helpers.is_array(value);
        let Self { paths, children, is_sharded, .. } = *self;
        visit(&Walk { paths, is_tensor: &is_tensor, children, is_sharded })
    }

    /// The tensors of arguments that are given by name.
    pub fn named(&self, arguments: &Bound<'py, PyDict>) -> PyResult<Leaves<'py>> {
        self.walk(|walk| walk.by_key("", arguments))
    }

    /// One tensor, converted for its parameter if that is known.
    pub fn tensor(&mut self, place: &Place, value: &Bound<'py, PyAny>) -> PyResult<Argument> {
        match place {
            Place::Parameter(index) => self.convert(Some(*index), value, || index.to_string()),
            Place::Unknown(path) => self.convert(None, value, || format!("`{path}`")),
        }
    }

    fn convert(
        &mut self,
        index: Option<usize>,
        value: &Bound<'py, PyAny>,
        fallback_label: impl FnOnce() -> String,
    ) -> PyResult<Argument> {
        let py = value.py();
        if self.helpers.is_buffer(value) {
            return self.buffer(index, &value.getattr(intern!(py, "_buffer"))?).map(Argument::from);
        }
        let parameter = index.map(|index| &self.parameters[index]).filter(|p| !p.is_ignored());
        let dtype =
            parameter.map(|parameter| to_dtype(py, parameter.element_type())).transpose()?;
        if let Some(dtype) = &dtype
            && self.helpers.is_array(value)
            && value.getattr(intern!(py, "dtype"))?.is(dtype)
        {
            return to_literal(value).map(Argument::from);
        }

        let path = index.map(|index| &self.paths.of_parameter[index]).filter(|p| !p.is_empty());
        let label = path.map_or_else(fallback_label, |path| format!("`{path}`"));
        let converted = self.helpers.convert.bind(py).call1((label, value, dtype))?;
        match converted.cast_exact::<PyList>() {
            Ok(shards) => {
                let buffers = shards.iter().map(|shard| self.buffer(index, &shard));
                buffers.collect::<PyResult<Vec<_>>>().map(Argument::from)
            }
            Err(_) => to_literal(&converted).map(Argument::from),
        }
    }

    fn buffer(
        &mut self,
        index: Option<usize>,
        native: &Bound<'py, PyAny>,
    ) -> PyResult<hlostream::Buffer> {
        let buffer = &native.cast_exact::<Buffer>()?.get().0;
        if index.is_some_and(|index| self.donates.get(index) == Some(&true)) {
            self.donated.push(buffer.clone());
        }
        Ok(buffer.clone())
    }

    fn give<'c>(&mut self, mut call: Call<'c>, leaves: Leaves<'py>) -> PyResult<Call<'c>> {
        for (place, value) in leaves {
            let tensor = self.tensor(&place, &value)?;
            call = match &place {
                Place::Parameter(index) => call.arg(*index, tensor),
                Place::Unknown(path) => call.arg(path.as_str(), tensor),
            };
        }
        Ok(call)
    }

    pub fn fill<'c>(
        mut self,
        mut call: Call<'c>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Call<'c>> {
        if !kwargs.is_empty() {
            let leaves = self.named(kwargs)?;
            call = self.give(call, leaves)?;
        }

        let mut missing = call.missing();
        let mut ordered = Vec::with_capacity(args.len());
        let mut keyed_count = 0;
        for value in args {
            let next = missing.get(ordered.len()).copied();
            if self.helpers.is_buffer(&value) || self.helpers.is_array(&value) {
                let position = keyed_count + ordered.len();
                ordered.push(self.convert(next, &value, || position.to_string())?);
            } else if let Some(leaves) = self.keyed(next, &value)? {
                keyed_count += leaves.len();
                call = self.give(call, leaves)?;
                missing = call.missing();
            } else {
                for (place, leaf) in self.walk(|walk| walk.in_order(&value))? {
                    let position = keyed_count + ordered.len();
                    let index = missing.get(ordered.len()).copied();
                    self.check_keys(&place, index)?;
                    ordered.push(self.convert(index, &leaf, || position.to_string())?);
                }
            }
        }
        Ok(self.donated.iter().fold(call.args(ordered), Call::donate))
    }

    /// The tensors of a tree that is given by position, if they all name parameters.
    fn keyed(
        &self,
        next: Option<usize>,
        tree: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Leaves<'py>>> {
        let Some(path) = next.map(|index| &self.paths.of_parameter[index]) else { return Ok(None) };
        let roots: &[&str] = match path.split_once('.') {
            Some((root, _)) => &[root],
            None if path.is_empty() => &[],
            // The keys of a dict may also be the names of arguments that are single tensors.
            None => &[path, ""],
        };
        for root in roots {
            let leaves = self.walk(|walk| walk.by_key(root, tree))?;
            if leaves.iter().all(|(place, _)| matches!(place, Place::Parameter(_))) {
                return Ok(Some(leaves));
            }
        }
        Ok(None)
    }

    /// Checks that the keys which lead to a tensor are, in order, among its parameter's.
    fn check_keys(&self, place: &Place, index: Option<usize>) -> PyResult<()> {
        let (Place::Unknown(keys), Some(index)) = (place, index) else { return Ok(()) };
        let path = &self.paths.of_parameter[index];
        let mut parts = path.split('.');
        let is_among = |key: &str| parts.any(|part| part == key);
        if path.is_empty() || keys.is_empty() || keys.split('.').all(is_among) {
            return Ok(());
        }
        Err(invalid_argument(format!(
            "argument `{path}`: found the key `{keys}` in its place; a tree must have the keys \
             that the program was exported with"
        )))
    }
}
