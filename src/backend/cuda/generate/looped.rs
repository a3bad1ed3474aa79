//! Reductions, windows, gathers and scatters whose operands are not dense. Those are written out
//! first.

use smallvec::smallvec;

use super::{Generator, first_place};
use crate::compile::kernel::{Expr, ExprKind, Fusion, Looped, Operand, Store, Values};
use crate::compile::plan::Slot;
use crate::compile::view::View;
use crate::ir::Op;
use crate::tensor::ElementType;

impl Generator {
    pub(super) fn looped(&mut self, looped: &Looped) -> Option<()> {
        if matches!(looped.op, Op::Convolution(_) | Op::Special(_)) {
            return None;
        }
        let mut operands = looped.updated().to_vec();
        operands.extend(looped.operands.iter().map(|operand| self.dense(operand)));
        self.op(&looped.op, &operands, &looped.results)
    }

    fn dense(&mut self, Operand { shape, values }: &Operand) -> Slot {
        let element = shape.element_type();
        if let Values::Memory(view) = values
            && view.element == element
            && view.shifts.is_empty()
            && view.layout.is_contiguous()
        {
            return Slot { place: first_place(view), shape: shape.clone() };
        }
        let to = self.scratch(element, shape.dims());
        match values {
            Values::Memory(from) => self.convert(from, &to),
            Values::Scalar(scalar) => {
                self.fill(scalar.shape().element_type(), ExprKind::Constant(scalar.clone()), &to);
            }
            Values::Positions(layout) => {
                self.fill(ElementType::I64, ExprKind::Position(layout.merged()), &to);
            }
        }
        Slot { place: to.place, shape: shape.clone() }
    }

    /// Stores an expression that has no operands.
    fn fill(&mut self, element: ElementType, kind: ExprKind, to: &View) {
        let mut exprs = vec![Expr { element, per_row: false, kind }];
        if element != to.element {
            let kind = ExprKind::Apply(Op::Convert(to.element), smallvec![0]);
            exprs.push(Expr { element: to.element, per_row: false, kind });
        }
        let stores = vec![Store { expr: exprs.len() - 1, view: to.clone() }];
        self.fusion(&Fusion { count: to.layout.count(), columns: None, exprs, stores, fold: None });
    }
}
