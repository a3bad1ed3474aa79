//! Reductions with a recognised body, as parts of fusions.

use hlostream_ir::tensor::{Dims, ElementType};
use hlostream_ir::{Graph, Node, Op};

use super::{Lowerer, Source, Tensor};
use crate::patterns::{combiner, identity};

impl Lowerer<'_> {
    pub(super) fn reduce(&mut self, node: &Node, axes: &[usize], body: &Graph) -> Option<Tensor> {
        let op = combiner(body)?;
        let shape = self.graph.shape(node.results[0]);
        let element = shape.element_type();
        let wide = accumulator(element)?;
        let operand = self.fusible(node.operands[0]);
        let mut dims: Dims = operand.layout.dims();
        let mut total = self.convert(operand, wide);
        // One run of adjacent axes at a time, innermost first.
        while let Some(last) = axes.iter().copied().rfind(|&axis| dims[axis] > 1) {
            let is_kept = |axis: &usize| dims[*axis] > 1 && !axes.contains(axis);
            let first = (0..last).rfind(is_kept).map_or(0, |kept| kept + 1);
            let parts = [&dims[..first], &dims[first..=last], &dims[last + 1..]];
            total = self.combine(op, &total, parts.map(|part| part.iter().product()));
            dims[first..=last].fill(1);
        }
        total = self.reshape(total, shape.dims());
        let initial = self.tensor(node.operands[1]);
        if !matches!(&initial.source, Source::Scalar(scalar) if *scalar == identity(op, element)) {
            let layout = initial.layout.broadcast(shape.dims(), &[]);
            let initial = self.convert(initial.with_layout(layout), wide);
            total = self.apply(Op::Binary(op), &[initial, total], wide);
        }
        Some(self.convert(total, element))
    }
}

/// The type in which fusions reduce elements of a type, if they do.
fn accumulator(element: ElementType) -> Option<ElementType> {
    match element {
        ElementType::F16 | ElementType::Bf16 => Some(ElementType::F32),
        ElementType::I8 | ElementType::I16 => Some(ElementType::I32),
        ElementType::U8 | ElementType::U16 => Some(ElementType::U32),
        ElementType::Bool => Some(element),
        _ => (element.bits() >= 32 && !element.is_complex()).then_some(element),
    }
}
