//! From a tensor's indices to terms and accesses.

use hlostream_ir::tensor::{Literal, Shape};
use hlostream_ir::{BinaryOp, Direction, Op, Window};

use super::{Access, Affine, Nest, Offset, Role, TermId, index_type};
use crate::plan::PlanSlot;
use crate::view::{Layout, View};

/// A tensor that need not be dense, nor in memory at all.
#[derive(Debug)]
pub(crate) struct KernelOperand {
    /// The values are converted to its element type.
    pub shape: Shape,
    pub values: Values,
}

#[derive(Debug)]
pub(crate) enum Values {
    Memory(View),
    /// The same everywhere.
    Scalar(Literal),
    /// The layout's positions themselves.
    Positions(Layout),
}

/// The index along one dimension of a tensor: the sum of its two parts.
#[derive(Clone, Default)]
pub(super) struct TensorIndex {
    pub affine: Affine,
    /// Of any integer type. While it is out of range, some element or other is meant.
    pub computed: Option<Offset>,
}

impl From<Affine> for TensorIndex {
    fn from(affine: Affine) -> Self {
        Self { affine, computed: None }
    }
}

impl Nest {
    /// An axis for each dimension.
    pub(super) fn indices(
        &mut self,
        dims: &[usize],
        role: impl Fn(usize) -> Role,
    ) -> Vec<TensorIndex> {
        dims.iter().enumerate().map(|(at, &size)| self.axis(size, role(at)).into()).collect()
    }

    fn locate(&mut self, layout: &Layout, indices: &[TensorIndex]) -> (Affine, Option<Offset>) {
        let mut position = Affine { start: layout.start, ..Affine::default() };
        let mut computed = Vec::new();
        for (axis, index) in layout.axes.iter().zip(indices) {
            position.add(&index.affine, axis.stride);
            let moves = |offset: &Offset| offset.most > 0 && axis.stride != 0;
            computed.extend(index.computed.filter(moves).map(|offset| (offset, axis.stride)));
        }
        let most =
            computed.iter().map(|(offset, stride)| offset.most * stride.unsigned_abs()).sum();
        let mut sum = None;
        for (offset, stride) in computed {
            let index = self.convert(offset.term, index_type(most as u128));
            let mut term = self.with_number(BinaryOp::Multiply, index, stride as i64);
            if stride < 0 {
                // An offset is never negative, so it counts from the far end.
                let reach = offset.most as isize * stride;
                position.start += reach;
                term = self.with_number(BinaryOp::Add, term, -reach as i64);
            }
            sum = Some(sum.map_or(term, |sum| self.binary(BinaryOp::Add, sum, term)));
        }
        (position, sum.map(|term| Offset { term, most }))
    }

    pub(super) fn access(&mut self, view: &View, indices: &[TensorIndex]) -> Access {
        let (position, offset) = self.locate(&view.layout, indices);
        Access { offset, ..Access::new(view, position) }
    }

    pub(super) fn access_slot(&mut self, slot: &PlanSlot, indices: &[TensorIndex]) -> Access {
        self.access(&slot.into(), indices)
    }

    /// The positions themselves, of a layout that has no negative ones.
    pub(super) fn read_position(&mut self, layout: &Layout, indices: &[TensorIndex]) -> TermId {
        let (position, offset) = self.locate(layout, indices);
        let most =
            self.range(&position)[1] as u128 + offset.map_or(0, |offset| offset.most as u128);
        let position = self.position(position);
        let Some(offset) = offset else { return position };
        let [position, offset] =
            [position, offset.term].map(|term| self.convert(term, index_type(most)));
        self.binary(BinaryOp::Add, position, offset)
    }

    pub(super) fn read(&mut self, operand: &KernelOperand, indices: &[TensorIndex]) -> TermId {
        let term = match &operand.values {
            Values::Memory(view) => {
                let access = self.access(view, indices);
                self.load(access)
            }
            Values::Scalar(scalar) => self.constant(scalar.clone()),
            Values::Positions(layout) => self.read_position(layout, indices),
        };
        self.convert(term, operand.shape.element_type())
    }

    /// Where a window is over a dimension of `size`, at one of its places and one of its taps.
    /// If that can be in padding or in a hole, `is_inside` gains the condition that it is not.
    pub(super) fn under_window(
        &mut self,
        window: &Window,
        size: usize,
        [place, tap]: [&TensorIndex; 2],
        is_inside: &mut Option<TermId>,
    ) -> TensorIndex {
        let mut position = Affine { start: -window.pad_low as isize, ..Affine::default() };
        position.add(&place.affine, window.stride as isize);
        position.add(&tap.affine, window.dilation as isize);
        let [least, greatest] = self.range(&position);
        if window.base_dilation == 1 && least >= 0 && greatest < size as i128 {
            return position.into();
        }
        let mut term = self.position(position);
        if window.base_dilation > 1 {
            let spacing = window.base_dilation as i64;
            if i32::try_from(spacing).is_err() {
                term = self.convert(term, hlostream_ir::tensor::ElementType::I64);
            }
            let into_hole = self.with_number(BinaryOp::Remainder, term, spacing);
            let is_element = self.compare(Direction::Eq, into_hole, 0);
            *is_inside = self.and(*is_inside, is_element);
            term = self.with_number(BinaryOp::Divide, term, spacing);
        }
        let is_within = self.is_within(term, size - 1);
        *is_inside = self.and(*is_inside, is_within);
        TensorIndex { affine: Affine::default(), computed: Some(Offset { term, most: size - 1 }) }
    }

    /// `yes`, unless there is a condition and it fails.
    pub(super) fn provided(
        &mut self,
        condition: Option<TermId>,
        yes: TermId,
        no: TermId,
    ) -> TermId {
        condition.map_or(yes, |condition| self.apply(Op::Select, &[condition, yes, no]))
    }

    pub(super) fn elementwise(&mut self, op: &Op, operands: &[KernelOperand], result: &PlanSlot) {
        let indices = self.indices(result.shape.dims(), |_| Role::Parallel);
        let terms: Vec<_> = operands.iter().map(|operand| self.read(operand, &indices)).collect();
        let term = self.apply(op.clone(), &terms);
        let to = self.access_slot(result, &indices);
        self.store(term, to, false);
    }
}
