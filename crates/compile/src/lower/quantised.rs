//! Products with, and look-ups in, the arguments that are held in quantised blocks.

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::tensor::{Blocks, ElementType, Shape};
use hlostream_ir::{DotAxes, Module, Node, Op, ValueId, other_axes};
use rustc_hash::FxHashMap;

use super::{Lowerer, Tensor};
use crate::kernel::{Kernel, Quantised, QuantisedWork};
use crate::plan::{Base, Place, PlanSlot};
use crate::view::Layout;
use crate::weights::Weights;

/// For each value that stands for a held argument, that argument's number and blocks.
pub(super) type Held = FxHashMap<ValueId, (usize, Blocks)>;

/// Fails unless `blocks`, which may be shorter than the arguments, serve each use of theirs.
pub(super) fn held_values(module: &Module, blocks: &[Option<Blocks>]) -> Result<Held> {
    let of_argument = |index: usize| blocks.get(index).copied().flatten();
    let weights = Weights::of(module, |index| of_argument(index).is_some());
    for (index, blocks) in blocks.iter().enumerate() {
        ensure!(
            blocks.is_none_or(|blocks| weights.matrix(index) == Some(blocks.matrix)),
            Unsupported,
            "argument {index} is held quantised, but at these shapes the program uses it for more \
             than products and look-ups: specialise the program before loading its weights"
        );
    }
    let held = |(&value, &(index, _)): (&ValueId, &(usize, _))| {
        Some((value, (index, of_argument(index)?)))
    };
    Ok(weights.forms.iter().filter_map(held).collect())
}

impl Lowerer<'_> {
    /// Lowers an op if one of its operands is held, and says whether it did.
    pub(super) fn on_blocks(&mut self, node: &Node) -> bool {
        let held = |(side, value)| Some((side, *self.held.get(value)?));
        let Some((side, (index, blocks))) = node.operands.iter().enumerate().find_map(held) else {
            return false;
        };
        let (work, operand) = match &node.op {
            Op::Dot { axes, .. } => (QuantisedWork::Product, self.rows_of(node, axes, 1 - side)),
            Op::Gather { .. } => (QuantisedWork::LookUp, self.slot(node.operands[1])),
            _ => return true,
        };
        let count = operand.shape.element_count();
        let dims = match work {
            QuantisedWork::Product => [count / blocks.matrix.depth, blocks.matrix.rows],
            QuantisedWork::LookUp => [count, blocks.matrix.depth],
        };
        let result = self.draft.buffer(Shape::new(ElementType::F32, dims));
        let mut tensor = Tensor::from(&result);
        let place = Place { base: Base::Argument(index), offset_bytes: 0 };
        let weights = PlanSlot { place, shape: Shape::new(ElementType::U8, [blocks.size_bytes()]) };
        let kernel = Quantised { work, blocks, weights, operand, result };
        self.draft.kernel(Kernel::Quantised(Box::new(kernel)));

        if work == QuantisedWork::Product && side == 0 {
            tensor.layout = Layout::dense(&dims).select(&[1, 0]);
        }
        let shape = self.graph.shape(node.results[0]);
        let tensor = self.reshape(tensor, shape.dims());
        let tensor = self.convert(tensor, shape.element_type());
        self.bind(node.results[0], tensor);
        true
    }

    /// The operand of a product at `side`, as dense `f32`s with the summed axes last.
    fn rows_of(&mut self, node: &Node, axes: &DotAxes, side: usize) -> PlanSlot {
        let summed = if side == 0 { &axes.lhs_contracting } else { &axes.rhs_contracting };
        let value = node.operands[side];
        let mut order = other_axes(self.graph.shape(value).rank(), &[summed]);
        order.extend_from_slice(summed);
        if order.is_sorted() && self.graph.shape(value).element_type() == ElementType::F32 {
            return self.slot(value);
        }
        let rows = self.convert(self.tensor(value).transposed(&order), ElementType::F32);
        self.dense(rows)
    }
}
