//! Ops whose results have elements although there is nothing to combine into them.

use hlostream_ir::{Node, Op, ValueId};

use super::{Lowerer, Tensor};
use crate::patterns::scalar;

impl Lowerer<'_> {
    /// Lowers an op if its terms are empty, which takes no kernel, and says whether it did.
    pub(super) fn without_terms(&mut self, node: &Node) -> bool {
        let operands = &node.operands[..];
        let count = node.results.len();
        match node.op {
            Op::Reduce { .. } | Op::ReduceWindow { .. } if self.is_empty(operands[0]) => {
                for (&result, &initial) in node.results.iter().zip(&operands[count..]) {
                    self.fill(result, self.tensor(initial));
                }
            }
            Op::SelectAndScatter { .. } if self.is_empty(operands[1]) => {
                self.fill(node.results[0], self.tensor(operands[2]));
            }
            Op::Scatter { .. } if self.is_empty(operands[count + 1]) => {
                for (&result, &input) in node.results.iter().zip(operands) {
                    self.bind(result, self.tensor(input));
                }
            }
            Op::Dot { .. } | Op::Convolution(_) if operands.iter().any(|&x| self.is_empty(x)) => {
                let zero = scalar(self.graph.shape(node.results[0]).element_type(), 0.0);
                self.fill(node.results[0], Tensor::splat(zero, &[]));
            }
            _ => return false,
        }
        true
    }

    fn fill(&mut self, value: ValueId, scalar: Tensor) {
        let layout = scalar.layout.broadcast(self.graph.shape(value).dims(), &[]);
        self.bind(value, scalar.with_layout(layout));
    }
}
