//! Attention, as views into its operands.

use std::cmp::Reverse;

use hlostream_ir::{Attention, Node, Strided};

use super::{Lowerer, Tensor};
use crate::kernel::{Attending, Kernel};
use crate::view::{Axis, Layout, View};

impl Lowerer<'_> {
    pub(super) fn attention(&mut self, node: &Node, attention: &Attention) -> Tensor {
        let mut slots = self.slots(&node.operands);
        slots.push(self.draft.buffer(self.graph.shape(node.results[0]).clone()));
        let stride = |view: usize, axis: usize| attention.views[view].strides[axis];
        let is_query = |&axis: &usize| attention.is_query_axis(axis);
        // Neighbouring queries then tend to have the same range of positions.
        let mut order: Vec<usize> = (0..attention.views[Attention::FIRST].dims.len()).collect();
        order.sort_by_key(|axis| (is_query(axis), Reverse(stride(Attention::END, *axis))));
        let view = |at: usize| {
            let Strided { start, dims, strides } = &attention.views[at];
            let axes = order.iter().copied().chain(order.len()..dims.len());
            let axes = axes.map(|axis| Axis { size: dims[axis], stride: strides[axis] }).collect();
            View { layout: Layout { start: *start, axes }, ..View::from(&slots[at]) }
        };
        let kernel = Attending {
            scale: f32::from_bits(attention.scale_bits),
            shaping: attention.shaping.clone(),
            is_in_bf16: attention.is_in_bf16,
            batch_rank: order.iter().filter(|axis| !is_query(axis)).count(),
            views: std::array::from_fn(view),
        };
        self.draft.kernel(Kernel::Attention(Box::new(kernel)));
        Tensor::from(&slots[Attention::RESULT])
    }
}
