//! The parameters of [`Op::Attention`](super::Op::Attention).

use crate::tensor::Dims;

/// For each row, `softmax((keep ? scale * query·key : 0) + bias) · value` over the positions, of
/// which those outside `first..end` may be left out. The result is `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale_bits: u32,
    /// Into each operand and then the result. Each has the axes of the rows first, then that of the
    /// positions if it varies with them, and then that of its features if it has any.
    pub views: [Strided; 8],
    /// Of the result.
    pub dims: Dims,
}

/// Positions in a dense tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    pub start: isize,
    pub dims: Dims,
    pub strides: Vec<isize>,
}

impl Attention {
    // These three are `f32`, `f16` or `bf16`.
    pub const QUERY: usize = 0;
    pub const KEY: usize = 1;
    pub const VALUE: usize = 2;
    /// `f32`.
    pub const BIAS: usize = 3;
    /// Boolean.
    pub const KEEP: usize = 4;
    // These two are `i32`.
    pub const FIRST: usize = 5;
    pub const END: usize = 6;
    pub const RESULT: usize = 7;

    pub const HAS_POSITIONS: [bool; 8] = [false, true, true, true, true, false, false, false];

    /// Whether the rows along an axis share their keys and values.
    pub fn is_query_axis(&self, axis: usize) -> bool {
        [Self::KEY, Self::VALUE].iter().all(|&view| self.views[view].strides[axis] == 0)
    }

    pub fn queries_for_each_key(&self) -> usize {
        let rows = self.views[Self::FIRST].dims.iter().enumerate();
        rows.filter(|&(axis, _)| self.is_query_axis(axis)).map(|(_, size)| size).product()
    }
}
