//! A tensor's element type and dimensions.

use std::fmt;

use smallvec::SmallVec;

use super::ElementType;
use crate::error::{Result, err};

/// A list with one entry per dimension, inline for the usual ranks.
pub type Dims = SmallVec<[usize; 4]>;

/// An element type and dimensions. Data is always row-major. It displays as MLIR writes it:
/// `tensor<2x3xf32>`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    element: ElementType,
    dims: Dims,
}

impl Shape {
    /// A shape with these dimensions, outermost first.
    pub fn new(element: ElementType, dims: impl AsRef<[usize]>) -> Self {
        Self { element, dims: Dims::from_slice(dims.as_ref()) }
    }

    /// The shape of a single value.
    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, [])
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements, or `usize::MAX` if that overflows.
    pub fn element_count(&self) -> usize {
        self.dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// The bytes that a tensor of this shape takes, or `usize::MAX` if that overflows.
    pub fn size_bytes(&self) -> usize {
        self.element_count().saturating_mul(self.element.size_bytes())
    }

    /// Refuses a shape on whose sizes and strides arithmetic could overflow, even if it is empty.
    #[doc(hidden)]
    pub fn check_size(&self) -> Result<()> {
        const MOST_BYTES: usize = isize::MAX as usize >> 8;
        self.dims
            .iter()
            .try_fold(self.element.size_bytes(), |bytes, &dim| bytes.checked_mul(dim.max(1)))
            .filter(|&bytes| bytes <= MOST_BYTES)
            .map(drop)
            .ok_or_else(|| err!(LimitExceeded, "the size of {self} overflows"))
    }

    #[doc(hidden)]
    pub fn with_element(&self, element: ElementType) -> Self {
        Self { element, dims: self.dims.clone() }
    }

    #[doc(hidden)]
    pub fn with_dims(&self, dims: impl AsRef<[usize]>) -> Self {
        Self::new(self.element, dims)
    }
}

/// The distance in elements between neighbours along each dimension of a dense array.
pub fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis];
    }
    strides
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.dims.iter().try_for_each(|dim| write!(f, "{dim}x"))?;
        write!(f, "{}>", self.element)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
