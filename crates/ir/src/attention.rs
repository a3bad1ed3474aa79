//! The parameters of [`Op::Attention`](super::Op::Attention).

use crate::Computation;
use crate::tensor::Dims;

/// For each row, `softmax((keep ? scale * shaping(query·key) : 0) + bias) · value` over the positions,
/// of which those outside `first..end` may be left out. The row's sink is one more score, which has
/// no value. The result is `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale_bits: u32,
    /// From an `f32` to an `f32`, such as a soft cap.
    pub shaping: Option<Computation>,
    /// Otherwise each is minus infinity.
    pub has_sinks: bool,
    /// Whether both products have operands of `bf16`, so that the weights may be rounded to that.
    pub is_in_bf16: bool,
    /// Into each operand and then the result. Each has the axes of the rows first, then that of the
    /// positions if it varies with them, and then that of its features if it has any.
    pub views: [Strided; Self::VIEWS],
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
    /// `f32`.
    pub const SINK: usize = 7;
    pub const RESULT: usize = 8;
    pub const VIEWS: usize = 9;

    pub const HAS_POSITIONS: [bool; Self::VIEWS] =
        [false, true, true, true, true, false, false, false, false];

    /// Whether the rows along an axis share their keys and values.
    pub fn is_query_axis(&self, axis: usize) -> bool {
        [Self::KEY, Self::VALUE].iter().all(|&view| self.views[view].strides[axis] == 0)
    }

    pub fn queries_for_each_key(&self) -> usize {
        let rows = self.views[Self::FIRST].dims.iter().enumerate();
        rows.filter(|&(axis, _)| self.is_query_axis(axis)).map(|(_, size)| size).product()
    }
}
