//! Tensors to and from NumPy, with the types of ml_dtypes.

use std::slice;

use hlostream::{ElementType, Literal, ReferenceManager, Shape};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyTuple};

use crate::error::OrRaise;

/// Each element type with its name in NumPy, the commonest first.
const NAMES: [(ElementType, &str); 19] = [
    (ElementType::F32, "float32"),
    (ElementType::I32, "int32"),
    (ElementType::Bool, "bool"),
    (ElementType::Bf16, "bfloat16"),
    (ElementType::F16, "float16"),
    (ElementType::F64, "float64"),
    (ElementType::I64, "int64"),
    (ElementType::U32, "uint32"),
    (ElementType::U8, "uint8"),
    (ElementType::I8, "int8"),
    (ElementType::I16, "int16"),
    (ElementType::U16, "uint16"),
    (ElementType::U64, "uint64"),
    (ElementType::C64, "complex64"),
    (ElementType::C128, "complex128"),
    (ElementType::I4, "int4"),
    (ElementType::U4, "uint4"),
    (ElementType::F8E4M3Fn, "float8_e4m3fn"),
    (ElementType::F8E5M2, "float8_e5m2"),
];

/// What is needed of NumPy, looked up once.
pub struct NumPy {
    ndarray: Py<PyAny>,
    dtypes: Vec<(ElementType, Py<PyAny>)>,
}

impl NumPy {
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static NUMPY: PyOnceLock<NumPy> = PyOnceLock::new();
        NUMPY.get_or_try_init(py, || {
            // Importing it teaches NumPy the names of its types.
            py.import("ml_dtypes")?;
            let numpy = py.import("numpy")?;
            let mut dtypes = Vec::new();
            for (element, name) in NAMES {
                dtypes.push((element, numpy.call_method1("dtype", (name,))?.unbind()));
            }
            Ok(Self { ndarray: numpy.getattr("ndarray")?.unbind(), dtypes })
        })
    }
}

pub fn to_dtype(py: Python<'_>, element: ElementType) -> PyResult<Bound<'_, PyAny>> {
    let found = NumPy::get(py)?.dtypes.iter().find(|(other, _)| *other == element);
    let missing = || PyTypeError::new_err(format!("NumPy has no type for {element}"));
    Ok(found.ok_or_else(missing)?.1.bind(py).clone())
}

pub fn to_element(dtype: &Bound<'_, PyAny>) -> PyResult<ElementType> {
    let dtypes = &NumPy::get(dtype.py())?.dtypes;
    if let Some((element, _)) = dtypes.iter().find(|(_, other)| dtype.is(other)) {
        return Ok(*element);
    }
    for (element, other) in dtypes {
        if dtype.eq(other)? {
            return Ok(*element);
        }
    }
    Err(PyTypeError::new_err(format!("hlostream has no element type for the dtype {dtype}")))
}

/// A shape as Python writes it: its dimensions and its dtype.
pub type Described<'py> = (Vec<usize>, Bound<'py, PyAny>);

pub fn describe<'py>(py: Python<'py>, shapes: &[Shape]) -> PyResult<Vec<Described<'py>>> {
    let one = |shape: &Shape| Ok((shape.dims().to_vec(), to_dtype(py, shape.element_type())?));
    shapes.iter().map(one).collect()
}

pub fn to_shapes(described: &[Described<'_>]) -> PyResult<Vec<Shape>> {
    described.iter().map(|(dims, dtype)| Ok(Shape::new(to_element(dtype)?, dims))).collect()
}

/// The memory of a row-major array.
struct Memory(PyUntypedBuffer);

impl Memory {
    fn of(array: &Bound<'_, PyAny>) -> PyResult<(Shape, Self)> {
        use ElementType::{Bf16, F8E4M3Fn, F8E5M2, I4, U4};

        let py = array.py();
        let element = to_element(&array.getattr(intern!(py, "dtype"))?)?;
        let dims: Vec<usize> = array.getattr(intern!(py, "shape"))?.extract()?;
        // The buffer protocol has no formats for the types of ml_dtypes, and pyo3 takes no scalars.
        let buffer = if dims.is_empty() || matches!(element, Bf16 | F8E4M3Fn | F8E5M2 | I4 | U4) {
            let flat = array.call_method0(intern!(py, "ravel"))?;
            let bytes =
                flat.call_method1(intern!(py, "view"), (to_dtype(py, ElementType::U8)?,))?;
            PyUntypedBuffer::get(&bytes)?
        } else {
            PyUntypedBuffer::get(array)?
        };
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("expected an array in row-major order"));
        }
        Ok((Shape::new(element, dims), Self(buffer)))
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the bytes are contiguous, and stay in place while the buffer is held. Python
            // cannot be kept from writing them, so the package's documentation forbids it.
            length => unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), length) },
        }
    }
}

/// A copy of a row-major NumPy array.
pub fn to_literal(array: &Bound<'_, PyAny>) -> PyResult<Literal> {
    let (shape, memory) = Memory::of(array)?;
    // ml_dtypes says nothing of the upper half of these bytes, and the runtime extends into it.
    let extend: fn(&u8) -> u8 = match shape.element_type() {
        ElementType::I4 => |byte| ((byte << 4).cast_signed() >> 4).cast_unsigned(),
        ElementType::U4 => |byte| byte & 0xf,
        _ => return Literal::from_bytes(shape, memory.as_ref()).or_raise(),
    };
    let bytes = Vec::from_iter(memory.as_ref().iter().map(extend));
    Literal::from_bytes(shape, &bytes).or_raise()
}

/// A tensor that reads a row-major NumPy array in place. The garbage task releases the array.
pub fn share(references: &ReferenceManager, array: &Bound<'_, PyAny>) -> PyResult<Literal> {
    let (shape, memory) = Memory::of(array)?;
    if matches!(shape.element_type(), ElementType::I4 | ElementType::U4) {
        return to_literal(array);
    }
    references.manage_sized(memory, shape.size_bytes()).to_literal(shape).or_raise()
}

/// A tensor that reaches Python as a new NumPy array.
pub struct Array(pub Literal);

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let shape = self.0.shape();
        let bytes = PyByteArray::new_with(py, shape.size_bytes(), |bytes| {
            bytes.copy_from_slice(self.0.as_bytes());
            if shape.element_type() == ElementType::I4 {
                bytes.iter_mut().for_each(|byte| *byte &= 0xf);
            }
            Ok(())
        })?;
        let dims = PyTuple::new(py, shape.dims())?;
        let dtype = to_dtype(py, shape.element_type())?;
        NumPy::get(py)?.ndarray.bind(py).call1((dims, dtype, bytes))
    }
}

pub fn to_arrays(tensors: Vec<Literal>) -> Vec<Array> {
    tensors.into_iter().map(Array).collect()
}

pub fn to_literals(arrays: &Bound<'_, PyAny>) -> PyResult<Vec<Literal>> {
    arrays.try_iter()?.map(|array| to_literal(&array?)).collect()
}
