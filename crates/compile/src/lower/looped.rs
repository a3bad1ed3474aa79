//! Ops that become loop nests of their own, and read their operands wherever those lie.

use hlostream_ir::tensor::{Literal, Shape};
use hlostream_ir::{BinaryOp, Node, Op, Padding, Window};

use super::{Lowerer, Source, Tensor};
use crate::kernel::Kernel;
use crate::nest::{KernelOperand, Nest, Values};
use crate::passes::inverse;
use crate::patterns::{combiner, identity, scalar};
use crate::plan::PlanSlot;

/// Padding is written out unless it makes the operand this many times as large.
const MOST_PADDED_GROWTH: f64 = 16.0;

/// A GPU's kernel takes the addresses of this many tensors, and of as many results.
const MOST_OPERANDS: usize = 1000;

/// A generous guess at the time of a special function.
const SPECIAL_NS: usize = 400;

impl Lowerer<'_> {
    pub(super) fn operand(&mut self, tensor: Tensor) -> KernelOperand {
        let values = match &tensor.source {
            _ if tensor.layout.count() == 0 => Values::Scalar(scalar(tensor.element, 0.0)),
            Source::Scalar(scalar) => Values::Scalar(scalar.clone()),
            Source::Position => Values::Positions(tensor.layout.clone()),
            Source::Memory { .. } | Source::Expr(_) => Values::Memory(self.view(tensor.clone())),
        };
        KernelOperand { shape: tensor.shape(), values }
    }

    pub(super) fn push_looped(&mut self, op: Op, operands: Vec<Tensor>, results: Vec<PlanSlot>) {
        let operands: Vec<_> = operands.into_iter().map(|tensor| self.operand(tensor)).collect();
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape.to_string()));
        let label = format!("{} ({})", op.name(), shapes.join(", "));
        let nest = Nest::of_op(&op, &operands, &results);
        let bodies: usize = op.computations().iter().map(|body| body.node_count()).sum();
        let each = if matches!(op, Op::Special(_)) { SPECIAL_NS } else { 4 + bodies };
        let work = nest.point_count().saturating_mul(each);
        self.draft.kernel(Kernel::nest(nest, label, work));
    }

    /// Whether a nest can do the op, if it is of a kind that nests do.
    pub(super) fn fits_a_nest(&self, node: &Node) -> bool {
        let windows = match &node.op {
            Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => &window[..],
            Op::Convolution(spec) => &spec.window,
            _ => &[],
        };
        // A nest visits every tap, and has positions of 64 bits.
        let is_modest = |window: &Window| {
            let elements = self.graph.shape(node.operands[0]).element_count();
            let spans = [window.stride, window.dilation, window.base_dilation];
            window.size <= 2 * elements + 1024
                && spans.iter().all(|&span| span < 1 << 24)
                && window.pad_low.unsigned_abs() < 1 << 40
        };
        // Indices may be empty, as vectors of no length.
        let terms = match node.op {
            Op::Gather { .. } => &node.operands[..1],
            Op::Scatter { .. } => &node.operands[node.operands.len() - 1..],
            _ => &node.operands[..],
        };
        windows.iter().all(is_modest)
            && node.operands.len() <= MOST_OPERANDS
            && node.op.computations().into_iter().all(Nest::can_inline)
            && !terms.iter().any(|&operand| self.is_empty(operand))
    }

    /// Lowers an op as a nest, and says whether it could.
    pub(super) fn looped(&mut self, node: &Node) -> bool {
        let is_looped = matches!(
            node.op,
            Op::Reduce { .. }
                | Op::ReduceWindow { .. }
                | Op::SelectAndScatter { .. }
                | Op::Gather { .. }
                | Op::Convolution(_)
                | Op::Special(_)
        );
        if !is_looped || !self.fits_a_nest(node) {
            return false;
        }
        let mut op = node.op.clone();
        let mut operands: Vec<_> = node.operands.iter().map(|&value| self.tensor(value)).collect();
        let results = self.define(&node.results);
        let element = operands[0].element;
        let dims = operands[0].layout.dims();
        match &mut op {
            Op::ReduceWindow { window, body } if Window::cumulative(window, &dims).is_none() => {
                if let Some(op) =
                    combiner(body).filter(|&op| op == BinaryOp::Add || !element.is_complex())
                {
                    self.write_out_padding(&mut operands[0], window, 0, identity(op, element));
                }
            }
            Op::Convolution(spec) => {
                let zero = identity(BinaryOp::Add, element);
                self.write_out_padding(&mut operands[0], &mut spec.window, 1, zero);
                operands[1] = self.with_inputs_innermost(operands[1].clone());
            }
            Op::SelectAndScatter { .. } => {
                let initial = operands[2].clone();
                let layout = initial.layout.broadcast(&dims, &[]);
                self.write(initial.with_layout(layout), (&results[0]).into());
            }
            _ => {}
        }
        self.push_looped(op, operands, results);
        true
    }

    /// A convolution's weights, stored so that a sum over many input features reads whole vectors.
    fn with_inputs_innermost(&mut self, weights: Tensor) -> Tensor {
        const LEAST_INPUTS: usize = 8;
        let last = weights.layout.axes.len() - 1;
        let [inputs, outputs] = [last - 1, last].map(|axis| weights.layout.axes[axis]);
        if inputs.size < LEAST_INPUTS || inputs.stride == 1 || outputs.size >= LEAST_INPUTS {
            return weights;
        }
        let order: Vec<usize> = std::iter::once(last).chain(0..last).collect();
        let copy = self.copy(weights.transposed(&order));
        Tensor::from(&copy).transposed(&inverse(&order))
    }

    /// Pads a tensor as windows over its axes from `first` on would, so that they need not. A nest
    /// then reads whole vectors, and tests no positions.
    fn write_out_padding(
        &mut self,
        tensor: &mut Tensor,
        windows: &mut [Window],
        first: usize,
        fill: Literal,
    ) {
        let mut dims = tensor.layout.dims();
        let mut padding = vec![Padding::default(); dims.len()];
        let mut growth = 1.0;
        for (axis, window) in (first..).zip(&*windows) {
            let Window { pad_low: low, pad_high: high, base_dilation, .. } = *window;
            let spread = (dims[axis] - 1) as i128 * base_dilation as i128 + 1;
            let size = spread + i128::from(low) + i128::from(high);
            growth *= (size as f64 / dims[axis] as f64).max(1.0);
            padding[axis] = Padding { low, high, interior: base_dilation - 1 };
            dims[axis] = size as usize;
        }
        let is_padded = padding.iter().any(|pad| pad.low > 0 || pad.high > 0 || pad.interior > 0);
        if !is_padded || growth > MOST_PADDED_GROWTH {
            return;
        }
        let shape = Shape::new(tensor.element, dims);
        *tensor = self.pad([tensor.clone(), Tensor::splat(fill, &[])], &padding, &shape);
        for window in windows {
            *window = Window { pad_low: 0, pad_high: 0, base_dilation: 1, ..*window };
        }
    }
}
